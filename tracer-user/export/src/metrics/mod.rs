//! The histograms, counters and gauges. Their labels come from fixed sets of names, or have a stated bound.

mod bounded;
mod exponential;
mod gauge;
mod histogram;
mod own;
mod workloads;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use opentelemetry_semantic_conventions::attribute::K8S_NAMESPACE_NAME;
use termtrace_core::forecast;
use termtrace_core::holds::watch;
use termtrace_core::model::cause::StepName;
use termtrace_core::model::health::Health;
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::wire::forecast::Forecast;

use gauge::StuckGauge;
pub use histogram::{BOUNDS, Exemplar, Histogram};
use workloads::Workloads;

pub type Labels = Vec<(&'static str, Cow<'static, str>)>;

fn step_labels(step: StepName) -> Labels {
    vec![("termtrace.step", step.name().into())]
}

fn teardown_labels(teardown: &Teardown) -> Labels {
    let cause = teardown
        .diagnosis
        .as_ref()
        .map(|diagnosis| ("termtrace.cause", diagnosis.cause.name().into()));
    [("termtrace.outcome", teardown.outcome.name().into())].into_iter().chain(cause).collect()
}

pub enum Points {
    Histogram(Vec<(Labels, Histogram)>),
    Gauge(Vec<(Labels, f64)>),
    Counter(Vec<Count>),
}

/// One series of a counter.
pub struct Count {
    pub labels: Labels,
    pub value: f64,
    /// When it was 0, if that is later than the start of the process.
    pub since: Option<SystemTime>,
}

impl Count {
    pub fn from_the_start(labels: Labels, value: f64) -> Self {
        Self { labels, value, since: None }
    }
}

pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub description: &'static str,
    pub points: Points,
}

fn metric(
    name: &'static str,
    unit: &'static str,
    description: &'static str,
    points: Points,
) -> Metric {
    Metric { name, unit, description, points }
}

fn single(value: f64) -> Vec<(Labels, f64)> {
    vec![(Labels::new(), value)]
}

pub struct Metrics {
    pub(crate) started: SystemTime,
    pub(crate) health: Option<Health>,
    pub(crate) spans_dropped: u64,
    pub(crate) data_points_rejected: u64,
    teardowns: BTreeMap<Labels, Histogram>,
    steps: BTreeMap<Labels, Histogram>,
    workloads: Workloads,
    ttrpc_hook: String,
    /// The steps that are stuck or, for a watcher, the objects that are held.
    stuck: StuckGauge,
    /// The hazards of the last forecast and the number of its gaps, once there has been one.
    hazards: Option<(StuckGauge, usize)>,
    pub(crate) is_of_watcher: bool,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            started: SystemTime::now(),
            health: None,
            spans_dropped: 0,
            data_points_rejected: 0,
            teardowns: BTreeMap::new(),
            steps: BTreeMap::new(),
            workloads: Workloads::default(),
            ttrpc_hook: String::new(),
            stuck: StuckGauge::default(),
            hazards: None,
            is_of_watcher: false,
        }
    }
}

impl Metrics {
    pub fn add(&mut self, report: &Report) {
        match report {
            Report::StepEnded { step, duration, .. } => {
                self.steps.entry(step_labels(*step)).or_default().record(*duration)
            }
            Report::Stuck { teardown, .. } | Report::Progress(teardown) => self.set_stuck(teardown),
            Report::Finished(teardown) => {
                self.set_stuck(teardown);
                if teardown.is_measured() {
                    self.teardowns
                        .entry(teardown_labels(teardown))
                        .or_default()
                        .record(teardown.duration);
                }
                self.workloads.add(teardown, Instant::now());
            }
            Report::Ready { ttrpc_hook, .. } => self.ttrpc_hook.clone_from(ttrpc_hook),
            Report::Lost { .. } => {}
        }
    }

    /// For a teardown that has been added, and whose trace is exported.
    pub fn add_exemplars(&mut self, teardown: &Teardown) {
        if let Some(histogram) =
            self.teardowns.get_mut(&teardown_labels(teardown)).filter(|_| teardown.is_measured())
        {
            histogram.illustrate(teardown.trace_id, teardown.start, teardown.duration);
        }
        for step in teardown.steps.iter().filter(|step| step.ended() && !teardown.partial) {
            if let Some(histogram) = self.steps.get_mut(&step_labels(step.name)) {
                histogram.illustrate(teardown.trace_id, step.start, step.duration);
            }
        }
    }

