use serde_json::{Value, json};
use termtrace_core::wire::Line;

use super::step::{MOST_PERIODS, MOST_WAITS};
use super::workloads::{MOST_BYTES, MOST_WORKLOADS};
use super::{MOST_TEARDOWNS, Page};

fn stuck(trace: &str, container: &str, cause: &str) -> Value {
    let steps = ["a", "b", "c"]
        .map(|owner| json!({"name": "delete", "container": owner, "state": "stuck"}));
    json!({"type": "stuck", "trace_id": trace, "step": "delete", "container": container, "cause": cause, "steps": steps})
}

fn teardown(trace: &str, outcome: &str) -> Value {
    json!({"type": "teardown", "trace_id": trace, "outcome": outcome, "steps": []})
}

fn html(objects: impl IntoIterator<Item = Value>, title: &str) -> String {
    let (mut page, mut out) = (Page::default(), Vec::new());
    objects.into_iter().for_each(|object| page.add(&serde_json::from_value(object).unwrap()));
    page.write(&mut out, title).unwrap();
    String::from_utf8(out).unwrap()
}

fn data(html: &str, id: &str) -> Value {
    let (_, rest) = html.split_once(&format!("id=\"{id}\">")).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

/// Each entry's status and causes, in the order of the file.
fn verdicts(objects: impl IntoIterator<Item = Value>) -> Vec<String> {
    let verdict = |entry: &Value| {
        let causes = entry["findings"].as_array().unwrap().iter().map(|found| &found["cause"]);
        let words = [&entry["status"]].into_iter().chain(causes);
        words.filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    data(&html(objects, ""), "entries").as_array().unwrap().iter().map(verdict).collect()
}

#[test]
fn a_new_cause_replaces_that_of_the_same_step_only() {
    let objects = [
        stuck("1", "a", "unknown"),
        stuck("1", "b", "rootfs-busy"),
        stuck("1", "a", "cgroup-busy"),
    ];
    assert_eq!(verdicts(objects), ["stuck cgroup-busy rootfs-busy"]);
}

#[test]
fn a_teardown_supersedes_its_own_stuck_objects_and_no_earlier_teardown() {
    let objects = [
        stuck("1", "a", "rootfs-busy"),
        stuck("2", "a", "cgroup-busy"),
        teardown("1", "recovered"),
        teardown("1", "clean"),
    ];
    assert_eq!(verdicts(objects), ["stuck cgroup-busy", "recovered", "clean"]);
}

#[test]
fn an_unfinished_teardown_keeps_the_findings_that_still_hold() {
    let mut unfinished = teardown("1", "unfinished");
    unfinished["cause"] = json!("rootfs-busy");
    unfinished["steps"] = [("a", "stuck"), ("b", "recovered"), ("c", "stuck")]
        .map(|(container, state)| json!({"name": "delete", "container": container, "state": state}))
        .into();
    let objects = [
        stuck("1", "a", "rootfs-busy"),
        stuck("1", "b", "unknown"),
        stuck("1", "c", "cgroup-busy"),
        unfinished,
        teardown("2", "unfinished"),
    ];
    assert_eq!(verdicts(objects), ["stuck rootfs-busy cgroup-busy", "unfinished"]);
}

#[test]
fn objects_without_a_trace_stay_apart_and_unknown_types_are_ignored() {
    let held = |name| {
        let object = json!({"kind": "Namespace", "resource": "namespace", "namespace": "", "name": name, "uid": "1"});
        json!({"type": "stuck", "object": object})
    };
    let entries =
        data(&html([held("a"), held("a"), held("b"), json!({"type": "new"})], ""), "entries");
    let names: Vec<&Value> = entries.as_array().unwrap().iter().map(|each| &each["name"]).collect();
    assert_eq!(names, ["b", "a", "a"]);
}

#[test]
fn whatever_why_says_of_a_pod_is_on_the_page() {
    for status in ["running", "terminating", "finished"] {
        let pod = json!({"namespace": "default", "name": "job", "uid": "1"});
        let html = html([json!({"type": status, "pod": pod, "summary": "It has ended."})], "");
        let entry = &data(&html, "entries")[0];
        let shown = [&entry["status"], &entry["name"], &entry["findings"][0]["summary"]];
        assert_eq!(shown, [status, "job", "It has ended."]);
        let listed = html.lines().find(|line| line.starts_with("const STATUSES")).unwrap();
        assert!(
            listed.contains(&format!("{status:?}")),
            "the page's script does not show {status}"
        );
    }
}

#[test]
fn every_kind_of_line_brings_its_blame_to_the_page() {
    for kind in ["stuck", "teardown", "terminating"] {
        let line = json!({
            "type": kind, "cause": "rootfs-busy", "certainty": "likely", "evidence": ["busy"],
            "culprit": {"kind": "process", "name": "tail\n", "pid": 7},
            "chain": [{"name": "tail", "pid": 7, "state": "stopped"}],
            "quotes": [{"from": "shim", "text": "busy"}],
            "commands": [{"run": "kill -CONT 7"}, {"run": "kill 7", "loses": "its output"}],
        });
        let finding = &data(&html([line], ""), "entries")[0]["findings"][0];
        let shown = ["doubt", "culprit", "chain", "quotes", "evidence", "commands"];
        let expected = json!([
            "likely",
            "process tail\\n (pid 7)",
            ["tail (pid 7) is stopped"],
            ["shim says: busy"],
            [],
            [["kill -CONT 7", ""], ["kill 7", "its output"]],
        ]);
        assert_eq!(json!(shown.map(|part| &finding[part])), expected, "{kind}");
    }
}

#[test]
fn a_full_page_drops_the_oldest_clean_teardowns_and_counts_them() {
    let clean = (0..MOST_TEARDOWNS).map(|number| teardown(&number.to_string(), "clean"));
    let early = [stuck("stuck", "a", "unknown"), teardown("forced", "forced")];
    let html = html(early.into_iter().chain(clean), "");
    assert_eq!(data(&html, "run")["dropped"], json!({"clean": 2}));
    let entries = data(&html, "entries");
    let kept = [0, 1, MOST_TEARDOWNS - 1].map(|index| &entries[index]["traceId"]);
    assert_eq!(kept, ["stuck", "forced", "2"]);
}

#[test]
fn no_text_becomes_markup_or_turns_the_line_around() {
    let hostile = "</script></title><!--<img src=x>\u{202e}";
    let html = html([stuck("1", hostile, "unknown")], hostile);
    assert!(!["<img", "<!--", "\u{202e}"].iter().any(|active| html.contains(active)));
    assert_eq!(
        data(&html, "entries")[0]["findings"][0]["container"],
        "</script></title><!--<img src=x>\\u{202e}"
    );
}

fn profile(name: &str, milliseconds: usize, wait: &str) -> Value {
    let waits = json!([{"duration_ms": milliseconds, "summary": wait}]);
    json!({
        "type": "profile", "namespace": "shop", "workload": {"kind": "Deployment", "name": name},
        "teardowns": 1, "outcomes": {"clean": 1}, "total_ms": milliseconds,
        "p50_ms": milliseconds, "max_ms": milliseconds,
        "steps": [{"name": "grace", "duration_ms": milliseconds, "waits": waits}],
    })
}

#[test]
fn profiles_of_one_workload_add_up_and_have_percentiles_only_if_those_can_be_known() {
    let plain = |milliseconds| profile("web", milliseconds, "asleep");
    let mergeable = |milliseconds| {
        let mut profile = plain(milliseconds);
        profile["distributions"] = json!({"durations_ms": [[milliseconds, 1]]});
        profile
    };
    let only_the_longest = json!([null, null, null, 900.0]);
    for (lines, percentiles) in [
        ([900, 100, 200].map(mergeable), json!([200.0, 900.0, 900.0, 900.0])),
        ([900, 100, 200].map(plain), only_the_longest.clone()),
        ([plain(900), mergeable(100), mergeable(200)], only_the_longest),
    ] {
        let workloads = data(&html(lines, ""), "workloads");
        let [web] = &workloads.as_array().unwrap()[..] else { panic!("{workloads}") };
        assert_eq!(web["outcomes"], json!([["clean", 3]]));
        assert_eq!(web["stacks"], json!([[1200.0, ["grace", "asleep"]]]));
        assert_eq!(web["percentilesMs"], percentiles);
    }
}

#[test]
fn a_full_profile_leaves_out_the_workloads_with_the_least_time_and_adds_them_up() {
    let lines = (1..=MOST_WORKLOADS + 3).rev().map(|time| profile(&time.to_string(), time, "busy"));
    let html = html(lines, "");
    assert_eq!(data(&html, "run")["leftOut"], json!({"teardowns": 3, "totalMs": 6.0}));
    assert_eq!(data(&html, "workloads")[MOST_WORKLOADS - 1]["title"], "shop/deployment/4");
}

#[test]
fn long_names_cannot_make_the_profile_outgrow_its_bound() {
    let long = "<".repeat(MOST_BYTES / 15);
    let lines = [(40, &*long), (30, &long), (20, &long), (10, "busy")];
    let html = html(lines.map(|(time, wait)| profile(&time.to_string(), time, wait)), "");
    assert!(html.len() < MOST_BYTES);
    assert_eq!(data(&html, "run")["leftOut"], json!({"teardowns": 1, "totalMs": 20.0}));
    assert_eq!(data(&html, "workloads")[2]["title"], "shop/deployment/10");
}

#[test]
fn a_step_has_a_bounded_number_of_waits_and_stretches_and_loses_none_of_their_time() {
    let mut line = teardown("1", "clean");
    let waits = vec![json!({"summary": "busy", "duration_ms": 100}); MOST_WAITS + 3];
    line["steps"] = json!([{"name": "grace", "start": "2025-01-01T00:00:00Z", "waits": waits}]);
    line["start"] = line["steps"][0]["start"].clone();
    let Ok(Line::Teardown(mut teardown)) = serde_json::from_value(line) else { panic!() };
    let period = (teardown.start, 1.0.into());
    teardown.steps[0].waits[0].periods = vec![period; MOST_PERIODS];
    teardown.steps[0].waits[1].periods = vec![period; MOST_PERIODS + 1];
    let entry = json!(super::Entry::of_teardown(&teardown, None));

    let waits = entry["steps"][0][7].as_array().unwrap();
    assert_eq!(waits[0]["periods"], json!(vec![[0.0, 1.0]; MOST_PERIODS]));
    assert_eq!(waits[1]["periods"], json!([]));
    let [rest] = &waits[MOST_WAITS..] else { panic!("{waits:?}") };
    assert_eq!(json!([rest["summary"], rest["durationMs"]]), json!(["3 shorter waits", 300.0]));
}

#[test]
fn a_teardown_and_a_workload_tell_their_casualties() {
    let mut line = teardown("1", "clean");
    let processes = json!([{"name": "worker\n", "pid": 7}]);
    line["casualties"] =
        json!({"processes": processes, "more_processes": 2, "connections_reset": 1});
    let mut web = profile("web", 100, "busy");
    web["casualties"] = json!({"teardowns": 2, "connections_reset": 5});
    let html = html([teardown("0", "clean"), line, web], "");
    let entries = data(&html, "entries");
    assert_eq!(
        entries[0]["casualties"],
        "worker\\n (pid 7), 2 more workers killed with no stop signal, and 1 connection reset"
    );
    assert_eq!(entries[1]["casualties"], "");
    assert_eq!(data(&html, "workloads")[0]["casualties"], "5 connections reset, in 2 teardowns.");
}
