//! Infers facts from the node's present state. This picks up teardowns that began before the
//! tracing, and keeps a lost event from looking like a step that never happened.

use super::facts::{Container, Mark, Pod, Stop};
use super::steps::{Scope, StepId};
use crate::model::cause::StepName;
use crate::model::evidence::{ContainerState, Helper, Leftovers, PodState, ShimState};
use crate::model::observation::Verb;
use crate::model::time::{Nanos, SECOND};

/// The kubelet retries a failed stop within this, so an older error is not of a teardown under way.
const RETRY_WITHIN: Nanos = 300 * SECOND;

impl Pod {
    pub(super) fn catch_up(&mut self, at: Nanos, state: &PodState) {
        if state.unreadable {
            return;
        }
        let is_living = |id: &str| {
            state
                .container(id)
                .is_some_and(|present| present.init.as_ref().is_some_and(|init| !init.dying))
        };
        // Which container an unread request is for cannot be seen, and the workloads go first.
        let any_ending = self
            .containers
            .iter()
            .any(|(id, known)| known.started && known.deleted.is_none() && !is_living(id));
        let next_to_stop = self
            .containers
            .iter()
            .filter(|(id, _)| is_living(id))
            .min_by_key(|(_, known)| known.is_sandbox());
        let next_to_stop = next_to_stop.filter(|_| !any_ending).map(|(id, _)| id.clone());

        // One that started during the reading is rightly missing from it.
        for (id, container) in
            self.containers.iter_mut().filter(|(_, known)| known.started && known.known_since <= at)
        {
            match state.container(id) {
                Some(present) => {
                    container.catch_up(at, present, state, next_to_stop.as_ref() == Some(id))
                }
                None => Mark::by(at).set(&mut container.deleted),
            }
        }
        for (_, shim) in self.shims.iter_mut().filter(|(pid, _)| state.shim(**pid).is_none()) {
            Mark::by(at).set(&mut shim.exited);
        }
        self.replaced |= state.superseded;
        self.kubelet_is_down = state.kubelet.as_ref().is_none_or(|kubelet| kubelet.stopped);
        if state.containers.is_empty() {
            self.observe_leftovers(at, &state.leftovers());
        }
    }

    pub(super) fn observe_leftovers(&mut self, at: Nanos, leftovers: &Leftovers) {
        if self.dead().is_some() {
            self.netns.observe(at, leftovers.netns);
            self.volumes.observe(at, leftovers.volumes > 0);
            self.cgroup.observe(at, leftovers.cgroup);
        }
    }
}

impl Container {
    fn catch_up(
        &mut self,
        at: Nanos,
        present: &ContainerState,
        state: &PodState,
        is_next_to_stop: bool,
    ) {
        let now = Mark::by(at);
        let shim = self.shim.and_then(|pid| state.shim(pid));
        let runs = |verbs: &[Verb]| {
            shim.is_some_and(|shim| runtime_of(shim, &present.id, verbs).is_some())
        };
        let virtualised = self.identity.as_ref().is_some_and(|identity| identity.virtualised);
        match &present.init {
            Some(init) if init.dying => {
                if self.killed.is_none() {
                    now.set(&mut self.exiting);
                }
                if init.zombie {
                    now.set(&mut self.reapable);
                }
            }
            None if present.has_lost_its_process() && !virtualised => {
                now.set(&mut self.reapable);
                // With the events complete, they alone say whether containerd has taken it up.
                if self.unwatched_past
                    && (runs(&[Verb::KillAll, Verb::Delete])
                        || delete_has_begun(present, state, shim))
                {
                    self.exit_complete().unwrap_or(now).blurred().set(&mut self.taken_up);
                }
            }
            _ if self.force.is_none() && self.stop.is_none_or(|stop| !stop.asked.exact) => {
                let failed_lately = present
                    .runtime_error
                    .as_ref()
                    .is_some_and(|error| error.at + RETRY_WITHIN > at);
                let unread = is_next_to_stop && shim.is_some_and(|shim| shim.unread_requests > 0);
                let stop =
                    self.stop.unwrap_or(Stop { asked: now, signal: 0, timeout: 0, renewed: at });
                self.stop = (self.unwatched_past
                    && (runs(&[Verb::Kill]) || failed_lately || unread))
                    .then_some(stop);
            }
            _ => {}
        }
    }
}

/// Whether what is left of a container is what a failing Delete leaves.
fn delete_has_begun(present: &ContainerState, state: &PodState, shim: Option<&ShimState>) -> bool {
    let Some(cgroup) = &present.cgroup else {
        // systemd removes an empty cgroup by itself, before any Delete.
        return present
            .rootfs
            .as_ref()
            .is_none_or(|rootfs| !rootfs.holders.is_empty() || !rootfs.submounts.is_empty())
            || !present.stdio_holders.is_empty();
    };
    let all_answering = state.daemon.as_ref().is_some_and(|daemon| !daemon.stopped)
        && shim.is_some_and(|shim| !shim.process.stopped);
    let obstacles =
        cgroup.threaded_children.len() + cgroup.processes.len() + present.stdio_holders.len();
    all_answering && (obstacles > 0 || present.runtime_error.is_some())
}

fn runtime_of<'a>(shim: &'a ShimState, container: &str, verbs: &[Verb]) -> Option<&'a Helper> {
    let acts = |child: &&Helper| {
        child
            .command
            .as_ref()
            .is_some_and(|command| command.container == container && verbs.contains(&command.verb))
    };
    shim.children.iter().filter(acts).min_by_key(|child| child.started)
}

/// The oldest process that is working on a step now. Its start dates a step that nothing else does.
pub fn worker_on<'a>(step: &StepId, state: &'a PodState) -> Option<&'a Helper> {
    match (&step.scope, step.name) {
        (Scope::Container(id), StepName::Signal) => {
            state.shims.iter().find_map(|shim| runtime_of(shim, id, &[Verb::Kill]))
        }
        (Scope::Container(id), StepName::Delete) => {
            state.shims.iter().find_map(|shim| runtime_of(shim, id, &[Verb::KillAll, Verb::Delete]))
        }
        (_, StepName::Network) => state.plugins.iter().min_by_key(|plugin| plugin.started),
        (_, StepName::Volumes) => state
            .volumes
            .iter()
            .flat_map(|volume| &volume.unmount)
            .min_by_key(|unmount| unmount.started),
        _ => None,
    }
}
