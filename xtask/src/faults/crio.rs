//! Faults for a lab with CRI-O, or with its stand-in.

use anyhow::Result;
use serde_json::json;

use super::{Fault, healthy};
use crate::lab::Lab;

/// The runtime's words go only to the daemon, whose stand-in logs nothing, so the finding is sure to have just its exit status.
pub fn failing_kill(lab: &Lab, name: &str) -> Result<Fault> {
    let fault = super::runtime_kill_error(lab, name)?;
    let init = super::pid(fault.pod.containers[0].pid);
    Ok(fault.leaving_no_state().naming(["exited 1".into(), "lab-runtime".into(), init]))
}

/// The runtime's `kill` succeeds, and sends nothing.
pub fn swallowed_kill(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let (id, init) = (pod.containers[0].id.clone(), pod.containers[0].pid);
    let fault = super::containers::sabotaged_kill(lab, pod, id, "exit 0", "kill-misdirected")?;
    Ok(fault.leaving_no_state().naming([format!("kill -KILL {init}")]))
}

/// The daemon itself waits for the runtime, so no shim is named.
pub fn hung_runtime(lab: &Lab, name: &str) -> Result<Fault> {
    let fault = super::hung_runtime(lab, name)?;
    Ok(fault.naming(["CRI-O has waited".into(), "lab-runtime".into(), "file lock".into()]))
}

pub fn stopped_conmon(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let init = pod.containers[0].pid;
    let conmon = lab.parent_of(init)?;
    lab.sh(&format!("kill -STOP {conmon}"))?;
    Ok(Fault::deleting(lab, pod, "report", "shim-unresponsive")
        .naming([format!("conmon (pid {conmon})"), super::pid(init)])
        .lifted_by(format!("kill -CONT {conmon}")))
}

/// The container has gone, and CRI-O waits for the runtime to say so.
pub fn hung_state(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let holder = super::idler(lab, &format!("exec 7> /run/{name}.lock && flock 7"))?;
    let script = format!("[ $verb != state ] || flock /run/{name}.lock true");
    lab.sabotage_runtime(&pod.containers[0].id, &script)?;
    lab.delete_pod(&pod);
    Ok(Fault::of(pod, "delete", "shim-unresponsive")
        .naming(["CRI-O has waited".into(), "tell the state".into(), "file lock".into()])
        .blaming(json!({"pid": holder}))
        .lifted_by(format!("kill {holder}")))
}

/// CRI-O is stopped while the container drains.
pub fn stopped_in_a_drain(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let daemon = lab.containerd_pid();
    lab.sabotage_runtime(
        &pod.containers[0].id,
        &format!("[ $verb != kill ] || kill -STOP {daemon}"),
    )?;
    lab.delete_pod(&pod);
    Ok(Fault::of(pod, "delete", "daemon-stalled")
        .blaming(json!({"pid": daemon}))
        .fixed_by(format!("kill -CONT {daemon}")))
}
