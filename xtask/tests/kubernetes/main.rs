//! A real Kubernetes node in a guest, driven from the host. The tests share one boot and one agent.
//! Those in `more` modules run only with `cargo xtask test --all`.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test does")]

mod causes;
#[path = "../live/collector.rs"]
#[allow(dead_code, reason = "shared with the live tests")]
mod collector;
mod drivers;
mod fleet;
mod incidents;
mod lab;
mod look_alikes;
mod node;
mod profile;
mod volumes;
mod webhook;
mod whole_node;

use serde_json::Value;

/// Such as `forced prestop-hang by api-delete`.
fn verdict(teardown: &Value) -> String {
    let words = [&teardown["outcome"], &teardown["cause"], &"by".into(), &teardown["trigger"]]
        .map(|word| word.as_str().map(str::to_owned));
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn has_step(teardown: &Value, name: &str, container: Option<&str>) -> bool {
    let mut steps = teardown["steps"].as_array().into_iter().flatten();
    steps.any(|step| step["name"] == name && step["container"].as_str() == container)
}

/// The finding has this step and cause, and its words hold all of `culprits`.
#[track_caller]
fn assert_finding(finding: &Value, step: &str, cause: &str, culprits: &[&str]) {
    let words = format!("{} {} {}", finding["summary"], finding["evidence"], finding["remedy"]);
    let names_all = culprits.iter().all(|culprit| words.contains(culprit));
    assert!(
        finding["step"] == step && finding["cause"] == cause && names_all,
        "not {cause} at {step}, naming {culprits:?}: {finding:#}"
    );
}
