//! `termtrace agent`.

use std::process::ExitCode;
use std::sync::Arc;

use termtrace_cluster::events::Events;
use termtrace_core::journal::Journals;
use termtrace_core::model::report::Report;
use termtrace_core::model::time::{Nanos, SECOND, nanos};
use termtrace_core::wire::recording::RunSettings;
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;
use termtrace_export::serve::Routes;
use termtrace_node::live::Live;
use termtrace_node::run::Run;
use termtrace_node::store::Store;
use termtrace_node::{clock, kernel};
use tokio::net::TcpListener;

use crate::cli::commands;
use crate::trace::HEALTH_INTERVAL;
use crate::{Error, api};

/// A crash loses no more of a teardown than this.
const SAVE_INTERVAL: Nanos = SECOND;

pub async fn run(args: commands::Agent, console: Console) -> Result<ExitCode, Error> {
    let node = termtrace_node::name();
    let settings = RunSettings {
        stuck_after_ns: nanos(args.stuck_after),
        node: node.clone(),
        ..RunSettings::default()
    };
    let runbook = console.runbook().clone();
    let mut outlets = Outlets::new(&settings, console)?.for_agent(args.sampling.into());
    let bound = TcpListener::bind(args.listen).await;
    let listener = bound.map_err(|source| Error::Listen { address: args.listen, source })?;
    let mut live = Live::start(args.probes.into(), Run::with_journals(settings.for_the_core()))?;
    let cluster = api::connect_if_possible(&args.api.into()).await?;
    let _timing = args.probe_stats.then(kernel::time_the_probes);
    let store = Store::open(&args.state_dir, u64::from(args.state_size) << 20, settings)?;

    log::info!("listening on {}", listener.local_addr().unwrap_or(args.listen));
    let routes = outlets.routes(&node);
    tokio::spawn(Arc::clone(&routes).serve(listener));
    let events = match &cluster {
        Some(cluster) if !args.no_events => Some(Events::start(cluster.clone(), node, runbook)),
        _ => None,
    };
    if let Some(store) = &store {
        let earlier = live.run.resume(store);
        outlets.resume(|| store.span_seed(), &earlier);
    }
    live.begin(cluster.map(api::watch)).await;
    Agent { live, outlets, store, events, can_print: true }.work(&routes).await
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
            routes.beat();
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
        self.outlets.finish().map_err(Error::Output)?;
        Ok(ExitCode::SUCCESS)
    }

    fn send(&mut self, reports: &[Report], now: Nanos) {
        for report in reports {
            if let Some(events) = &mut self.events {
                events.add(report, now);
            }
            if let Err(error) = self.outlets.send(report)
                && self.can_print
            {
                self.can_print = false;
                log::warn!("{}; the export goes on", Error::Output(error));
            }
        }
    }

    fn measure(&mut self) {
        let mut health = self.live.health();
        health.dropped.extend([
            ("recordings", self.store.as_ref().map_or(0, Store::dropped)),
            ("recorded-observations", self.live.run.journals().map_or(0, Journals::dropped)),
            ("events", self.events.as_ref().map_or(0, Events::dropped)),
        ]);
        self.outlets.set_health(health);
    }
}
