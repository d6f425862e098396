//! CRI-O has no shim calls to follow. Its runs of the runtime stand for the requests, conmon's exit
//! for the report, and CNI DEL for the sandbox's stop. There is no `delete`: the runtime's is put
//! off until garbage collection, which nothing waits for.

use super::facts::{Container, Mark, Pod, Stop};
use super::registry::Registry;
use crate::model::evidence::{PodState, Request};
use crate::model::identity::Identity;
use crate::model::observation::Signal;
use crate::model::time::Nanos;
use crate::model::{Pid, SIGKILL};
use crate::node::crio;

/// No reply names a conmon, so the node must look for it.
const UNKNOWN_SHIM: Pid = 0;
/// Until the kernel shows it.
const UNKNOWN_SIGNAL: u32 = 0;

impl Registry {
    /// containerd's containers are known from Create by now.
    pub(super) fn on_runtime_start(&mut self, at: Nanos, id: &str, requests: &mut Vec<Request>) {
        if self.update(id, |_| ()).is_none() {
            self.add_stranger(id, Container { known_since: at, ..Container::default() });
            requests.push(Request::Identify { container: id.into(), shim: UNKNOWN_SHIM });
        }
    }

    /// Nothing announces a sandbox that has no process, so it is added with its first container.
    pub(super) fn adopt_from_crio(&mut self, at: Nanos, identity: &Identity) {
        let key = &identity.sandbox.id;
        let start = |known: &mut Container| {
            known.started = true;
            known.unwatched_past
        };
        let Some(unwatched_past) = self.update(&identity.id, start) else { return };
        // It may have ended before the probes were told of it.
        self.update_pod(key, |tracked| tracked.wants_survey |= identity.pid.is_none());
        if self.pod_of(key).is_none() && self.pods.contains_key(key) {
            let sandbox = Identity {
                id: key.clone(),
                name: "sandbox".into(),
                sandbox: identity.sandbox.clone(),
                bundle: identity.bundle.replace(&identity.id, key),
                ..Identity::default()
            };
            let facts = Container { unwatched_past, known_since: at, ..Container::default() };
            self.add_stranger(key, facts);
            self.identify(at, &sandbox, false);
        }
    }

    /// On the host's network there is no DEL, and only the node's state shows the sandbox's stop.
    pub(super) fn look_for_crio_stop(&mut self, uid: &str) {
        for key in self.with_uid(uid) {
            self.update_pod(&key, |tracked| tracked.wants_survey |= tracked.pod.is_crios());
        }
    }
}

impl Container {
    pub fn is_crios(&self) -> bool {
        self.identity.as_ref().is_some_and(crio::manages)
    }

    pub(super) fn is_bare_sandbox(&self) -> bool {
        self.identity.as_ref().is_some_and(crio::is_bare_sandbox)
    }

    /// CRI-O sends the stop signal once, whatever the grace, and then only SIGKILL.
    pub(super) fn on_crio_kill(&mut self, at: Nanos) {
        if self.killed.is_some() || self.exit_begun().is_some() {
            return;
        }
        self.stop_attempts += 1;
        let asked = Mark::exact(at);
        if self.stop_attempts == 1 {
            self.stop = Some(Stop { asked, signal: UNKNOWN_SIGNAL, timeout: 0, renewed: at });
        } else {
            asked.set(&mut self.force);
        }
    }

    pub(super) fn on_crio_signal(&mut self, signal: &Signal) {
        let is_first = |stop: &Stop| stop.signal == UNKNOWN_SIGNAL && self.force.is_none();
        let Some(stop) = self.stop.filter(is_first) else { return };
        if signal.signal != SIGKILL {
            self.stop = Some(Stop { signal: signal.signal, ..stop });
        } else if self.runs.iter().any(|run| run.pid == signal.sender) {
            // The stop signal came before the tracing.
            (self.stop, self.force) = (None, Some(stop.asked));
        }
    }
}

impl Pod {
    pub fn is_crios(&self) -> bool {
        self.containers.values().any(Container::is_crios)
    }

    /// Derives what containerd would have said in a call.
    pub(super) fn settle_crio(&mut self, state: Option<(Nanos, &PodState)>) {
        let running_del = state.filter(|(_, state)| !state.plugins.is_empty());
        let first_del = self.plugins.iter().next().map(|run| Mark::exact(run.started));
        let sandbox_stop = first_del.or(running_del.map(|(at, _)| Mark::by(at)));
        for container in self.containers.values_mut() {
            let conmon_exit = container.shim.and_then(|pid| self.shims.get(&pid)?.exited);
            let end = match (container.is_bare_sandbox(), container.reapable) {
                (true, _) => sandbox_stop,
                // If conmon was killed first, another process reaps.
                (false, Some(dead)) => container.shim.map_or(Some(dead), |_| {
                    conmon_exit.map(|exit| if exit.at > dead.at { exit } else { dead })
                }),
                (false, None) => None,
            };
            end.into_iter().for_each(|end| end.set(&mut container.deleted));
            container.taken_up = container.deleted;
        }
        // Each restart has a new conmon.
        self.shims.retain(|pid, _| self.containers.values().any(|known| known.shim == Some(*pid)));
    }

    /// The kubelet stops the containers before the sandbox, so by DEL their exits should be known.
    pub(super) fn may_have_missed_a_crio_exit(&self) -> bool {
        let is_unexplained =
            |known: &Container| !known.is_sandbox() && known.exit_complete().is_none();
        self.is_crios() && self.containers.values().any(is_unexplained)
    }

    /// DEL comes first, but the netns stays until the containers have stopped, grace and all.
    pub(super) fn netns_waits_for_containers(&self) -> bool {
        let last_del = self.plugins.iter().last().and_then(|run| run.ended);
        self.is_crios() && self.dead().is_none() && last_del.is_some_and(|(_, end)| end.success())
    }
}
