//! Teardowns that end by themselves, as every kernel, runtime and cgroup layout must show them.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::healthy;
use crate::lab::{ContainerSpec, Lab, PodSpec, VolumeKind};
use crate::tracer::{Tracer, patience, termtrace};

/// Of a pod on containerd with one container, a network and a volume.
pub const EVERY_STEP: [&str; 13] = [
    "app/delete",
    "app/exit",
    "app/grace",
    "app/report",
    "app/signal",
    "pod/network",
    "pod/pod-cgroup",
    "pod/shim-exit",
    "pod/volumes",
    "sandbox/delete",
    "sandbox/exit",
    "sandbox/report",
    "sandbox/signal",
];

/// Under CRI-O the sandbox has no process.
const EVERY_CRIO_STEP: [&str; 8] = [
    "app/delete",
    "app/exit",
    "app/grace",
    "app/report",
    "app/signal",
    "pod/network",
    "pod/pod-cgroup",
    "pod/volumes",
];

/// A pod that is older than the tracer goes cleanly, and a newer one by force. Each has every step.
pub fn clean_and_forced(lab: &Lab, tracer_args: &[&str]) -> Result<()> {
    let with_volume =
        |spec: PodSpec| spec.volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs);
    let clean = lab.run_pod(&with_volume(healthy("clean")))?;
    let tracer = Tracer::start_with(termtrace(lab)?, tracer_args)?;
    let deaf = ContainerSpec::new("app", &["sleep", "9999"]);
    let forced = lab.run_pod(&with_volume(PodSpec::new("forced").grace(2).container(deaf)))?;

    let every_step: &[&str] = if lab.has_crio() { &EVERY_CRIO_STEP } else { &EVERY_STEP };
    let mut teardowns = Vec::new();
    for (pod, outcome, cause) in
        [(clean, "clean", None), (forced, "forced", Some("stop-signal-unhandled"))]
    {
        lab.delete_pod(&pod).wait(patience())?;
        let teardown = tracer.teardown(&pod)?;
        let is_right = teardown["outcome"] == outcome
            && teardown["cause"].as_str() == cause
            && teardown["partial"] == false
            && done_steps(&teardown) == every_step;
        ensure!(teardown["pod"]["name"] == *pod.name, "{teardown:#}");
        teardowns.push((teardown, cause, is_right));
        // Garbage collection is no new teardown.
        lab.remove_sandbox(&pod.sandbox_id)?;
    }
    let trace = tracer.stop()?;
    for (teardown, cause, is_right) in teardowns {
        let passes = is_right || trace.is_excused(&teardown, cause);
        ensure!(passes, "expected every step and the cause {cause:?}, got {teardown:#}");
    }
    let said = trace.objects.len() - trace.of_type("lost").count();
    ensure!(said == 3, "more than was done: {:#?}", trace.objects);
    ensure!(!trace.misread_ttrpc(), "{}", trace.log);
    Ok(())
}

/// Such as `app/signal`, sorted.
fn done_steps(teardown: &Value) -> Vec<String> {
    let steps = teardown["steps"].as_array().into_iter().flatten();
    let name = |step: &Value| {
        let (container, name) = (step["container"].as_str(), step["name"].as_str());
        format!("{}/{}", container.unwrap_or("pod"), name.unwrap_or("?"))
    };
    let mut names: Vec<String> = steps.filter(|step| step["state"] == "done").map(name).collect();
    names.sort();
    names
}
