//! Decides when one pod's slow steps are sampled, and keeps what the samples show.

use std::collections::BTreeMap;

use super::alarms::Alarms;
use super::looks::{Purpose, subject};
use super::samples::{Reach, Samples};
use crate::diagnose::holdup::{self, Holdup};
use crate::facts::Pod;
use crate::model::cause::{Cause, StepName};
use crate::model::diagnosis::Diagnosis;
use crate::model::evidence::Request;
use crate::model::report::Wait;
use crate::model::sample::{Origin, SLOW_AFTER, Sample, SampleRequest};
use crate::model::time::{MILLISECOND, Nanos, SECOND, WallClock};
use crate::steps::{Scope, StepId, StepSpan};

/// The kubelet works in rounds of up to this, and no event ends its steps. Until then they are
/// not slow, unless a process is at work on them or an attempt has failed.
const KUBELETS_ROUND: Nanos = SECOND;
/// The pause between two samples is this part of the step's age, and `SLOW_AFTER` at the least.
const BACK_OFF: Nanos = 5;
/// Each nanosecond of CPU time is paid for by this many of waiting, which makes 4 millicores.
const WAIT_PER_COST: Nanos = 250;
/// The first sample reads each process afresh, so this much CPU time may be spent ahead.
const CREDIT: Nanos = 20 * MILLISECOND;
/// A close look costs as much as a finding does, so a container's step gets none until it is this
/// old, unless an attempt has failed.
const CLOSE_LOOK_AFTER: Nanos = 500 * MILLISECOND;

#[derive(Default)]
struct Sampled {
    samples: Samples,
    last_asked: Nanos,
    last_close_look: Nanos,
    /// No sample is asked for until those before it have been paid for.
    paid_at: Nanos,
}

/// It has an entry for each step that was slow, until the step's container is forgotten.
#[derive(Default)]
pub struct Sampling {
    by_step: BTreeMap<StepId, Sampled>,
}

impl Sampling {
    /// Asks for a sample if one is due, and says when to be asked again. Steps that are slow at
    /// the same time share it.
    pub fn plan(
        &mut self,
        (pod, steps, alarms): (&Pod, &[StepSpan], &Alarms),
        now: Nanos,
        requests: &mut Vec<Request>,
    ) -> Option<Nanos> {
        // The examinations take over once a step is stuck.
        let is_wanted = |step: &&StepSpan| step.is_open() && step.start.exact && !alarms.has(step);
        let open: Vec<&StepSpan> = steps.iter().filter(is_wanted).collect();
        let next = |this: &Self| open.iter().filter_map(|step| this.due(pod, step, now)).min();
        if next(self)? > now {
            return next(self);
        }
        let (mut origins, mut is_close) = (Vec::new(), false);
        for step in &open {
            if now < slow_at(pod, step, now) || self.due(pod, step, now).is_none() {
                continue;
            }
            origins.extend(holdup::owners(pod, step, now));
            let sampled = self.by_step.entry(step.id.clone()).or_default();
            sampled.last_asked = now;
            if sampled.wants_a_close_look(pod, step, now) {
                (is_close, sampled.last_close_look) = (true, now);
            }
        }
        let closely = is_close.then(|| subject(pod, Purpose::Sample));
        requests.push(Request::Sample(SampleRequest {
            sandbox: pod.sandbox().clone(),
            origins,
            closely,
        }));
        next(self)
    }

    /// `None` for a step of which a sample could tell nothing new.
    fn due(&self, pod: &Pod, step: &StepSpan, now: Nanos) -> Option<Nanos> {
        let sampled = self.by_step.get(&step.id);
        if sampled.is_some_and(|it| it.samples.is_complete(step.start.at))
            || holdup::owners(pod, step, now).is_empty()
        {
            return None;
        }
        let slow_at = slow_at(pod, step, now);
        let Some(sampled) = sampled.filter(|it| it.last_asked >= step.start.at) else {
            return Some(slow_at);
        };
        let pause = SLOW_AFTER.max((sampled.last_asked - step.start.at) / BACK_OFF);
        Some(slow_at.max(sampled.last_asked + pause).max(sampled.paid_at))
    }

