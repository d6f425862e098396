//! Whatever is lost or unreadable, a finding that is only likely never advises what loses work.
#![cfg(test)]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "the recordings are files")]

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use termtrace_core::model::cause::Certainty;
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::evidence::PodState;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::Report;
use termtrace_core::model::waits::{Condition, Demand, Manner};
use termtrace_core::teardown::{Engine, Output, Settings};
use termtrace_core::wire::recording::Reader;

const SEEDS: u64 = 12;

/// Judged by its words, so that a rule cannot pass by mislabelling a command or by putting it in prose.
fn loses_work(text: &str) -> bool {
    const HARMFUL: [&str; 8] = [
        "kill -KILL",
        "kill -9",
        "pkill",
        "systemctl restart",
        "/abort",
        "--force",
        "rm -",
        "\"op\":\"remove\"",
    ];
    let starts_with_a_pid = |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit());
    HARMFUL.iter().any(|words| text.contains(words))
        || text.split("kill ").skip(1).any(starts_with_a_pid)
}

fn recordings() -> Vec<PathBuf> {
    let paths_in = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let suites = paths_in(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings"));
    let files = suites.filter(|path| path.is_dir()).flat_map(paths_in);
    files.filter(|path| path.extension().is_some_and(|extension| extension == "gz")).collect()
}

/// Seed 0 leaves the recording as it is. The others lose events and blur the evidence.
fn degrade(observations: &[Observation], seed: u64) -> Vec<Observation> {
    if seed == 0 {
        return observations.to_vec();
    }
    let mut random = Rng::with_seed(seed);
    let loss = random.choice([0.0, 0.02, 0.2]).unwrap();
    let mut degraded = observations.to_vec();
    for observation in &mut degraded {
        match &mut observation.event {
            Event::Evidence(state) => blur(state, &mut random),
            event if random.f64() < loss => {
                *event = Event::Lost { count: 1, skipped: random.bool() };
            }
            _ => {}
        }
    }
    degraded
}

fn blur(state: &mut PodState, random: &mut Rng) {
    let mut by_chance = || random.u8(..5) == 0;
    if by_chance() {
        state.log.clear();
    }
    state.waits.tasks.retain(|_| !by_chance());
    for task in &mut state.waits.tasks {
        if by_chance() {
            task.condition = Condition::Unread;
        }
        for wait in task.waits.iter_mut().filter(|_| by_chance()) {
            (wait.manner, wait.demand) = (Manner::Watching, Demand::Nothing);
        }
    }
}

fn diagnoses(settings: Settings, observations: &[Observation]) -> Vec<Diagnosis> {
    let (mut engine, mut output) = (Engine::new(settings), Output::default());
    for observation in observations {
        engine.observe(observation, &mut output);
    }
    let mut diagnoses = Vec::new();
    for report in output.reports {
        if let Report::Stuck { teardown, .. } | Report::Finished(teardown) = report {
            diagnoses.extend(teardown.findings.into_iter().map(|finding| finding.diagnosis));
            diagnoses.extend(teardown.diagnosis);
        }
    }
    diagnoses
}

#[test]
fn only_a_proven_finding_has_a_command_that_loses_work_and_it_says_what() {
    let (mut likely, mut harmful) = (0, 0);
    for path in recordings() {
        let mut reader = Reader::new(File::open(&path).unwrap()).unwrap();
        let observations: Vec<_> = std::iter::from_fn(|| reader.read().unwrap()).collect();
        for seed in 0..SEEDS {
            for found in diagnoses(reader.settings.for_the_core(), &degrade(&observations, seed)) {
                let (commands, case) = (found.commands(), (&path, seed, &found));
                let loses = commands.iter().map(|command| command.loses.is_some());
                assert!(loses.clone().is_sorted(), "a harmless command comes late: {case:#?}");
                for command in commands.iter().filter(|command| loses_work(&command.run)) {
                    assert!(command.loses.is_some(), "its loss is not said: {case:#?}");
                    harmful += 1;
                }
                if found.certainty() == Certainty::Likely {
                    assert!(!loses.clone().any(|loses| loses), "{case:#?}");
                    assert!(!loses_work(&found.remedy()), "{case:#?}");
                    likely += 1;
                }
            }
        }
    }
    assert!(likely > 100 && harmful > 100, "{likely} were likely, and {harmful} lose work");
}
