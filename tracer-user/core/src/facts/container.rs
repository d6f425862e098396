//! All that is known of one container. A sandbox is a container too.

use super::activity::push_bounded;
use super::exit::Exit;
use super::stop::Stop;
use super::{Calls, Coverage, Mark, Runs};
use crate::model::Pid;
use crate::model::identity::{Identity, short};
use crate::model::observation::Tally;
use crate::model::runtime::RuntimeKind;
use crate::model::time::Nanos;
use crate::model::waits::WaitGraph;

/// A process that was started in a container with no deadline, and so may be its preStop hook.
#[derive(Clone, Debug)]
pub struct Exec {
    id: String,
    pub started: Nanos,
    pub ended: Option<Nanos>,
}

/// Who a container is, and the facts of its stop. The parts that are public guard their own fields.
#[derive(Clone, Debug, Default)]
pub struct Container {
    pub stop: Stop,
    pub exit: Exit,
    pub calls: Calls,
    /// The runs of the OCI runtime for it.
    pub runs: Runs,
    identity: Option<Identity>,
    pid: Option<Pid>,
    shim: Option<Pid>,
    pod_uid: Option<String>,
    known_since: Nanos,
    coverage: Coverage,
    started: bool,
    is_restart: bool,
    execs: Vec<Exec>,
    last_look_in_grace: Option<(Nanos, WaitGraph)>,
    tally: Option<Tally>,
}

impl Container {
    /// One that an event has announced.
    pub fn new(at: Nanos) -> Self {
        Self { known_since: at, ..Self::default() }
    }

    /// One that was found on the node, and so is taken to have started.
    pub fn found(at: Nanos) -> Self {
        Self { started: true, coverage: Coverage::JoinedLate, ..Self::new(at) }
    }

    /// `None` until its bundle has been read.
    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    /// Its first process.
    pub fn pid(&self) -> Option<Pid> {
        self.pid
    }

    pub fn shim(&self) -> Option<Pid> {
        self.shim
    }

    /// From the path of its cgroup, until its bundle has been read.
    pub fn pod_uid(&self) -> Option<&str> {
        self.pod_uid.as_deref()
    }

    pub fn set_pod_uid(&mut self, uid: &str) {
        self.pod_uid = Some(uid.into());
    }

    pub fn known_since(&self) -> Nanos {
        self.known_since
    }

    /// Of its whole life, and not only of its stop.
    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// A container that never started has no teardown, only a clean-up.
    pub fn has_started(&self) -> bool {
        self.started
    }

    /// Whether it took the place of an earlier container of the same name.
    pub fn is_restart(&self) -> bool {
        self.is_restart
    }

    /// Oldest first.
    pub fn execs(&self) -> &[Exec] {
        &self.execs
    }

    /// When its processes were last seen between its stop signal and its end, and their waits then.
    pub fn last_look_in_grace(&self) -> Option<(Nanos, &WaitGraph)> {
        self.last_look_in_grace.as_ref().map(|(at, graph)| (*at, graph))
    }

    pub(super) fn on_look_in_grace(&mut self, at: Nanos, graph: &WaitGraph) {
        self.last_look_in_grace = Some((at, graph.clone()));
    }

    /// What its stop has cost, if anything.
    pub(super) fn tally(&self) -> Option<&Tally> {
        self.tally.as_ref()
    }

    pub fn on_casualties(&mut self, tally: &Tally) {
        self.tally = Some(tally.clone());
    }

    pub fn runtime_kind(&self) -> RuntimeKind {
        self.identity().map(Identity::runtime_kind).unwrap_or_default()
    }

    pub fn is_sandbox(&self) -> bool {
        self.identity().is_some_and(Identity::is_sandbox)
    }

    pub fn is_sandbox_without_process(&self) -> bool {
        self.identity().is_some_and(Identity::is_sandbox_without_process)
    }

    pub fn is_virtualised(&self) -> bool {
        self.identity().is_some_and(|identity| identity.virtualised)
    }

    /// The probes cannot see its signals and its exit, so the shim's word stands for them.
    pub fn is_hidden_from_probes(&self) -> bool {
        self.pid.is_none() || self.is_virtualised()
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

    pub fn is_stopping(&self) -> bool {
        self.stop.is_requested() || self.stop.killed().is_some() || self.exit_begun().is_some()
    }

    /// When the daemon acted on its exit. A deletion proves that it had.
    pub fn exit_taken_up(&self) -> Option<Mark> {
        self.exit.taken_up().or(self.exit.deleted().map(Mark::as_bound))
    }

    /// When its first process had finished exiting. Any later fact proves that it had.
    pub fn exit_complete(&self) -> Option<Mark> {
        if let Some(reapable) = self.exit.reapable() {
            return Some(reapable);
        }
        match self.exit.reported() {
            Some(reported) if self.is_hidden_from_probes() => Some(reported),
            Some(reported) => Some(reported.as_bound()),
            None => self.exit_taken_up().map(Mark::as_bound),
        }
    }

    /// When its first process began to exit. Any later fact proves that it had.
    pub fn exit_begun(&self) -> Option<Mark> {
        if let Some(begun) = self.exit.begun() {
            return Some(begun);
        }
        let complete = self.exit_complete()?;
        Some(if self.is_hidden_from_probes() { complete } else { complete.as_bound() })
    }

    /// Whether it had not begun to exit before this.
    pub fn was_alive_at(&self, mark: Mark) -> bool {
        self.exit_begun().is_none_or(|exit| mark.at <= exit.at)
    }

    /// Whether it took a SIGKILL on request, before it had begun to exit. Every sandbox ends that
    /// way, so none counts.
    pub fn was_forced(&self) -> bool {
        let Some(requested) = self.stop.kill_request() else { return false };
        let killed =
            if self.is_hidden_from_probes() { Some(requested) } else { self.stop.killed() };
        !self.is_sandbox() && killed.is_some_and(|killed| self.was_alive_at(killed))
    }

    pub fn identify(&mut self, identity: &Identity) {
        self.shim = identity.shim.or(self.shim);
        // Its pipes can be read only while it lives, so a reading after its death adds nothing.
        if identity.pid.is_some() || self.identity.is_none() {
            self.identity = Some(identity.clone());
        }
    }

    /// Gives the pid that it was thought to have before.
    pub fn replace_pid(&mut self, pid: Pid) -> Option<Pid> {
        self.pid.replace(pid)
    }

    pub fn on_started(&mut self) {
        self.started = true;
    }

    pub(super) fn mark_as_restart(&mut self) {
        self.is_restart = true;
    }

    pub fn reduce_coverage(&mut self, coverage: Coverage) {
        self.coverage.reduce_to(coverage);
    }

    pub fn on_exec_started(&mut self, at: Nanos, id: &str) {
        push_bounded(&mut self.execs, Exec { id: id.into(), started: at, ended: None });
    }

    pub fn on_exec_ended(&mut self, at: Nanos, id: &str) {
        if let Some(exec) = self.execs.iter_mut().rfind(|exec| exec.id == id) {
            exec.ended = Some(at);
        }
    }
}
