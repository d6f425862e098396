//! The probes learn of each new shim by themselves. One that they miss wakes nobody when it starts
//! a container, and the syscall hook sees none of its replies.

use anyhow::{Context, Result};
use serde_json::json;
use xtask::faults::until;
use xtask::lab::Lab;
use xtask::tools::sibling;
use xtask::tracer::{Tracer, json_lines};

/// A shim is started by a copy of itself, which exits at once and can overtake its child's exec.
/// The starter here is a stand-in that always does.
#[test]
fn a_shim_is_followed_though_its_starter_is_already_exiting() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let (helper, starter) = (sibling("lab-helper")?, "/run/containerd-shim-starter");
    lab.sh(&format!("cp {} {starter}", helper.display()))?;
    lab.spawn(&format!("exec {starter} dying-parent 'containerd-shim-runc-v2 -v' > /run/said"))?;

    let said = until(&lab, "grep -q Version /run/said; sed -n 's/^child //p' /run/said")?;
    let (shim, thread) = said.split_once(" of thread ").context("the starter named no child")?;
    let status = format!("/proc/{shim}/status");
    until(&lab, &format!("grep -q '^State:.Z' {status}; grep -qx 'Threads:.1' {status}"))?;
    // The test proves nothing unless the thread has stayed in its exit.
    lab.sh(&format!("grep -qw {shim} /proc/{thread}/task/{thread}/children"))?;

    // Of the processes that do no work for a pod, only a shim has its exit recorded.
    let exit = json!({"exited": {"pid": shim.parse::<u32>()?, "status": 0}});
    let recording = tracer.stop()?.recording;
    let observations = json_lines(recording.as_bytes())?;
    assert!(observations.iter().any(|it| it["event"] == exit), "no {exit} in {recording}");
    Ok(())
}
