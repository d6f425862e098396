//! CRI-O has no shim calls to follow. Its runs of the OCI runtime stand for the requests, conmon's
//! exit for the report, the runtime's `state` for its own clean-up, and CNI DEL for the sandbox's stop.

use super::Adapter;
use crate::facts::{Container, Mark, Pod, Record, Run, StopRequest};
use crate::model::SIGKILL;
use crate::model::cause::StepName;
use crate::model::evidence::PodState;
use crate::model::identity::Identity;
use crate::model::observation::{Signal, Verb};
use crate::model::time::{Nanos, SECOND};

pub struct CriO;

impl Adapter for CriO {
    /// In `delete` it unmounts the rootfs, calls its NRI plugins, asks the runtime for the state and
    /// records that. The runtime's own `delete` is put off until garbage collection.
    fn closing_steps(&self) -> &'static [StepName] {
        &[StepName::Exit, StepName::Report, StepName::Delete]
    }

    fn recording_step(&self) -> StepName {
        StepName::Delete
    }

    /// It notices nothing while it pauses between two SIGKILLs. Each pause is twice the last, and up
    /// to twice that again by chance.
    fn recording_delay(&self, container: &Container) -> Nanos {
        const LONGEST_PAUSE: Nanos = 240 * SECOND;
        let times = container.stop.kill_request().zip(container.exit_complete());
        let killing_for = times.map_or(0, |(asked, exit)| exit.at.saturating_sub(asked.at));
        killing_for.saturating_mul(3).min(LONGEST_PAUSE)
    }

    fn has_shim_calls(&self) -> bool {
        false
    }

    fn implied_sandbox(&self, container: &Identity) -> Option<Identity> {
        let id = &container.sandbox.id;
        Some(Identity {
            id: id.clone(),
            name: "sandbox".into(),
            sandbox: container.sandbox.clone(),
            bundle: container.bundle.replace(&container.id, id),
            ..Identity::default()
        })
    }

    /// CRI-O runs DEL first, but keeps the netns until the containers have stopped, grace and all.
    fn network_deadline(&self, pod: &Pod, start: Mark) -> Option<Nanos> {
        let del_has_succeeded = pod.plugins.last().is_some_and(|run| run.succeeded().is_some());
        let is_clearing_up = pod.containers().any(|it| it.exit.record() == Record::Missing);
        match pod.dead().filter(|_| !is_clearing_up) {
            Some(dead) => Some(dead.at),
            None if del_has_succeeded => None,
            None => Some(start.at),
        }
    }

    fn follows(&self, container: &Container, verb: Verb) -> bool {
        match verb {
            Verb::State => container.exit_begun().is_some(),
            Verb::Delete => false,
            Verb::Start | Verb::Kill | Verb::KillAll => true,
        }
    }

    fn on_runtime_started(&self, container: &mut Container, run: &Run) {
        let is_dying = container.stop.killed().is_some() || container.exit_begun().is_some();
        match run.verb {
            Some(Verb::State) => container.exit.await_record(),
            Some(Verb::Kill) if !is_dying => on_kill(container, run),
            _ => {}
        }
    }

    /// It may ask twice, and the next `state` then opens the step again.
    fn on_runtime_ended(&self, pod: &mut Pod, container: &str, run: &Run, at: Nanos) {
        if run.verb == Some(Verb::State)
            && let Some(container) = pod.container_mut(container)
        {
            container.exit.on_recorded(Mark::exact(at));
        }
    }

    /// Where a `kill` does not name its signal, the kernel does. A SIGKILL from anybody else says
    /// nothing about it.
    fn before_signal(&self, container: &mut Container, signal: &Signal) {
        let sender = container.runs.iter().rfind(|run| run.pid == signal.sender);
        let stop = &mut container.stop;
        if let Some(asked) = stop.kill_request() {
            if signal.signal != SIGKILL && sender.is_some_and(|run| run.started == asked.at) {
                stop.take_kill_request_back();
            }
            return;
        }
        let is_unnamed = stop.request().is_some_and(|request| request.signal.is_none());
        if is_unnamed && (signal.signal != SIGKILL || sender.is_some()) {
            stop.name_requested_signal(signal.signal);
        }
    }

    /// The kubelet also goes on when its requests time out, but by then a look has found the record missing.
    fn on_moved_on(&self, pod: &mut Pod, at: Nanos) {
        for (_, container) in pod.containers_mut() {
            let is_asking = container.runs.iter().any(|run| run.ended.is_none());
            if container.exit.record() == Record::Awaited && !is_asking {
                container.exit.on_recorded(Mark::by(at));
            }
        }
    }

    fn settle(&self, pod: &mut Pod, evidence: Option<(Nanos, &PodState)>) {
        let sandbox_stop = match (pod.plugins.first(), evidence) {
            (Some(first_del), _) => Some(Mark::exact(first_del.started)),
            (None, Some((at, state))) if !state.plugins.is_empty() => Some(Mark::by(at)),
            (None, _) => None,
        };
        let end = |container: &Container| {
            if container.is_sandbox_without_process() {
                sandbox_stop
            } else {
                end_of(container, pod)
            }
        };
        let ends: Vec<Option<Mark>> = pod.containers().map(end).collect();
        for ((_, container), end) in pod.containers_mut().zip(ends) {
            if let Some(end) = end {
                let has_just_ended = container.exit.deleted().is_none() && end.exact;
                container.exit.on_deleted(end);
                if has_just_ended && container.exit.record() == Record::Assumed {
                    container.exit.await_record();
                    // Within the sandbox's stop, the network's step shows a CRI-O that does not go on.
                    if let Some(stop) = sandbox_stop {
                        container.exit.on_recorded(stop.as_bound());
                    }
                }
            }
            container.exit.take_up_with_deletion();
        }
        if let Some((at, state)) = evidence.filter(|_| sandbox_stop.is_none()) {
            await_unreaped(pod, at, state);
        }
        // Each restart of a container has a new conmon.
        pod.remove_unused_shims();
        end_with_the_cgroup(pod);
    }
}

