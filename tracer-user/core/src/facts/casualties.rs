//! Adds up what the stops of a pod's containers have cost.

use super::stop::REQUEST_LAG;
use super::{Container, Pod};
use crate::model::Pid;
use crate::model::answer::Casualties;
use crate::model::observation::Tally;

const MOST_LISTED: usize = 16;

pub fn of(pod: &Pod) -> Casualties {
    let mut sum = Casualties::default();
    let mut workers: u64 = 0;
    // The host sees only the processes and sockets of a virtualised container's runtime.
    for container in pod.workloads().filter(|it| !it.is_virtualised()) {
        let Some(tally) = container.tally() else { continue };
        if was_a_restart(pod, container) {
            continue;
        }
        if !began_early(container, tally) {
            sum.connections_reset = sum.connections_reset.saturating_add(tally.resets);
        }
        if !began_late(container, tally) {
            workers = workers.saturating_add(tally.workers);
            sum.processes.extend(tally.first_workers.iter().cloned());
        }
    }
    sum.processes.truncate(MOST_LISTED);
    sum.more_processes = workers.saturating_sub(sum.processes.len() as u64);
    sum
}

/// Whether the probes saw this worker killed with no stop signal. That is known only once it has gone.
pub fn was_never_signalled(container: &Container, worker: Pid) -> bool {
    let tally = container.tally().filter(|tally| !began_late(container, tally));
    tally.is_some_and(|tally| tally.first_workers.iter().any(|it| it.pid == worker))
}

/// Whether the counting began with a signal from the node that stopped nothing, such as a reload.
/// The tally then has all the resets of the container's life since.
fn began_early(container: &Container, tally: &Tally) -> bool {
    let asked = container.stop.request().map(|it| it.asked).or(container.stop.kill_request());
    // Where events were lost, the request may be among them.
    let unasked_exit = container.exit_begun().filter(|_| container.coverage().is_whole());
    asked
        .or(unasked_exit)
        .is_some_and(|began| began.exact && tally.since < began.at.saturating_sub(REQUEST_LAG))
}

/// Whether the probes missed the start of the stop, and so cannot tell which workers were signalled.
fn began_late(container: &Container, tally: &Tally) -> bool {
    if tally.saw_stop_signal || container.coverage().is_whole() {
        return false;
    }
    let was_asked_before = container.stop.request().is_some_and(|it| it.asked.at < tally.since);
    was_asked_before || container.was_forced()
}

/// Whether it had ended before its pod began to go. Such a container is still kept for a while.
fn was_a_restart(pod: &Pod, container: &Container) -> bool {
    if !pod.sandbox_is_stopping() && !pod.is_deleted_in_api() {
        // This is the report of a restart that was stuck.
        return false;
    }
    let Some(ended) = container.exit_complete() else { return false };
    let name = container.identity().map(|identity| &identity.name);
    let succeeds_it = |other: &Container| {
        other.known_since() > ended.at && other.identity().map(|identity| &identity.name) == name
    };
    // The news of a deletion can come after the stop that the kubelet began for it.
    let ended_before_deletion = pod.deletion().is_some_and(|deletion| {
        !deletion.had_finished && !container.stop.is_requested() && ended.at < deletion.asked.at
    });
    ended_before_deletion || pod.containers().any(succeeds_it)
}
