//! When an open step is late, how often it is looked at from then on, and what is made of each look.

use super::Context;
use super::alarms::Alarms;
use super::decide::{Decision, LateStep, Support, decide};
use super::looks::{EVIDENCE_WAIT, Examinations, Sample};
use crate::diagnose::{self, Case};
use crate::facts::{Container, Coverage, Pod, REQUEST_TIMEOUT, Record};
use crate::model::cause::{Cause, StepName};
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::evidence::PodState;
use crate::model::time::{Nanos, SECOND};
use crate::steps::StepSpan;

const LONGEST_BETWEEN_LOOKS: Nanos = 60 * SECOND;
/// A finding waits this long at most for a search that takes several looks.
const LONGEST_SEARCH: Nanos = 30 * SECOND;
/// A container is looked at half its grace before SIGKILL is due, but no earlier than this.
const LONGEST_LEAD: Nanos = 3 * SECOND;
/// A slow step gets a first look this long before it is late. On a busy node a look takes longer
/// than a finding waits for it, and then this one stands in.
const EARLY_LOOK: Nanos = 2 * SECOND;

/// A time from `at` on, and within about `slack` of it. Such times fall together, so that the looks
/// at several pods share one reading of the node.
pub fn on_grid(at: Nanos, slack: Nanos) -> Nanos {
    at.next_multiple_of(SECOND << (slack / SECOND).max(1).ilog2())
}

/// What is known about one pod, for judging its open steps.
pub struct Deadlines<'a> {
    pub pod: &'a Pod,
    pub examinations: &'a Examinations,
    pub alarms: &'a Alarms,
    pub context: Context,
}

