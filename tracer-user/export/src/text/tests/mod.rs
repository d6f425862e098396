mod answer;
mod once;

use serde_json::{Value, json};
use termtrace_core::wire::Line;

use super::Style;

const TERMINAL: Style = Style { bars: true, colour: false, is_plugin: false };

fn from_an_agent(step: &str, cause: &str, steps: Value) -> Line {
    let finding = json!({
        "type": "stuck", "pod": {"namespace": "shop", "name": "web", "uid": "1"}, "step": step,
        "cause": cause, "since": "2026-01-01T00:00:01Z", "steps": steps, "waiting": [step],
        "summary": "The driver is absent.", "remedy": "Restore it.", "node": "worker-3",
    });
    serde_json::from_value(finding).unwrap()
}

fn step(name: &str, state: &str) -> Value {
    json!({"name": name, "state": state, "start": "2026-01-01T00:00:01Z", "duration_ms": 4200.0})
}

/// A pod whose CNI plugin waits for the agent with this pid.
fn blocked(name: &str, pid: u32) -> Value {
    json!({
        "type": "stuck", "pod": {"namespace": "shop", "name": name, "uid": name}, "sandbox_id": name,
        "step": "network", "cause": "cni-del-blocked", "since": "2026-01-01T00:00:01Z",
        "steps": [step("network", "stuck")], "summary": "DEL hangs.", "certainty": "proven",
        "culprit": {"kind": "process", "name": "agent", "pid": pid},
        "remedy": format!("Continue it: kill -CONT {pid}"),
        "commands": [{"run": format!("kill -CONT {pid}")}],
        "runbook": "docs/runbook.md#cni-del-blocked",
    })
}

#[test]
fn a_newer_agents_step_and_cause_are_shown_by_their_names() {
    let steps = json!([step("claims", "stuck"), step("network", "paused")]);
    let line = from_an_agent("claims", "driver-absent", steps);
    let text = Style::default().alone(&line).unwrap();
    let expected = [
        "shop/web  STUCK for 4.2 s at claims: driver-absent",
        "    network         4.2 s  <- paused",
        "    claims          4.2 s  <- never completed",
    ];
    assert_eq!(text.lines().take(3).collect::<Vec<_>>(), expected);

    let Line::Stuck(finding) = &line else { panic!("{line:?}") };
    let group = Style::default().group(&[finding]);
    assert!(
        group.starts_with("driver-absent (1)\n  shop/web  at claims, on worker-3\n"),
        "{group}"
    );
}

#[test]
fn a_finding_with_no_steps_is_still_shown() {
    let text = TERMINAL.alone(&from_an_agent("claims", "driver-absent", json!([]))).unwrap();
    assert!(text.starts_with("shop/web  STUCK at claims: driver-absent\n"), "{text}");
    assert!(text.contains("Fix: Restore it."), "{text}");
}

#[test]
fn no_name_from_an_agent_can_drive_the_terminal() {
    let hostile = "\x1b[2J\u{202e}";
    let line = from_an_agent(hostile, hostile, json!([step(hostile, hostile)]));
    let text = TERMINAL.alone(&line).unwrap();
    assert!(!text.contains(['\x1b', '\u{202e}']), "{text:?}");
}

#[test]
fn every_bar_is_as_wide_whatever_the_times() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..500 {
        let mut any_step = |_| {
            let mut step = step("exit", "stuck");
            step["start"] = format!("2026-01-01T00:00:{:02}Z", random.u8(..60)).into();
            step["duration_ms"] = random.choice([0.0, 0.001, 900.0, 59_000.0, 1e300, -1.0]).into();
            step
        };
        let line = from_an_agent("exit", "unknown", (0..3).map(&mut any_step).collect());
        let text = TERMINAL.alone(&line).unwrap();
        for row in text.lines().filter_map(|row| row.strip_suffix("  <- never completed")) {
            let bar: String = row.chars().rev().take(24).collect();
            assert!(
                !bar.trim().is_empty() && bar.chars().all(|cell| " █▏".contains(cell)),
                "{row}"
            );
        }
    }
}
