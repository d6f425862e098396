//! No rule fits: name the step, and give everything that is known.

use super::case::describe_thread;
use super::{Case, Diagnosis};
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::PodState;

pub fn unknown(case: &Case) -> Diagnosis {
    let (step, title) = (case.step, case.title());
    let mut candidates = if case.events_complete { Vec::new() } else { candidates(step) };
    if step == StepName::Signal && !candidates.is_empty() && case.pod.is_deleted_in_api() {
        candidates.push(Cause::KubeletNotActing);
    }
    let (summary, remedy) = match candidates.is_empty() {
        true => (
            format!("The {step} step of {title} does not complete, and no known cause fits."),
            "Read the evidence, and the logs of containerd and the kubelet.".to_owned(),
        ),
        false => {
            let names: Vec<&str> = candidates.iter().map(|cause| cause.name()).collect();
            (
                format!(
                    "The {step} step of {title} does not complete. The present state cannot decide between {}.",
                    names.join(", ")
                ),
                "Run `termtrace why --wait`: the next retry will settle it.".to_owned(),
            )
        }
    };
    Diagnosis {
        candidates,
        ..Diagnosis::new(Cause::Unknown, summary, remedy).with(everything(case)).by_elimination()
    }
}

/// The causes that leave nothing on the node between two retries.
fn candidates(step: StepName) -> Vec<Cause> {
    match step {
        StepName::Signal => {
            vec![Cause::RuntimeKillError, Cause::SignalDenied, Cause::KillMisdirected]
        }
        StepName::Report => vec![
            Cause::ExitNotReported,
            Cause::RuntimeKillError,
            Cause::ShimUnresponsive,
            Cause::DaemonStalled,
        ],
        StepName::Delete => {
            vec![Cause::RuntimeKillError, Cause::ShimUnresponsive, Cause::DaemonStalled]
        }
        StepName::Network => vec![Cause::CniDelError, Cause::CniDelBlocked],
        _ => Vec::new(),
    }
}

fn everything(case: &Case) -> Vec<String> {
    let mut evidence: Vec<String> = case.error_evidence().into_iter().collect();
    if case.state.unreadable {
        evidence.push("the node's state could not be read in time".into());
        return evidence;
    }
    match (case.init(), case.present) {
        (Some(init), _) => {
            evidence.push(format!(
                "{init} is {}",
                if init.zombie {
                    "a zombie"
                } else if init.dying {
                    "exiting"
                } else {
                    "alive"
                }
            ));
            evidence.extend(init.threads.iter().map(|thread| describe_thread(init, thread)));
        }
        (None, Some(_)) => {
            evidence.push("the bundle is there, and no first process is visible on the host".into())
        }
        (None, None) => {}
    }
    if let Some(present) = case.present {
        evidence.extend(present.cgroup.iter().map(|cgroup| {
            format!("the cgroup {} has {} processes", cgroup.path, cgroup.processes.len())
        }));
        evidence.extend(present.rootfs.iter().map(|rootfs| format!("{} is mounted", rootfs.path)));
    }
    if let Some(shim) = case.shim.filter(|shim| !shim.queues_unknown) {
        evidence.push(format!(
            "the shim {} has {} bytes of requests unread",
            shim.process, shim.unread_requests
        ));
    }
    evidence.extend(case.worker.into_iter().flat_map(|worker| case.describe_helper(worker)));
    evidence.extend(case.runtime_evidence());
    evidence.extend(leftovers(case.state));
    if case.pod.failed_unmounts > 0 {
        evidence.push(format!("{} umount attempts have failed", case.pod.failed_unmounts));
    }
    evidence.push(
        case.state
            .kubelet
            .as_ref()
            .map_or("no kubelet is running".into(), |kubelet| format!("{kubelet} is running")),
    );
    evidence
}

pub fn leftovers(state: &PodState) -> Vec<String> {
    let mounts = state.netns.iter().chain(state.volumes.iter().map(|volume| &volume.mount));
    let cgroup =
        state.cgroup.iter().map(|cgroup| format!("the cgroup {} still exists", cgroup.path));
    mounts
        .map(|mount| format!("{} ({}) is still mounted", mount.path, mount.filesystem))
        .chain(cgroup)
        .collect()
}
