//! Waits and profiles, over the recordings of every scenario.
#![cfg(test)]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "the recordings are files")]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use termtrace_core::model::api::Workload;
use termtrace_core::model::cause::StepName;
use termtrace_core::model::evidence::Request;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::model::sample::{SLOW_AFTER, Sample};
use termtrace_core::model::time::{MILLISECOND, Nanos, SECOND};
use termtrace_core::model::waits::WaitKind;
use termtrace_core::profile::{MOST_WORKLOADS, Profiler, critical_path, stacks};
use termtrace_core::teardown::{Engine, Output, Settings};
use termtrace_core::wire::Line;
use termtrace_core::wire::recording::Reader;

const TWO_WAITS: &str =
    "live/profile.a_step_with_two_waits_has_both_and_time_that_was_not_sampled_is_told_apart.trace";

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings")
}

fn read(path: &Path) -> (Settings, Vec<Observation>) {
    let mut reader = Reader::new(File::open(path).unwrap()).unwrap();
    (reader.settings.for_the_core(), std::iter::from_fn(|| reader.read().unwrap()).collect())
}

fn named(stem: &str) -> PathBuf {
    folder().join(format!("{stem}.jsonl.gz"))
}

fn replay(path: &Path) -> Output {
    let (settings, observations) = read(path);
    let (mut engine, mut output) = (Engine::new(settings), Output::default());
    observations.iter().for_each(|observation| engine.observe(observation, &mut output));
    output
}

fn teardowns(output: Output) -> impl Iterator<Item = Teardown> {
    output.reports.into_iter().filter_map(|report| match report {
        Report::Finished(teardown) => Some(teardown),
        _ => None,
    })
}

fn recordings() -> Vec<PathBuf> {
    let paths_in = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let files = paths_in(folder()).flat_map(|suite| paths_in(suite.path()));
    let mut paths: Vec<PathBuf> = files.map(|file| file.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "gz"));
    paths.sort();
    paths
}

static ALL: LazyLock<Vec<Teardown>> =
    LazyLock::new(|| recordings().iter().flat_map(|path| teardowns(replay(path))).collect());

#[test]
fn the_waits_add_up_to_each_slow_step_and_the_path_to_each_teardown() {
    assert!(ALL.len() > 500);
    for teardown in ALL.iter() {
        for step in teardown.steps.iter().filter(|step| step.dated) {
            let waits: Vec<Nanos> = step.waits.iter().map(|wait| wait.duration()).collect();
            let expected = if step.duration < SLOW_AFTER { 0 } else { step.duration };
            assert_eq!(waits.iter().sum::<Nanos>(), expected, "{step:#?}");
            assert!(waits.is_sorted_by(|one, next| one >= next), "{step:#?}");
        }
        let path = critical_path(teardown);
        let on_the_path: Nanos = path.iter().map(|leg| leg.duration).sum();
        assert_eq!(on_the_path, teardown.duration, "{teardown:#?}");
    }
}

