//! Replays a recording of every scenario, and holds the core to the output that is checked in
//! beside it. `cargo xtask record` refreshes both.
#![cfg(test)]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "the recordings are files")]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;
use termtrace_core::diagnose::rule_names;
use termtrace_core::forecast;
use termtrace_core::holds::Inquiry;
use termtrace_core::model::cause::{Cause, StepName};
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::inquiry::Question;
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::forecast::Forecast;
use termtrace_core::wire::recording::Reader;
use termtrace_core::wire::{Line, Name, Stuck};

const SUFFIX: &str = ".jsonl.gz";

struct Scenario {
    /// The recording's path, without its suffix.
    stem: String,
    reports: Vec<Report>,
    /// That of a question about the API, which has no reports.
    answer: Vec<Line>,
}

static SCENARIOS: LazyLock<Vec<Scenario>> = LazyLock::new(|| {
    let suites = paths_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings"));
    let files = suites.iter().filter(|path| path.is_dir()).flat_map(|suite| paths_in(suite));
    files.filter_map(|path| Some(Scenario::replay(path.to_str()?.strip_suffix(SUFFIX)?))).collect()
});

fn paths_in(folder: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

impl Scenario {
    fn replay(stem: &str) -> Self {
        let mut reader = Reader::new(File::open(format!("{stem}{SUFFIX}")).unwrap()).unwrap();
        let (mut engine, mut output) =
            (Engine::new(reader.settings.for_the_core()), Output::default());
        let (question, stuck_after) =
            (reader.settings.question.clone(), reader.settings.stuck_after_ns);
        let mut inquiry = question.map(|question| Inquiry::new(question, stuck_after));
        while let Some(observation) =
            reader.read().unwrap_or_else(|error| panic!("{stem}: {error}"))
        {
            match &mut inquiry {
                Some(inquiry) => inquiry.observe(observation),
                None => engine.observe(&observation, &mut output),
            }
        }
        let answer = match inquiry.as_ref().map(|inquiry| (inquiry, inquiry.question())) {
            Some((inquiry, Question::Forecast(scope))) => {
                forecast::answer(inquiry, scope).unwrap().lines()
            }
            Some((inquiry, _)) => inquiry.answer().unwrap().lines,
            None => Vec::new(),
        };
        Self { stem: stem.into(), reports: output.reports, answer }
    }

    fn output(&self) -> String {
        let lines = self.reports.iter().filter_map(Line::of_report).chain(self.answer.clone());
        lines.map(|line| format!("{line}\n")).collect()
    }
}

fn output_of(name: &str) -> String {
    SCENARIOS.iter().find(|scenario| scenario.stem.ends_with(name)).unwrap().output()
}

fn teardowns() -> impl Iterator<Item = &'static Teardown> {
    let reports = SCENARIOS.iter().flat_map(|scenario| &scenario.reports);
    reports.filter_map(|report| match report {
        Report::Stuck { teardown, .. } | Report::Finished(teardown) => Some(teardown),
        _ => None,
    })
}

fn diagnoses() -> impl Iterator<Item = &'static Diagnosis> {
    teardowns().flat_map(|teardown| {
        teardown.findings.iter().map(|finding| &finding.diagnosis).chain(&teardown.diagnosis)
    })
}

/// The first line that differs, by the fields in which it does.
fn first_difference(expected: &str, actual: &str) -> String {
    for (number, (expected, actual)) in expected.lines().zip(actual.lines()).enumerate() {
        let [expected, actual] =
            [expected, actual].map(|line| serde_json::from_str::<Value>(line).unwrap());
        let fields = [&expected, &actual].map(|line| line.as_object().unwrap().keys());
        let mut changes = String::new();
        for field in fields.into_iter().flatten().collect::<BTreeSet<_>>() {
            if expected.get(field) != actual.get(field) {
                changes +=
                    &format!("\n  - {field}: {}\n  + {field}: {}", expected[field], actual[field]);
            }
        }
        if !changes.is_empty() {
            return format!("line {}:{changes}", number + 1);
        }
    }
    format!(
        "{} lines were expected, and it gave {}",
        expected.lines().count(),
        actual.lines().count()
    )
}

