//! What is known to have happened to each container and pod. Facts are kept with their times and
//! steps are derived from them, so the order in which events arrive does not matter.

use std::collections::BTreeMap;

use super::api::ApiFacts;
use crate::model::identity::{Identity, Sandbox, short};
use crate::model::observation::{Call, ExitStatus, Handler, Method, RpcError, Signal, Verb};
use crate::model::time::Nanos;
use crate::model::{Pid, SIGKILL};

/// When something happened or, if not `exact`, when it was first known to have happened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub at: Nanos,
    pub exact: bool,
}

impl Mark {
    pub fn exact(at: Nanos) -> Self {
        Self { at, exact: true }
    }

    pub fn by(at: Nanos) -> Self {
        Self { at, exact: false }
    }

    pub fn blurred(self) -> Self {
        Self::by(self.at)
    }

    /// Keeps the first, except that an event replaces what was only inferred.
    pub fn set(self, slot: &mut Option<Self>) {
        if slot.is_none_or(|known| self.exact && !known.exact) {
            *slot = Some(self);
        }
    }
}

pub fn earliest(marks: impl IntoIterator<Item = Option<Mark>>) -> Option<Mark> {
    marks.into_iter().flatten().min_by_key(|mark| mark.at)
}

/// The first and the latest of something that is retried without end.
#[derive(Clone, Debug)]
pub struct History<T>(Vec<T>);

impl<T> Default for History<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> History<T> {
    const MOST: usize = 48;

    pub fn push(&mut self, item: T) {
        if self.0.len() == Self::MOST {
            self.0.remove(Self::MOST / 2);
        }
        self.0.push(item);
    }

    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    pub fn latest_mut(&mut self, wanted: impl Fn(&T) -> bool) -> Option<&mut T> {
        self.0.iter_mut().rfind(|item| wanted(item))
    }
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub call: Call,
    pub sent: Nanos,
    pub answered: Option<Nanos>,
    pub error: Option<RpcError>,
}

impl Exchange {
    /// A Kill that asks the container to stop, not the one that sweeps up after its exit.
    pub fn is_stop(&self) -> bool {
        self.call.method == Method::StopSandbox
            || (self.call.method == Method::Kill && !self.call.all)
    }

    pub fn is_cleanup(&self) -> bool {
        self.call.method == Method::Delete || (self.call.method == Method::Kill && self.call.all)
    }

    pub fn is_forced_stop(&self) -> bool {
        self.is_stop() && (self.call.signal == SIGKILL || self.call.method == Method::StopSandbox)
    }

    pub fn succeeded(&self) -> Option<Nanos> {
        self.answered.filter(|_| self.error.is_none())
    }

    pub fn name(&self) -> String {
        if self.call.all { "Kill(all)".into() } else { format!("{:?}", self.call.method) }
    }
}

/// A process that the runtime or the kubelet ran for the teardown.
#[derive(Clone, Debug)]
pub struct Run {
    pub pid: Pid,
    pub program: String,
    /// Only a runtime has one.
    pub verb: Option<Verb>,
    pub started: Nanos,
    pub ended: Option<(Nanos, ExitStatus)>,
}

impl Run {
    pub fn failure(&self) -> Option<ExitStatus> {
        self.ended.map(|(_, status)| status).filter(|status| !status.success())
    }
}

/// A process with no deadline in a container, which may be its preStop hook.
#[derive(Clone, Debug)]
pub struct Exec {
    pub id: String,
    pub started: Nanos,
    pub ended: Option<Nanos>,
}

