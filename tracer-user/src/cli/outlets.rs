//! Where reports go. Live runs and replays both end here, which is why they agree.

use std::sync::{Arc, Mutex};

use wildmatch::WildMatch;

use super::{Console, Error};
use crate::export::json;
use crate::export::metrics::Metrics;
use crate::export::otlp::{self, Exporter, lock};
use crate::export::recording::RunSettings;
use crate::export::summary::Summary;
use crate::model::identity::PodName;
use crate::model::report::Report;

/// Where the reports about the selected pods go.
pub struct Outlets {
    console: Console,
    namespace: Option<String>,
    pod: Option<WildMatch>,
    summary: Summary,
    pub metrics: Arc<Mutex<Metrics>>,
    pub exporter: Option<Exporter>,
}

impl Outlets {
    pub fn new(settings: &RunSettings, console: Console) -> Result<Self, Error> {
        let metrics = Arc::default();
        let config =
            otlp::Config::read(|name| std::env::var(name).ok()).map_err(otlp::StartError::from)?;
        Ok(Self {
            console,
            namespace: settings.namespace.clone(),
            pod: settings.pod.as_deref().map(WildMatch::new),
            summary: Summary::default(),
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
        if let Report::Lost { count } = report {
            log::warn!(
                "{count} events were lost; teardowns under way are marked partial, and checked against the node"
            );
        }
        self.summary.add(report);
        lock(&self.metrics).add(report);
        if let Some(exporter) = &mut self.exporter {
            exporter.add(report);
        }
        self.console.show(|style| style.report(report), || json::report(report))
    }

    pub fn finish(self) -> Result<(), Error> {
        let shown =
            self.console.show(|style| Some(self.summary.text(style).trim_end().into()), || None);
        if let Some(exporter) = self.exporter {
            exporter.finish();
        }
        shown
    }
}