#[test]
fn every_recording_gives_its_expected_output() {
    let is_updating = std::env::var_os("TERMTRACE_UPDATE_EXPECTED").is_some();
    let mut differences = Vec::new();
    for scenario in SCENARIOS.iter() {
        let (path, actual) = (format!("{}.expected", scenario.stem), scenario.output());
        if is_updating {
            fs::write(&path, &actual).unwrap();
        }
        let expected = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        if expected != actual {
            differences.push(format!("{path}, {}", first_difference(&expected, &actual)));
        }
    }
    assert!(
        differences.is_empty(),
        "{}\n\nIf these {} changes are meant, run `cargo xtask record --expected`",
        differences.join("\n"),
        differences.len()
    );
}

/// No lab has containerd 2.0, so these recordings stand for the fault. In the second, the shim's
/// `runsc wait` leads to a sandbox that is busy.
#[test]
fn a_late_why_suspects_the_containerd_that_loses_the_kills_of_gvisor() {
    for version in ["2.0.1", "2.0.5"] {
        let output = output_of(&format!("gvisor-containerd-{version}-why"));
        let finding: Value = serde_json::from_str(output.lines().next().unwrap()).unwrap();
        assert_eq!([&finding["cause"], &finding["certainty"]], ["kill-misdirected", "likely"]);
        let summary = finding["summary"].as_str().unwrap();
        assert!(summary.contains(&format!("containerd {version} is known to")), "{summary}");
    }
}

/// The first pod then hung, which is the `why` above. The second went cleanly.
#[test]
fn a_gvisor_pod_is_forecast_to_hang_under_containerd_2_0_5_and_not_under_2_0_6() {
    let hazards = |version: &str| -> Vec<String> {
        let output = output_of(&format!("gvisor-containerd-{version}-forecast"));
        let lines = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let hazards = lines.filter(|line| line["type"] == "forecast");
        hazards.map(|it| format!("{} {}", it["expect"], it["cause"]).replace('"', "")).collect()
    };
    assert_eq!(hazards("2.0.5"), ["stuck kill-misdirected"]);
    assert_eq!(hazards("2.0.6"), [""; 0]);
}

/// The first attempt hangs for 7 s. The failures last 17 s, but the last look is 6 s into them.
#[test]
fn a_cause_costs_the_time_after_the_last_look_too() {
    let output = output_of("del-fails-after-the-last-look");
    let last: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    assert_eq!([&last["outcome"], &last["cause"]], ["recovered", "cni-del-error"]);
}

#[test]
fn some_recording_reaches_each_cause() {
    let mut reached: BTreeSet<Cause> = diagnoses().map(|diagnosis| diagnosis.cause).collect();
    for line in SCENARIOS.iter().flat_map(|scenario| &scenario.answer) {
        if let Line::Stuck(Stuck { cause: Name::Known(cause), .. })
        | Line::Forecast(Forecast { cause: Name::Known(cause), .. }) = line
        {
            reached.insert(*cause);
        }
    }
    let missed: Vec<_> = Cause::ALL.iter().filter(|cause| !reached.contains(cause)).collect();
    assert!(missed.is_empty(), "no recording shows {missed:?}");
}

#[test]
fn some_recording_reaches_each_rule() {
    let reached: BTreeSet<&str> = diagnoses().filter_map(|diagnosis| diagnosis.rule).collect();
    let missed: Vec<_> = rule_names().filter(|rule| !reached.contains(rule)).collect();
    assert!(missed.is_empty(), "no recording is explained by {missed:?}");
}

#[test]
fn some_recording_has_each_step() {
    let steps = teardowns().flat_map(|teardown| &teardown.steps);
    let reached: BTreeSet<StepName> = steps.map(|step| step.name).collect();
    assert_eq!(Vec::from_iter(reached), StepName::ALL);
}

#[test]
fn every_line_reads_back_as_it_was_written() {
    for scenario in SCENARIOS.iter() {
        for written in scenario.output().lines() {
            let line: Line = serde_json::from_str(written).unwrap();
            assert_eq!(line.to_string(), written, "{}", scenario.stem);
        }
    }
}