#[test]
fn a_whole_teardown_has_its_longest_step_on_the_path_if_it_has_one_container() {
    let has_one = |teardown: &&Teardown| {
        let graces = teardown.steps.iter().filter(|step| step.name == StepName::Grace);
        teardown.is_measured() && graces.count() == 1
    };
    let mut missed = Vec::new();
    for teardown in ALL.iter().filter(has_one) {
        let awaited = teardown.steps.iter().filter(|step| step.name != StepName::ShimExit);
        let longest = awaited.max_by_key(|step| step.duration).unwrap();
        let path = critical_path(teardown);
        let legs = path.iter().filter(|leg| leg.step == Some(longest));
        let time: Nanos = legs.map(|leg| leg.duration).sum();
        if time < longest.duration / 2 {
            let path: Vec<_> = path.iter().map(|leg| (leg.name(), leg.duration)).collect();
            missed.push(format!("{} of {}: {path:?}", longest.place(), teardown.sandbox));
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn profiles_that_come_from_several_nodes_merge_into_that_of_all_their_teardowns() {
    let (mut whole, mut merged) = (Profiler::default(), Profiler::default());
    let mut nodes: [Profiler; 3] = Default::default();
    for (number, teardown) in ALL.iter().enumerate() {
        whole.add(teardown);
        nodes[number % 3].add(teardown);
    }
    for profile in nodes.iter().flat_map(Profiler::mergeable) {
        match serde_json::from_str(&Line::Profile(profile).to_string()).unwrap() {
            Line::Profile(sent) => merged.merge(&sent),
            other => panic!("{other:?}"),
        }
    }
    let (whole, merged) = (whole.profiles(), merged.profiles());
    assert_eq!(whole.len(), merged.len());
    for expected in &whole {
        let got = merged.iter().find(|it| it.title() == expected.title()).unwrap();
        assert_eq!((&got.outcomes, &got.casualties), (&expected.outcomes, &expected.casualties));
        // The JSON has whole microseconds.
        for (got, expected) in [
            (got.p50_ms, expected.p50_ms),
            (got.max_ms, expected.max_ms),
            (Some(got.total_ms), Some(expected.total_ms)),
        ] {
            let [got, expected] = [got, expected].map(|time| time.map_or(0, |it| it.nanos));
            assert!(got.abs_diff(expected) <= expected / 100 + MILLISECOND, "{got} {expected}");
        }
        let in_stacks: Nanos = stacks(expected).iter().map(|stack| stack.duration).sum();
        assert_eq!(in_stacks, expected.total_ms.nanos, "{expected:#?}");
    }
}

#[test]
fn the_jobs_of_a_cron_job_are_one_workload() {
    let mut profiler = Profiler::default();
    for name in ["backup-29975040", "backup-29975100", "migrate-2", "report-2026"] {
        let workload = Some(Workload { kind: "Job".into(), name: name.into() });
        profiler.add(&Teardown { workload, ..ALL[0].clone() });
    }
    let profiles = profiler.profiles();
    let mut counts: Vec<_> = profiles.iter().map(|it| (&*it.workload.name, it.teardowns)).collect();
    counts.sort_unstable();
    assert_eq!(counts, [("backup-*", 2), ("migrate-2", 1), ("report-2026", 1)]);
}

#[test]
fn workloads_and_waits_past_their_bounds_keep_their_time() {
    let slow = teardowns(replay(&named(TWO_WAITS))).next().unwrap();
    let (mut workloads, mut waits) = (Profiler::default(), Profiler::default());
    const COUNT: usize = 2 * MOST_WORKLOADS;
    for number in 0..COUNT {
        let mut teardown = slow.clone();
        for wait in teardown.steps.iter_mut().flat_map(|step| &mut step.waits) {
            wait.summary += &number.to_string();
        }
        waits.add(&teardown);
        teardown.pod.namespace = number.to_string();
        workloads.add(&teardown);
    }
    let (workloads, waits) = (workloads.profiles(), waits.profiles());
    assert_eq!(
        (workloads.len(), workloads[0].title()),
        (MOST_WORKLOADS + 1, "(other workloads)".into())
    );
    assert_eq!(waits[0].steps[0].waits[0].summary, "other waits");
    assert!(waits[0].steps.iter().map(|step| step.waits.len()).sum::<usize>() < 100);
    for profiles in [workloads, waits] {
        let total: Nanos = profiles.iter().flat_map(stacks).map(|stack| stack.duration).sum();
        assert_eq!(total, slow.duration * COUNT as u64);
    }
}

#[test]
fn no_teardown_of_only_quick_steps_is_sampled() {
    let mut quick = 0;
    for path in recordings() {
        let (settings, observations) = read(&path);
        let (mut engine, mut output, mut asked) =
            (Engine::new(settings), Output::default(), Vec::new());
        for observation in &observations {
            engine.observe(observation, &mut output);
            for request in output.requests.drain(..) {
                if let Request::Sample(request) = request {
                    asked.push((request.sandbox.id, engine.clock().time(observation.at)));
                }
            }
        }
        for teardown in teardowns(output).filter(Teardown::is_measured) {
            if teardown.steps.iter().all(|it| it.duration < SLOW_AFTER) {
                let was_asked =
                    asked.iter().any(|(pod, at)| *pod == teardown.sandbox && *at > teardown.start);
                assert!(!was_asked, "{}: {}", path.display(), teardown.pod);
                quick += 1;
            }
        }
    }
    assert!(quick > 50, "{quick}");
}

/// The times after its start at which a real grace is sampled, if it lasts for an hour and a
/// stand-in node gives its first sample again and again at this cost.
fn times_of_samples(cost: Nanos) -> Vec<Nanos> {
    let (_, observations) = read(&named(TWO_WAITS));
    let (mut engine, mut output) =
        (Engine::new(Settings::tracing(9999 * SECOND)), Output::default());
    let first = observations.iter().position(|it| matches!(it.event, Event::Sample(_))).unwrap();
    observations[..first].iter().for_each(|observation| engine.observe(observation, &mut output));
    let signal = observations.iter().find(|it| matches!(it.event, Event::SignalSent(_))).unwrap();
    let Event::Sample(real) = &observations[first].event else { unreachable!() };
    let sample = Event::Sample(Box::new(Sample { cost, ..(**real).clone() }));

    let (mut now, mut times) = (observations[first].at, Vec::new());
    while let Some(tick) = engine.next_tick().filter(|tick| *tick < signal.at + 3600 * SECOND) {
        let mut output = Output::default();
        now = now.max(tick);
        engine.observe(&Observation { at: now, event: Event::Tick }, &mut output);
        if output.requests.iter().any(|request| matches!(request, Request::Sample(_))) {
            times.push(now - signal.at);
            engine.observe(&Observation { at: now, event: sample.clone() }, &mut output);
        }
    }
    times
}

#[test]
fn samples_back_off_and_dear_ones_keep_within_four_millicores() {
    let cheap = times_of_samples(0);
    assert!((30..50).contains(&cheap.len()), "{cheap:?}");
    assert!(cheap.windows(2).all(|pair| pair[1] - pair[0] >= SLOW_AFTER), "{cheap:?}");

    const COST: Nanos = 10 * MILLISECOND;
    for (earlier, at) in times_of_samples(COST).into_iter().enumerate() {
        assert!(earlier as u64 * COST <= 20 * MILLISECOND + at / 250, "sample {earlier} at {at}");
    }
}

/// The recorded client's connection is turned into one that it has accepted, from ever new ports.
#[test]
fn the_waits_for_all_clients_are_one() {
    let recording =
        named("live/profile.a_slow_grace_is_blamed_on_what_the_container_waits_for.trace");
    let (settings, mut observations) = read(&recording);
    let (mut engine, mut output) = (Engine::new(settings), Output::default());
    for (port, observation) in observations.iter_mut().enumerate() {
        if let Event::Sample(sample) = &mut observation.event {
            let waits = sample.waits.tasks.iter_mut().flat_map(|task| &mut task.waits);
            for wait in waits.filter(|wait| wait.kind == WaitKind::Tcp) {
                (wait.is_accepted, wait.on) = (true, format!("10.0.0.7:{port}"));
            }
        }
        engine.observe(observation, &mut output);
    }
    let teardown = teardowns(output).find(|it| it.pod.name == "client").unwrap();
    let grace = teardown.steps.iter().find(|step| step.name == StepName::Grace).unwrap();
    assert_eq!(grace.waits.len(), 1, "{:#?}", grace.waits);
    assert!(grace.waits[0].summary.contains("TCP connection with a client"), "{:#?}", grace.waits);

    let mut profiler = Profiler::default();
    profiler.add(&teardown);
    let saving = profiler.profiles().remove(0).saving.unwrap();
    assert!(saving.summary.starts_with("Close idle connections"), "{saving:?}");
}
