//! Follows one pod. On each tick it decides what to ask of the node, what to report, and when to
//! be judged again.

use std::collections::BTreeSet;

use super::alarms::Alarms;
use super::culprits::Blocker;
use super::deadlines::Deadlines;
use super::decide::Decision;
use super::ending::{self, Progress, Retention};
use super::looks::Arrival;
use super::pacing::{Pacing, Situation};
use super::sampling::Sampling;
use super::view::View;
use super::{Context, Output, PodStatus, step_view};
use crate::diagnose;
use crate::facts::{Container, Coverage, Pod, Record, infer};
use crate::model::cause::StepName;
use crate::model::evidence::{Leftovers, PodState};
use crate::model::report::Report;
use crate::model::sample::Sample;
use crate::model::time::Nanos;
use crate::runtime;
use crate::steps::{self, Scope, StepId, StepSpan};

/// What a judgement has found, for the registry to act on.
#[derive(Default)]
pub struct Verdict {
    pub pod_is_gone: bool,
    /// Evidence has come since the last judgement.
    pub was_looked_at: bool,
    /// Something of it is stopping.
    pub is_under_way: bool,
    pub removed_containers: Vec<(String, Container)>,
}

/// A pod's facts, and what has been asked and said about them.
#[derive(Default)]
pub struct Tracker {
    pub pod: Pod,
    alarms: Alarms,
    pacing: Pacing,
    sampling: Sampling,
    /// The steps whose end has been reported. A `signal` can end twice, so it has its start too.
    reported_ends: BTreeSet<(StepId, Nanos)>,
    wake: Option<Nanos>,
    /// When the newest container was created, if one has joined since the last judgement.
    new_container: Option<Nanos>,
}

impl Tracker {
    pub fn new(pod: Pod) -> Self {
        Self { pod, ..Self::default() }
    }

    /// When it must be judged again, if nothing happens before.
    pub fn wake(&self) -> Option<Nanos> {
        self.wake
    }

    /// Has the node examined for signs of a teardown that no event has shown.
    pub fn examine_soon(&mut self) {
        self.pacing.examine_soon();
    }

    /// Something has happened that may have removed a part of the pod's remains.
    pub fn scan_soon(&mut self, at: Nanos) {
        self.pacing.quick_scans.on_activity(at);
    }

    /// The proven culprit that it has waited for since its last look, with no event.
    pub fn blocker(&self) -> Option<&Blocker> {
        self.pacing.blocker()
    }

    /// Whether another pod with the same blocker is looked at in its place.
    pub fn set_follower(&mut self, is_follower: bool, now: Nanos) {
        if let Some(step) = self.pacing.followed_step() {
            self.alarms.vouch_for(step, now);
        }
        self.pacing.set_follower(is_follower, now);
    }

    /// Something has happened to it, or a look at the pod in its place has shown a change.
    pub fn forget_blocker(&mut self, now: Nanos) {
        self.set_follower(false, now);
        self.pacing.forget_blocker();
    }

    pub fn on_workload_added(&mut self, container: &Container) {
        // One that was found on the node may have been there all along.
        if container.coverage().is_whole() {
            self.new_container = self.new_container.max(Some(container.known_since()));
        }
    }

    pub fn on_evidence(&mut self, at: Nanos, state: &PodState) {
        self.pacing.examinations.on_answer(at, state);
        if !state.unreadable {
            infer::from_evidence(&mut self.pod, at, state);
        }
    }

    pub fn on_sample(&mut self, at: Nanos, sample: &Sample, context: Context) {
        self.sampling.on_sample(&self.pod, &self.steps(context), at, sample);
    }

    /// After a loss, any of its containers may have moved on unseen.
    pub fn on_loss(&mut self, coverage: Coverage) {
        for (_, container) in self.pod.containers_mut() {
            container.reduce_coverage(coverage);
        }
        self.examine_soon();
    }

    /// What is known is from an earlier run of the tracer, and nothing was seen in between.
    pub fn resume(&mut self) {
        self.on_loss(Coverage::Lost);
        self.pod.reduce_coverage(Coverage::Lost);
        self.alarms.report_all_again();
    }

