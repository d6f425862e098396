//! The right answers for recordings of the real CRI-O. An expected file pins whatever termtrace
//! says, and these say what it must.
#![cfg(test)]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "the recordings are files")]

use std::fs::File;

use serde_json::Value;
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::Line;
use termtrace_core::wire::recording::Reader;

/// Each finding and teardown, such as `stuck network cni-del-error` or `clean`.
fn answers(name: &str) -> Vec<(String, Value)> {
    let path = format!("{}/tests/recordings/{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR"));
    let mut reader = Reader::new(File::open(path).unwrap()).unwrap();
    let (mut engine, mut output) = (Engine::new(reader.settings.for_the_core()), Output::default());
    while let Some(observation) = reader.read().unwrap() {
        engine.observe(&observation, &mut output);
    }
    let lines = output.reports.iter().filter_map(Line::of_report);
    let objects = lines.map(|line| serde_json::to_value(line).unwrap());
    let answer = |object: Value| {
        let first = if object["type"] == "stuck" { "type" } else { "outcome" };
        let words = [first, "step", "cause"].into_iter().filter_map(|key| object[key].as_str());
        (words.collect::<Vec<_>>().join(" "), object)
    };
    objects.filter(|object| object["pod"].is_object()).map(answer).collect()
}

#[test]
fn each_gets_its_right_answer_and_the_true_names() {
    for (name, expected) in [
        ("runc-clean", &["clean"][..]),
        ("runc-infra-container", &["clean"]),
        ("crun-two-containers", &["clean"]),
        ("crun-forced", &["forced stop-signal-unhandled"]),
        ("restart-in-drain", &["clean"]),
        ("cni-del-fails", &["stuck network cni-del-error", "leaked cni-del-error"]),
        ("cni-blocked-150s", &["stuck network cni-del-blocked", "unfinished cni-del-blocked"]),
        (
            "systemd-kubelet",
            &[
                "clean",
                "forced stop-signal-unhandled",
                "clean",
                "stuck report shim-unresponsive",
                "recovered shim-unresponsive",
            ],
        ),
        (
            "systemd-kubelet-why",
            &["stuck report shim-unresponsive", "unfinished shim-unresponsive"],
        ),
        // These three hold nothing of the runtime's `state` or of CRI-O's record, so no cause is named.
        ("state-hangs-api", &["stuck delete unknown", "unfinished unknown"]),
        ("state-hangs-no-api", &["unfinished"]),
        ("stopped-no-api", &["unfinished"]),
    ] {
        let answers = answers(&format!("contributed/crio-{name}"));
        let said: Vec<&str> = answers.iter().map(|(words, _)| words.as_str()).collect();
        assert_eq!(said, expected, "{name}");
        for (_, object) in &answers {
            let text = object.to_string();
            assert!(
                !["netns /run/utsns", "/dev/fd/", "containerd and"]
                    .iter()
                    .any(|it| text.contains(it)),
                "{text}"
            );
        }
    }
}

#[test]
fn what_crio_has_not_finished_is_its_own_step() {
    for name in ["state-hangs-api", "state-hangs-no-api", "stopped-no-api"] {
        let (_, teardown) = answers(&format!("contributed/crio-{name}")).pop().unwrap();
        let last = teardown["steps"].as_array().unwrap().last().unwrap();
        assert_eq!([&last["container"], &last["name"]], ["app", "delete"], "{name}");
        assert_ne!(last["state"], "done", "{name}");
    }
}
