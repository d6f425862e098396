//! The counters by workload: where its teardowns' time goes, what they cost, and how many were forced.

use std::collections::BTreeMap;
use std::time::Instant;

use opentelemetry_semantic_conventions::attribute::K8S_NAMESPACE_NAME;
use termtrace_core::model::api::Workload;
use termtrace_core::model::cause::{Cause, Outcome};
use termtrace_core::model::report::Teardown;
use termtrace_core::profile::{across_runs, critical_path};

use super::bounded::Bounded;
use super::{Labels, Metric, Points, metric};

/// Each has a series for every step, so fewer of them are kept.
const MOST_TIMED: usize = 200;
const MOST_HARMED: usize = 200;
/// Pairs of a workload and a cause.
const MOST_FORCED: usize = 500;

/// These share a row, so that a mean never divides one workload's time by another's count.
#[derive(Default)]
struct Time {
    teardowns: f64,
    seconds_by_step: BTreeMap<&'static str, f64>,
}

#[derive(Default)]
struct Harm {
    processes: f64,
    connections: f64,
}

/// The tables are apart, so that many sound workloads cannot crowd out the few that do harm.
#[derive(Default)]
pub struct Workloads {
    timed: Bounded<Time, MOST_TIMED>,
    harmed: Bounded<Harm, MOST_HARMED>,
    forced: Bounded<f64, MOST_FORCED>,
}

impl Workloads {
    pub fn add(&mut self, teardown: &Teardown, now: Instant) {
        // The next run of the tracer sees its end, and counts it then.
        if teardown.outcome == Outcome::Unfinished {
            return;
        }
        let namespace = &teardown.pod.namespace;
        let workload = teardown.workload.clone().unwrap_or_default();
        let overflow = labels("", Workload::default());

        if teardown.outcome == Outcome::Forced {
            let cause = teardown.diagnosis.as_ref().map_or(Cause::Unknown, |it| it.cause);
            let with_cause = |mut labels: Labels| {
                labels.push(("termtrace.cause", cause.name().into()));
                labels
            };
            let own = with_cause(labels(namespace, workload.clone()));
            *self.forced.row(own, with_cause(overflow.clone()), now) += 1.0;
        }

        let own = labels(namespace, across_runs(workload));
        if !teardown.casualties.is_empty() {
            let harm = self.harmed.row(own.clone(), overflow.clone(), now);
            harm.processes += teardown.casualties.killed_processes() as f64;
            harm.connections += teardown.casualties.connections_reset as f64;
        }
        let time = self.timed.row(own, overflow, now);
        time.teardowns += 1.0;
        for leg in critical_path(teardown) {
            *time.seconds_by_step.entry(leg.name()).or_default() += leg.duration as f64 / 1e9;
        }
    }

    pub fn metrics(&self) -> [Metric; 5] {
        let by_step = |time: &Time| {
            let steps = time.seconds_by_step.iter();
            steps.map(|(step, sum)| (vec![("termtrace.step", (*step).into())], *sum)).collect()
        };
        [
            metric(
                "termtrace.teardowns.forced",
                "{teardown}",
                "Teardowns that ended by force",
                Points::Counter(self.forced.counts(|count| *count)),
            ),
            metric(
                "termtrace.teardowns.ended",
                "{teardown}",
                "Teardowns that have ended, whatever their outcome",
                Points::Counter(self.timed.counts(|time| time.teardowns)),
            ),
            metric(
                "termtrace.critical_path.time",
                "s",
                "Time for which a step held up teardowns that have ended",
                Points::Counter(self.timed.split_counts(by_step)),
            ),
            metric(
                "termtrace.casualties.processes",
                "{process}",
                "Workers that were killed with no stop signal when their container's first process left",
                Points::Counter(self.harmed.counts(|harm| harm.processes)),
            ),
            metric(
                "termtrace.casualties.connections_reset",
                "{connection}",
                "TCP connections that were reset by a pod's exit",
                Points::Counter(self.harmed.counts(|harm| harm.connections)),
            ),
        ]
    }
}

fn labels(namespace: &str, workload: Workload) -> Labels {
    vec![
        (K8S_NAMESPACE_NAME, namespace.to_owned().into()),
        ("termtrace.workload.kind", workload.kind.into()),
        ("termtrace.workload.name", workload.name.into()),
    ]
}