/// A request to stop with anything but SIGKILL.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub asked: Mark,
    pub signal: u32,
    pub timeout: Nanos,
    /// When containerd last showed a sign of starting the grace again.
    pub renewed: Nanos,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub identity: Option<Identity>,
    pub pid: Option<Pid>,
    pub shim: Option<Pid>,
    /// A container that never started has no teardown, only a clean-up.
    pub started: bool,
    /// Events about it may have been missed: it is older than the tracing, or some were lost.
    pub unwatched_past: bool,
    /// It took the place of an earlier container of the same name.
    pub restarted: bool,
    pub known_since: Nanos,

    pub execs: History<Exec>,
    pub stop: Option<Stop>,
    /// The first request for SIGKILL.
    pub force: Option<Mark>,
    /// The last signal but SIGKILL that a runtime sent.
    pub signalled: Option<(Nanos, Signal)>,
    /// The stop signal is taken as sent, though its event was lost.
    pub signal_assumed: Option<Mark>,
    pub delivered: Option<Handler>,
    pub killed: Option<Mark>,
    pub pending_when_killed: u64,
    pub oom_killed: bool,
    pub exiting: Option<Mark>,
    pub status: Option<ExitStatus>,
    pub reapable: Option<Mark>,
    /// The shim answered Wait, or sent the exit event.
    pub reported: Option<Mark>,
    pub taken_up: Option<Mark>,
    pub cgroup_removed: Option<Nanos>,
    pub deleted: Option<Mark>,

    pub exchanges: History<Exchange>,
    pub runs: History<Run>,
    pub stop_attempts: u32,
    pub kill_all_attempts: u32,
    pub delete_attempts: u32,
    /// The container that State last described, when asked about this one.
    pub answered_for: Option<String>,
}

impl Container {
    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
            || self.force.is_some()
            || self.killed.is_some()
            || self.exit_begun().is_some()
    }

    pub fn is_sandbox(&self) -> bool {
        self.identity.as_ref().is_some_and(Identity::is_sandbox)
    }

    /// Its signals and its exit cannot be seen, so the shim's word stands for them.
    pub fn is_opaque(&self) -> bool {
        self.pid.is_none() || self.identity.as_ref().is_some_and(|identity| identity.virtualised)
    }

    /// Such as `container web`, for sentences.
    pub fn title(&self) -> String {
        match &self.identity {
            Some(identity) if identity.is_sandbox() => "the sandbox".into(),
            Some(identity) if identity.name.is_empty() => {
                format!("container {}", short(&identity.id))
            }
            Some(identity) => format!("container {}", identity.name),
            None => "the container".into(),
        }
    }

    // A later fact proves the earlier ones, though not their times.

    pub fn exit_taken_up(&self) -> Option<Mark> {
        self.taken_up.or(self.deleted.map(Mark::blurred))
    }

    pub fn exit_complete(&self) -> Option<Mark> {
        let reported =
            if self.is_opaque() { self.reported } else { self.reported.map(Mark::blurred) };
        self.reapable.or(reported).or(self.exit_taken_up().map(Mark::blurred))
    }

    pub fn exit_begun(&self) -> Option<Mark> {
        let complete = self.exit_complete();
        self.exiting.or(if self.is_opaque() { complete } else { complete.map(Mark::blurred) })
    }

    /// The stop signal as the kernel saw it. Its request can be stamped a little later than it.
    pub fn stop_signal(&self) -> Option<(Nanos, &Signal)> {
        const SLACK: Nanos = 2 * crate::model::time::SECOND;
        let (stop, (at, signal)) = (self.stop?, self.signalled.as_ref()?);
        (signal.signal == stop.signal && at + SLACK >= stop.asked.at).then_some((*at, signal))
    }

    /// Whether a call to stop or delete it has failed. After an exit, NotFound is routine.
    pub fn was_refused(&self) -> bool {
        let moves_on =
            self.exchanges.iter().filter(|exchange| exchange.is_stop() || exchange.is_cleanup());
        moves_on
            .filter_map(|exchange| exchange.error.as_ref())
            .any(|error| error.code != RpcError::NOT_FOUND)
    }

    /// Whether it took a SIGKILL on request, before it had begun to exit.
    pub fn was_forced(&self) -> bool {
        let struck = if self.is_opaque() { self.force } else { self.force.and(self.killed) };
        !self.is_sandbox() && struck.is_some_and(|struck| self.was_alive_at(struck))
    }

    /// Whether it had not begun to exit before this.
    pub fn was_alive_at(&self, mark: Mark) -> bool {
        self.exit_begun().is_none_or(|exit| mark.at <= exit.at)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Shim {
    /// The first Shutdown since its last Delete. containerd may send one after any container's.
    pub shutdown: Option<Exchange>,
    pub exited: Option<Mark>,
}

/// Something that goes without an event, so that the node must be asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    pub last_seen: Option<Nanos>,
    pub gone: Option<Nanos>,
}

