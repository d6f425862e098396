//! The steps that follow the containers' end, one after the other: `network`, `volumes` and `pod-cgroup`.

use super::{Scope, StepSpan};
use crate::facts::{Coverage, Mark, Pod, Presence, earliest};
use crate::model::cause::StepName;
use crate::model::time::{Nanos, SECOND};
use crate::runtime;

/// A volume's folder goes within this of its unmount. What is left after that goes with no event.
const FOLDER_FOLLOWS_UNMOUNT: Nanos = SECOND;
/// A deletion that progresses may pause for this long, as at a large file or a journal's commit.
const DELETION_PAUSE: Nanos = 5 * SECOND;
/// A look follows the event that has removed something within this, unless the tracer was away.
const LOOK_FOLLOWS_EVENT: Nanos = 2 * SECOND;

pub fn add_steps(pod: &Pod, steps: &mut Vec<StepSpan>) {
    let dead = pod.dead();
    let has_network = has_something_to_release(pod) || !pod.plugins.is_empty();
    // When the kubelet is free to go on, if it is yet.
    let mut due = dead;
    if has_network {
        let Some(network) = network(pod, dead) else { return };
        due = dead.zip(network.end).map(|(dead, released)| dead.or_later(released));
        steps.push(network);
    }
    if pod.is_replaced() {
        return;
    }
    let Some(mut due) = due else { return };

    let remains = pod.remains();
    if remains.volumes.was_seen() || !pod.unmounts.is_empty() {
        let volumes = volumes(pod, due);
        let end = volumes.end;
        steps.push(volumes);
        let Some(end) = end else { return };
        due = end;
    } else if !remains.volumes.is_gone() {
        // No look at the node has shown yet whether there are any.
        return;
    }
    if pod.sandbox().cgroup.is_some() {
        let end = match pod.cgroup_removed() {
            Some(event) => remains.cgroup.removal(Some(event)),
            None => removal(pod, remains.cgroup, None),
        };
        steps.push(kubelets_step(pod, StepName::PodCgroup, due, end));
    }
}

/// When a part of the remains went. After a loss, the last event that was seen may not have been
/// the last, so it counts only if a look or the cgroup's removal has soon borne it out.
fn removal(pod: &Pod, part: Presence, last_event: Option<Nanos>) -> Option<Mark> {
    let (end, found_gone) = (part.removal(last_event)?, part.found_gone()?);
    let removed = pod.cgroup_removed().filter(|at| !part.was_seen_after(*at));
    let gone_by = removed.map_or(found_gone, |at| at.min(found_gone));
    let last_known = last_event.max(part.last_seen());
    let is_borne_out = last_known.is_some_and(|at| gone_by <= at + LOOK_FOLLOWS_EVENT);
    Some(if pod.coverage() < Coverage::Lost || is_borne_out { end } else { Mark::by(gone_by) })
}

/// A damaged record of the network does not say which netns is the pod's, and stands in for it.
fn has_something_to_release(pod: &Pod) -> bool {
    pod.sandbox().netns.is_some() || pod.remains().netns.was_seen()
}

fn network(pod: &Pod, dead: Option<Mark>) -> Option<StepSpan> {
    let first_del = pod.plugins.first().map(|run| Mark::exact(run.started));
    let start = earliest([dead, first_del])?;
    let end = if has_something_to_release(pod) {
        removal(pod, pod.remains().netns, pod.plugins.last_exit())
    } else {
        // With no netns to look for, only the success of DEL shows that the network is released.
        Some(Mark::exact(pod.plugins.last()?.succeeded()?))
    };
    Some(StepSpan {
        deadline: runtime::adapter(pod.runtime_kind()).network_deadline(pod, start)?,
        ..StepSpan::new(StepName::Network, &Scope::Pod, start, end)
    })
}

fn volumes(pod: &Pod, start: Mark) -> StepSpan {
    let volumes = pod.remains().volumes;
    let was_the_last_work = |exit: &Nanos| !volumes.was_seen_after(exit + FOLDER_FOLLOWS_UNMOUNT);
    let mut end = removal(pod, volumes, pod.unmounts.last_exit().filter(was_the_last_work));
    // A look may come long after they went, but the kubelet removes the cgroup only after them.
    if let Some(end) = &mut end
        && let Some(removed) = pod.cgroup_removed().filter(|at| !volumes.was_seen_after(*at))
    {
        end.at = end.at.min(removed);
    }
    let mut step = kubelets_step(pod, StepName::Volumes, start, end);
    // A deletion that progresses is slow and not stuck, so the step is late only once it stalls.
    if let Some(progress) = volumes.last_progress() {
        step.deadline = step.deadline.max(progress + DELETION_PAUSE);
    }
    step
}

/// A pod with volumes and a cgroup but no sandbox may as well be still to start. So being late
/// proves nothing, unless the pod was seen to die or the API shows its deletion.
fn kubelets_step(pod: &Pod, name: StepName, start: Mark, end: Option<Mark>) -> StepSpan {
    let is_going = start.exact || pod.is_deleted_in_api();
    StepSpan {
        excused_until: if is_going { 0 } else { Nanos::MAX },
        ..StepSpan::new(name, &Scope::Pod, start, end)
    }
}
