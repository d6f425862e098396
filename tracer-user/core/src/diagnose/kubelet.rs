//! The kubelet does not do its part.

use super::daemons::{self, Daemon};
use super::unknown::leftovers;
use super::{Case, Diagnosis};
use crate::facts::{Container, Coverage};
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::Process;

/// It is absent or stopped, and the next move is its own.
pub fn stalled(case: &Case) -> Option<Diagnosis> {
    let pod = case.pod;
    let is_its_move = match case.step {
        StepName::Signal => stop_is_unasked(case),
        // containerd sends SIGKILL only while the kubelet's request stands.
        StepName::Grace => !case.is_excused,
        StepName::Network => case.coverage.is_whole() && pod.plugins.is_empty(),
        StepName::Volumes => pod.unmounts.failures() == 0 && case.worker.is_none(),
        _ => true,
    };
    // With no name, nothing shows that these remains ever ran.
    if !is_its_move || case.state.unreadable || !pod.has_name() {
        return None;
    }
    let summary = |trouble: &str| format!("{trouble}, and the {} step waits for it.", case.step);
    let (diagnosis, is_certain) = match &case.state.kubelet {
        // It may run under a name that termtrace does not know.
        None => (Daemon::Kubelet.absent(case, summary("No kubelet is running")), false),
        Some(kubelet) if kubelet.stopped => {
            let summary = summary(&format!("{kubelet} is stopped"));
            (daemons::stopped_daemon(case, kubelet, summary), case.coverage != Coverage::Undated)
        }
        Some(_) => return None,
    };
    let diagnosis = diagnosis.with(leftovers(case.state));
    Some(if is_certain { diagnosis } else { diagnosis.by_elimination(ruled_out(case)) })
}

/// The pod is deleted, the kubelet runs, and its next move does not come.
pub fn idle(case: &Case) -> Option<Diagnosis> {
    let (deletion, kubelet) = (case.pod.deletion()?, case.state.running_kubelet()?);
    if case.is_excused {
        return None;
    }
    let neglect = format!("{kubelet} {}", neglect(case)?);
    let requested = format!("the deletion was requested {} ago", case.age(deletion.asked.at));
    let finding = |summary, advice: &str| {
        Diagnosis::new(Cause::KubeletNotActing, summary, advice).with([requested])
    };

    // The kubelet takes no deletion up while it is still starting one of the pod's containers.
    if case.step == StepName::Pickup {
        if let Some(container) = case.pod.open_post_start() {
            let (title, others) = (container.title(), beside_the_first(case, container));
            let summary = format!("{neglect}: it still waits for the postStart hook of {title}.");
            let diagnosis = match others[..] {
                [hook] => finding(summary, "Bound the hook.").proven(hook.into()).forced_by(
                    "End the hook",
                    format!("kill {}", hook.pid),
                    "the rest of the hook's work",
                ),
                _ => finding(summary, "End the hook's process, and bound the hook."),
            };
            return Some(
                diagnosis.with(others.iter().map(|other| format!("{other} runs in {title}"))),
            );
        }
        if let Some(spec) = case.pod.api()?.object().containers.iter().find(|spec| spec.starting) {
            let name = &spec.name;
            return Some(finding(
                format!(
                    "{neglect}: it is still starting container {name}, which may be a pull that hangs."
                ),
                "See the pod's events for the pull, and restore the registry.",
            ));
        }
    }
    if let Some(blocked) = daemons::blocked(case, kubelet, Cause::KubeletNotActing) {
        return Some(blocked);
    }
    let advice =
        format!("Read {}, and check that it reaches the API server.", Daemon::Kubelet.log(case));
    let diagnosis = finding(format!("{neglect}."), &advice).with(leftovers(case.state));
    Some(diagnosis.by_elimination(ruled_out(case)))
}

/// While a postStart hook runs, that holds the pickup, whatever else the runtime may wait for.
pub fn awaits_a_running_hook(case: &Case) -> bool {
    let runs = |container| !beside_the_first(case, container).is_empty();
    case.step == StepName::Pickup && case.pod.open_post_start().is_some_and(runs)
}

/// The runtime logs by the sandbox's id, and remains may be known by their UID alone.
fn ruled_out(case: &Case) -> &'static str {
    if case.pod.sandbox().id == case.pod.name().uid {
        "a process or a mount that is in the way"
    } else {
        "a process, a mount or an error of the runtime that is in the way"
    }
}

/// What the kubelet has failed to do, as the end of a sentence about it.
fn neglect(case: &Case) -> Option<String> {
    let title = case.title();
    Some(match case.step {
        StepName::Pickup => "has not begun to stop the pod".into(),
        StepName::Prestop => format!("has not moved on from the preStop hook of {title}"),
        StepName::ApiDelete => "has not removed the pod's object, though the node is clean".into(),
        // The rest blame it for an event that is missing.
        _ if !case.coverage.is_whole() => return None,
        StepName::Signal if stop_is_unasked(case) => {
            format!("has not asked for {title} to be stopped")
        }
        StepName::Volumes if case.pod.unmounts.is_empty() => {
            "has not tried to unmount the pod's volumes".into()
        }
        StepName::PodCgroup => "has not removed the pod's cgroup, though that is empty".into(),
        _ => return None,
    })
}

/// The API has made a stop due, and the kubelet has not asked the runtime for it.
fn stop_is_unasked(case: &Case) -> bool {
    case.container.is_some_and(|container| !container.stop.is_requested())
}

/// A container's processes other than its first, among which a hook must be.
fn beside_the_first<'a>(case: &Case<'a>, container: &Container) -> Vec<&'a Process> {
    let present = container.identity().and_then(|identity| case.state.container(&identity.id));
    let Some(cgroup) = present.and_then(|present| present.cgroup.as_ref()) else {
        return Vec::new();
    };
    cgroup.processes.iter().filter(|process| Some(process.pid) != container.pid()).collect()
}