    pub fn status(&self, context: Context) -> PodStatus {
        let (steps, deadlines) = (self.steps(context), self.deadlines(context));
        let open = || steps.iter().filter(|step| step.is_open());
        let is_undecided = |step: &StepSpan| {
            !self.alarms.has(step) && (!step.is_dated() || deadlines.is_late(step))
        };
        let runs = |container: &&Container| !container.is_sandbox() && !container.is_stopping();
        let mut draining = steps.iter().filter(|step| step.is_draining());
        let evidence = self.pacing.evidence();
        PodStatus {
            pod: self.pod.name().clone(),
            sandbox: self.pod.sandbox().id.clone(),
            running_containers: self.pod.containers().filter(runs).count(),
            teardown: open().next().map(|_| self.view(context).under_way(&steps)),
            undecided: open().any(is_undecided),
            draining: draining
                .find_map(|step| diagnose::in_grace(&self.pod, step.container(&self.pod)?)),
            search_is_cut: evidence.is_some_and(|state| state.search_is_cut),
            gaps: evidence.map_or(Vec::new(), |state| state.gaps.clone()),
        }
    }

    pub fn judge(&mut self, context: Context, out: &mut Output) -> Verdict {
        let evidence = self.pacing.examinations.latest().map(|sample| (sample.at, &sample.state));
        runtime::adapter(self.pod.runtime_kind()).settle(&mut self.pod, evidence);
        let mut steps = self.steps_after_losses(context);

        let situation = Situation { pod: &self.pod, alarms: &self.alarms, steps: &steps, context };
        self.pacing.examine_if_wanted(situation, &mut out.requests);
        self.judge_ended_steps(&steps, context);
        let arrival = self.pacing.examinations.take_arrival(context.now);
        let facts_changed = self.judge_late_steps(&steps, arrival, context, out);
        let situation = Situation { pod: &self.pod, alarms: &self.alarms, steps: &steps, context };
        let next_look = self.pacing.plan_examination(situation, &mut out.requests);
        let next_scan = self.pacing.plan_quick_scan(&self.pod, context.now, &mut out.requests);
        let next_sample =
            self.sampling.plan((&self.pod, &steps, &self.alarms), context.now, &mut out.requests);
        self.wake = [next_look, next_scan, next_sample].into_iter().flatten().min();
        if facts_changed {
            steps = self.steps(context);
        }
        let has_moved = self.is_teardown() && self.report_ends(&steps, out);

        match self.progress(&steps, context.now) {
            Progress::Over => {
                if self.is_teardown() {
                    out.reports.push(Report::Finished(self.view(context).finished(&steps)));
                }
                return Verdict { pod_is_gone: true, ..Verdict::default() };
            }
            Progress::Expecting(until) => self.wake_by(until),
            Progress::UnderWay => {}
        }
        self.remind(&steps, has_moved, context, out);
        Verdict {
            pod_is_gone: false,
            was_looked_at: arrival == Arrival::Evidence,
            is_under_way: steps.iter().any(StepSpan::is_open) || self.is_teardown(),
            removed_containers: self.forget_restarts(&steps, context, out),
        }
    }

    /// Reports the teardown as far as it has come, since the tracing ends.
    pub fn end(&mut self, context: Context, out: &mut Output) {
        // The kubelet removes the cgroup last, so there is no need to wait for a look at the rest.
        if let Some(at) = self.pod.cgroup_removed()
            && self.alarms.is_empty()
        {
            self.pod.on_leftovers(at, &Leftovers::default());
        }
        let steps = self.steps(context);
        self.judge_ended_steps(&steps, context);
        let is_in_doubt = !self.is_teardown() && self.has_unconfirmed_stop(&steps, context);
        if !self.is_teardown() && !is_in_doubt {
            return;
        }
        self.report_ends(&steps, out);
        let is_over = if self.pod.sandbox_is_stopping() {
            self.progress(&steps, Nanos::MAX) == Progress::Over
        } else {
            !steps.iter().any(StepSpan::is_open)
        };
        let view = self.view(context);
        let mut teardown = if is_over { view.finished(&steps) } else { view.under_way(&steps) };
        teardown.partial |= is_in_doubt;
        out.reports.push(Report::Finished(teardown));
    }

