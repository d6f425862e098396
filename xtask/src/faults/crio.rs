//! Faults for a lab with the stand-in for CRI-O.

use anyhow::Result;

use super::{Fault, healthy};
use crate::lab::Lab;

/// The runtime's words go only to the daemon, whose stand-in logs nothing, so the finding can give just its exit status.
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

/// Between retries the sandbox looks like one whose containers are about to restart.
pub fn failing_cni_del(lab: &Lab, name: &str) -> Result<Fault> {
    Ok(super::cni_del_error(lab, name)?.leaving_no_state())
}
