//! `forecast` on a node. Each pod is really deleted afterwards, and must go as was forecast. The
//! faults that make a pod stuck are in `causes`, and those of the API in `cluster::forecast`.

mod agent;
mod command;
mod signals;
mod twins;

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::faults::until;
use xtask::lab::{ContainerSpec, Lab, Pod, PodSpec};
use xtask::tracer::{self, Tracer, hazards, is_about, patience};

use crate::verdict;

/// A forced pod sits all of it out, and a sound one needs little of it.
const SHORT_GRACE: u32 = 5;

/// A pod of one container, which is returned once that has printed `ready`.
fn run_until(lab: &Lab, spec: PodSpec, app: ContainerSpec, ready: &str) -> Result<Pod> {
    let pod = lab.run_pod(&spec.grace(SHORT_GRACE).container(app))?;
    until(lab, &format!("grep -q '{ready}' {}", pod.containers[0].log.display()))?;
    Ok(pod)
}

/// Such as `forced stop-signal-unhandled proven`, or `clean` for a pod with no hazard.
fn foretold(lines: &[Value], pod: &Pod) -> String {
    let own = hazards(lines).into_iter().filter(|line| is_about(line, "forecast", pod));
    let words = |line: &Value| {
        ["expect", "cause", "certainty"].map(|it| line[it].as_str().unwrap()).join(" ")
    };
    let all: Vec<String> = own.map(words).collect();
    if all.is_empty() { "clean".into() } else { all.join(", ") }
}

/// Forecasts the pods, deletes them all, and holds both to what is expected of each.
fn come_true(lab: &Lab, pods: &[(Pod, &str)]) -> Result<Vec<Value>> {
    let tracer = Tracer::start(lab)?;
    let (code, found) = tracer::forecast(lab, &[])?;
    for (pod, expected) in pods {
        assert_eq!(foretold(&found, pod), *expected, "{}: {found:#?}", pod.name);
    }
    let is_sound = pods.iter().all(|(_, expected)| *expected == "clean");
    ensure!(code == i32::from(!is_sound), "exit {code}: {found:#?}");

    let deletions: Vec<_> = pods.iter().map(|(pod, _)| lab.delete_pod(pod)).collect();
    for ((pod, expected), deletion) in pods.iter().zip(deletions) {
        deletion.wait(patience())?;
        let teardown = tracer.teardown(pod)?;
        let without_certainty: Vec<&str> = expected.split(' ').take(2).collect();
        assert_eq!(verdict(&teardown), without_certainty.join(" "), "{}: {teardown:#}", pod.name);
    }
    tracer.stop()?;
    Ok(found)
}
