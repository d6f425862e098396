//! Derives a pod's steps from its facts. Finishing one step makes the next one due, so a step
//! that never starts is as visible as one that never ends.

mod api;
mod container;
mod remains;

use std::sync::Arc;

use crate::facts::{Container, Coverage, Mark, Pod};
use crate::model::Pid;
use crate::model::cause::StepName;
use crate::model::evidence::{Helper, PodState};
use crate::model::observation::Verb;
use crate::model::time::Nanos;

/// Whose step it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The id is shared between the container's steps, which are derived anew on every tick.
    Container(Arc<str>),
    Shim(Pid),
    Pod,
}

/// What identifies a step from one tick to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId {
    pub name: StepName,
    pub scope: Scope,
}

/// One step on the monotonic clock, as the facts give it now.
#[derive(Clone, Debug)]
pub struct StepSpan {
    pub id: StepId,
    pub start: Mark,
    pub end: Option<Mark>,
    /// When it should have ended. For most steps that is at once.
    pub deadline: Nanos,
    /// The deadline may be a guess, or the kubelet may have good reason to be slow. Until this
    /// time, being late proves nothing, and only a recognised cause raises an alarm.
    pub excused_until: Nanos,
    /// Of the time since its start.
    pub coverage: Coverage,
    /// A grace that ended in SIGKILL, or a hook that used the grace up.
    pub ran_out: bool,
}

impl StepSpan {
    fn new(name: StepName, scope: &Scope, start: Mark, end: Option<Mark>) -> Self {
        Self {
            id: StepId { name, scope: scope.clone() },
            start,
            // Events on different CPUs can be stamped slightly out of order.
            end: end.map(|end| Mark { at: end.at.max(start.at), ..end }),
            deadline: start.at,
            excused_until: 0,
            coverage: if start.exact { Coverage::Whole } else { Coverage::Undated },
            ran_out: false,
        }
    }

    fn date_from_log(&mut self, since: Nanos) {
        self.start = Mark::by(since.min(self.start.at));
        self.deadline = self.start.at;
        self.coverage = Coverage::JoinedLate;
    }

    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    pub fn is_draining(&self) -> bool {
        self.is_open() && self.id.name == StepName::Grace
    }

    /// Whether `start` is when it began, and not just when it was first seen.
    pub fn is_dated(&self) -> bool {
        self.coverage != Coverage::Undated
    }

    pub fn container<'a>(&self, pod: &'a Pod) -> Option<&'a Container> {
        match &self.id.scope {
            Scope::Container(id) => pod.container(id),
            Scope::Shim(_) | Scope::Pod => None,
        }
    }

    /// The oldest runtime, plugin or `umount` that is working on this step now. Its start dates a
    /// step that nothing else does.
    pub fn worker<'a>(&self, state: &'a PodState) -> Option<&'a Helper> {
        match (self.id.name, &self.id.scope) {
            (StepName::Signal, Scope::Container(id)) => state.runtime_for(id, &[Verb::Kill]),
            (StepName::Delete, Scope::Container(id)) => {
                // A shim may ask for a state at any time, but CRI-O does only to clear up.
                let of_crio = || {
                    state.runtime_for(id, &[Verb::State]).filter(|it| state.runtimes.contains(it))
                };
                state.runtime_for(id, &[Verb::KillAll, Verb::Delete]).or_else(of_crio)
            }
            (StepName::Network, _) => state.plugins.iter().min_by_key(|plugin| plugin.started),
            (StepName::Volumes, _) => {
                let unmounts = state.volumes.iter().flat_map(|volume| &volume.unmount);
                unmounts.min_by_key(|unmount| unmount.started)
            }
            _ => None,
        }
    }
}

/// What the steps depend on besides the pod's own facts.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub now: Nanos,
    /// How far past its deadline a step is stuck.
    pub stuck_after: Nanos,
    /// When the kubelet last started, or last got the API back after an outage.
    pub kubelet_returned: Option<Nanos>,
}

/// All of a pod's steps so far, earliest first.
pub fn derive(pod: &Pod, conditions: Conditions) -> Vec<StepSpan> {
    let mut steps = Vec::with_capacity(16);
    container::add_steps(pod, conditions.stuck_after, &mut steps);
    add_shim_exits(pod, conditions, &mut steps);
    remains::add_steps(pod, &mut steps);
    api::add_steps(pod, conditions, &mut steps);
    for step in &mut steps {
        if step.id.name == StepName::Network
            && !step.start.exact
            && let Some(since) = pod.network_failing()
        {
            step.date_from_log(since);
        }
        step.coverage.reduce_to(pod.coverage());
    }
    steps.sort_by_key(|step| (step.start.at, step.id.name));
    steps
}

/// A shim ignores Shutdown while it still has a container.
fn add_shim_exits(pod: &Pod, conditions: Conditions, steps: &mut Vec<StepSpan>) {
    for (pid, shim) in pod.shims() {
        let Some(shutdown) = shim.shutdown() else { continue };
        let is_in_use =
            pod.containers().any(|user| user.shim() == Some(pid) && user.exit.deleted().is_none());
        if !is_in_use {
            let start = Mark::exact(shutdown.sent);
            // Nothing waits for a shim to exit. One that outlives its pod for long has been leaked.
            let is_overdue = conditions.now >= start.at.saturating_add(conditions.stuck_after);
            let leaked = pod.cgroup_removed().filter(|_| is_overdue).map(Mark::by);
            steps.push(StepSpan::new(
                StepName::ShimExit,
                &Scope::Shim(pid),
                start,
                shim.exited().or(leaked),
            ));
        }
    }
}

/// What cannot begin until the open steps have ended.
pub fn waiting(pod: &Pod, steps: &[StepSpan]) -> Vec<&'static str> {
    let has_begun = |name| steps.iter().any(|step| step.id.name == name);
    let mut waiting = Vec::new();
    if has_begun(StepName::ApiDelete) {
        return waiting;
    }
    if !pod.sandbox_is_stopping() {
        waiting.push("sandbox");
    }
    let object_remains = pod.api().is_some_and(|api| api.gone().is_none());
    for (name, applies) in [
        (StepName::Network, pod.sandbox().netns.is_some()),
        (StepName::Volumes, !pod.is_replaced() && !pod.remains().volumes.is_gone()),
        (StepName::PodCgroup, !pod.is_replaced() && pod.sandbox().cgroup.is_some()),
        (StepName::ApiDelete, pod.is_deleted_in_api() && object_remains),
    ] {
        if applies && !has_begun(name) {
            waiting.push(name.name());
        }
    }
    waiting
}
