//! The real binary and probes, against real containerd and runc. Each test has a lab of its own.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test does")]

mod agent;
mod answer;
mod api;
mod backends;
mod casualties;
mod causes;
mod chains;
mod cluster;
mod collector;
mod commands;
mod complaints;
mod crio;
mod dist;
mod flame;
mod forecast;
mod grace;
mod honesty;
mod hostile;
mod html;
mod identity;
mod kubeconfigs;
mod lab;
mod late;
mod load;
mod logs;
mod look_alikes;
mod nodes;
mod otlp;
mod platforms;
mod pprof;
mod probes;
mod profile;
mod profiled;
mod runtimes;
mod secrets;
mod state;
mod stress;
mod targets;
mod teardowns;
mod volumes;
mod why;

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{Lab, Pod};
use xtask::tracer::{Tracer, patience};

/// Longer than `--stuck-after` and the two seconds that a finding may take.
const LONG_ENOUGH_TO_ALARM: Duration = Duration::from_secs(7);

/// Deletes the pod, and gives its `teardown` object.
fn delete(lab: &Lab, tracer: &Tracer, pod: &Pod) -> Result<Value> {
    lab.delete_pod(pod).wait(patience())?;
    tracer.teardown(pod)
}

/// Such as `app/signal`, sorted.
fn steps(teardown: &Value) -> Vec<String> {
    let name = |step: &Value| {
        format!(
            "{}/{}",
            step["container"].as_str().unwrap_or("pod"),
            step["name"].as_str().unwrap_or("?")
        )
    };
    let mut names: Vec<String> =
        teardown["steps"].as_array().into_iter().flatten().map(name).collect();
    names.sort();
    names
}

/// The outcome, the cause and whether it is partial, such as `forced shutdown-overrun`.
fn verdict(teardown: &Value) -> String {
    let partial = (teardown["partial"] == true).then_some("partial");
    [teardown["outcome"].as_str(), teardown["cause"].as_str(), partial]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ")
}
