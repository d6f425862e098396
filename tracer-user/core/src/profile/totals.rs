//! What the teardowns of one workload add up to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::distribution::Distribution;
use super::naming::without_ids;
use super::{advice, critical_path};
use crate::model::api::Workload;
use crate::model::cause::{Outcome, StepName};
use crate::model::report::Teardown;
use crate::model::time::{Nanos, nanos};
use crate::wire::profile::{CasualtyCounts, Distributions, GraceUse, Profile, StepTime};
use crate::wire::{Milliseconds, Wait};

/// Past these, a step goes by its name alone, and a wait is one of the [`OTHER_WAITS`].
const MOST_STEPS: usize = 64;
const MOST_WAITS: usize = 64;
pub(super) const OTHER_WAITS: &str = "other waits";

/// A step's name and its container's.
type Place = (String, Option<String>);

#[derive(Default)]
struct StepTotals {
    time: Nanos,
    /// By summary.
    waits: BTreeMap<String, Wait>,
}

#[derive(Default)]
pub struct Totals {
    outcomes: BTreeMap<String, u64>,
    durations: Distribution,
    grace_allowed: Nanos,
    grace_used: Distribution,
    casualties: CasualtyCounts,
    steps: BTreeMap<Place, StepTotals>,
}

fn increase(sum: &mut u64, by: u64) {
    *sum = sum.saturating_add(by);
}

impl Totals {
    pub fn add(&mut self, teardown: &Teardown) {
        increase(self.outcomes.entry(teardown.outcome.name().into()).or_default(), 1);
        // It has no end yet, and so no path to one.
        if teardown.outcome == Outcome::Unfinished {
            return;
        }
        let casualties = &teardown.casualties;
        self.add_casualties(&CasualtyCounts {
            teardowns: u64::from(!casualties.is_empty()),
            processes: casualties.killed_processes(),
            connections_reset: casualties.connections_reset,
        });
        if teardown.is_measured() {
            self.durations.add(teardown.duration, 1);
            if let Some((allowed, used)) = teardown.grace.zip(grace_used(teardown)) {
                self.grace_allowed = self.grace_allowed.max(allowed);
                self.grace_used.add(used, 1);
            }
        }
        for leg in critical_path(teardown) {
            let container = leg.step.and_then(|step| step.container.as_ref());
            let place = self.place(leg.name(), container.map(|container| &container.name));
            let mut waits = Vec::new();
            if let Some(step) = leg.step {
                for wait in &step.waits {
                    // Only a part of the step may be on the path.
                    let share =
                        u128::from(wait.duration()) * u128::from(leg.duration.min(step.duration));
                    let nanos = (share / u128::from(step.duration.max(1))) as Nanos;
                    waits
                        .push(Wait { duration_ms: Milliseconds { nanos }, ..general(wait.into()) });
                }
            }
            self.add_time(place, leg.duration, waits);
        }
    }

    /// Takes in what another node has added up.
    pub fn merge(&mut self, other: &Profile) {
        for (outcome, count) in &other.outcomes {
            increase(self.outcomes.entry(outcome.clone()).or_default(), *count);
        }
        self.add_casualties(&other.casualties);
        if let Some(distributions) = &other.distributions {
            for (duration, count) in &distributions.durations_ms {
                self.durations.add(duration.nanos, *count);
            }
            for (used, count) in &distributions.grace_used_ms {
                self.grace_used.add(used.nanos, *count);
            }
        }
        if let Some(grace) = &other.grace {
            self.grace_allowed = self.grace_allowed.max(grace.allowed_ms.nanos);
        }
        for step in &other.steps {
            let place = self.place(&step.name, step.container.as_ref());
            self.add_time(place, step.duration_ms.nanos, step.waits.clone());
        }
    }

    fn add_casualties(&mut self, more: &CasualtyCounts) {
        increase(&mut self.casualties.teardowns, more.teardowns);
        increase(&mut self.casualties.processes, more.processes);
        increase(&mut self.casualties.connections_reset, more.connections_reset);
    }

