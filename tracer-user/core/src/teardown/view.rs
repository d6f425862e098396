//! Presents a pod's facts, steps and alarms as the `Teardown` that leaves the core.

use super::alarms::Alarms;
use super::sampling::Sampling;
use super::{Context, partial, step_view, trigger};
use crate::diagnose;
use crate::facts::{Container, Pod};
use crate::model::cause::{Cause, Outcome, StepName, StepState};
use crate::model::diagnosis::Diagnosis;
use crate::model::evidence::PodState;
use crate::model::report::derived_trace_id;
use crate::model::report::{Finding, Step, Teardown};
use crate::steps::{self, StepSpan};

/// What is known about one pod, for reporting it.
pub struct View<'a> {
    pub pod: &'a Pod,
    pub alarms: &'a Alarms,
    pub sampling: &'a Sampling,
    pub evidence: Option<&'a PodState>,
    pub context: Context,
}

impl View<'_> {
    pub fn under_way(&self, steps: &[StepSpan]) -> Teardown {
        self.teardown(steps, false)
    }

    pub fn finished(&self, steps: &[StepSpan]) -> Teardown {
        self.teardown(steps, true)
    }

    /// `None` for a step that has no alarm.
    pub fn finding(&self, step: &StepSpan) -> Option<Finding> {
        Some(Finding { diagnosis: self.alarms.diagnosis(step)?.clone(), step: self.step(step) })
    }

    fn teardown(&self, steps: &[StepSpan], is_over: bool) -> Teardown {
        let (pod, Context { clock, now, kubelet_started, .. }) = (self.pod, self.context);
        let open = steps.iter().filter(|step| step.is_open());
        let findings: Vec<Finding> = open.filter_map(|step| self.finding(step)).collect();
        let stuck = match findings.first() {
            Some(finding) => Some(&finding.diagnosis),
            None => self.alarms.costliest(),
        };
        let forced = self.why_forced(steps);
        let leak = diagnose::abandoned_network(pod, self.evidence).filter(|_| is_over);
        let outcome = if !is_over {
            Outcome::Unfinished
        } else if leak.is_some() {
            Outcome::Leaked
        } else if stuck.is_some() {
            Outcome::Recovered
        } else if forced.is_some() {
            Outcome::Forced
        } else if partial::may_hide_trouble(pod, steps, self.context.settings.stuck_after) {
            Outcome::Unknown
        } else {
            Outcome::Clean
        };

        let shown: Vec<Step> =
            steps.iter().filter(|step| self.is_shown(step)).map(|step| self.step(step)).collect();
        let mut start = steps.first().map_or(now, |step| step.start.at);
        for step in &shown {
            // The process that works on a step can date it earlier than it was first seen.
            start = start.min(clock.monotonic(step.start));
        }
        let last_end = steps.iter().filter_map(|step| step.end).map(|end| end.at).max();
        let end = if is_over { last_end.unwrap_or(now) } else { now };

        let partial = outcome == Outcome::Unknown || partial::is_partial(pod, steps, is_over);
        let completed = !partial && self.ended_by_itself();
        let (trigger, trigger_detail) = trigger::of(pod, start, kubelet_started, completed);
        Teardown {
            pod: pod.name().clone(),
            workload: pod.api().and_then(|api| api.object().workload.clone()),
            sandbox: pod.sandbox().id.clone(),
            trace_id: derived_trace_id(&pod.sandbox().pod.uid, &pod.sandbox().id),
            outcome,
            trigger,
            trigger_detail,
            partial,
            start: clock.time(start),
            duration: end.saturating_sub(start),
            steps: shown,
            grace: pod.grace(),
            casualties: pod.casualties(),
            waiting: if is_over { Vec::new() } else { steps::waiting(pod, steps) },
            diagnosis: leak.or(stuck.cloned()).or(forced),
            findings,
        }
    }

    fn step(&self, step: &StepSpan) -> Step {
        let state = match (step.is_open(), self.alarms.has(step)) {
            (true, false) => StepState::Running,
            (true, true) => StepState::Stuck,
            (false, false) => StepState::Done,
            (false, true) => StepState::Recovered,
        };
        let mut shown = step_view::step(self.pod, step, state, self.evidence, self.context);
        if shown.dated {
            let end = step.end.map_or(self.context.now, |end| end.at);
            let time = (end.saturating_sub(shown.duration), end);
            shown.waits = self.sampling.waits(self.pod, step, time, self.context.clock);
        }
        shown
    }

    /// A step that is only known to have happened has no duration to show.
    fn is_shown(&self, step: &StepSpan) -> bool {
        let Some(end) = step.end else { return true };
        let has_duration = step.start.exact && (end.exact || end.at > step.start.at);
        has_duration || self.alarms.has(step)
    }

    /// The first hook that used its grace up, or else the first container that had to be killed.
    /// One whose cause is known goes before one whose cause is not.
    fn why_forced(&self, steps: &[StepSpan]) -> Option<Diagnosis> {
        let mut reasons = Vec::new();
        for step in steps.iter().filter(|step| step.id.name == StepName::Prestop && step.ran_out) {
            if let Some(container) = step.container(self.pod)
                && let Some(hook) = step_view::hook(self.pod, step)
                && let Some(end) = step.end
            {
                reasons.push(diagnose::prestop_hang(container, hook, end.at - step.start.at));
            }
        }
        for container in self.pod.workloads().filter(|container| container.was_forced()) {
            reasons.push(diagnose::forced(self.pod, container));
        }
        reasons.extend(self.pod.workloads().filter_map(|it| diagnose::shim_died(self.pod, it)));
        let reason = reasons.into_iter().min_by_key(|reason| reason.cause == Cause::Unknown)?;
        Some(diagnose::minding_a_cut_grace(self.pod, reason))
    }

    /// Whether every workload exited without being asked to, as those of a Job do.
    fn ended_by_itself(&self) -> bool {
        let exited_unasked = |container: &Container| {
            !container.stop.is_requested() && container.exit_begun().is_some()
        };
        self.pod.sandbox_is_stopping()
            && self.pod.workloads().next().is_some()
            && self.pod.workloads().all(exited_unasked)
    }
}
