//! Where reports go. Live runs and replays both end here, which is why they agree.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use termtrace_core::forecast;
use termtrace_core::holds::watch;
use termtrace_core::model::cause::{Cause, Outcome};
use termtrace_core::model::health::Health;
use termtrace_core::model::report::Report;
use termtrace_core::model::text::hex;
use termtrace_core::model::time::nanos;
use termtrace_core::wire::recording::RunSettings;
use termtrace_core::wire::{Line, Stuck};

use crate::console::Console;
use crate::metrics::Metrics;
use crate::otlp::{Config, Exporter, StartError, lock};
use crate::selection::Selection;
use crate::serve::Routes;
use crate::summary::Summary;

const LEAST_BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Which traces are exported. Metrics count every teardown.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// The share of clean teardowns, from 0 to 1.
    pub clean_ratio: f64,
    /// A clean teardown that takes this long is always exported, as are all that are not clean.
    pub slow_after: Duration,
}

impl Sampling {
    const ALL: Self = Self { clean_ratio: 1.0, slow_after: Duration::ZERO };

    /// By the trace id, which is a hash, so that any run decides the same.
    fn keeps(self, report: &Report) -> bool {
        let Report::Finished(teardown) = report else { return true };
        let [.., a, b, c, d] = teardown.trace_id;
        teardown.outcome != Outcome::Clean
            || teardown.duration >= nanos(self.slow_after)
            || f64::from(u32::from_be_bytes([a, b, c, d])) < self.clean_ratio * 2f64.powi(32)
    }
}

/// The console, the metrics and the exporter, for the reports about the pods that were asked for.
pub struct Outlets {
    console: Console,
    selection: Selection,
    summary: Option<Summary>,
    sampling: Sampling,
    warned_of_loss: Option<Instant>,
    /// The trace ids of the teardowns that a starved node holds up: no more than there are pods.
    starved: HashSet<[u8; 16]>,
    metrics: Arc<Mutex<Metrics>>,
    exporter: Option<Exporter>,
}

impl Outlets {
    /// Exports as the `OTEL_*` variables say.
    pub fn new(settings: &RunSettings, console: Console) -> Result<Self, StartError> {
        let mut outlets = Self::without_export(settings, console);
        if let Some(config) = Config::from_environment()? {
            let metrics = Arc::clone(&outlets.metrics);
            let runbook = outlets.console.runbook().clone();
            outlets.exporter = Some(Exporter::start(config, &settings.node, metrics, runbook)?);
        }
        Ok(outlets)
    }

    pub fn without_export(settings: &RunSettings, console: Console) -> Self {
        Self {
            summary: console.shows_a_summary().then(Summary::default),
            console,
            selection: Selection::of(settings),
            sampling: Sampling::ALL,
            warned_of_loss: None,
            starved: HashSet::new(),
            metrics: Arc::default(),
            exporter: None,
        }
    }

    /// An agent samples its traces, and has no end to sum up.
    pub fn for_agent(self, sampling: Sampling) -> Self {
        Self { sampling, ..self.without_summary() }
    }

    pub fn for_watcher(self) -> Self {
        lock(&self.metrics).is_of_watcher = true;
        self.without_summary()
    }

    pub fn without_summary(self) -> Self {
        Self { summary: None, ..self }
    }

    pub fn routes(&self, node: &str) -> Arc<Routes> {
        Routes::new(node, Arc::clone(&self.metrics))
    }

    /// What another thread may call to put a forecast into the metrics.
    pub fn hazard_gauge(&self) -> impl Fn(&forecast::Answer) + Send + use<> {
        let metrics = Arc::clone(&self.metrics);
        move |forecast| lock(&metrics).set_hazards(forecast)
    }

    pub fn is_exporting(&self) -> bool {
        self.exporter.is_some()
    }

    pub fn collector_is_failing(&self) -> bool {
        self.exporter.as_ref().is_some_and(Exporter::is_failing)
    }

    /// Goes on from an earlier run, which has sent the spans of `reports`.
    pub fn resume(&mut self, reports: &[Report]) {
        if let Some(exporter) = &mut self.exporter {
            exporter.resume(reports);
        }
    }

    /// For a replay, which can outrun any collector, and loses nothing by waiting for one that works.
    pub fn wait_for_room(&self) {
        if let Some(exporter) = &self.exporter {
            exporter.wait_for_room();
        }
    }

    pub fn set_health(&self, health: Health) {
        lock(&self.metrics).health = Some(health);
    }

    /// An error is the console's, and comes after the rest has had the report.
    pub fn send(&mut self, report: &Report) -> io::Result<()> {
        if report.pod().is_some_and(|pod| !self.selection.has(pod)) {
            return Ok(());
        }
        if let Report::Lost { count } = report {
            self.warn_of_loss(*count);
        }
        if let Some(summary) = &mut self.summary {
            summary.add(report);
        }
        lock(&self.metrics).add(report);
        if let Some(exporter) = &mut self.exporter
            && self.sampling.keeps(report)
        {
            exporter.add(report);
            if let Report::Finished(teardown) = report
                && exporter.exports_traces()
            {
                lock(&self.metrics).add_exemplars(teardown);
            }
        }
        if let Report::Progress(teardown) = report {
            self.console.note_progress(teardown);
        }
        if self.repeats_starvation(report) {
            return Ok(());
        }
        match Line::of_report(report) {
            Some(line) => self.console.show_live(&line),
            None => Ok(()),
        }
    }

    /// As [`Self::send`], for what a watcher reports.
    pub fn send_held(&mut self, report: &watch::Report) -> io::Result<()> {
        lock(&self.metrics).add_held(report);
        if let Some(exporter) = &mut self.exporter {
            exporter.add_held(report);
        }
        match report {
            watch::Report::Held(held) => {
                let trace_id = Some(hex(&held.trace_id()));
                self.console.show_alone(&Line::Stuck(Stuck { trace_id, ..held.line() }))
            }
            watch::Report::Gone(held) => self.console.show_alone(&Line::Teardown(held.last_line())),
            watch::Report::Still(_) | watch::Report::Moving(_) => Ok(()),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        let shown = match &self.summary {
            Some(summary) => self.console.show_summary(summary),
            None => Ok(()),
        };
        if let Some(exporter) = self.exporter {
            exporter.finish();
        }
        shown
    }

    /// A starved node is one finding for as long as it holds any pod up. Each pod still has that
    /// cause in its teardown, its spans and the metrics.
    fn repeats_starvation(&mut self, report: &Report) -> bool {
        match report {
            Report::Stuck { finding, teardown }
                if finding.diagnosis.cause == Cause::NodeStarved =>
            {
                let is_known = !self.starved.is_empty();
                self.starved.insert(teardown.trace_id);
                return is_known;
            }
            Report::Stuck { teardown, .. } | Report::Finished(teardown) => {
                self.starved.remove(&teardown.trace_id);
            }
            _ => {}
        }
        false
    }

    fn warn_of_loss(&mut self, count: u64) {
        if self.warned_of_loss.is_none_or(|at| at.elapsed() >= LEAST_BETWEEN_WARNINGS) {
            self.warned_of_loss = Some(Instant::now());
            log::warn!(
                "{count} events were lost; teardowns under way are checked against the node"
            );
        }
    }
}
