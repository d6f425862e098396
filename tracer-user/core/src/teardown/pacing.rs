//! Decides when the node is looked at for one pod, and asks for those looks.

use super::Context;
use super::alarms::Alarms;
use super::culprits::Blocker;
use super::deadlines::{Deadlines, on_grid};
use super::looks::{Examinations, Purpose, QuickScans};
use crate::facts::Pod;
use crate::model::cause::StepName;
use crate::model::evidence::{PodState, Request};
use crate::model::time::{Nanos, SECOND};
use crate::steps::{StepId, StepSpan};

/// A step for which another pod is looked at still gets a look of its own this often.
const BETWEEN_FOLLOWERS_LOOKS: Nanos = 600 * SECOND;
/// When a shared culprit lets go, its pods move on within this, and then need no look.
const RELEASE_PAUSE: Nanos = SECOND;
const LONGEST_PAUSE: Nanos = 16 * SECOND;

/// What a pod's looks are planned from.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub pod: &'a Pod,
    pub alarms: &'a Alarms,
    pub steps: &'a [StepSpan],
    pub context: Context,
}

#[derive(Default)]
pub struct Pacing {
    pub examinations: Examinations,
    pub quick_scans: QuickScans,
    wants_examination: bool,
    has_examined_a_failure: bool,
    /// The step whose culprit the last look has proven, while nothing has happened to the pod since.
    blocked: Option<(StepId, Blocker)>,
    /// Another pod is looked at for the sake of that step.
    is_follower: bool,
    paused_until: Nanos,
}

impl Pacing {
    pub fn examine_soon(&mut self) {
        self.wants_examination = true;
    }

    pub fn blocker(&self) -> Option<&Blocker> {
        self.blocked.as_ref().map(|(_, blocker)| blocker)
    }

    /// The step for which another pod is looked at.
    pub fn followed_step(&self) -> Option<&StepId> {
        self.blocked.as_ref().filter(|_| self.is_follower).map(|(step, _)| step)
    }

    pub fn on_diagnosis(&mut self, step: &StepId, blocker: Option<Blocker>) {
        self.blocked = blocker.map(|blocker| (step.clone(), blocker));
    }

    pub fn set_follower(&mut self, is_follower: bool, now: Nanos) {
        if self.followed_step().is_some() && !is_follower {
            // Its look is overdue. But its kin are set free at about the same time, and can share one.
            let unseen_for = now.saturating_sub(self.examinations.last_asked());
            self.paused_until = on_grid(now + RELEASE_PAUSE, (unseen_for / 4).min(LONGEST_PAUSE));
        }
        self.is_follower = is_follower;
    }

    /// The last look no longer tells how the pod stands.
    pub fn forget_blocker(&mut self) {
        self.blocked = None;
    }

    pub fn evidence(&self) -> Option<&PodState> {
        self.examinations.latest().map(|sample| &sample.state)
    }

    fn deadlines<'a>(&'a self, situation: Situation<'a>) -> Deadlines<'a> {
        let Situation { pod, alarms, context, .. } = situation;
        Deadlines { pod, examinations: &self.examinations, alarms, context }
    }

    /// Asks for the examinations that an event has called for.
    pub fn examine_if_wanted(&mut self, situation: Situation, requests: &mut Vec<Request>) {
        let Situation { pod, steps, context, .. } = situation;
        if std::mem::take(&mut self.wants_examination) {
            let deadlines = self.deadlines(situation);
            let stalled = steps.iter().any(|step| step.is_draining() || deadlines.is_late(step));
            let purpose = if stalled { Purpose::Diagnosis } else { Purpose::Survey };
            requests.push(self.examinations.ask(pod, context.now, purpose));
        }
        // What is slow to learn, such as the runtime's version, is then known when the step is late.
        if !self.has_examined_a_failure
            && pod.containers().any(|container| container.calls.has_failure())
        {
            self.has_examined_a_failure = true;
            requests.push(self.examinations.ask(pod, context.now, Purpose::Diagnosis));
        }
    }

    /// Asks for an examination if one is due, and says when to be asked again.
    pub fn plan_examination(
        &mut self,
        situation: Situation,
        requests: &mut Vec<Request>,
    ) -> Option<Nanos> {
        let Situation { pod, steps, context, .. } = situation;
        let deadlines = self.deadlines(situation);
        let look_for = |step: &StepSpan| {
            if self.followed_step() == Some(&step.id) {
                return self.examinations.last_asked() + BETWEEN_FOLLOWERS_LOOKS;
            }
            deadlines.next_look(step).max(self.paused_until)
        };
        let open = steps.iter().filter(|step| step.is_open());
        let next_look = open.map(look_for).chain(deadlines.look_after_stop()).min();
        let is_due = next_look.is_some_and(|at| at <= context.now);
        if is_due && self.examinations.timeout().is_none() {
            let purpose = purpose(&deadlines, steps);
            requests.push(self.examinations.ask(pod, context.now, purpose));
            if steps.iter().any(|step| step.id.name == StepName::ApiDelete) {
                requests.push(Request::Confirm(pod.name().clone()));
            }
        }
        self.examinations.timeout().or(next_look)
    }

    /// The same for a quick scan.
    pub fn plan_quick_scan(
        &mut self,
        pod: &Pod,
        now: Nanos,
        requests: &mut Vec<Request>,
    ) -> Option<Nanos> {
        let dead = pod.dead()?;
        // The netns stays while a plugin runs, and the plugin's exit brings a scan.
        let plugin_runs =
            pod.coverage().is_whole() && pod.plugins.iter().any(|run| run.ended.is_none());
        let awaits_an_event = plugin_runs || self.followed_step().is_some();
        if !pod.has_leftovers() || (awaits_an_event && pod.cgroup_removed().is_none()) {
            return None;
        }
        requests.extend(self.quick_scans.take_due(pod, dead, now));
        Some(self.quick_scans.next())
    }
}

fn purpose(deadlines: &Deadlines, steps: &[StepSpan]) -> Purpose {
    if steps.iter().any(|step| deadlines.is_late(step)) {
        Purpose::Diagnosis
    } else if steps.iter().any(|step| deadlines.is_nearly_late(step)) {
        Purpose::Reserve
    } else if steps.iter().any(StepSpan::is_draining) {
        Purpose::Grace
    } else {
        Purpose::Diagnosis
    }
}
