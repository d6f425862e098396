//! Decides, for one pod, what is stuck, what to ask of the node, and when the teardown is over.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Container, Mark, Pod};
use super::steps::{self, Scope, Span, StepId};
use super::{Output, Settings, present};
use crate::diagnose::{self, Case};
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::{Leftovers, PodState, Request, Subject};
use crate::model::report::{Diagnosis, Report};
use crate::model::time::{MILLISECOND, Nanos, SECOND, WallClock};

/// A finding waits this long for its evidence, and then goes out on the events alone.
const EVIDENCE_WAIT: Nanos = 1800 * MILLISECOND;
/// A shim's Shutdown follows its last Delete within this, if it comes at all.
const SHUTDOWN_WAIT: Nanos = SECOND;
/// containerd's back-off; the kubelet's is shorter.
const LONGEST_RETRY_PAUSE: Nanos = 300 * SECOND;
const FIRST_REMINDER: Nanos = 15 * SECOND;
const LONGEST_REMINDER: Nanos = 900 * SECOND;

#[derive(Clone, Copy)]
pub struct Context {
    pub settings: Settings,
    pub clock: WallClock,
    pub now: Nanos,
    pub last_loss: Option<Nanos>,
}

#[derive(Default)]
pub struct Verdict {
    pub pod_is_gone: bool,
    pub removed_containers: Vec<(String, Container)>,
}

pub struct Sample {
    pub at: Nanos,
    pub state: PodState,
}

pub struct Alarm {
    pub raised: Nanos,
    /// When the evidence last gave this diagnosis.
    confirmed: Nanos,
    pub diagnosis: Diagnosis,
}

/// A pod's facts, and what has been asked and said about them.
#[derive(Default)]
pub struct Tracked {
    pub pod: Pod,
    pub wake: Option<Nanos>,
    /// Look for signs of a teardown that no event has shown.
    pub wants_survey: bool,
    /// A container has been created, so the stops before it were restarts.
    pub container_added: bool,
    /// Every step that has been stuck, including those that have since ended.
    pub(super) alarms: BTreeMap<StepId, Alarm>,
    pub(super) sample: Option<Sample>,
    previous_sample: Option<Sample>,
    sample_is_new: bool,
    /// When evidence was asked for, until it comes.
    examining: Option<Nanos>,
    last_examined: Nanos,
    next_glance: Nanos,
    /// The last event that may have removed something. Glances thin out as it recedes.
    last_stir: Nanos,
    reported_ends: BTreeSet<(StepId, Nanos)>,
    /// When the next reminder of a stuck step is due, and the interval that led to it.
    reminder: (Nanos, Nanos),
}

impl Tracked {
    pub fn new(pod: Pod) -> Self {
        Self { pod, ..Self::default() }
    }

    pub fn on_evidence(&mut self, at: Nanos, state: &PodState) {
        self.examining = None;
        if !state.unreadable {
            self.pod.catch_up(at, state);
            self.previous_sample = self.sample.replace(Sample { at, state: state.clone() });
            self.sample_is_new = true;
        }
    }

    pub fn on_leftovers(&mut self, at: Nanos, leftovers: &Leftovers) {
        self.pod.observe_leftovers(at, leftovers);
    }

    pub fn glance_soon(&mut self, at: Nanos) {
        (self.next_glance, self.last_stir) = (at, at);
    }

    /// A container's stop counts only once the sandbox stops, or once it is stuck.
    pub(super) fn is_teardown(&self) -> bool {
        !self.alarms.is_empty()
            || (self.pod.sandbox_is_stopping()
                && self.pod.containers.values().any(|known| known.started))
    }

    pub(super) fn steps(&self, context: Context) -> Vec<Span> {
        let mut steps = steps::of_pod(&self.pod, context.settings.stuck_after);
        steps.sort_by_key(|step| (step.start.at, step.id.name));
        steps
    }