    fn place(&self, step: &str, container: Option<&String>) -> Place {
        let own = (step.to_owned(), container.filter(|name| !name.is_empty()).cloned());
        let has_room = self.steps.len() < MOST_STEPS || self.steps.contains_key(&own);
        if has_room { own } else { (own.0, None) }
    }

    fn add_time(&mut self, place: Place, time: Nanos, waits: Vec<Wait>) {
        let mut kept: usize = self.steps.values().map(|step| step.waits.len()).sum();
        let step = self.steps.entry(place).or_default();
        increase(&mut step.time, time);
        for mut wait in waits {
            let time = std::mem::take(&mut wait.duration_ms.nanos);
            if !step.waits.contains_key(&wait.summary) {
                if kept >= MOST_WAITS {
                    wait = Wait { summary: OTHER_WAITS.into(), ..Wait::default() };
                }
                kept += 1;
            }
            let sum = step.waits.entry(wait.summary.clone()).or_insert(wait);
            increase(&mut sum.duration_ms.nanos, time);
        }
    }

    pub fn profile(&self, namespace: &str, workload: &Workload) -> Profile {
        let mut steps = Vec::new();
        for ((name, container), StepTotals { time, waits }) in &self.steps {
            let mut waits: Vec<Wait> = waits.values().cloned().collect();
            waits.sort_by_key(|wait| Reverse(wait.duration_ms.nanos));
            let (name, container) = (name.clone(), container.clone());
            steps.push(StepTime {
                name,
                container,
                duration_ms: Milliseconds { nanos: *time },
                waits,
            });
        }
        steps.sort_by_key(|step| Reverse(step.duration_ms.nanos));
        let total = self.steps.values().map(|step| step.time).fold(0, Nanos::saturating_add);
        let teardowns = self.outcomes.values().copied().fold(0, u64::saturating_add);
        let unfinished = self.outcomes.get(Outcome::Unfinished.name()).copied().unwrap_or(0);
        let was_forced = self.outcomes.contains_key(Outcome::Forced.name());
        let used = self.grace_used.percentile(50).zip(self.grace_used.percentile(100));
        Profile {
            namespace: namespace.into(),
            workload: workload.clone(),
            teardowns,
            outcomes: self.outcomes.clone(),
            p50_ms: self.durations.percentile(50),
            p90_ms: self.durations.percentile(90),
            p99_ms: self.durations.percentile(99),
            max_ms: self.durations.percentile(100),
            total_ms: Milliseconds { nanos: total },
            grace: used.map(|(used_p50_ms, used_max_ms)| GraceUse {
                allowed_ms: Milliseconds { nanos: self.grace_allowed },
                used_p50_ms,
                used_max_ms,
            }),
            casualties: self.casualties.clone(),
            saving: advice::saving(&steps, teardowns - unfinished, was_forced),
            steps,
            distributions: Some(Distributions {
                durations_ms: self.durations.counts(),
                grace_used_ms: self.grace_used.counts(),
            }),
        }
    }
}

/// From the first hook or stop signal until the last of the pod's own containers left or was killed.
fn grace_used(teardown: &Teardown) -> Option<Nanos> {
    let steps = teardown.steps.iter().filter(|step| {
        matches!(step.name, StepName::Prestop | StepName::Grace)
            && step.container.as_ref().is_some_and(|container| !container.is_sandbox)
    });
    let first = steps.clone().map(|step| step.start).min()?;
    let ends = steps.map(|step| {
        step.start.duration_since(first).map_or(0, nanos).saturating_add(step.duration)
    });
    ends.max()
}

/// The wait without what is particular to one pod.
fn general(mut wait: Wait) -> Wait {
    wait.summary = without_ids(&wait.summary);
    wait.periods = Vec::new();
    if let Some(culprit) = &mut wait.culprit {
        culprit.pid = None;
        culprit.name = without_ids(&culprit.name);
        culprit.path = culprit.path.as_deref().map(without_ids);
    }
    for link in &mut wait.chain {
        link.pid = 0;
        link.on = link.on.as_deref().map(without_ids);
    }
    wait
}
