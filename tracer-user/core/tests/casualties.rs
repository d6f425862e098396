//! Whose casualties are whose, in variations of real teardowns that no lab can time.
#![cfg(test)]

use termtrace_core::journal::Journals;
use termtrace_core::model::api::{ApiPod, Deletion};
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::model::time::SECOND;
use termtrace_core::teardown::{Engine, Output, Settings};
use termtrace_core::wire::recording::Reader;

const WORKERS: &[u8] = include_bytes!(
    "recordings/live/casualties.only_unwarned_workers_count_under_runc_1_3.trace.jsonl.gz"
);
const RESETS: &[u8] =
    include_bytes!("recordings/live/casualties.resets_are_those_that_clients_saw.trace.jsonl.gz");
const RESTART: &[u8] = include_bytes!(
    "recordings/live/casualties.a_restarts_casualties_are_not_the_teardowns.trace.jsonl.gz"
);

fn recorded(bytes: &'static [u8]) -> (Settings, Vec<Observation>) {
    let mut reader = Reader::new(bytes).unwrap();
    let observations = std::iter::from_fn(|| reader.read().unwrap()).collect();
    (reader.settings.for_the_core(), observations)
}

fn teardowns<'a>(
    settings: Settings,
    observations: impl IntoIterator<Item = &'a Observation>,
) -> Vec<Teardown> {
    let (mut engine, mut output) = (Engine::new(settings), Output::default());
    observations.into_iter().for_each(|observation| engine.observe(observation, &mut output));
    let finished = output.reports.into_iter().filter_map(|report| match report {
        Report::Finished(teardown) => Some(teardown),
        _ => None,
    });
    finished.collect()
}

fn killed(teardown: &Teardown) -> Vec<&str> {
    teardown.casualties.processes.iter().map(|worker| worker.name.as_str()).collect()
}

fn is_a_tally(observation: &Observation) -> bool {
    matches!(observation.event, Event::Casualties(_))
}

#[test]
fn each_pods_own_recording_has_its_casualties() {
    for recording in [WORKERS, RESETS, RESTART] {
        let (settings, observations) = recorded(recording);
        let mut engine = Engine::new(settings).leaving_a_trail();
        let mut journals = Journals::default();
        for observation in &observations {
            let mut output = Output::default();
            engine.observe(observation, &mut output);
            journals.add(observation, engine.trail(), &output.reports);
        }
        let (stories, live) = (journals.take_changes(), teardowns(settings, &observations));
        assert!(live.iter().any(|teardown| !teardown.casualties.is_empty()));
        for teardown in live {
            let story = stories.iter().find(|story| story.sandbox == teardown.sandbox).unwrap();
            let alone = teardowns(settings, story.observations.iter().map(|it| &**it));
            assert_eq!(alone[0].casualties, teardown.casualties, "{:?}", teardown.pod);
        }
    }
}

#[test]
fn casualties_raise_no_alarm_and_change_no_outcome() {
    for recording in [WORKERS, RESETS] {
        let (settings, observations) = recorded(recording);
        let mut with = teardowns(settings, &observations);
        with.iter_mut().for_each(|teardown| teardown.casualties = Default::default());
        assert_eq!(with, teardowns(settings, observations.iter().filter(|it| !is_a_tally(it))));
    }
}

/// The second container gets the first one's pid, and the first one's tally comes last.
#[test]
fn a_late_tally_does_not_follow_its_pid_to_a_newer_container() {
    let (settings, mut observations) = recorded(RESTART);
    let first = observations.iter().position(is_a_tally).unwrap();
    let mut late = observations.remove(first);
    let second = observations.iter().position(is_a_tally).unwrap();
    let (Event::Casualties(earlier), Event::Casualties(later)) =
        (&mut late.event, &observations[second].event)
    else {
        unreachable!()
    };
    earlier.pid = later.pid;
    observations.insert(second + 1, late);
    assert_eq!(killed(&teardowns(settings, &observations)[0]), ["later"]);
}

/// The pod is deleted before any tick has shown the first container's stop to be a restart.
#[test]
fn a_restart_just_before_the_teardown_is_left_out() {
    let (settings, observations) = recorded(RESTART);
    let last = observations.iter().rposition(|it| matches!(it.event, Event::Reapable { .. }));
    let (before, after) = observations.split_at(last.unwrap());
    let unjudged = before.iter().filter(|it| it.event != Event::Tick).chain(after);
    assert_eq!(killed(&teardowns(settings, unjudged)[0]), ["later"]);
}

/// Without the request to stop it, the second container has crashed, and has no successor yet.
#[test]
fn a_crash_counts_only_if_the_pod_was_already_going() {
    for (deleted_first, expected) in [(true, &["later"][..]), (false, &[])] {
        let (settings, mut observations) = recorded(RESTART);
        let pod = teardowns(settings, &observations)[0].pod.clone();
        observations.retain(|it| !matches!(&it.event, Event::Call(call) if call.signal == 15));
        let tally = observations.iter().rposition(is_a_tally).unwrap();
        let exit = observations[tally].at;
        let deletion = Some(Deletion { grace_seconds: 30, requested_unix_seconds: 0 });
        let object = Box::new(ApiPod { pod, deletion, ..ApiPod::default() });
        let at = if deleted_first { exit - SECOND } else { exit + SECOND };
        observations
            .insert(tally, Observation { at, event: Event::ApiPod { object, watched: true } });
        assert_eq!(killed(&teardowns(settings, &observations)[0]), expected);
    }
}

/// Probes that came after the stop signal have missed any that was passed on to the workers.
#[test]
fn no_worker_is_listed_after_a_late_start() {
    let (settings, mut observations) = recorded(RESETS);
    let counts = |observations: &[Observation]| {
        let all = teardowns(settings, observations);
        let own = &all.iter().find(|it| it.pod.name == "own").unwrap().casualties;
        (own.killed_processes(), own.connections_reset)
    };
    assert_eq!(counts(&observations), (1, 4));
    for Observation { at, event } in &mut observations {
        if let Event::Casualties(tally) = event {
            (tally.saw_stop_signal, tally.since) = (false, *at + SECOND);
        }
    }
    let first = observations.iter().position(is_a_tally).unwrap();
    let lost = Event::Lost { count: 1, skipped: false };
    observations.insert(first, Observation { at: observations[first].at, event: lost });
    assert_eq!(counts(&observations), (0, 4));
}
