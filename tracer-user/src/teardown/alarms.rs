//! When a late step becomes an alarm: its deadline, the evidence that it needs, and reminders.

use super::facts::Mark;
use super::judge::{Context, Tracked};
use super::steps::{Scope, Span};
use super::{Output, Settings, present};
use crate::diagnose::{self, Case};
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::{PodState, Request, Subject};
use crate::model::report::{Diagnosis, Report};
use crate::model::time::{MILLISECOND, Nanos, SECOND};

/// A finding waits this long for its evidence, and then goes out on the events alone.
const EVIDENCE_WAIT: Nanos = 1800 * MILLISECOND;
/// containerd's back-off; the kubelet's is shorter.
const LONGEST_RETRY_PAUSE: Nanos = 300 * SECOND;
const FIRST_REMINDER: Nanos = 15 * SECOND;
const LONGEST_REMINDER: Nanos = 900 * SECOND;

pub struct Sample {
    pub at: Nanos,
    pub state: PodState,
}

pub struct Alarm {
    pub raised: Nanos,
    /// When the evidence last gave this diagnosis.
    confirmed: Nanos,
    /// False after a restart, until it has been reported again.
    pub told: bool,
    pub diagnosis: Diagnosis,
}

impl Tracked {
    /// When an open step counts as stuck.
    pub(super) fn due(&self, step: &Span, settings: Settings) -> Nanos {
        if step.dated {
            return step.deadline.saturating_add(settings.stuck_after);
        }
        match self.sample.as_ref().and_then(|sample| present::worker_on(&step.id, &sample.state)) {
            // containerd ends a runtime's delete after 10 s, so one that hangs is never that old.
            Some(worker) if step.id.name == StepName::Delete => {
                worker.started.min(step.start.at) + settings.stuck_after / 3
            }
            Some(worker) => worker.started.min(step.start.at).saturating_add(settings.stuck_after),
            None => {
                let requested = self.pod.api.as_ref().and_then(|api| api.deletion);
                let soonest = requested
                    .map_or(0, |requested| requested.at.at.saturating_add(settings.stuck_after));
                step.deadline.saturating_add(settings.undated_after).max(soonest)
            }
        }
    }

    /// True if that has changed a fact.
    pub(super) fn watch_deadlines(
        &mut self,
        steps: &[Span],
        context: Context,
        out: &mut Output,
    ) -> bool {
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
            let resample = if step.dated {
                Nanos::MAX
            } else {
                self.last_examined.saturating_add(settings.undated_after)
            };
            next_look =
                next_look.min(if self.last_examined < due { due.min(resample) } else { again });
        }
        if next_look <= now && self.examining.is_none() {
            self.examine(now, true, out);
            if steps.iter().any(|step| step.id.name == StepName::ApiDelete) {
                out.requests.push(Request::Confirm(self.pod.sandbox.pod.clone()));
            }
        }
        match self.examining {
            Some(asked) => self.wake_by(asked + EVIDENCE_WAIT),
            None if next_look < Nanos::MAX => self.wake_by(next_look),
            None => {}
        }
        changed
    }

    pub(super) fn examine(&mut self, now: Nanos, stalled: bool, out: &mut Output) {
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
        let is_dated = step.dated || present::worker_on(&step.id, state).is_some();
        let is_unknown = diagnosis.cause == Cause::Unknown;

        let heard = self.pod.api.as_ref().map_or(0, |api| api.heard);
        if step.id.name == StepName::ApiDelete
            && heard < self.due(step, settings)
            && !self.alarms.contains_key(&step.id)
        {
            return false;
        }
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
                    .get_mut(&**id)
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
        let stands = |alarm: &&Alarm| {
            is_news
                && diagnosis.is_indirect
                && (diagnosis.cause == Cause::Unknown || outweighs(alarm))
        };
        let must_tell = earlier.is_none_or(|alarm| !alarm.told || (is_news && !stands(&alarm)));
        let raised = earlier.map_or(now, |alarm| alarm.raised);
        let (confirmed, diagnosis) = match earlier.filter(stands) {
            Some(alarm) => (alarm.confirmed, alarm.diagnosis.clone()),
            None => (now, diagnosis),
        };
        self.alarms.insert(step.id.clone(), Alarm { raised, confirmed, told: true, diagnosis });
        if must_tell {
            self.reminder = (context.now + FIRST_REMINDER, FIRST_REMINDER);
            let teardown = self.teardown(&self.steps(context), context, false);
            out.reports.extend(
                self.finding(step, context).map(|finding| Report::Stuck { finding, teardown }),
            );
        }
    }

    pub(super) fn remind(
        &mut self,
        steps: &[Span],
        moved: bool,
        context: Context,
        out: &mut Output,
    ) {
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
}
