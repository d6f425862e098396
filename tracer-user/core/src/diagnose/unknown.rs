//! No rule fits: name the step, and give everything that is known.

use super::case::describe_threads;
use super::delete::still_mounted;
use super::{Case, Diagnosis};
use crate::model::cause::{Cause, StepName};
use crate::model::diagnosis::Basis;
use crate::model::evidence::{ContainerState, PodState};
use crate::model::time::{Nanos, human};

pub fn unknown(case: &Case) -> Diagnosis {
    let mut candidates = Vec::new();
    if !case.coverage.is_whole() {
        candidates = traceless_causes(case.step);
        if case.step == StepName::Signal && case.pod.is_deleted_in_api() {
            candidates.push(Cause::KubeletNotActing);
        }
    }
    let stuck = format!("The {} step of {} does not complete", case.step, case.title());
    let daemon = case.pod.runtime_kind().daemon_name();
    let (summary, remedy) = if candidates.is_empty() {
        (
            format!("{stuck}, and no known cause fits."),
            format!("Read the evidence, and the logs of {daemon} and the kubelet."),
        )
    } else {
        let names: Vec<&str> = candidates.iter().map(|cause| cause.name()).collect();
        (
            format!("{stuck}. The present state cannot decide between {}.", names.join(", ")),
            "The next retry will settle it. `termtrace why --wait` waits for that.".into(),
        )
    };
    let mut diagnosis = Diagnosis::new(Cause::Unknown, summary, remedy).with(everything(case));
    diagnosis.candidates = candidates;
    diagnosis.basis = Basis::Elimination;
    diagnosis
}

/// For a step that was over before the node could be looked at. What held it up has left no trace.
pub fn in_hindsight(case: &Case, took: Nanos) -> Diagnosis {
    let summary = format!(
        "The {} step of {} took {}, and had ended before the node could be looked at.",
        case.step,
        case.title(),
        human(took)
    );
    let remedy = "Read the logs of the runtime and the kubelet for that time. If termtrace's log says that it was held up, give it more CPU.";
    let evidence = case.error_evidence().into_iter().chain(case.failed_unmounts_evidence());
    let mut diagnosis = Diagnosis::new(Cause::Unknown, summary, remedy).with(evidence);
    diagnosis.basis = Basis::Elimination;
    diagnosis
}

/// The causes that leave nothing on the node between two retries.
fn traceless_causes(step: StepName) -> Vec<Cause> {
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
    if let Some(present) = case.present {
        evidence.extend(describe_container(present));
    }
    if let Some(shim) = case.shim
        && !shim.queues_unknown
    {
        let (shim, unread) = (&shim.process, shim.unread_requests);
        evidence.push(format!("the shim {shim} has {unread} bytes of requests unread"));
    }
    if let Some(worker) = case.worker {
        evidence.extend(case.describe_helper(worker));
    }
    evidence.extend(case.runtime_evidence());
    evidence.extend(leftovers(case.state));
    evidence.extend(case.state.full_disks.iter().map(super::node::describe_disk));
    evidence.extend(case.failed_unmounts_evidence());
    evidence.push(match &case.state.kubelet {
        Some(kubelet) => format!("{kubelet} is running"),
        None => "no kubelet is running".into(),
    });
    evidence
}

fn describe_container(present: &ContainerState) -> Vec<String> {
    let mut lines = vec![match &present.init {
        Some(init) if init.zombie => format!("{init} is a zombie"),
        Some(init) if init.dying => format!("{init} is exiting"),
        Some(init) => format!("{init} is alive"),
        None => "the bundle is there, and no first process is visible on the host".into(),
    }];
    if let Some(init) = &present.init {
        lines.extend(describe_threads(init));
    }
    if let Some(cgroup) = &present.cgroup {
        lines.push(format!("the cgroup {} has {} processes", cgroup.path, cgroup.processes.len()));
    }
    if let Some(rootfs) = &present.rootfs {
        lines.push(format!("{} is mounted", rootfs.path));
    }
    lines
}

/// What is left of a pod besides its containers.
pub fn leftovers(state: &PodState) -> Vec<String> {
    let mut lines: Vec<String> = state.netns.iter().map(still_mounted).collect();
    lines.extend(state.volumes.iter().map(|volume| still_mounted(&volume.mount)));
    if let Some(cgroup) = &state.cgroup {
        lines.push(format!("the cgroup {} still exists", cgroup.path));
    }
    lines
}
