//! Many pods with one cause, in an answer and in a trace.

use serde_json::{Value, json};
use termtrace_core::wire::Stuck;

use super::super::Told;
use super::super::told::MOST_REMEMBERED;
use super::{Style, blocked};

/// The text of `why` on a node, and that of the plugin.
fn answers(findings: impl IntoIterator<Item = Value>) -> [String; 2] {
    let findings: Vec<Stuck> =
        findings.into_iter().map(|finding| serde_json::from_value(finding).unwrap()).collect();
    let findings: Vec<&Stuck> = findings.iter().collect();
    [Style::default().answer(&findings).join("\n"), Style::default().group(&findings)]
}

fn live(told: &mut Told, line: Value) -> String {
    told.text(Style::default(), &serde_json::from_value(line).unwrap()).unwrap()
}

fn with(mut finding: Value, changes: Value) -> Value {
    finding.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    finding
}

fn ended(name: &str, outcome: &str) -> Value {
    with(blocked(name, 0), json!({"type": "teardown", "outcome": outcome}))
}

fn is_full(text: &str) -> bool {
    text.contains("More:")
}

#[test]
fn pods_with_one_culprit_are_only_named() {
    for text in answers((10..74).map(|number| blocked(&format!("web-{number}"), 812))) {
        assert!(text.contains("63 more pods wait for the same process:"), "{text}");
        assert!((10..74).all(|number| text.contains(&format!("shop/web-{number}"))), "{text}");
        assert!(text.matches("kill -CONT").count() == 1 && text.lines().count() < 24, "{text}");
    }
}

#[test]
fn pods_with_a_culprit_each_get_a_row_with_their_own_command() {
    for text in answers((10..74).map(|pid| blocked(&format!("web-{pid}"), pid))) {
        for pid in 11..74 {
            let row = text.lines().find(|row| row.contains(&format!("web-{pid} "))).unwrap();
            let end = format!("agent (pid {pid})  Fix: kill -CONT {pid}  # loses nothing");
            assert!(row.ends_with(&end), "{text}");
        }
        assert!(!text.contains("the same") && text.lines().count() < 76, "{text}");
    }
}

#[test]
fn a_second_culprit_has_its_own_pods() {
    let [text, _] = answers([blocked("a", 1), blocked("b", 2), blocked("c", 1), blocked("d", 2)]);
    let expected = "
  1 more pod waits for the same process:
    shop/c
  2 more pods have this cause, with another culprit (`termtrace why NAME` tells one in full):
    shop/b  for 4.2 s at network: process agent (pid 2)  Fix: kill -CONT 2  # loses nothing
      1 more pod waits for the same process:
        shop/d
";
    assert!(text.ends_with(expected), "{text}");
}

#[test]
fn neither_one_pid_on_two_nodes_nor_two_unknown_culprits_are_one() {
    let on = |name, node| with(blocked(name, 812), json!({"node": node}));
    for text in answers([on("a", "worker-1"), on("b", "worker-2")]) {
        assert!(!text.contains("the same") && text.contains("worker-1"), "{text}");
        assert!(text.contains("on worker-2: process agent (pid 812)"), "{text}");
    }
    let older = |name, pid| with(blocked(name, pid), json!({"culprit": null, "commands": []}));
    for text in answers([older("a", 1), older("b", 2)]) {
        assert!(!text.contains("the same") && text.contains("kill -CONT 2"), "{text}");
    }
}

#[test]
fn a_pod_that_shares_a_culprit_keeps_its_doubt_and_its_own_command() {
    let likely = with(blocked("a", 812), json!({"certainty": "likely"}));
    let command = json!({"run": "umount /c", "loses": "its writes"});
    let own =
        with(blocked("c", 812), json!({"remedy": "Continue it: umount /c", "commands": [command]}));
    for text in answers([likely, blocked("b", 812), own]) {
        assert!(text.find("shop/b") < text.find("shop/a"), "the proven one leads: {text}");
        assert!(text.contains("shop/a  for 4.2 s at network (likely)\n"), "{text}");
        assert!(text.contains("Fix: umount /c  # loses its writes\n"), "{text}");
    }
}