impl Deadlines<'_> {
    pub fn is_late(&self, step: &StepSpan) -> bool {
        step.is_open() && self.context.now >= self.late_at(step)
    }

    pub fn is_nearly_late(&self, step: &StepSpan) -> bool {
        step.is_open() && self.early_look(step).is_some_and(|at| self.context.now >= at)
    }

    pub fn late_at(&self, step: &StepSpan) -> Nanos {
        let settings = self.context.settings;
        if step.is_dated() {
            return step.deadline.saturating_add(settings.stuck_after);
        }
        if let Some(sample) = self.examinations.latest()
            && let Some(worker) = step.worker(&sample.state)
        {
            // containerd ends a runtime's delete after 10 s, so one that hangs is never very old.
            let share = if step.id.name == StepName::Delete { 3 } else { 1 };
            return worker.started.min(step.start.at).saturating_add(settings.stuck_after / share);
        }
        let late_at = step.deadline.saturating_add(settings.undated_after);
        // No step of a deletion is older than the deletion itself.
        match self.pod.api().and_then(|api| api.deletion()) {
            Some(deletion) => late_at.max(deletion.asked.at.saturating_add(settings.stuck_after)),
            None => late_at,
        }
    }

    /// When the node should next be examined for the sake of this open step.
    pub fn next_look(&self, step: &StepSpan) -> Nanos {
        let Context { now, settings, .. } = self.context;
        let (late_at, last_look) = (self.late_at(step), self.examinations.last_asked());
        if let Some(at) = self.look_in_grace(step) {
            return at;
        }
        if last_look < late_at {
            if step.is_dated() {
                return self.early_look(step).filter(|at| last_look < *at).unwrap_or(late_at);
            }
            // The process that dates it may end, and the step then be late at once.
            return late_at.min(last_look.saturating_add(settings.undated_after));
        }
        let alarm = self.alarms.diagnosis(step);
        let can_wait = alarm.is_some() || step.excused_until > now;
        let shortest = if can_wait { SECOND } else { SECOND / 2 };
        // A proof seldom gives way to anything but the step's end, which the events show.
        let share = if alarm.is_some_and(|alarm| alarm.basis == Basis::Proof) { 1 } else { 4 };
        let age = last_look.saturating_sub(late_at);
        let pause = (age / share).clamp(shortest, LONGEST_BETWEEN_LOOKS);
        if alarm.is_none() {
            return last_look + pause;
        }
        on_grid(last_look + pause / 2, pause)
    }

    /// The diagnosis of a step that has ended with no alarm, though its own times show that it was
    /// stuck for longer than a finding takes.
    pub fn in_hindsight(&self, step: &StepSpan) -> Option<Diagnosis> {
        let end = step.end.filter(|end| end.exact && step.start.exact)?;
        let overdue = self.late_at(step).max(step.excused_until).saturating_add(EVIDENCE_WAIT);
        // These end with the exit when the event of their own end is lost.
        let may_have_ended_unseen =
            matches!(step.id.name, StepName::Signal | StepName::Grace) && !step.coverage.is_whole();
        let holds_nothing_up = step.id.name == StepName::ShimExit;
        if end.at < overdue || self.alarms.has(step) || may_have_ended_unseen || holds_nothing_up {
            return None;
        }
        let unread = PodState { unreadable: true, ..PodState::default() };
        let case = Case::new(self.pod, step, (end.at, &unread), self.context.circumstances());
        Some(diagnose::in_hindsight(&case, end.at - step.start.at))
    }

    /// There is none if it would come while a healthy step may still be running.
    fn early_look(&self, step: &StepSpan) -> Option<Nanos> {
        let has_room = step.is_dated() && self.context.settings.stuck_after >= 2 * EARLY_LOOK;
        has_room.then(|| self.late_at(step) - EARLY_LOOK)
    }

    /// SIGKILL takes the evidence with it, so a grace that is running out gets a look before that.
    /// Most end long before, and cost nothing.
    fn look_in_grace(&self, step: &StepSpan) -> Option<Nanos> {
        let container = step.container(self.pod).filter(|_| step.id.name == StepName::Grace)?;
        let request = container.stop.request().filter(|_| !container.is_hidden_from_probes())?;
        let last_look = self.examinations.last_asked();
        let Some(grace) = request.timeout.and_then(|timeout| timeout.checked_sub(REQUEST_TIMEOUT))
        else {
            // Nothing tells when SIGKILL comes, so the looks thin out with the grace's age.
            let next =
                step.start.at + (2 * last_look.saturating_sub(step.start.at)).max(SECOND / 2);
            return (next < self.late_at(step)).then_some(next);
        };
        let at = request.renewed.saturating_add(grace - (grace / 2).min(LONGEST_LEAD));
        (last_look < at).then_some(at)
    }

    /// No event says that a daemon has recorded an exit. So if the kubelet does not go on after a
    /// container that it stopped, the node is looked at once.
    pub fn look_after_stop(&self) -> Option<Nanos> {
        if self.pod.sandbox_is_stopping() {
            return None;
        }
        let due = |container: &Container| {
            let is_in_doubt = container.stop.is_requested()
                && matches!(container.exit.record(), Record::Assumed | Record::MadeLate(_));
            let deleted =
                container.exit.deleted().filter(|deleted| deleted.exact && is_in_doubt)?;
            Some(deleted.at.saturating_add(self.context.settings.stuck_after.max(SECOND)))
        };
        self.pod
            .containers()
            .filter_map(due)
            .filter(|at| *at > self.examinations.last_asked())
            .min()
    }

    /// The evidence that was gathered since the step became late, if there is any.
    pub fn evidence_for(&self, step: &StepSpan) -> Option<&Sample> {
        self.examinations.since(self.late_at(step))
    }

    /// Runs the rules on a late step, and decides what their diagnosis is worth.
    pub fn assess(&self, step: &StepSpan) -> (Diagnosis, Decision) {
        let Context { now, settings, .. } = self.context;
        let diagnose = |Sample { at, state }: &Sample| {
            diagnose::stuck(&Case::new(self.pod, step, (*at, state), self.context.circumstances()))
        };
        let early = || self.examinations.since(self.early_look(step)?);
        let evidence = self.evidence_for(step).or_else(early);
        let gaps = self.examinations.obstacles().to_vec();
        let unread =
            Sample { at: now, state: PodState { unreadable: true, gaps, ..PodState::default() } };
        let sample = evidence.unwrap_or(&unread);
        let (diagnosis, state) = (diagnose(sample), &sample.state);

        let support = match (evidence, self.examinations.previous()) {
            (None, _) => Support::EventsOnly,
            (_, Some(earlier)) if diagnose(earlier).cause == diagnosis.cause => Support::TwoLooks,
            _ => Support::OneLook,
        };
        let is_dated_by_worker = !step.is_dated() && step.worker(state).is_some();
        let api_last_heard = self.pod.api().map_or(0, |api| api.last_heard());
        let may_assume_signal =
            step.container(self.pod).is_some_and(|container| container.stop.may_assume_sent());
        let decision = decide(LateStep {
            coverage: if is_dated_by_worker { Coverage::JoinedLate } else { step.coverage },
            conclusion: (&diagnosis).into(),
            support,
            age: now.saturating_sub(step.start.at),
            undated_after: settings.undated_after,
            is_excused: now < step.excused_until,
            awaits_the_api: step.id.name == StepName::ApiDelete
                && api_last_heard < self.late_at(step),
            awaits_the_search: state.search_is_cut
                && now < self.late_at(step).saturating_add(LONGEST_SEARCH),
            may_have_ended: self.pod.cgroup_removed().is_some() && self.pod.dead().is_some(),
            awaits_a_stop_signal: step.id.name == StepName::Signal && may_assume_signal,
            echoes_a_shortage: self.alarms.diagnosis(step).is_some_and(|alarm| {
                matches!(alarm.cause, Cause::LimitReached | Cause::DiskUnwritable)
                    && !alarm.quotes.is_empty()
                    && alarm.quotes == diagnosis.quotes
            }),
            alarm: self.alarms.standing(step, now),
        });
        (diagnosis, decision)
    }
}
