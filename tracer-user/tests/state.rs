//! A state folder in format version 1, as an agent left it when it was killed, must open whole in
//! every later termtrace. Neither the folder nor the answers that its writer gave are ever refreshed.
#![cfg(test)]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use termtrace_core::journal::Standing;
use termtrace_core::wire::recording::RunSettings;
use termtrace_node::store::{self, Store};
use termtrace_node::why::{History, Question};

const PODS: [&str; 4] = ["clean", "forced", "recovered", "open"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/state-v1").join(name)
}

/// What `why POD --state-dir ROOT -o json` prints away from a node.
fn answer(root: &Path, pod: &str) -> Vec<Value> {
    let question = Question {
        target: Some(pod.into()),
        namespace: None,
        stuck_after: Duration::from_secs(10),
        record: None,
    };
    let answer = History::read(root).alone(&question).expect("the folder has the pod").unwrap();
    answer.lines().iter().map(|line| serde_json::to_value(line).unwrap()).collect()
}

/// `actual` without the fields that `expected` lacks, at any depth.
fn fields_like(expected: &Value, actual: &Value) -> Value {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            let own = |(field, value)| Some((field, fields_like(value, actual.get(field)?)));
            expected.iter().filter_map(own).collect()
        }
        (Value::Array(expected), Value::Array(actual)) if expected.len() == actual.len() => {
            expected.iter().zip(actual).map(|(one, other)| fields_like(one, other)).collect()
        }
        _ => actual.clone(),
    }
}

/// A later termtrace may add fields, but must give all those that the writer gave.
#[track_caller]
fn assert_answers_as_its_writer_did(root: &Path) {
    for pod in PODS {
        let expected = fs::read_to_string(fixture(&format!("answers/{pod}.jsonl"))).unwrap();
        let actual = answer(root, pod);
        assert_eq!(actual.len(), expected.lines().count(), "{pod}");
        for (actual, expected) in actual.iter().zip(expected.lines()) {
            let expected: BTreeMap<String, Value> = serde_json::from_str(expected).unwrap();
            for (field, value) in expected {
                assert_eq!(fields_like(&value, &actual[&field]), value, "{pod}: {field}");
            }
        }
    }
}

fn recordings(root: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let stored = store::list(root, &[Standing::Clean, Standing::Troubled, Standing::Open]);
    let paths = stored.into_iter().map(|stored| stored.path);
    paths.map(|path| (path.file_name().unwrap().into(), fs::read(path).unwrap())).collect()
}

#[test]
fn why_answers_from_a_version_1_folder() {
    assert_answers_as_its_writer_did(&fixture("folder"));
}

#[test]
fn an_agent_takes_a_version_1_folder_over_and_loses_nothing() {
    let (original, scratch) = (fixture("folder"), tempfile::tempdir().unwrap());
    let copy = scratch.path().join("state");
    assert!(Command::new("cp").arg("-r").args([&original, &copy]).status().unwrap().success());

    Store::open(&copy, 64 << 20, RunSettings::default()).unwrap().unwrap().close();

    assert_eq!(recordings(&original).len(), PODS.len());
    assert!(recordings(&copy) == recordings(&original), "a recording was changed or lost");
    assert_answers_as_its_writer_did(&copy);
}