    pub fn judge(&mut self, context: Context, out: &mut Output) -> Verdict {
        let mut steps = self.steps(context);
        let began = steps.first().map(|step| step.start.at);
        // A loss is noticed only after the events that followed it.
        self.pod.events_lost |=
            context.last_loss.zip(began).is_some_and(|(loss, began)| loss + SECOND >= began);

        if std::mem::take(&mut self.wants_survey) {
            self.examine(context.now, false, out);
        }
        if self.watch_deadlines(&steps, context, out) {
            steps = self.steps(context);
        }
        self.glance(context.now, out);
        let moved = self.is_teardown() && self.report_ends(&steps, out);

        if self.is_over(&steps, context.now) {
            if self.is_teardown() {
                out.reports.push(Report::Finished(self.teardown(&steps, context, true)));
            }
            return Verdict { pod_is_gone: true, ..Verdict::default() };
        }
        self.remind(&steps, moved, context, out);
        Verdict { pod_is_gone: false, removed_containers: self.drop_restarts(&steps, context, out) }
    }

    pub fn end(&mut self, context: Context, out: &mut Output) {
        // The kubelet removes the cgroup last, so there is no need to wait for a look at the rest.
        if let Some(at) = self.pod.cgroup_removed.filter(|_| self.alarms.is_empty()) {
            self.pod.observe_leftovers(at, &Leftovers::default());
        }
        if self.is_teardown() {
            let steps = self.steps(context);
            self.report_ends(&steps, out);
            let all_ended = steps.iter().all(|step| step.end.is_some());
            let is_over =
                all_ended && (!self.pod.sandbox_is_stopping() || self.is_over(&steps, Nanos::MAX));
            out.reports.push(Report::Finished(self.teardown(&steps, context, is_over)));
        }
    }

    fn wake_by(&mut self, at: Nanos) {
        self.wake = Some(self.wake.map_or(at, |earlier| earlier.min(at)));
    }

    /// When an open step counts as stuck.
    pub(super) fn due(&self, step: &Span, settings: Settings) -> Nanos {
        if step.start.exact {
            return step.deadline.saturating_add(settings.stuck_after);
        }
        match self.sample.as_ref().and_then(|sample| present::worker_on(&step.id, &sample.state)) {
            // containerd ends a runtime's delete after 10 s, so one that hangs is never that old.
            Some(worker) if step.id.name == StepName::Delete => {
                worker.started.min(step.start.at) + settings.stuck_after / 3
            }
            Some(worker) => worker.started.min(step.start.at).saturating_add(settings.stuck_after),
            None => step.deadline.saturating_add(settings.undated_after),
        }
    }

    /// True if that has changed a fact.
    fn watch_deadlines(&mut self, steps: &[Span], context: Context, out: &mut Output) -> bool {
        let Context { now, settings, .. } = context;
        let is_new = std::mem::take(&mut self.sample_is_new);
        let gave_up = self.examining.take_if(|asked| now >= *asked + EVIDENCE_WAIT).is_some();
        let (mut next_look, mut changed) = (Nanos::MAX, false);
        for step in steps.iter().filter(|step| step.end.is_none()) {
            let due = self.due(step, settings);
            let has_evidence = self.sample.as_ref().is_some_and(|sample| sample.at >= due);
            if now >= due
                && ((is_new && has_evidence) || (gave_up && !self.alarms.contains_key(&step.id)))
            {
                changed |= self.diagnose(step, has_evidence, context, out);
            }
            let pause = if self.alarms.contains_key(&step.id) || step.doubtful_until > now {
                SECOND
            } else {
                SECOND / 2
            };
            let again =
                self.last_examined + (now.saturating_sub(due) / 4).clamp(pause, 60 * SECOND);
            // The process that dates an undated step may end, and the step be overdue at once.
            let resample = if step.start.exact {
                Nanos::MAX
            } else {
                self.last_examined.saturating_add(settings.undated_after)
            };
            next_look =
                next_look.min(if self.last_examined < due { due.min(resample) } else { again });
        }
        if next_look <= now && self.examining.is_none() {
            self.examine(now, true, out);
        }
        match self.examining {
            Some(asked) => self.wake_by(asked + EVIDENCE_WAIT),
            None if next_look < Nanos::MAX => self.wake_by(next_look),
            None => {}
        }
        changed
    }

