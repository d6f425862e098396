//! The kubelet does not do its part.

use super::{Case, Diagnosis};
use crate::model::cause::{Cause, StepName::*};
use crate::model::evidence::Process;
use crate::teardown::facts::Container;

/// A stop that the API has made due, and that the kubelet has not asked for.
fn is_unasked(case: &Case) -> bool {
    case.step == Signal
        && case.container.is_some_and(|known| known.stop.is_none() && known.force.is_none())
}

/// Last of all: an absent kubelet is the cause only when nothing else holds the step.
pub fn stalled_kubelet(case: &Case) -> Option<Diagnosis> {
    let is_kubelets = match case.step {
        // containerd sends SIGKILL only while the kubelet's request stands.
        Grace => !case.doubtful,
        Network => case.events_complete && case.pod.plugins.iter().next().is_none(),
        Volumes => case.pod.failed_unmounts == 0 && case.worker.is_none(),
        Pickup | Prestop | PodCgroup | ApiDelete => true,
        Signal => is_unasked(case),
        _ => false,
    };
    // With no name, nothing shows that these remains ever ran.
    (is_kubelets && !case.state.unreadable && !case.pod.sandbox.pod.name.is_empty())
        .then_some(())?;
    let (summary, remedy) = match &case.state.kubelet {
        None => (
            "No kubelet is running".to_owned(),
            "Find out why it stopped, and start it: systemctl start kubelet".to_owned(),
        ),
        Some(kubelet) if kubelet.stopped => (
            format!("{kubelet} is stopped"),
            format!("Find out who stopped it, then resume it: kill -CONT {}", kubelet.pid),
        ),
        Some(_) => return None,
    };
    let diagnosis = Diagnosis::new(
        Cause::DaemonStalled,
        format!("{summary}, and the {} step waits for it.", case.step),
        remedy,
    );
    Some(diagnosis.with(super::unknown::leftovers(case.state)).by_elimination())
}

/// The pod is deleted, the kubelet runs, and its next move does not come.
pub fn idle_kubelet(case: &Case) -> Option<Diagnosis> {
    let api = case.pod.api.as_ref().filter(|_| case.pod.is_deleted_in_api() && !case.doubtful)?;
    let kubelet = case.state.kubelet.as_ref().filter(|kubelet| !kubelet.stopped)?;
    let neglect = match case.step {
        Pickup => "has not begun to stop the pod".to_owned(),
        Prestop => format!("has not moved on from the preStop hook of {}", case.title()),
        ApiDelete => "has not removed the pod's object, though the node is clean".into(),
        _ if !case.events_complete => return None,
        Signal if is_unasked(case) => format!("has not asked for {} to be stopped", case.title()),
        Volumes if case.pod.unmounts.iter().next().is_none() => {
            "has not tried to unmount the pod's volumes".into()
        }
        PodCgroup => "has not removed the pod's cgroup, though that is empty".into(),
        _ => return None,
    };
    let deleted = format!("the deletion was requested {} ago", case.age(api.deletion?.at.at));
    let restart =
        "restart the kubelet, which leaves the containers running: systemctl restart kubelet";
    let idle = |summary, remedy| {
        Diagnosis::new(Cause::KubeletNotActing, summary, remedy).with([deleted.clone()])
    };
    let starting = api.object.containers.iter().find(|spec| spec.starting);
    Some(match (case.step, case.pod.open_post_start(), starting) {
        (Pickup, Some(container), _) => {
            let others = beside_the_first(case, container);
            let end = match others[..] {
                [hook] => format!("End the hook, and bound it: kill {}. Failing that,", hook.pid),
                _ => "End the hook's process, and bound the hook. Failing that,".into(),
            };
            let title = container.title();
            idle(
                format!("{kubelet} {neglect}: it still waits for the postStart hook of {title}."),
                format!("{end} {restart}"),
            )
            .with(others.iter().map(|process| format!("{process} runs in {title}")))
        }
        (Pickup, None, Some(spec)) => idle(
            format!(
                "{kubelet} {neglect}: it is still starting container {}, which may be a pull that hangs.",
                spec.name
            ),
            format!(
                "See the pod's events for the pull, and restore the registry. Failing that, {restart}"
            ),
        ),
        _ => idle(
            format!("{kubelet} {neglect}."),
            format!(
                "Read its log, and check that it reaches the API server. Failing that, {restart}"
            ),
        )
        .with(super::unknown::leftovers(case.state))
        .by_elimination(),
    })
}

fn beside_the_first<'a>(case: &Case<'a>, container: &Container) -> Vec<&'a Process> {
    let present =
        container.identity.as_ref().and_then(|identity| case.state.container(&identity.id));
    let processes = present
        .and_then(|present| present.cgroup.as_ref())
        .into_iter()
        .flat_map(|cgroup| &cgroup.processes);
    processes.filter(|process| Some(process.pid) != container.pid).collect()
}
