//! What the core asks of the node, and what it makes of reading a real teardown late.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};

use termtrace_core::model::cause::{Cause, Outcome};
use termtrace_core::model::evidence::Request;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::Report;
use termtrace_core::model::time::SECOND;
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::recording::Reader;

const ON_ONE_LOCK: &[u8] = include_bytes!(
    "recordings/live/stress.pods_that_share_one_look_all_learn_of_a_new_culprit.trace.jsonl.gz"
);
const CLEAN: &[u8] =
    include_bytes!("recordings/live/teardowns.a_clean_teardown_has_every_step.trace.jsonl.gz");
const LATE: &[u8] = include_bytes!(
    "recordings/live/late.pods_that_come_and_go_while_it_is_stopped_are_reported_as_partial.agent-troubled.jsonl.gz"
);
const EXIT_NOT_REPORTED: &[u8] =
    include_bytes!("recordings/live/causes.exit_not_reported.trace.jsonl.gz");

fn recorded(bytes: &'static [u8]) -> (Engine, Vec<Observation>) {
    let mut reader = Reader::new(bytes).unwrap();
    let observations = std::iter::from_fn(|| reader.read().unwrap()).collect();
    (Engine::new(reader.settings.for_the_core()), observations)
}

#[test]
fn of_pods_on_one_lock_only_one_is_looked_at() {
    let (mut engine, observations) = recorded(ON_ONE_LOCK);
    let (mut output, mut states, mut now) = (Output::default(), BTreeMap::new(), 0);
    for observation in observations {
        now = observation.at.max(now);
        engine.observe(&observation, &mut output);
        if let Event::Evidence(state) = observation.event {
            states.insert(state.sandbox.clone(), state);
        }
        if output.reports.iter().filter(|it| matches!(it, Report::Stuck { .. })).count() == 4 {
            break;
        }
    }

    // For five minutes, a stand-in node answers as the real one last did.
    let (until, mut looked_at) = (now + 300 * SECOND, BTreeSet::new());
    while let Some(tick) = engine.next_tick().filter(|tick| *tick < until) {
        let mut output = Output::default();
        now = now.max(tick);
        engine.observe(&Observation { at: now, event: Event::Tick }, &mut output);
        for request in std::mem::take(&mut output.requests) {
            let (sandbox, event) = match request {
                Request::Examine(it) => {
                    (it.sandbox.id.clone(), Event::Evidence(states[&it.sandbox.id].clone()))
                }
                Request::QuickScan(it) => {
                    (it.id.clone(), Event::Leftovers(states[&it.id].leftovers()))
                }
                other => panic!("{other:?}"),
            };
            looked_at.insert(sandbox);
            engine.observe(&Observation { at: now, event }, &mut output);
        }
    }
    let causes =
        engine.pods().into_iter().map(|pod| pod.teardown.unwrap().diagnosis.unwrap().cause);
    assert_eq!((looked_at.len(), causes.collect()), (1, vec![Cause::CniDelBlocked; 4]));
}

/// The tracer is stopped before each event of a clean teardown in turn, for a minute.
#[test]
fn a_teardown_that_is_read_late_is_neither_stuck_nor_longer() {
    let is_the_tracers_own =
        |it: &Observation| matches!(it.event, Event::Tick | Event::Leftovers(_));
    let mut durations = BTreeMap::<_, BTreeSet<_>>::new();
    let (_, observations) = recorded(CLEAN);
    let first =
        observations.iter().position(|it| matches!(it.event, Event::SignalSent(_))).unwrap();
    let last =
        observations.iter().rposition(|it| matches!(it.event, Event::CgroupRemoved(_))).unwrap();
    let scan = observations.iter().rfind(|it| matches!(it.event, Event::Leftovers(_))).unwrap();
    let later = |event| Observation { at: scan.at + 60 * SECOND, event };
    for stop in first..=last {
        let (mut engine, mut output) = (recorded(CLEAN).0, Output::default());
        let unread = observations[stop..]
            .iter()
            .filter(|it| !is_the_tracers_own(it) && it.event != Event::End);
        let resumed = [later(Event::Tick), later(scan.event.clone()), later(Event::Tick)];
        for observation in observations[..stop].iter().chain(unread).chain(&resumed) {
            engine.observe(observation, &mut output);
        }
        for report in output.reports {
            match report {
                Report::Finished(it) if it.outcome == Outcome::Clean => {
                    durations.entry(it.sandbox.clone()).or_default().insert(it.duration);
                }
                Report::StepEnded { .. } | Report::Ready { .. } => {}
                other => panic!("stopped before {:?}: {other:?}", observations[stop]),
            }
        }
    }
    let counts: Vec<_> = durations.values().map(BTreeSet::len).collect();
    assert_eq!(counts, [1, 1], "each of the two pods has one duration: {durations:?}");
}

/// Without its Delete, as under CRI-O, nothing tells whose a container was before its pod has gone.
#[test]
fn a_container_that_is_never_identified_is_counted() {
    let (mut engine, observations) = recorded(LATE);
    let mut output = Output::default();
    for observation in observations.iter().filter(|it| !matches!(it.event, Event::Identified(_))) {
        engine.observe(observation, &mut output);
    }
    assert!(engine.unidentified() >= 2 && engine.pods().is_empty(), "{}", engine.unidentified());
}

#[test]
fn a_process_that_died_before_its_bundle_was_read_is_not_named_by_the_shims_wrong_pid() {
    let (mut engine, observations) = recorded(EXIT_NOT_REPORTED);
    let (mut output, mut true_pid) = (Output::default(), None);
    for mut observation in observations {
        if let Event::Identified(identity) = &mut observation.event
            && !identity.is_sandbox()
        {
            true_pid = identity.pid.take().or(true_pid);
        }
        engine.observe(&observation, &mut output);
    }
    let first_summary = output.reports.iter().find_map(|report| match report {
        Report::Stuck { finding, .. } => Some(&finding.diagnosis.summary),
        _ => None,
    });
    let summary = first_summary.unwrap();
    assert!(summary.contains(&format!("has reaped pid {} ", true_pid.unwrap())), "{summary}");
}
