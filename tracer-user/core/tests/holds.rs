//! `why` and `forecast` on the recordings of a real API server, with replies reordered, lost or failed.
#![cfg(test)]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "the recordings are files")]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use fastrand::Rng;
use termtrace_core::forecast::{self, Answer};
use termtrace_core::holds::{Error, Inquiry};
use termtrace_core::model::inquiry::{Failure, Query, Question, Reply};
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::time::SECOND;
use termtrace_core::wire::recording::{Reader, RunSettings};
use termtrace_core::wire::{Line, Stuck};

const SEEDS: u64 = 40;

struct Recording {
    name: String,
    settings: RunSettings,
    observations: Vec<Observation>,
}

fn recordings() -> Vec<Recording> {
    recorded(|question| !matches!(question, Question::Forecast(_)))
}

fn forecasts() -> Vec<Recording> {
    recorded(|question| matches!(question, Question::Forecast(_)))
}

fn recorded(is_wanted: fn(&Question) -> bool) -> Vec<Recording> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/live");
    let mut all = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let Ok(mut reader) = Reader::new(File::open(&path).unwrap()) else { continue };
        if reader.settings.question.as_ref().is_some_and(is_wanted) {
            let observations = std::iter::from_fn(|| reader.read().unwrap()).collect();
            all.push(Recording {
                name: path.display().to_string(),
                settings: reader.settings,
                observations,
            });
        }
    }
    assert!(all.len() > 20, "only {} recordings are of questions", all.len());
    all
}

impl Recording {
    fn inquiry(&self, observations: Vec<Observation>) -> Inquiry {
        let question = self.settings.question.clone().unwrap();
        let mut inquiry = Inquiry::new(question, self.settings.stuck_after_ns);
        observations.into_iter().for_each(|observation| inquiry.observe(observation));
        inquiry
    }

    fn lines(&self) -> Vec<Line> {
        self.inquiry(self.observations.clone()).answer().unwrap().lines
    }

    fn forecast(&self, observations: Vec<Observation>) -> Result<Answer, Error> {
        let inquiry = self.inquiry(observations);
        let Question::Forecast(scope) = inquiry.question() else { panic!("{}", self.name) };
        forecast::answer(&inquiry, scope)
    }

    /// Some of its replies are missing, and some have failed.
    fn degraded(&self, seed: u64) -> Vec<Observation> {
        let (mut random, mut observations) = (Rng::with_seed(seed), self.observations.clone());
        let loss = random.choice([0.05, 0.3]).unwrap();
        observations.retain_mut(|observation| {
            let Event::Replied { query, reply } = &mut observation.event else { return true };
            if **query == Query::Kinds || random.f64() > loss {
                return true;
            }
            let code = random.choice([None, Some(403), Some(500)]).unwrap();
            **reply = Reply::Failed(Failure { code, ..Failure::saying("it failed") });
            random.bool()
        });
        observations
    }
}

fn findings(lines: &[Line]) -> Vec<&Stuck> {
    lines
        .iter()
        .filter_map(|line| if let Line::Stuck(found) = line { Some(found) } else { None })
        .collect()
}

#[test]
fn a_recording_lacks_no_reply_and_their_order_changes_nothing() {
    for recording in recordings() {
        let mut shuffled = recording.observations.clone();
        Rng::with_seed(1).shuffle(&mut shuffled);
        let inquiry = recording.inquiry(shuffled);
        assert_eq!(inquiry.wanted(), [], "{}", recording.name);
        assert_eq!(inquiry.answer().unwrap().lines, recording.lines(), "{}", recording.name);
    }
}

#[test]
fn what_was_not_read_gives_no_all_clear_and_no_absence() {
    let mut hidden = 0;
    for recording in
        recordings().iter().filter(|recording| !findings(&recording.lines()).is_empty())
    {
        for seed in 0..SEEDS {
            match recording.inquiry(recording.degraded(seed)).answer() {
                Ok(answer) if findings(&answer.lines).is_empty() => {
                    let has_gap = answer.lines.iter().any(|line| matches!(line, Line::Gap(_)));
                    assert!(has_gap, "{} with seed {seed}", recording.name);
                    hidden += 1;
                }
                Ok(_) => {}
                Err(error) => {
                    assert!(
                        !error.to_string().contains("has no"),
                        "{error}: {} {seed}",
                        recording.name
                    );
                    hidden += 1;
                }
            }
        }
    }
    assert!(hidden > 50, "{hidden}");
}

#[test]
fn what_was_not_read_never_lets_one_of_kubernetes_own_finalizers_be_stripped() {
    let strips = |lines: &[Line]| -> Vec<String> {
        let commands = findings(lines).into_iter().flat_map(|found| &found.blame.commands);
        commands
            .map(|command| command.run.clone())
            .filter(|run| run.starts_with("kubectl patch"))
            .collect()
    };
    let mut offered = 0;
    for recording in recordings() {
        let safe = strips(&recording.lines());
        for seed in 0..SEEDS {
            let Ok(answer) = recording.inquiry(recording.degraded(seed)).answer() else { continue };
            for found in findings(&answer.lines) {
                let loses_work = found.blame.commands.iter().any(|command| command.loses.is_some());
                assert!(found.blame.is_proven() || !loses_work, "{found:#?}");
            }
            for run in strips(&answer.lines) {
                // An operator's is also offered when the dry run tells nothing.
                let is_an_operators = run.contains(r#""value":["lab.invalid/clean-up"]"#);
                assert!(safe.contains(&run) || is_an_operators, "{run}: {} {seed}", recording.name);
                offered += 1;
            }
        }
    }
    assert!(offered > 50, "{offered}");
}

#[test]
fn what_was_not_read_makes_no_hazard_up_and_hides_none_in_silence() {
    let hazards = |answer: &Answer| -> BTreeSet<String> {
        let all = answer.hazards.iter();
        all.map(|it| format!("{} {:?} {} {}", it.pod, it.object, it.expect, it.cause)).collect()
    };
    let mut hidden = 0;
    for recording in forecasts() {
        let true_ones = hazards(&recording.forecast(recording.observations.clone()).unwrap());
        for seed in 0..SEEDS {
            let Ok(answer) = recording.forecast(recording.degraded(seed)) else { continue };
            let (found, case) = (hazards(&answer), format!("{} with seed {seed}", recording.name));
            assert!(found.is_subset(&true_ones), "{found:?}: {case}");
            if found != true_ones {
                assert!(!answer.gaps.is_empty(), "{case}");
                hidden += 1;
            }
            let mut commands = answer.hazards.iter().flat_map(|hazard| &hazard.blame.commands);
            assert!(commands.all(|command| command.loses.is_none()), "{case}");
        }
    }
    assert!(hidden > 50, "{hidden}");
}

#[test]
fn a_pod_or_a_namespace_that_hangs_already_is_no_all_clear() {
    let mut advice = BTreeSet::new();
    for recording in forecasts().iter().filter(|it| it.name.contains("has_just_been_deleted")) {
        let mut later = recording.observations.clone();
        for observation in &mut later {
            if let Event::Clock { unix_nanos } = &mut observation.event {
                *unix_nanos += 600 * SECOND;
            }
        }
        advice.extend(recording.forecast(later).unwrap().hazards.into_iter().map(|it| it.remedy));
    }
    let ask = |target| format!("Ask why: kubectl termtrace why {target}");
    assert_eq!(advice, [ask("default/web"), ask("namespace/empty")].into());
}
