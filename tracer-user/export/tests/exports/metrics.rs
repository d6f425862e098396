//! The counters by workload.

use termtrace_core::model::answer::Casualties;
use termtrace_core::model::api::Workload;
use termtrace_core::model::cause::Outcome;
use termtrace_core::model::report::{Report, Teardown};
use termtrace_export::metrics::{Count, Metrics, Points};

use crate::recordings;

const ENDED: &str = "termtrace.teardowns.ended";
const TIME: &str = "termtrace.critical_path.time";
const FORCED: &str = "termtrace.teardowns.forced";
const KILLED: &str = "termtrace.casualties.processes";
const RESET: &str = "termtrace.casualties.connections_reset";

fn counts(metrics: &Metrics, name: &str) -> Vec<Count> {
    let metric = metrics.snapshot().into_iter().find(|metric| metric.name == name).unwrap();
    let Points::Counter(counts) = metric.points else { panic!("{name} is no counter") };
    counts
}

fn total(counts: &[Count]) -> f64 {
    counts.iter().map(|count| count.value).sum()
}

fn workload_name(count: &Count) -> &str {
    &count.labels.iter().find(|(key, _)| *key == "termtrace.workload.name").unwrap().1
}

fn finished(reports: &[Report]) -> impl Iterator<Item = &Teardown> {
    reports.iter().filter_map(|report| match report {
        Report::Finished(teardown) => Some(teardown),
        _ => None,
    })
}

/// A real forced teardown, as if it were of this workload and had casualties.
fn harmful() -> impl Fn(&str, &str) -> Report {
    let mut teardowns = recordings::ALL.iter().flat_map(|(_, reports)| finished(reports));
    let real = teardowns.find(|teardown| teardown.outcome == Outcome::Forced).unwrap();
    move |kind, name| {
        Report::Finished(Teardown {
            workload: Some(Workload { kind: kind.into(), name: name.into() }),
            casualties: Casualties {
                more_processes: 2,
                connections_reset: 5,
                ..Default::default()
            },
            ..real.clone()
        })
    }
}

#[test]
fn the_seconds_by_step_add_up_to_those_of_the_teardowns_that_have_ended() {
    let (mut metrics, mut ended, mut seconds) = (Metrics::default(), 0.0, 0.0);
    for (_, reports) in recordings::ALL.iter() {
        reports.iter().for_each(|report| metrics.add(report));
        for teardown in finished(reports).filter(|it| it.outcome != Outcome::Unfinished) {
            ended += 1.0;
            seconds += teardown.duration as f64 / 1e9;
        }
    }
    assert!(ended > 200.0);
    assert_eq!(total(&counts(&metrics, ENDED)), ended);
    assert!((total(&counts(&metrics, TIME)) - seconds).abs() < 1e-3);
}

#[test]
fn workloads_past_the_bound_are_counted_under_no_name() {
    let (mut metrics, teardown) = (Metrics::default(), harmful());
    for number in 0..1000 {
        metrics.add(&teardown("Job", &format!("job-{number}")));
    }
    for (name, named, each) in
        [(ENDED, 200, 1.0), (KILLED, 200, 2.0), (RESET, 200, 5.0), (FORCED, 500, 1.0)]
    {
        let (rest, own): (Vec<_>, Vec<_>) =
            counts(&metrics, name).into_iter().partition(|count| workload_name(count).is_empty());
        assert_eq!((own.len(), rest.len()), (named, 1), "{name}");
        assert_eq!(total(&own) + total(&rest), 1000.0 * each, "{name}");
    }
    let names = |name| {
        let mut names: Vec<String> =
            counts(&metrics, name).iter().map(|count| workload_name(count).into()).collect();
        names.dedup();
        names
    };
    assert_eq!(names(TIME), names(ENDED));
}

#[test]
fn the_jobs_of_a_cron_job_are_one_workload_except_in_the_forced_counter() {
    let (mut metrics, teardown) = (Metrics::default(), harmful());
    for (kind, name) in [
        ("Job", "backup-29391234"),
        ("Job", "backup-29391239"),
        ("Job", "migrate-2"),
        ("StatefulSet", "db-20260101"),
    ] {
        metrics.add(&teardown(kind, name));
    }
    let ended = counts(&metrics, ENDED);
    let ended: Vec<_> = ended.iter().map(|count| (workload_name(count), count.value)).collect();
    assert_eq!(ended, [("backup-*", 2.0), ("migrate-2", 1.0), ("db-20260101", 1.0)]);
    assert_eq!(counts(&metrics, FORCED).len(), 4);
}