/// CRI-O sends the stop signal once and after that only SIGKILL, unless it restarts. The kubelet's
/// next request then begins the grace again.
fn on_kill(container: &mut Container, run: &Run) {
    let stop = &mut container.stop;
    let is_sigkill = run.signal.map_or(stop.attempts() > 0, |signal| signal == SIGKILL);
    if is_sigkill {
        stop.count_attempt();
        stop.on_kill_request(run.started);
    } else if stop.signal().is_some() {
        stop.renew(run.started);
    } else {
        stop.count_attempt();
        stop.on_request(StopRequest {
            signal: run.signal,
            ..StopRequest::bare(Mark::exact(run.started))
        });
    }
}

/// conmon-rs does not exit when it has reported, so only a zombie shows that it has not. CRI-O then
/// waits for the exit file after each `state`, and the end of that run is not the end of its work.
fn await_unreaped(pod: &mut Pod, at: Nanos, state: &PodState) {
    for (id, container) in pod.containers_mut() {
        let init = state.container(id).and_then(|present| present.init.as_ref());
        if container.identity().is_some_and(|identity| identity.has_pod_monitor)
            && init.is_some_and(|init| init.zombie)
            && container.exit.reapable().is_some_and(|dead| dead.at + SECOND < at)
        {
            container.exit.on_record_missing();
        }
    }
}

/// The kubelet removes a pod's cgroup only once CRI-O has answered for the sandbox. What that has
/// left, such as the namespaces of a sandbox whose process had died, waits for garbage collection.
pub(super) fn end_with_the_cgroup(pod: &mut Pod) {
    let Some(removed) = pod.cgroup_removed().filter(|_| pod.dead().is_some()) else { return };
    pod.on_network_left_behind(removed);
    for (_, container) in pod.containers_mut() {
        container.exit.on_recorded(Mark::by(removed));
    }
}

/// When both the container's process and its conmon were gone.
fn end_of(container: &Container, pod: &Pod) -> Option<Mark> {
    let dead = container.exit.reapable()?;
    let has_own = container.identity().is_some_and(|identity| !identity.has_pod_monitor);
    let Some(conmon) = container.shim().filter(|_| has_own) else { return Some(dead) };
    // If conmon was killed first, another process reaps.
    Some(dead.or_later(pod.shim(conmon)?.exited()?))
}