    pub fn on_sample(&mut self, pod: &Pod, steps: &[StepSpan], at: Nanos, sample: &Sample) {
        let was_open = |it: &&StepSpan| it.start.at <= at && it.end.is_none_or(|end| end.at > at);
        let is_sampled = |step: &&StepSpan| self.by_step.contains_key(&step.id);
        let sharers: Vec<&StepSpan> = steps.iter().filter(was_open).filter(is_sampled).collect();
        let price = sample.cost.min(SECOND) * WAIT_PER_COST / sharers.len().max(1) as u64;
        for step in sharers {
            let sampled = self.by_step.entry(step.id.clone()).or_default();
            let with_credit = at.saturating_sub(CREDIT * WAIT_PER_COST);
            sampled.paid_at = sampled.paid_at.max(with_credit) + price;
            let seen = holdup::of_sample(pod, step, at, sample);
            let is_explained = seen.as_ref().is_some_and(|seen| seen.culprit.is_some());
            let state = sample.state.as_ref().filter(|_| !is_explained);
            if let Some(found) = state.and_then(|it| holdup::of_close_look(pod, step, at, it)) {
                sampled.samples.add(step.start.at, at, found, Reach::Onward);
            } else if let Some(seen) = seen {
                let is_deaf = step.container(pod).is_some_and(|it| holdup::is_deaf(step, it));
                let reach = if is_deaf { Reach::WholeStep } else { Reach::Near };
                sampled.samples.add(step.start.at, at, seen, reach);
            }
        }
    }

    pub fn on_finding(&mut self, step: &StepSpan, diagnosis: &Diagnosis, now: Nanos) {
        if diagnosis.cause != Cause::Unknown {
            let samples = &mut self.by_step.entry(step.id.clone()).or_default().samples;
            samples.add(step.start.at, now, Holdup::of_finding(diagnosis), Reach::Onward);
        }
    }

    pub fn forget_container(&mut self, id: &str) {
        self.by_step
            .retain(|step, _| !matches!(&step.scope, Scope::Container(own) if **own == *id));
    }

    /// Where the step's time from `start` to `end` went.
    pub fn waits(
        &self,
        pod: &Pod,
        step: &StepSpan,
        (start, end): (Nanos, Nanos),
        clock: WallClock,
    ) -> Vec<Wait> {
        if end < start + SLOW_AFTER {
            return Vec::new();
        }
        let otherwise = Holdup::from_events(pod, step)
            .unwrap_or_else(|| Holdup { summary: Wait::NOT_SAMPLED.into(), ..Holdup::default() });
        let none = Samples::default();
        let samples = self.by_step.get(&step.id).map_or(&none, |sampled| &sampled.samples);
        samples.divide(start, end, otherwise, step.container(pod), clock)
    }
}

impl Sampled {
    /// Only where no process shows the wait, and then each time that the step's age has doubled.
    fn wants_a_close_look(&self, pod: &Pod, step: &StepSpan, now: Nanos) -> bool {
        let least_age = match step.id.name {
            // It may be in a hook that nothing shows.
            StepName::Signal if step.container(pod).is_some_and(|it| !it.stop.is_requested()) => {
                return false;
            }
            StepName::Signal | StepName::Report | StepName::Delete => CLOSE_LOOK_AFTER,
            StepName::Network => KUBELETS_ROUND,
            StepName::Volumes | StepName::PodCgroup => 2 * KUBELETS_ROUND,
            _ => return false,
        };
        let age = |at: Nanos| at.saturating_sub(step.start.at);
        let is_time = age(now) >= 2 * age(self.last_close_look)
            && (age(now) >= least_age || holdup::has_failed(pod, step));
        is_time && !self.samples.is_explained() && holdup::helper(pod, step, now).is_none()
    }
}

fn slow_at(pod: &Pod, step: &StepSpan, now: Nanos) -> Nanos {
    let awaits_the_kubelet =
        holdup::owners(pod, step, now).contains(&Origin::Kubelet) && !holdup::has_failed(pod, step);
    step.start.at + if awaits_the_kubelet { KUBELETS_ROUND } else { SLOW_AFTER }
}
