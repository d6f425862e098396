//! `termtrace agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::net::TcpListener;

use super::live::{self, Live, ProbeArgs};
use super::outlets::{Outlets, Sampling};
use super::run::Run;
use super::serve::Routes;
use super::{Console, Error};
use crate::export::otlp::lock;
use crate::export::recording::RunSettings;
use crate::flight::journal::{Journals, Standing};
use crate::flight::store::{self, OpenError, Store, Stored};
use crate::kube::events::Events;
use crate::model::observation::Event;
use crate::model::report::Report;
use crate::model::time::{Nanos, SECOND, nanos};
use crate::node::{self, clock};
use crate::{flight, kube};

const HEALTH_INTERVAL: Nanos = 5 * SECOND;
/// A crash loses no more of a teardown than this.
const SAVE_INTERVAL: Nanos = SECOND;

#[derive(clap::Args)]
pub struct Args {
    /// Serve /metrics, /healthz and /readyz here; :PORT is every address
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:9464")]
    listen: SocketAddr,
    /// The flight recorder's folder
    #[arg(long, value_name = "DIR", default_value = store::DEFAULT_FOLDER)]
    state_dir: PathBuf,
    /// The most that it holds, in MiB. 0 turns the recorder off
    #[arg(long, value_name = "MIB", default_value_t = 64)]
    state_size: u32,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = super::duration, default_value = "10s")]
    stuck_after: Duration,
    /// Post no Events on pods
    #[arg(long)]
    no_events: bool,
    /// Measure the probes' run time, which costs every BPF program on the node a little
    #[arg(long)]
    probe_stats: bool,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    probes: ProbeArgs,
    #[command(flatten)]
    api: kube::Access,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let whole = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text.replace("localhost:", "127.0.0.1:")
    };
    whole.parse().map_err(|_| "give an address and a port, such as 127.0.0.1:9464 or [::]:9464")
}

pub fn run(args: Args, console: Console) -> Result<ExitCode, Error> {
    let settings = RunSettings {
        stuck_after_ns: nanos(args.stuck_after),
        node: node::name(),
        ..RunSettings::default()
    };
    let mut outlets = Outlets::new(&settings, console)?;
    (outlets.summary, outlets.sampling) = (None, args.sampling);
    live::block_on(async {
        let listener = TcpListener::bind(args.listen)
            .await
            .map_err(|source| Error::Listen { address: args.listen, source })?;
        let mut live = Live::start(args.probes, Run::with_journals(settings.for_the_core()))?;
        let cluster = live::optional_api(&args.api).await?;
        let _stats = args.probe_stats.then(|| {
            aya::sys::enable_stats(aya::sys::Stats::RunTime)
                .inspect_err(|error| log::warn!("the probes cannot be timed: {error}"))
        });
        let store = open_store(&args, &settings)?;
        log::info!("listening on {}", listener.local_addr().unwrap_or(args.listen));
        let routes = Arc::new(Routes {
            node: settings.node.clone(),
            metrics: Arc::clone(&outlets.metrics),
            heartbeat: 0.into(),
        });
        tokio::spawn(Arc::clone(&routes).serve(listener));
        let events = cluster
            .clone()
            .filter(|_| !args.no_events)
            .map(|cluster| Events::start(cluster, settings.node.clone()));
        if let Some(store) = &store {
            let earlier = resume(&mut live.run, &args);
            outlets
                .exporter
                .iter_mut()
                .for_each(|exporter| exporter.resume(store.span_seed(), &earlier));
        }
        live.begin(cluster).await;
        Agent { live, outlets, store, events, can_print: true }.work(&routes).await
    })
}

/// A folder that cannot be used costs the history, and not the tracing.
fn open_store(args: &Args, settings: &RunSettings) -> Result<Option<Store>, Error> {
    if args.state_size == 0 {
        return Ok(None);
    }
    match Store::open(&args.state_dir, u64::from(args.state_size) << 20, settings.clone()) {
        Ok(store) => Ok(Some(store)),
        Err(OpenError::InUse) => Err(Error::StateInUse(args.state_dir.clone())),
        Err(error) => {
            log::warn!(
                "cannot use {}: {error}; tracing goes on without a flight recorder",
                args.state_dir.display()
            );
            Ok(None)
        }
    }
}

/// Takes up the teardowns that were under way when the last agent ended.
fn resume(run: &mut Run, args: &Args) -> Vec<Report> {
    let open = store::list(&args.state_dir, &[Standing::Open]);
    let earlier = run.recall(flight::merge(
        open.iter().filter(|stored| stored.can_go_on()).map(Stored::observations),
    ));
    for stored in open {
        run.observe(clock::now(), Event::Resumed { sandbox: stored.subject.sandbox });
    }
    earlier
}

struct Agent {
    live: Live,
    outlets: Outlets,
    store: Option<Store>,
    events: Option<Events>,
    can_print: bool,
}

impl Agent {
    async fn work(mut self, routes: &Routes) -> Result<ExitCode, Error> {
        let (mut next_health, mut next_save) = (0, 0);
        while let Some(reports) = self.live.next(Nanos::MAX).await {
            let now = clock::now();
            if now >= next_health {
                next_health = now + HEALTH_INTERVAL;
                self.measure();
            }
            routes.heartbeat.store(now, Ordering::Relaxed);
            let is_news = |report: &Report| matches!(report, Report::Stuck { .. });
            if now >= next_save || reports.iter().any(is_news) {
                next_save = now + SAVE_INTERVAL;
                self.save();
            }
            self.send(&reports, now);
        }
        let reports = self.live.finish();
        self.save();
        self.send(&reports, clock::now());
        self.measure();
        self.store.into_iter().for_each(Store::close);
        self.outlets.finish().map(|()| ExitCode::SUCCESS)
    }

    fn send(&mut self, reports: &[Report], now: Nanos) {
        for report in reports {
            self.events.iter_mut().for_each(|events| events.add(report, now));
            if let Err(error) = self.outlets.send(report)
                && std::mem::take(&mut self.can_print)
            {
                log::warn!("{error}; the export goes on");
            }
        }
    }

    fn save(&mut self) {
        for story in self.live.run.journals.iter_mut().flat_map(Journals::take_changes) {
            if let Some(store) = &self.store {
                store.put(story);
            }
        }
    }

    fn measure(&mut self) {
        let mut health = self.live.health();
        health.dropped.extend([
            ("recordings", self.store.as_ref().map_or(0, Store::dropped)),
            (
                "recorded-observations",
                self.live.run.journals.as_ref().map_or(0, |journals| journals.dropped),
            ),
            ("events", self.events.as_ref().map_or(0, Events::dropped)),
        ]);
        lock(&self.outlets.metrics).health = Some(health);
    }
}
