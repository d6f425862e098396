//! Takes each event to the container or the pod that it is about.

mod calls;
mod pods;
mod processes;
mod unread;

use super::registry::Registry;
use super::tracker::Tracker;
use crate::facts::{Mark, Run};
use crate::model::evidence::Request;
use crate::model::observation::{Event, Verb};
use crate::model::time::{Nanos, WallClock};

pub fn route(
    registry: &mut Registry,
    at: Nanos,
    event: &Event,
    clock: WallClock,
    requests: &mut Vec<Request>,
) {
    match event {
        Event::SignalSent(signal) => processes::on_init_event(registry, at, signal.pid, event),
        Event::Casualties(tally) => processes::on_casualties(registry, at, tally),
        Event::SignalDelivered { pid, .. }
        | Event::Exiting { pid, .. }
        | Event::Reapable { pid }
        | Event::OomKilled { pid } => processes::on_init_event(registry, at, *pid, event),

        Event::RuntimeStarted { command, .. } if command.verb == Verb::Start => {
            pods::on_container_start(registry, at, &command.container, requests);
        }
        Event::RuntimeStarted { pid, program, command } => {
            processes::on_runtime(registry, Run::new(at, *pid, program), command);
        }
        Event::PluginStarted { pid, program, command } if command.deleting => {
            processes::on_cni_del(registry, Run::new(at, *pid, program), command);
        }
        Event::PluginStarted { command, .. } => {
            pods::on_new_sandbox(registry, &command.pod.uid, &command.sandbox);
        }
        Event::UnmountStarted { pid, pod_uid, .. } => {
            processes::on_unmount(registry, Run::new(at, *pid, "umount"), pod_uid);
        }
        Event::Exited { pid, status } => processes::on_exit(registry, at, *pid, *status),
        Event::CgroupMade(cgroup) => {
            // A new container in the cgroup of a pod whose sandbox has stopped is a new sandbox.
            if let Some(container) = &cgroup.container {
                registry.on_container_cgroup(container, &cgroup.pod_uid);
                pods::on_new_sandbox(registry, &cgroup.pod_uid, container);
            }
        }
        Event::CgroupRemoved(cgroup) => pods::on_cgroup_removed(registry, at, cgroup),

        Event::Call(call) => calls::on_call(registry, at, call),
        Event::Reply(reply) => calls::on_reply(registry, at, reply, requests),
        Event::ExitEvent { container, status } => {
            registry.update_container(container, |known| known.exit.on_reported(at, *status));
        }
        Event::OomEvent { container } => calls::on_oom_event(registry, container),
        Event::ExecStarted { container, exec } => {
            registry.update_container(container, |known| known.on_exec_started(at, exec));
        }
        Event::ExecEnded { container, exec } => {
            registry.update_container(container, |known| known.on_exec_ended(at, exec));
        }

        Event::ApiPod { object, watched } => {
            pods::on_api_pod(registry, at, object, *watched, clock)
        }
        Event::ApiPodGone { uid, watched } => {
            pods::on_api_pod_gone(registry, uid, Mark { at, exact: *watched });
        }

        Event::Resumed { sandbox } => registry.update_pod(sandbox, Tracker::resume),
        Event::Found(identity) => pods::on_found(registry, at, identity),
        Event::Identified(identity) => pods::on_identified(registry, at, identity),
        Event::FoundRemains(sandbox) => pods::on_remains(registry, at, sandbox),
        Event::Leftovers(left) => {
            registry.update_pod(&left.sandbox, |tracker| tracker.pod.on_leftovers(at, left));
        }
        Event::Evidence(state) => {
            registry.update_pod(&state.sandbox, |tracker| tracker.on_evidence(at, state));
        }

        // The engine takes these itself, as they are about the whole node or change no fact.
        Event::Clock { .. }
        | Event::Ready { .. }
        | Event::Tick
        | Event::ApiAccess { .. }
        | Event::KubeletStarted { .. }
        | Event::Pressure(_)
        | Event::Sample(_)
        | Event::Lost { .. }
        | Event::End => {}
        // This is for the other engine.
        Event::Replied { .. } => {}
    }
}
