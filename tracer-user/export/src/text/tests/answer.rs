//! The parts of one finding's explanation.

use serde_json::{Value, json};
use termtrace_core::wire::Runbook;

use super::{Style, blocked};

fn text(line: Value) -> String {
    Style::default().alone(&serde_json::from_value(line).unwrap()).unwrap()
}

#[test]
fn a_finding_has_its_chain_quotes_culprit_and_losses() {
    let mut finding = blocked("web", 812);
    finding["chain"] = json!([
        {"name": "containerd", "pid": 611, "waits_for": "child"},
        {"name": "calico", "pid": 9041, "waits_for": "unix-socket", "on": "/run/agent.sock"},
        {"name": "agent", "pid": 812, "state": "stopped"},
    ]);
    finding["quotes"] = json!([{"from": "containerd", "text": "DEL timed out"}]);
    finding["evidence"] = json!(["its error: DEL timed out", "3 connections are unanswered"]);
    finding["remedy"] = json!("Continue it: `kill -CONT 812`. Or end it: kill -KILL 812");
    finding["commands"] =
        json!([{"run": "kill -CONT 812"}, {"run": "kill -KILL 812", "loses": "its leases"}]);
    let expected = "\
shop/web  STUCK for 4.2 s at network: cni-del-blocked
    network         4.2 s  <- never completed

  DEL hangs.
  containerd (pid 611) waits for its child
  └─ calico (pid 9041) waits on the unix socket /run/agent.sock
     └─ agent (pid 812) is stopped
  containerd says: DEL timed out
  - 3 connections are unanswered
  Culprit: process agent (pid 812)
  Fix: Continue it: `kill -CONT 812`. Or end it: kill -KILL 812
       kill -CONT 812  # loses nothing
       kill -KILL 812  # loses its leases
  More: termtrace explain cni-del-blocked
";
    assert_eq!(text(finding), expected);
}

#[test]
fn a_likely_finding_says_so_and_calls_nobody_the_culprit() {
    let mut finding = blocked("web", 812);
    finding["certainty"] = json!("likely");
    let stuck = text(finding.clone());
    assert!(stuck.starts_with("shop/web  STUCK for 4.2 s at network: cni-del-blocked (likely)\n"));
    finding["type"] = json!("teardown");
    let ended = text(finding);
    assert!(ended.lines().next().unwrap().ends_with(", cause likely)"), "{ended}");
    for text in [stuck, ended] {
        assert!(text.contains("Suspect, not proven: process agent") && !text.contains("Culprit"));
    }
}

#[test]
fn a_pod_within_its_grace_shows_what_it_waits_for() {
    let status = json!({
        "type": "terminating", "pod": {"namespace": "shop", "name": "web", "uid": "1"},
        "summary": "It drains.", "certainty": "proven",
        "culprit": {"kind": "process", "name": "app", "pid": 7},
        "chain": [{"name": "sh", "pid": 6, "waits_for": "child"}, {"name": "app", "pid": 7, "state": "not-signalled"}],
        "commands": [{"run": "kill -TERM 7"}],
    });
    let expected = "\
shop/web  terminating
  It drains.
  sh (pid 6) waits for its child
  └─ app (pid 7) never got the stop signal
  Waiting for: process app (pid 7)
  Fix: kill -TERM 7  # loses nothing
";
    assert_eq!(text(status), expected);
}

#[test]
fn a_newer_agents_words_are_shown_as_they_came() {
    let mut finding = blocked("web", 812);
    finding["certainty"] = json!("guessed");
    finding["culprit"] = json!({"kind": "gpu", "name": "card0"});
    finding["chain"] =
        json!([{"name": "a", "pid": 1, "waits_for": "vsock", "on": "3:80", "state": "paused"}]);
    let text = text(finding);
    for part in ["(guessed)", "gpu card0", "a (pid 1) is paused, and waits for vsock on 3:80"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn the_pointer_to_the_runbook_suits_the_reader() {
    let plugin = Style { is_plugin: true, ..Style::default() };
    let (none, own) = (Runbook::default(), Runbook::at("https://own.example"));
    for (printed, runbook, expected) in [
        ("termtrace explain unknown", &none, "kubectl termtrace explain unknown"),
        ("docs/runbook.md#unknown", &none, "kubectl termtrace explain unknown"),
        ("https://agent.example#unknown", &none, "https://agent.example#unknown"),
        ("https://agent.example#unknown", &own, "https://own.example#unknown"),
    ] {
        let row = plugin.passed_on(&format!("  More: {printed}"), runbook);
        assert_eq!(row, format!("  More: {expected}"));
    }
}