    fn steps(&self, context: Context) -> Vec<StepSpan> {
        steps::derive(&self.pod, context.conditions())
    }

    fn deadlines(&self, context: Context) -> Deadlines<'_> {
        Deadlines {
            pod: &self.pod,
            examinations: &self.pacing.examinations,
            alarms: &self.alarms,
            context,
        }
    }

    fn view(&self, context: Context) -> View<'_> {
        let evidence = self.pacing.evidence();
        View { pod: &self.pod, alarms: &self.alarms, sampling: &self.sampling, evidence, context }
    }

    fn progress(&self, steps: &[StepSpan], now: Nanos) -> Progress {
        ending::progress(&self.pod, steps, self.pacing.quick_scans.last_activity(), now)
    }

    /// A container's stop counts only once the sandbox stops, the API says so, or it is stuck.
    fn is_teardown(&self) -> bool {
        let is_going = self.pod.sandbox_is_stopping() || self.pod.is_deleted_in_api();
        // Remains may as well be of a pod that is still to start, until they are seen to go.
        let remains_have_gone = self.pod.was_found_dead() && self.pod.cgroup_removed().is_some();
        !self.alarms.is_empty()
            || remains_have_gone
            || (is_going && self.pod.containers().any(Container::has_started))
    }

    /// A stop whose end neither an event nor a look has shown in time. That is no alarm, as it may
    /// have been a mere restart, but no all-clear either.
    fn has_unconfirmed_stop(&self, steps: &[StepSpan], context: Context) -> bool {
        let is_awaited =
            |it: &Container| it.stop.is_requested() && it.exit.record() == Record::Awaited;
        let late = |step: &&StepSpan| self.deadlines(context).is_late(step);
        steps.iter().filter(late).any(|step| step.container(&self.pod).is_some_and(is_awaited))
    }

    fn wake_by(&mut self, at: Nanos) {
        self.wake = Some(self.wake.map_or(at, |earlier| earlier.min(at)));
    }

    /// The steps, once the pod's coverage takes in any loss since the first of them began.
    fn steps_after_losses(&mut self, context: Context) -> Vec<StepSpan> {
        let steps = self.steps(context);
        let Some(first) = steps.first() else { return steps };
        let coverage = context.coverage_since(first.start.at);
        if coverage <= self.pod.coverage() {
            return steps;
        }
        self.pod.reduce_coverage(coverage);
        self.steps(context)
    }

    /// Diagnoses the late steps, if evidence has come or has failed to. True if that changed a fact.
    fn judge_late_steps(
        &mut self,
        steps: &[StepSpan],
        arrival: Arrival,
        context: Context,
        out: &mut Output,
    ) -> bool {
        let mut facts_changed = false;
        for step in steps {
            let deadlines = self.deadlines(context);
            let is_worth_judging = match arrival {
                Arrival::Nothing => false,
                Arrival::Evidence => deadlines.evidence_for(step).is_some(),
                Arrival::TimedOut => !self.alarms.has(step),
            };
            if !is_worth_judging || !deadlines.is_late(step) {
                continue;
            }
            let (diagnosis, decision) = deadlines.assess(step);
            let holds = matches!(decision, Decision::Raise | Decision::Confirm);
            let blocker = Blocker::of(step.id.name, &diagnosis).filter(|_| holds);
            self.pacing.on_diagnosis(&step.id, blocker);
            match decision {
                Decision::Wait => continue,
                Decision::AssumeSignalSent => {
                    if let Scope::Container(id) = &step.id.scope
                        && let Some(container) = self.pod.container_mut(id)
                    {
                        container.stop.assume_sent(context.now);
                        facts_changed = true;
                    }
                    continue;
                }
                Decision::Raise => self.alarms.raise(step, diagnosis, context.now),
                Decision::Confirm => self.alarms.confirm(step, diagnosis, context.now),
                Decision::KeepAlarm => self.alarms.keep(step, context.now),
            }
            if !self.alarms.take_news(step, step_view::attempts(&self.pod, step), context.now) {
                continue;
            }
            if let Some(diagnosis) = self.alarms.diagnosis(step) {
                self.sampling.on_finding(step, diagnosis, context.now);
            }
            if let Some(finding) = self.view(context).finding(step) {
                let teardown = self.view(context).under_way(&self.steps(context));
                out.reports.push(Report::Stuck { finding, teardown });
            }
        }
        facts_changed
    }

    /// A step that was stuck while nobody could look, and has ended since, was stuck all the same.
    fn judge_ended_steps(&mut self, steps: &[StepSpan], context: Context) {
        for step in steps {
            let Some(end) = step.end else { continue };
            match self.deadlines(context).in_hindsight(step) {
                Some(diagnosis) => self.alarms.raise(step, diagnosis, end.at),
                // The looks thin out, so much of what a cause costs comes after the last of them.
                None => self.alarms.keep(step, end.at),
            }
        }
    }

    /// Reports the duration of each step that has ended since the last call. True if any has.
    fn report_ends(&mut self, steps: &[StepSpan], out: &mut Output) -> bool {
        let mut has_moved = false;
        for step in steps {
            let Some(end) = step.end else { continue };
            let start = if step.id.name == StepName::Signal { step.start.at } else { 0 };
            if !self.reported_ends.insert((step.id.clone(), start)) {
                continue;
            }
            has_moved = true;
            if step.start.exact && end.exact {
                out.reports.push(Report::StepEnded {
                    pod: self.pod.name().clone(),
                    step: step.id.name,
                    duration: end.at - step.start.at,
                });
            }
        }
        has_moved
    }

    /// Reports a teardown that has had an alarm whenever it moves, and with back-off while it does not.
    fn remind(&mut self, steps: &[StepSpan], has_moved: bool, context: Context, out: &mut Output) {
        let is_stuck = steps.iter().any(|step| step.is_open() && self.alarms.has(step));
        let reminder_is_due = is_stuck && self.alarms.take_reminder(context.now);
        if reminder_is_due || (has_moved && !self.alarms.is_empty()) {
            out.reports.push(Report::Progress(self.view(context).under_way(steps)));
        }
        if is_stuck {
            self.wake_by(self.alarms.next_reminder());
        }
    }

    /// Removes the containers whose stop no stop of the sandbox has followed.
    fn forget_restarts(
        &mut self,
        steps: &[StepSpan],
        context: Context,
        out: &mut Output,
    ) -> Vec<(String, Container)> {
        let has_alarms = !self.alarms.is_empty();
        let retention = Retention::new(&self.pod, steps, has_alarms, self.new_container.take());
        let (mut expired, mut later, mut one_had_run) = (Vec::new(), Vec::new(), false);
        for (id, container) in self.pod.containers_by_id() {
            match retention.expiry(container) {
                Some(at) if at <= context.now => {
                    expired.push(id.to_owned());
                    one_had_run |= container.has_started();
                }
                Some(at) => later.push(at),
                None => {}
            }
        }
        if let Some(at) = later.into_iter().min() {
            self.wake_by(at);
        }

        // An alarm that rested on the node's state alone loses its step when that state passes.
        let alarm_has_lost_its_step = has_alarms && retention.pod_lives_on && steps.is_empty();
        if alarm_has_lost_its_step || (has_alarms && one_had_run) {
            // A restart that was stuck is reported as a teardown of its own.
            out.reports.push(Report::Finished(self.view(context).finished(steps)));
            self.alarms = Alarms::default();
            self.reported_ends.clear();
        }
        if alarm_has_lost_its_step || !expired.is_empty() {
            if retention.quiet_since.is_some() {
                self.pod.reset_coverage();
            }
            // The pod may now be empty, and so over.
            self.wake_by(context.now);
        }
        let mut removed = Vec::new();
        for id in expired {
            self.sampling.forget_container(&id);
            removed.extend(self.pod.remove_container(&id).map(|container| (id, container)));
        }
        removed
    }
}