    fn examine(&mut self, now: Nanos, stalled: bool, out: &mut Output) {
        (self.examining, self.last_examined) = (Some(now), now);
        let containers = self.pod.containers.values();
        let last_run =
            containers.clone().flat_map(|known| known.runs.iter()).max_by_key(|run| run.started);
        out.requests.push(Request::Examine(Subject {
            sandbox: self.pod.sandbox.clone(),
            containers: containers.filter_map(|known| known.identity.clone()).collect(),
            stalled,
            runtime: last_run.map(|run| run.program.clone()),
        }));
    }

    /// True if that has changed a fact.
    fn diagnose(
        &mut self,
        step: &Span,
        has_evidence: bool,
        context: Context,
        out: &mut Output,
    ) -> bool {
        let Context { now, settings, .. } = context;
        let unseen = PodState { unreadable: true, ..PodState::default() };
        let state =
            self.sample.as_ref().filter(|_| has_evidence).map_or(&unseen, |sample| &sample.state);
        let diagnose =
            |state| diagnose::stuck(&Case::new(&self.pod, step, state, now, settings.stuck_after));
        let diagnosis = diagnose(state);
        let persists = self
            .previous_sample
            .as_ref()
            .is_some_and(|earlier| diagnose(&earlier.state).cause == diagnosis.cause);
        let is_dated = step.start.exact || present::worker_on(&step.id, state).is_some();
        let is_unknown = diagnosis.cause == Cause::Unknown;

        let events_suffice = step.start.exact && !self.pod.events_lost;
        if !events_suffice && !self.alarms.contains_key(&step.id) {
            if !has_evidence {
                return false;
            }
            if let (true, true, StepName::Signal, Scope::Container(id)) =
                (is_unknown, step.start.exact, step.id.name, &step.id.scope)
            {
                // Nothing holds the signal up, so it is its event that is missing.
                if self
                    .pod
                    .containers
                    .get_mut(id)
                    .is_some_and(|container| container.assume_signalled(Mark::by(now)))
                {
                    return true;
                }
            }
        }
        if !is_dated && !self.alarms.contains_key(&step.id) {
            // A state with no date must persist, and the longer the less it explains.
            let least_age =
                if diagnosis.is_indirect { settings.undated_after.max(2 * SECOND) } else { 0 };
            if !persists || now < step.start.at.saturating_add(least_age) {
                return false;
            }
        }
        if is_unknown && now < step.doubtful_until {
            return false;
        }
        self.raise(step, diagnosis, context, out);
        false
    }

    fn raise(&mut self, step: &Span, diagnosis: Diagnosis, context: Context, out: &mut Output) {
        let (now, earlier) = (context.now, self.alarms.get(&step.id));
        let is_news = earlier.is_none_or(|alarm| alarm.diagnosis.cause != diagnosis.cause);
        // Once a fault is lifted, the step waits for its next retry with nothing left to see.
        let outweighs = |alarm: &Alarm| {
            !alarm.diagnosis.is_indirect && now < alarm.confirmed + LONGEST_RETRY_PAUSE
        };
        if is_news
            && diagnosis.is_indirect
            && earlier.is_some_and(|alarm| diagnosis.cause == Cause::Unknown || outweighs(alarm))
        {
            return;
        }
        let raised = earlier.map_or(now, |alarm| alarm.raised);
        self.alarms.insert(step.id.clone(), Alarm { raised, confirmed: now, diagnosis });
        if is_news {
            self.reminder = (context.now + FIRST_REMINDER, FIRST_REMINDER);
            let teardown = self.teardown(&self.steps(context), context, false);
            out.reports.extend(
                self.finding(step, context).map(|finding| Report::Stuck { finding, teardown }),
            );
        }
    }

    fn remind(&mut self, steps: &[Span], moved: bool, context: Context, out: &mut Output) {
        let is_stuck =
            steps.iter().any(|step| step.end.is_none() && self.alarms.contains_key(&step.id));
        let is_due = is_stuck && context.now >= self.reminder.0;
        if is_due {
            let interval = (2 * self.reminder.1).min(LONGEST_REMINDER);
            self.reminder = (context.now + interval, interval);
        }
        if is_due || (moved && !self.alarms.is_empty()) {
            out.reports.push(Report::Progress(self.teardown(steps, context, false)));
        }
        if is_stuck {
            self.wake_by(self.reminder.0);
        }
    }

