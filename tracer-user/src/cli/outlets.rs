//! Where reports go. Live runs and replays both end here, which is why they agree.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wildmatch::WildMatch;

use super::{Console, Error};
use crate::export::json;
use crate::export::metrics::Metrics;
use crate::export::otlp::{self, Exporter, lock};
use crate::export::recording::RunSettings;
use crate::export::summary::Summary;
use crate::model::cause::Outcome;
use crate::model::identity::PodName;
use crate::model::report::Report;
use crate::model::time::nanos;

const LEAST_BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Which traces are exported. Metrics count every teardown.
#[derive(clap::Args, Clone, Copy)]
pub struct Sampling {
    /// The share of clean teardowns whose traces are exported, from 0 to 1
    #[arg(long, value_name = "RATIO", default_value = "1", value_parser = ratio)]
    sample_clean: f64,
    /// A clean teardown that takes this long is always exported, as are forced and stuck ones
    #[arg(long, value_name = "D", value_parser = super::duration, default_value = "10s")]
    slow_after: Duration,
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("give a number from 0 to 1")
}

impl Sampling {
    const ALL: Self = Self { sample_clean: 1.0, slow_after: Duration::ZERO };

    /// By the trace id, which is a hash, so that any run decides the same.
    fn keeps(self, report: &Report) -> bool {
        let Report::Finished(teardown) = report else { return true };
        let [.., a, b, c, d] = teardown.trace_id;
        teardown.outcome != Outcome::Clean
            || teardown.duration >= nanos(self.slow_after)
            || f64::from(u32::from_be_bytes([a, b, c, d])) < self.sample_clean * 2f64.powi(32)
    }
}

/// Where the reports about the selected pods go.
pub struct Outlets {
    console: Console,
    namespace: Option<String>,
    pod: Option<WildMatch>,
    /// `None` for the agent, which has no end to sum up.
    pub summary: Option<Summary>,
    pub sampling: Sampling,
    warned_of_loss: Option<Instant>,
    pub metrics: Arc<Mutex<Metrics>>,
    pub exporter: Option<Exporter>,
}

impl Outlets {
    pub fn new(settings: &RunSettings, console: Console) -> Result<Self, Error> {
        let config =
            otlp::Config::read(|name| std::env::var(name).ok()).map_err(otlp::StartError::from)?;
        Self::exporting(settings, console, config)
    }

    pub fn exporting(
        settings: &RunSettings,
        console: Console,
        config: Option<otlp::Config>,
    ) -> Result<Self, Error> {
        let metrics = Arc::default();
        Ok(Self {
            console,
            namespace: settings.namespace.clone(),
            pod: settings.pod.as_deref().map(WildMatch::new),
            summary: Some(Summary::default()),
            sampling: Sampling::ALL,
            warned_of_loss: None,
            exporter: config
                .map(|config| Exporter::start(config, &settings.node, Arc::clone(&metrics)))
                .transpose()?,
            metrics,
        })
    }

    fn selects(&self, pod: &PodName) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            && self.pod.as_ref().is_none_or(|glob| glob.matches(&pod.name))
    }

    pub fn send(&mut self, report: &Report) -> Result<(), Error> {
        if report.pod().is_some_and(|pod| !self.selects(pod)) {
            return Ok(());
        }
        if let Report::Lost { count } = report
            && self.warned_of_loss.is_none_or(|at| at.elapsed() >= LEAST_BETWEEN_WARNINGS)
        {
            self.warned_of_loss = Some(Instant::now());
            log::warn!(
                "{count} events were lost; teardowns under way are checked against the node"
            );
        }
        self.summary.iter_mut().for_each(|summary| summary.add(report));
        lock(&self.metrics).add(report);
        if let Some(exporter) = self.exporter.as_mut().filter(|_| self.sampling.keeps(report)) {
            exporter.add(report);
            if let (Report::Finished(teardown), true) = (report, exporter.exports_traces()) {
                lock(&self.metrics).add_exemplars(teardown);
            }
        }
        self.console.show(|style| style.report(report), || json::report(report))
    }

    pub fn finish(self) -> Result<(), Error> {
        let shown = self
            .console
            .show(|style| Some(self.summary.as_ref()?.text(style).trim_end().into()), || None);
        if let Some(exporter) = self.exporter {
            exporter.finish();
        }
        shown
    }
}
