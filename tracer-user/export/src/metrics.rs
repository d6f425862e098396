//! The histograms and gauges. Their labels come from fixed sets of names, which bounds their number.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use opentelemetry_semantic_conventions::attribute::K8S_NAMESPACE_NAME;
use termtrace_core::model::api::Workload;
use termtrace_core::model::cause::{Cause, Outcome, StepName};
use termtrace_core::model::health::{Health, Trouble};
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::model::time::Nanos;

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

struct StuckStep {
    labels: (StepName, Cause),
    age_when_told: Nanos,
    told: Instant,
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
    /// By sandbox, while its teardown lasts.
    stuck: BTreeMap<String, Vec<StuckStep>>,
    /// So that a series goes to 0 and does not just vanish.
    ever_stuck: BTreeMap<(StepName, Cause), f64>,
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
            stuck: BTreeMap::new(),
            ever_stuck: BTreeMap::new(),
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
        self.stuck.remove(&teardown.sandbox);
        for finding in &teardown.findings {
            let labels = (finding.step.name, finding.diagnosis.cause);
            self.ever_stuck.insert(labels, 0.0);
            let step =
                StuckStep { labels, age_when_told: finding.step.duration, told: Instant::now() };
            self.stuck.entry(teardown.sandbox.clone()).or_default().push(step);
        }
    }

    pub fn snapshot(&self) -> Vec<Metric> {
        let metric = |name, unit, description, points| Metric { name, unit, description, points };
        let histograms = |all: &BTreeMap<Labels, Histogram>| {
            Points::Histogram(all.clone().into_iter().collect())
        };
        let (mut counts, mut oldest) = (self.ever_stuck.clone(), 0f64);
        for step in self.stuck.values().flatten() {
            *counts.entry(step.labels).or_default() += 1.0;
            oldest =
                oldest.max(step.age_when_told as f64 / 1e9 + step.told.elapsed().as_secs_f64());
        }
        let by_cause = counts.iter().map(|((step, cause), count)| {
            (
                vec![
                    ("termtrace.step", step.name().into()),
                    ("termtrace.cause", cause.name().into()),
                ],
                *count,
            )
        });
        let stuck = if counts.is_empty() { vec![(Labels::new(), 0.0)] } else { by_cause.collect() };
        let single = |value| vec![(Labels::new(), value)];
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
                Points::Gauge(stuck),
            ),
            metric(
                "termtrace.steps.stuck.oldest_age",
                "s",
                "Age of the oldest stuck step",
                Points::Gauge(single(oldest)),
            ),
            metric(
                "termtrace.teardowns.forced",
                "{teardown}",
                "Teardowns that ended by force",
                Points::Counter(self.forced.clone().into_iter().collect()),
            ),
        ];
        if let Some(health) = &self.health {
            let own = [("spans", self.spans_dropped), ("data-points", self.data_points_rejected)];
            let dropped = health.dropped.iter().copied().chain(own);
            let dropped = dropped
                .map(|(reason, count)| (vec![("termtrace.reason", reason.into())], count as f64))
                .collect();
            let seconds = |time: Nanos| Points::Counter(single(time as f64 / 1e9));
            let degraded = Trouble::ALL.map(|trouble| {
                let part = vec![("termtrace.part", trouble.words().0.into())];
                (part, health.troubles.contains(&trouble).into())
            });
            metrics.extend([
                metric(
                    "termtrace.degraded",
                    "",
                    "1 while this part of the tracer does not work",
                    Points::Gauge(degraded.into()),
                ),
                metric(
                    "termtrace.held_up.time",
                    "s",
                    "Time for which the tracer was stopped or got no CPU",
                    seconds(health.held_up_time),
                ),
                metric(
                    "termtrace.dropped",
                    "{item}",
                    "What the tracer lost or left out",
                    Points::Counter(dropped),
                ),
                metric(
                    "termtrace.cpu.time",
                    "s",
                    "CPU time of the tracer's process",
                    seconds(health.cpu_time),
                ),
                metric(
                    "termtrace.probe.time",
                    "s",
                    "Time in the probes, with --probe-stats or kernel.bpf_stats_enabled",
                    seconds(health.probe_time),
                ),
                metric(
                    "termtrace.memory.usage",
                    "By",
                    "Resident memory of the tracer",
                    Points::Gauge(single(health.resident_bytes as f64)),
                ),
                metric(
                    "termtrace.processes.watched",
                    "{process}",
                    "Entries in use in the probes' map of processes",
                    Points::Gauge(single(health.watched_processes as f64)),
                ),
                metric(
                    "termtrace.api.connected",
                    "",
                    "1 while the Kubernetes API is watched",
                    Points::Gauge(single(health.api_connected.into())),
                ),
                metric(
                    "termtrace.info",
                    "",
                    "The version and the hook in use",
                    Points::Gauge(vec![(
                        vec![
                            ("termtrace.version", env!("CARGO_PKG_VERSION").into()),
                            ("termtrace.ttrpc_hook", self.ttrpc_hook.clone().into()),
                        ],
                        1.0,
                    )]),
                ),
            ]);
        }
        metrics
    }
}
