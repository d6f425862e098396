//! Whether a teardown was seen only in part, so that its steps and its outcome may be incomplete.

use crate::facts::{Container, Coverage, Mark, Pod};
use crate::model::cause::StepName;
use crate::model::time::Nanos;
use crate::steps::StepSpan;

pub fn is_partial(pod: &Pod, steps: &[StepSpan], is_over: bool) -> bool {
    if missed_its_start(pod) || missed_its_bundle(pod) || missed_its_deletion(pod, steps) {
        return true;
    }
    if steps.iter().any(|step| has_unseen_part(pod, step)) {
        return true;
    }
    match pod.coverage() {
        Coverage::Whole => false,
        // Most runs of a probe are for other processes, so a skip counts only if it left a gap.
        Coverage::Skipped => {
            pod.containers().any(missed_a_kill_request) || (is_over && lacks_a_step(pod, steps))
        }
        Coverage::Lost | Coverage::JoinedLate | Coverage::Undated => true,
    }
}

/// Whether a forced kill or a stuck step may have come and gone unseen, so that a teardown with no
/// sign of either still cannot be called clean.
pub fn may_hide_trouble(pod: &Pod, steps: &[StepSpan], stuck_after: Nanos) -> bool {
    let may_have_been_killed = |container: &Container| {
        let is_seen = container.exit.status().is_some() || container.coverage().is_whole();
        let is_in_time = |step: &StepSpan| {
            step.id.name == StepName::Grace
                && belongs_to(pod, step, container)
                && step.end.is_some_and(|end| end.at < step.deadline)
        };
        (!is_seen && !steps.iter().any(is_in_time))
            || (!container.coverage().is_whole() && missed_a_kill_request(container))
    };
    let may_have_been_stuck = |step: &StepSpan| {
        let late_at = step.deadline.saturating_add(stuck_after).max(step.excused_until);
        let is_bound = step.end.is_some_and(|end| !end.exact && end.at >= late_at);
        is_bound && step.id.name != StepName::ShimExit && has_unseen_part(pod, step)
    };
    (pod.was_found_dead() && !pod.has_had_workloads())
        || pod.workloads().any(may_have_been_killed)
        || steps.iter().any(may_have_been_stuck)
        || (pod.coverage() >= Coverage::Lost && longest_unseen_time(steps) >= stuck_after)
}

/// The longest time from an event to something that only a look has shown. The step that was open
/// may have ended at once, and a later one have taken all of it.
fn longest_unseen_time(steps: &[StepSpan]) -> Nanos {
    let marks = || steps.iter().flat_map(|step| [Some(step.start), step.end]).flatten();
    let unseen_before = |bound: Mark| {
        let events = marks().filter(|mark| mark.exact && mark.at <= bound.at);
        Some(bound.at - events.map(|mark| mark.at).max()?)
    };
    marks().filter(|mark| !mark.exact).filter_map(unseen_before).max().unwrap_or(0)
}

fn belongs_to(pod: &Pod, step: &StepSpan, container: &Container) -> bool {
    step.container(pod).is_some_and(|own| std::ptr::eq(own, container))
}

/// Only the sandbox's bundle names the network and the cgroup whose removal ends the teardown.
fn missed_its_bundle(pod: &Pod) -> bool {
    let mut identities = pod.containers().filter_map(Container::identity);
    identities.any(|identity| identity.is_sandbox() && identity.is_from_events)
}

/// The API's word came too late to date `pickup` or `api-delete`.
fn missed_its_deletion(pod: &Pod, steps: &[StepSpan]) -> bool {
    let ended_unseen = |step: &StepSpan| {
        step.id.name == StepName::ApiDelete && step.end.is_some_and(|end| !end.exact)
    };
    pod.deletion().is_some_and(|deletion| !deletion.asked.exact) || steps.iter().any(ended_unseen)
}

/// The workloads were gone before the pod was first seen, or one was killed with no sign of the
/// stop signal that should have come first.
fn missed_its_start(pod: &Pod) -> bool {
    let may_have_missed = |container: &Container| !container.coverage().is_whole();
    let missed_the_stop = |container: &Container| {
        may_have_missed(container) && container.was_forced() && container.stop.request().is_none()
    };
    let missed_the_workloads = !pod.has_had_workloads() && pod.containers().all(may_have_missed);
    missed_the_workloads || pod.workloads().any(missed_the_stop)
}

/// Whether a step's start, or after a loss its end, is known only from the node's state.
fn has_unseen_part(pod: &Pod, step: &StepSpan) -> bool {
    let end_was_lost = !pod.coverage().is_whole() && step.end.is_some_and(|end| !end.exact);
    if step.start.exact && !end_was_lost {
        return false;
    }
    match step.container(pod) {
        // The probes never see inside a virtualised container, so nothing of one was missed.
        Some(container) => !container.coverage().is_whole() || !container.is_hidden_from_probes(),
        None => pod.was_found_dead() || (end_was_lost && pod.coverage() >= Coverage::Lost),
    }
}

/// Without its request, a SIGKILL after the grace would pass for a clean exit.
fn missed_a_kill_request(container: &Container) -> bool {
    let Some(killed) = container.stop.killed() else { return false };
    container.stop.kill_request().is_none()
        && !container.exit.was_oom_killed()
        && container.was_alive_at(killed)
}

/// Some steps exist only if their first event was seen, and leave no other trace of being missing.
fn lacks_a_step(pod: &Pod, steps: &[StepSpan]) -> bool {
    let has_step = |name: StepName, owner: &Container| {
        steps.iter().any(|step| step.id.name == name && belongs_to(pod, step, owner))
    };
    let lacks_its_stop = |container: &Container| {
        let was_stopped = container.stop.is_requested() || container.stop.got_a_signal();
        let needed = if container.is_sandbox() { StepName::Signal } else { StepName::Grace };
        was_stopped && !has_step(needed, container)
    };
    let expects_shim_exit =
        !pod.runtime_kind().is_crio() && pod.sandbox_is_stopping() && pod.shims().next().is_some();
    let has_shim_exit = steps.iter().any(|step| step.id.name == StepName::ShimExit);
    // The end of the last unmount is the start of `pod-cgroup`.
    let lacks_an_unmounts_end = pod.unmounts.iter().any(|run| run.ended.is_none());
    pod.containers().any(lacks_its_stop)
        || (expects_shim_exit && !has_shim_exit)
        || lacks_an_unmounts_end
}
