//! `termtrace agent`.

use std::process::ExitCode;

use termtrace_cluster::events::Events;
use termtrace_core::journal::Journals;
use termtrace_core::model::health::Trouble;
use termtrace_core::model::report::Report;
use termtrace_core::model::time::{Nanos, SECOND, nanos};
use termtrace_core::wire::recording::RunSettings;
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;
use termtrace_node::live::Live;
use termtrace_node::run::Run;
use termtrace_node::store::Store;
use termtrace_node::{clock, kernel};

use super::trace::HEALTH_INTERVAL;
use super::{api, hazard_gauge};
use crate::Error;
use crate::cli::commands;
use crate::service::{Service, WRITE_PATIENCE};

/// A crash loses no more of a teardown than this.
const SAVE_INTERVAL: Nanos = SECOND;

pub async fn run(args: commands::Agent, console: Console) -> Result<ExitCode, Error> {
    let node = termtrace_node::name();
    let settings = RunSettings {
        stuck_after_ns: nanos(args.stuck_after),
        node: node.clone(),
        ..RunSettings::default()
    };
    let (console, output) = Service::spool(console)?;
    let runbook = console.runbook().clone();
    let mut outlets = Outlets::new(&settings, console)?.for_agent(args.sampling.into());
    // First, since on a sick node the rest may take longer than a liveness probe waits.
    let service = Service::start(args.listen, outlets.routes(&node), output)?;

    let run = Run::with_journals(settings.for_the_core());
    let mut live = Live::start_even_without_runtime(args.probes.into(), run)?;
    let cluster = api::connect_if_possible(&args.api.into()).await?;
    let _timing = args.probe_stats.then(kernel::time_the_probes);
    let store = Store::open(&args.state_dir, u64::from(args.state_size) << 20, settings)?;

    log::info!("listening on {}", service.address);
    let events = match &cluster {
        Some(cluster) if !args.no_events => Some(Events::start(cluster.clone(), node, runbook)),
        _ => None,
    };
    if let Some(store) = &store {
        outlets.resume(&live.run.resume(store));
    }
    if let Some(interval) = args.forecast_every {
        hazard_gauge::start(interval, args.state_dir, cluster.clone(), outlets.hazard_gauge())?;
    }
    live.begin(cluster.map(api::watch)).await;
    let (wants_store, troubles) = (args.state_size > 0, Vec::new());
    Agent { live, outlets, store, wants_store, events, service, troubles }.work().await
}

struct Agent {
    live: Live,
    outlets: Outlets,
    store: Option<Store>,
    wants_store: bool,
    events: Option<Events>,
    service: Service,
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
            self.service.routes.beat(self.troubles.clone());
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
        self.service.finish();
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
        let mut troubles = self.live.troubles();
        let cannot_record = match &self.store {
            Some(store) => store.is_failing() || store.stalled_for() > Some(WRITE_PATIENCE),
            None => self.wants_store,
        };
        troubles.extend(cannot_record.then_some(Trouble::Recorder));
        troubles.extend(self.service.troubles(&self.outlets));
        if troubles.contains(&Trouble::Output) && !self.troubles.contains(&Trouble::Output) {
            log::warn!("{}; the tracing and the export go on", self.service.output_error());
        }
        std::mem::replace(&mut self.troubles, troubles) != self.troubles
    }

    fn measure(&mut self) {
        let mut health = self.live.health();
        health.dropped.extend([
            ("recordings", self.store.as_ref().map_or(0, Store::dropped)),
            ("recorded-observations", self.live.run.journals().map_or(0, Journals::dropped)),
            ("events", self.events.as_ref().map_or(0, Events::dropped)),
        ]);
        health.dropped.extend(self.service.dropped());
        health.troubles.clone_from(&self.troubles);
        self.outlets.set_health(health);
    }
}