impl Presence {
    pub fn observe(&mut self, at: Nanos, present: bool) {
        if self.gone.is_none() {
            *(if present { &mut self.last_seen } else { &mut self.gone }) = Some(at);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub sandbox: Sandbox,
    pub containers: BTreeMap<String, Container>,
    pub shims: BTreeMap<Pid, Shim>,
    /// When its remains were found, if it had no container by then.
    pub found_dead: Option<Nanos>,
    /// The names that its containers have had, to tell a restart.
    pub names_seen: Vec<String>,
    /// A new sandbox has its UID, and so keeps its volumes and its cgroup.
    pub replaced: bool,
    /// An event about it may be missing, so that no absence proves anything.
    pub events_lost: bool,
    /// One probably is. Otherwise only a gap in its steps would show that.
    pub events_dropped: bool,
    pub api: Option<ApiFacts>,
    /// As of the last evidence.
    pub kubelet_is_down: bool,

    pub plugins: History<Run>,
    pub failed_plugins: u32,
    pub unmounts: History<Run>,
    pub failed_unmounts: u32,
    pub cgroup_removed: Option<Nanos>,
    pub netns: Presence,
    pub volumes: Presence,
    pub cgroup: Presence,
}

impl Pod {
    pub fn is_deleted_in_api(&self) -> bool {
        !self.replaced && self.api.as_ref().is_some_and(|api| api.deletion.is_some())
    }

    /// Nothing of it is known on the node.
    pub fn is_only_in_api(&self) -> bool {
        self.containers.is_empty() && self.found_dead.is_none()
    }

    /// Its containers on containerd whose shim has died.
    pub fn orphans(&mut self) -> impl Iterator<Item = (&String, &mut Container)> {
        let shims = &self.shims;
        self.containers.iter_mut().filter(move |(_, known)| {
            let shim = known.shim.and_then(|pid| shims.get(&pid));
            !known.is_crios() && shim.is_none_or(|shim| shim.exited.is_some())
        })
    }

    /// containerd goes on without the clean-up after a dead shim, and leaves the bundles for good
    /// if that fails. Only a later step shows that it has.
    pub fn give_up_orphans(&mut self, by: Nanos) {
        self.orphans().for_each(|(_, orphan)| Mark::by(by).set(&mut orphan.deleted));
    }

    pub fn has_leftovers(&self) -> bool {
        self.netns.gone.is_none()
            || (!self.replaced && (self.volumes.gone.is_none() || self.cgroup.gone.is_none()))
    }

    /// A container that runs while the kubelet still counts it as starting, behind its postStart hook.
    pub fn open_post_start(&self) -> Option<&Container> {
        let object = &self.api.as_ref()?.object;
        self.containers.values().filter(|known| known.started && !known.is_stopping()).find(
            |known| {
                let spec =
                    known.identity.as_ref().and_then(|identity| object.container(&identity.name));
                spec.is_some_and(|spec| spec.has_post_start && spec.starting)
            },
        )
    }

    /// Until then, a container's stop may be a restart.
    pub fn sandbox_is_stopping(&self) -> bool {
        self.found_dead.is_some()
            || self.plugins.iter().next().is_some()
            || self
                .containers
                .values()
                .any(|container| container.is_sandbox() && container.is_stopping())
    }

    /// When the sandbox and every container had been deleted.
    pub fn dead(&self) -> Option<Mark> {
        if !self.sandbox_is_stopping() {
            return None;
        }
        let started = self.containers.values().filter(|container| container.started);
        let deletions: Option<Vec<Mark>> = started.map(|container| container.deleted).collect();
        deletions?.into_iter().max_by_key(|mark| mark.at).or(self.found_dead.map(Mark::by))
    }
}
