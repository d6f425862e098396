//! `termtrace agent`.

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use termtrace_cluster::events::Events;
use termtrace_core::journal::Journals;
use termtrace_core::model::health::Trouble;
use termtrace_core::model::report::Report;
use termtrace_core::model::time::{Nanos, SECOND, nanos};
use termtrace_core::wire::recording::RunSettings;
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;
use termtrace_export::serve::Routes;
use termtrace_export::spool::Spool;
use termtrace_node::live::Live;
use termtrace_node::run::Run;
use termtrace_node::store::Store;
use termtrace_node::{clock, kernel};
use tokio::net::TcpListener;

use crate::cli::commands;
use crate::trace::HEALTH_INTERVAL;
use crate::{Error, api, logging};

/// A crash loses no more of a teardown than this.
const SAVE_INTERVAL: Nanos = SECOND;
/// Several hundred teardowns.
const MOST_UNREAD_BYTES: usize = 2 << 20;
/// A write that takes this long has a reader or a disk that has stopped.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);
const EXIT_WAIT: Duration = Duration::from_secs(1);

pub async fn run(args: commands::Agent, console: Console) -> Result<ExitCode, Error> {
    let node = termtrace_node::name();
    let settings = RunSettings {
        stuck_after_ns: nanos(args.stuck_after),
        node: node.clone(),
        ..RunSettings::default()
    };
    let (console, output) = console.spooled(MOST_UNREAD_BYTES).map_err(Error::System)?;
    let runbook = console.runbook().clone();
    let mut outlets = Outlets::new(&settings, console)?.for_agent(args.sampling.into());
    let bound = TcpListener::bind(args.listen).await.and_then(TcpListener::into_std);
    let listener = bound.map_err(|source| Error::Listen { address: args.listen, source })?;
    let address = listener.local_addr().unwrap_or(args.listen);
    // First, since on a sick node the rest may take longer than a liveness probe waits.
    let routes = outlets.routes(&node);
    Arc::clone(&routes).serve(listener).map_err(Error::System)?;

    let run = Run::with_journals(settings.for_the_core());
    let mut live = Live::start_even_without_runtime(args.probes.into(), run)?;
    let cluster = api::connect_if_possible(&args.api.into()).await?;
    let _timing = args.probe_stats.then(kernel::time_the_probes);
    let store = Store::open(&args.state_dir, u64::from(args.state_size) << 20, settings)?;

    log::info!("listening on {address}");
    let events = match &cluster {
        Some(cluster) if !args.no_events => Some(Events::start(cluster.clone(), node, runbook)),
        _ => None,
    };
    if let Some(store) = &store {
        let earlier = live.run.resume(store);
        outlets.resume(|| store.span_seed(), &earlier);
    }
    live.begin(cluster.map(api::watch)).await;
    let (wants_store, troubles) = (args.state_size > 0, Vec::new());
    Agent { live, outlets, store, wants_store, events, routes, output, troubles }.work().await
}

struct Agent {
    live: Live,
    outlets: Outlets,
    store: Option<Store>,
    wants_store: bool,
    events: Option<Events>,
    routes: Arc<Routes>,
    output: Spool,
    /// As of the last turn.
    troubles: Vec<Trouble>,
}

impl Agent {
    async fn work(mut self) -> Result<ExitCode, Error> {
        let (mut next_health, mut next_save) = (0, 0);
        while let Some(reports) = self.live.next(Nanos::MAX).await {
            let now = clock::now();
            if self.check_troubles() || now >= next_health {
                next_health = now + HEALTH_INTERVAL;
                self.measure();
            }
            self.routes.beat(self.troubles.clone());
            let has_finding = reports.iter().any(|report| matches!(report, Report::Stuck { .. }));
            if now >= next_save || has_finding {
                next_save = now + SAVE_INTERVAL;
                self.live.run.save(self.store.as_ref());
            }
            self.send(&reports, now);
        }
        let reports = self.live.finish();
        self.live.run.save(self.store.as_ref());
        self.send(&reports, clock::now());
        self.measure();
        if let Some(store) = self.store {
            store.close();
        }
        // An agent has no summary to print, which is all that could fail.
        let _ = self.outlets.finish();
        self.output.flush_within(EXIT_WAIT);
        let unwritten = self.output.dropped() + self.output.unwritten();
        if unwritten > 0 {
            log::warn!("{unwritten} results did not reach standard output");
        }
        Ok(ExitCode::SUCCESS)
    }

    fn send(&mut self, reports: &[Report], now: Nanos) {
        for report in reports {
            if let Some(events) = &mut self.events {
                events.add(report, now);
            }
            // The spool counts a failure of the output, and `check_troubles` tells of it.
            let _ = self.outlets.send(report);
        }
    }

    /// True if they have changed.
    fn check_troubles(&mut self) -> bool {
        let is_stopped =
            |spool: &Spool| spool.stalled_for() > WRITE_PATIENCE || spool.result().is_err();
        let mut troubles = self.live.troubles();
        let cannot_record = match &self.store {
            Some(store) => store.is_failing() || store.stalled_for() > Some(WRITE_PATIENCE),
            None => self.wants_store,
        };
        troubles.extend(cannot_record.then_some(Trouble::Recorder));
        troubles.extend(self.outlets.collector_is_failing().then_some(Trouble::Collector));
        troubles.extend(is_stopped(&self.output).then_some(Trouble::Output));
        troubles.extend(logging::spool().is_some_and(is_stopped).then_some(Trouble::Log));
        if troubles.contains(&Trouble::Output) && !self.troubles.contains(&Trouble::Output) {
            let reason =
                self.output.result().err().unwrap_or(io::Error::other("nothing reads them"));
            log::warn!("{}; the tracing and the export go on", Error::Output(reason));
        }
        std::mem::replace(&mut self.troubles, troubles) != self.troubles
    }

    fn measure(&mut self) {
        let mut health = self.live.health();
        health.dropped.extend([
            ("recordings", self.store.as_ref().map_or(0, Store::dropped)),
            ("recorded-observations", self.live.run.journals().map_or(0, Journals::dropped)),
            ("events", self.events.as_ref().map_or(0, Events::dropped)),
            ("output", self.output.dropped()),
            ("log", logging::spool().map_or(0, Spool::dropped)),
            ("http-connections", self.routes.evicted()),
        ]);
        health.troubles.clone_from(&self.troubles);
        self.outlets.set_health(health);
    }
}