    fn set_stuck(&mut self, teardown: &Teardown) {
        let mut stuck = Vec::new();
        for finding in &teardown.findings {
            let labels = vec![
                ("termtrace.step", finding.step.name.name().into()),
                ("termtrace.cause", finding.diagnosis.cause.name().into()),
                (K8S_NAMESPACE_NAME, teardown.pod.namespace.clone().into()),
            ];
            stuck.push((labels, finding.step.duration));
        }
        self.stuck.set(&teardown.sandbox, stuck);
    }

    pub fn add_held(&mut self, report: &watch::Report) {
        let (subject, mut stuck) = (report.subject(), Vec::new());
        if let watch::Report::Held(held) | watch::Report::Still(held) = report {
            let labels = vec![
                ("termtrace.kind", subject.kind.clone().into()),
                (K8S_NAMESPACE_NAME, subject.home().to_owned().into()),
                ("termtrace.cause", held.end.diagnosis.cause.name().into()),
            ];
            stuck.push((labels, held.age));
        }
        self.stuck.set(&subject.uid, stuck);
    }

    /// A gap that no look could close is not counted.
    pub fn set_hazards(&mut self, forecast: &forecast::Answer) {
        let labels = |hazard: &Forecast| {
            vec![
                ("termtrace.expect", hazard.expect.to_string().into()),
                ("termtrace.cause", hazard.cause.to_string().into()),
                (K8S_NAMESPACE_NAME, hazard.pod.namespace.clone().into()),
            ]
        };
        let (gauge, gaps) = self.hazards.get_or_insert_default();
        gauge.set("", forecast.hazards.iter().map(|hazard| (labels(hazard), 0)).collect());
        *gaps = forecast.gaps.iter().filter(|gap| !gap.is_forbidden).count();
    }

    pub fn snapshot(&self) -> Vec<Metric> {
        let mut metrics = if self.is_of_watcher { self.of_objects() } else { self.of_teardowns() };
        if let Some(health) = &self.health {
            metrics.extend(self.of_the_process(health));
            if !self.is_of_watcher {
                metrics.extend(own::of_the_tracing(health));
            }
        }
        metrics
    }

    fn of_teardowns(&self) -> Vec<Metric> {
        let histograms = |all: &BTreeMap<Labels, Histogram>| {
            Points::Histogram(all.clone().into_iter().collect())
        };
        let mut metrics = vec![
            metric(
                "termtrace.teardown.duration",
                "s",
                "Pod teardowns that were seen whole",
                histograms(&self.teardowns),
            ),
            metric(
                "termtrace.step.duration",
                "s",
                "Teardown steps that have ended",
                histograms(&self.steps),
            ),
            metric(
                "termtrace.steps.stuck",
                "{step}",
                "Steps that are stuck now",
                Points::Gauge(self.stuck.counts()),
            ),
            metric(
                "termtrace.steps.stuck.oldest_age",
                "s",
                "Age of the oldest stuck step",
                Points::Gauge(single(self.stuck.oldest_seconds())),
            ),
        ];
        metrics.extend(self.workloads.metrics());
        if let Some((hazards, gaps)) = &self.hazards {
            metrics.push(metric(
                "termtrace.hazards",
                "{hazard}",
                "What would go wrong if the node's pods were stopped now",
                Points::Gauge(hazards.counts()),
            ));
            metrics.push(metric(
                "termtrace.forecast.gaps",
                "{gap}",
                "What the last forecast could not read",
                Points::Gauge(single(*gaps as f64)),
            ));
        }
        metrics
    }

    fn of_objects(&self) -> Vec<Metric> {
        let unwatched = self.health.as_ref().map_or(0, |health| health.unwatched_kinds);
        vec![
            metric(
                "termtrace.objects.held",
                "{object}",
                "Objects whose deletion is held up now",
                Points::Gauge(self.stuck.counts()),
            ),
            metric(
                "termtrace.objects.held.oldest_age",
                "s",
                "Age of the oldest deletion that is held up",
                Points::Gauge(single(self.stuck.oldest_seconds())),
            ),
            metric(
                "termtrace.kinds.unwatched",
                "{kind}",
                "Kinds that exist, and cannot be listed or watched now",
                Points::Gauge(single(unwatched as f64)),
            ),
        ]
    }
}
