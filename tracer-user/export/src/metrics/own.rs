//! What termtrace measures of itself.

use termtrace_core::model::health::{Health, Trouble};
use termtrace_core::model::time::Nanos;

use super::{Count, Metric, Metrics, Points, metric, single};

fn seconds(time: Nanos) -> Points {
    Points::Counter(vec![Count::from_the_start(Vec::new(), time as f64 / 1e9)])
}

impl Metrics {
    /// Those that an agent and a watcher both have.
    pub(super) fn of_the_process(&self, health: &Health) -> Vec<Metric> {
        let own = [("spans", self.spans_dropped), ("data-points", self.data_points_rejected)];
        let dropped = health.dropped.iter().copied().chain(own);
        let dropped = dropped
            .map(|(reason, count)| {
                Count::from_the_start(vec![("termtrace.reason", reason.into())], count as f64)
            })
            .collect();
        let degraded = Trouble::ALL.map(|trouble| {
            let part = vec![("termtrace.part", trouble.words().0.into())];
            (part, health.troubles.contains(&trouble).into())
        });
        let info = vec![
            ("termtrace.version", env!("CARGO_PKG_VERSION").into()),
            ("termtrace.ttrpc_hook", self.ttrpc_hook.clone().into()),
        ];
        vec![
            metric(
                "termtrace.degraded",
                "",
                "1 while this part of the tracer does not work",
                Points::Gauge(degraded.into()),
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
                "termtrace.memory.usage",
                "By",
                "Resident memory of the tracer",
                Points::Gauge(single(health.resident_bytes as f64)),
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
                Points::Gauge(vec![(info, 1.0)]),
            ),
        ]
    }
}

pub(super) fn of_the_tracing(health: &Health) -> [Metric; 3] {
    [
        metric(
            "termtrace.held_up.time",
            "s",
            "Time for which the tracer was stopped or got no CPU",
            seconds(health.held_up_time),
        ),
        metric(
            "termtrace.probe.time",
            "s",
            "Time in the probes, with --probe-stats or kernel.bpf_stats_enabled",
            seconds(health.probe_time),
        ),
        metric(
            "termtrace.processes.watched",
            "{process}",
            "Entries in use in the probes' map of processes",
            Points::Gauge(single(health.watched_processes as f64)),
        ),
    ]
}
