//! CRI-O has no shim calls to follow. Its runs of the OCI runtime stand for the requests, conmon's
//! exit for the report, and CNI DEL for the sandbox's stop.

use super::Adapter;
use crate::facts::{Container, Mark, Pod, Run, StopRequest};
use crate::model::SIGKILL;
use crate::model::cause::StepName;
use crate::model::evidence::PodState;
use crate::model::identity::Identity;
use crate::model::observation::{Signal, Verb};
use crate::model::time::Nanos;

pub struct CriO;

impl Adapter for CriO {
    /// The runtime's `delete` is put off until garbage collection, which nothing waits for.
    fn closing_steps(&self) -> &'static [StepName] {
        &[StepName::Exit, StepName::Report]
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
        match pod.dead() {
            Some(dead) => Some(dead.at),
            None if del_has_succeeded => None,
            None => Some(start.at),
        }
    }

    /// CRI-O sends the stop signal once, whatever the grace, and after that only SIGKILL.
    fn on_runtime_started(&self, container: &mut Container, run: &Run) {
        let is_dying = container.stop.killed().is_some() || container.exit_begun().is_some();
        if run.verb != Some(Verb::Kill) || is_dying {
            return;
        }
        container.stop.count_attempt();
        if container.stop.attempts() == 1 {
            container.stop.on_request(StopRequest::bare(Mark::exact(run.started)));
        } else {
            container.stop.on_kill_request(run.started);
        }
    }

    /// Only the kernel shows which signal the first `kill` was for. It is SIGKILL if the stop
    /// signal came before the tracing, but a SIGKILL from anybody else says nothing about it.
    fn before_signal(&self, container: &mut Container, signal: &Signal) {
        let stop = &mut container.stop;
        let is_unnamed = stop.request().is_some_and(|request| request.signal.is_none());
        if !is_unnamed || stop.kill_request().is_some() {
            return;
        }
        let is_from_runtime = container.runs.iter().any(|run| run.pid == signal.sender);
        if signal.signal != SIGKILL || is_from_runtime {
            stop.name_requested_signal(signal.signal);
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
                container.exit.on_deleted(end);
            }
            container.exit.take_up_with_deletion();
        }
        // Each restart of a container has a new conmon.
        pod.remove_unused_shims();
    }
}

/// When both the container's process and its conmon were gone.
fn end_of(container: &Container, pod: &Pod) -> Option<Mark> {
    let dead = container.exit.reapable()?;
    let Some(conmon) = container.shim() else { return Some(dead) };
    // If conmon was killed first, another process reaps.
    Some(dead.or_later(pod.shim(conmon)?.exited()?))
}
