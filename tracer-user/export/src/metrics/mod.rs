//! The histograms and gauges. Their labels come from fixed sets of names, or have a stated bound.

mod gauge;
mod own;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::SystemTime;

use opentelemetry_semantic_conventions::attribute::K8S_NAMESPACE_NAME;
use termtrace_core::holds::watch;
use termtrace_core::model::api::Workload;
use termtrace_core::model::cause::{Cause, Outcome, StepName};
use termtrace_core::model::health::Health;
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::model::time::Nanos;

use gauge::StuckGauge;

/// Upper bounds in seconds, from 1 ms to an hour.
pub const BOUNDS: [f64; 21] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 35.0, 60.0,
    120.0, 300.0, 600.0, 1800.0, 3600.0,
];

/// Workloads come and go, so their counters have a bound. The rest are counted under no name.
const MOST_WORKLOADS: usize = 500;

pub type Labels = Vec<(&'static str, Cow<'static, str>)>;

/// A trace that was exported, and one of whose durations fell in the bucket.
#[derive(Clone, Copy, Debug)]
pub struct Exemplar {
    pub trace_id: [u8; 16],
    pub seconds: f64,
    pub time: SystemTime,
}

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// One more than [`BOUNDS`], for what is above the last.
    pub buckets: [u64; BOUNDS.len() + 1],
    pub exemplars: [Option<Exemplar>; BOUNDS.len() + 1],
    pub sum: f64,
}

impl Histogram {
    fn record(&mut self, duration: Nanos) {
        let seconds = duration as f64 / 1e9;
        self.buckets[bucket(seconds)] += 1;
        self.sum += seconds;
    }

    fn illustrate(&mut self, trace_id: [u8; 16], start: SystemTime, duration: Nanos) {
        let seconds = duration as f64 / 1e9;
        self.exemplars[bucket(seconds)] = Some(Exemplar {
            trace_id,
            seconds,
            time: start + std::time::Duration::from_nanos(duration),
        });
    }
}

fn bucket(seconds: f64) -> usize {
    BOUNDS.partition_point(|bound| *bound < seconds)
}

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
    Counter(Vec<(Labels, f64)>),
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
    forced: BTreeMap<Labels, f64>,
    ttrpc_hook: String,
    /// The steps that are stuck or, for a watcher, the objects that are held.
    stuck: StuckGauge,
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
            forced: BTreeMap::new(),
            ttrpc_hook: String::new(),
            stuck: StuckGauge::default(),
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
                if teardown.outcome == Outcome::Forced {
                    self.count_forced(teardown);
                }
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

    fn count_forced(&mut self, teardown: &Teardown) {
        let cause = teardown.diagnosis.as_ref().map_or(Cause::Unknown, |diagnosis| diagnosis.cause);
        let labels = |namespace: &str, workload: Workload| -> Labels {
            vec![
                (K8S_NAMESPACE_NAME, namespace.to_owned().into()),
                ("termtrace.workload.kind", workload.kind.into()),
                ("termtrace.workload.name", workload.name.into()),
                ("termtrace.cause", cause.name().into()),
            ]
        };
        let own = labels(&teardown.pod.namespace, teardown.workload.clone().unwrap_or_default());
        let has_room = self.forced.len() < MOST_WORKLOADS || self.forced.contains_key(&own);
        *self
            .forced
            .entry(if has_room { own } else { labels("", Workload::default()) })
            .or_default() += 1.0;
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
        vec![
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
            metric(
                "termtrace.teardowns.forced",
                "{teardown}",
                "Teardowns that ended by force",
                Points::Counter(self.forced.clone().into_iter().collect()),
            ),
        ]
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