    /// No event says that the netns or a volume is gone.
    fn glance(&mut self, now: Nanos, out: &mut Output) {
        let Some(dead) = self.pod.dead().filter(|_| self.has_leftovers()) else { return };
        if now >= self.next_glance {
            out.requests.push(Request::Glance(self.pod.sandbox.clone()));
            self.next_glance = now
                + (now.saturating_sub(self.last_stir.max(dead.at)) / 2)
                    .clamp(20 * MILLISECOND, 30 * SECOND);
        }
        self.wake_by(self.next_glance);
    }

    fn has_leftovers(&self) -> bool {
        let pod = &self.pod;
        pod.netns.gone.is_none()
            || (!pod.replaced && (pod.volumes.gone.is_none() || pod.cgroup.gone.is_none()))
    }

    fn report_ends(&mut self, steps: &[Span], out: &mut Output) -> bool {
        let before = self.reported_ends.len();
        for (step, end) in steps.iter().filter_map(|step| Some((step, step.end?))) {
            let key =
                (step.id.clone(), if step.id.name == StepName::Signal { step.start.at } else { 0 });
            if self.reported_ends.insert(key) && step.start.exact && end.exact {
                let pod = self.pod.sandbox.pod.clone();
                out.reports.push(Report::StepEnded {
                    pod,
                    step: step.id.name,
                    duration: end.at - step.start.at,
                });
            }
        }
        self.reported_ends.len() > before
    }

    fn is_over(&mut self, steps: &[Span], now: Nanos) -> bool {
        if self.pod.containers.is_empty() && self.pod.found_dead.is_none() {
            // Its sandbox never started, or is one without a task whose shim has gone.
            return self.pod.shims.values().all(|shim| shim.exited.is_some());
        }
        let Some(dead) = self.pod.dead() else { return false };
        let expects_shutdown =
            self.pod.shims.values().any(|shim| shim.shutdown.is_none() && shim.exited.is_none());
        if expects_shutdown && now < dead.at + SHUTDOWN_WAIT {
            self.wake_by(dead.at + SHUTDOWN_WAIT);
            return false;
        }
        !self.has_leftovers() && steps.iter().all(|step| step.end.is_some())
    }

    /// Forgets the containers whose stop no sandbox stop has followed.
    fn drop_restarts(
        &mut self,
        steps: &[Span],
        context: Context,
        out: &mut Output,
    ) -> Vec<(String, Container)> {
        let quiet_since = steps
            .iter()
            .map(|step| step.end.map(|end| end.at))
            .try_fold(0, |latest, end| Some(latest.max(end?)));
        let may_go = !self.pod.sandbox_is_stopping();
        let container_added = std::mem::take(&mut self.container_added);
        let has_alarms = !self.alarms.is_empty();
        let expiry = |container: &Container| match container.deleted? {
            _ if !container.started => Some(0),
            _ if container_added && may_go && (!has_alarms || quiet_since.is_some()) => Some(0),
            _ if has_alarms => Some(quiet_since.filter(|_| may_go)? + Container::LONGEST_JOIN),
            _ => Some(quiet_since.filter(|_| may_go)? + container.joins_within()),
        };
        let expiries: Vec<(String, Nanos)> = self
            .pod
            .containers
            .iter()
            .filter_map(|(id, known)| Some((id.clone(), expiry(known)?)))
            .collect();
        let (expired, waiting): (Vec<_>, Vec<_>) =
            expiries.into_iter().partition(|(_, at)| *at <= context.now);
        waiting.into_iter().for_each(|(_, at)| self.wake_by(at));

        let ran =
            |id: &String| self.pod.containers.get(id).is_some_and(|container| container.started);
        let was_only_a_sign = has_alarms && may_go && steps.is_empty();
        if was_only_a_sign || (has_alarms && expired.iter().any(|(id, _)| ran(id))) {
            out.reports.push(Report::Finished(self.teardown(steps, context, true)));
            (self.alarms, self.reported_ends) = Default::default();
        }
        if was_only_a_sign || !expired.is_empty() {
            self.pod.events_lost &= quiet_since.is_none();
            // Judge again: the pod may now be empty.
            self.wake_by(context.now);
        }
        expired.into_iter().filter_map(|(id, _)| self.pod.containers.remove_entry(&id)).collect()
    }
}