#[test]
fn a_pod_takes_one_row_whichever_part_of_its_fix_differs() {
    let with_plugin = |name, plugin: u32| {
        let end = format!("kill {plugin}");
        let remedy = format!("Continue it: `kill -CONT 812`. Or: {end}");
        let commands = json!([{"run": "kill -CONT 812"}, {"run": end, "loses": "this DEL"}]);
        with(blocked(name, 812), json!({"remedy": remedy, "commands": commands}))
    };
    let reworded = with(blocked("c", 7), json!({"remedy": "Read /proc/7/stack: kill -CONT 7"}));
    for text in answers([with_plugin("a", 1), with_plugin("b", 2), reworded]) {
        assert!(
            text.contains("at network  Same fix, but with: kill 2  # loses this DEL\n"),
            "{text}"
        );
        assert!(
            text.contains("7)  Fix: Read /proc/7/stack: kill -CONT 7  # loses nothing\n"),
            "{text}"
        );
    }
}

#[test]
fn a_trace_tells_a_culprit_again_only_once_none_of_its_pods_is_stuck() {
    let told = &mut Told::default();
    assert!(is_full(&live(told, blocked("a", 812))));
    assert_eq!(
        live(told, blocked("b", 812)),
        "shop/b  STUCK for 4.2 s at network: cni-del-blocked, same culprit as shop/a: process agent (pid 812)"
    );
    live(told, ended("a", "recovered"));
    assert!(live(told, blocked("c", 812)).contains("same culprit as shop/b"));
    assert_eq!(live(told, ended("b", "unfinished")).lines().count(), 1);

    // The last pod moves on, and its teardown has not ended.
    let last: Stuck = serde_json::from_value(blocked("c", 812)).unwrap();
    told.update(&last.pod, &last.sandbox_id, &[]);
    assert!(is_full(&live(told, blocked("d", 812))));
    live(told, with(blocked("d", 812), json!({"cause": "cni-del-error"})));
    assert!(is_full(&live(told, blocked("e", 812))));
}

#[test]
fn a_trace_shortens_a_repeat_of_a_fault_and_never_a_proof_or_another_fault() {
    let told = &mut Told::default();
    live(told, with(blocked("a", 1), json!({"certainty": "likely"})));
    assert!(is_full(&live(told, blocked("b", 1))));
    let repeat = live(told, blocked("c", 2));
    assert!(!is_full(&repeat) && !repeat.contains("same"), "{repeat}");
    assert!(repeat.contains("agent (pid 2)") && repeat.contains("kill -CONT 2"), "{repeat}");
    let other = json!({"culprit": {"kind": "process", "name": "flock", "pid": 3}});
    assert!(is_full(&live(told, with(blocked("d", 3), other))));
}

#[test]
fn a_trace_remembers_a_bounded_number_of_findings() {
    let told = &mut Told::default();
    for number in 0..MOST_REMEMBERED {
        live(told, blocked(&number.to_string(), 1));
    }
    for name in ["a", "b"] {
        assert!(is_full(&live(told, with(blocked(name, 2), json!({"cause": "volume-busy"})))));
    }
}

#[test]
fn no_part_of_an_answer_can_drive_the_terminal() {
    let bad = "\x1b[2J\u{202e}\nforged";
    let hostile = |name: &str, pid: u32, own: &str| {
        let changes = json!({
            "cause": bad, "certainty": bad, "node": bad, "summary": bad, "remedy": bad, "evidence": [bad],
            "runbook": format!("https://{bad}"), "quotes": [{"from": bad, "text": bad}],
            "culprit": {"kind": bad, "name": bad, "pid": pid, "path": bad},
            "chain": [{"name": bad, "waits_for": bad, "on": bad, "state": bad}],
            "commands": [{"run": format!("{own}{bad}"), "loses": bad}],
        });
        with(blocked(&format!("{name}{bad}"), pid), changes)
    };
    let findings =
        [hostile("a", 1, ""), hostile("b", 1, ""), hostile("c", 1, "x"), hostile("d", 2, "y")];
    let told = &mut Told::default();
    let traced = findings.clone().map(|finding| live(told, finding));
    for text in answers(findings).into_iter().chain(traced) {
        assert!(!text.contains(['\x1b', '\u{202e}']) && !text.contains("\nforged"), "{text:?}");
    }
}
