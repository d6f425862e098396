//! Presents a pod's facts and steps as the reports that leave the core.

use sha2::{Digest, Sha256};

use super::facts::Container;
use super::judge::{Context, Tracked};
use super::steps::{self, Scope, Span};
use super::{PodStatus, trigger};
use crate::diagnose;
use crate::model::api::Hook;
use crate::model::cause::{Cause, Outcome, StepName};
use crate::model::identity::Sandbox;
use crate::model::report::{Finding, Step, Teardown};

impl Tracked {
    pub(super) fn status(&self, context: Context) -> PodStatus {
        let (pod, steps) = (&self.pod, self.steps(context));
        let is_undecided = |step: &Span| {
            step.end.is_none()
                && (!step.dated || context.now >= self.due(step, context.settings))
                && !self.alarms.contains_key(&step.id)
        };
        PodStatus {
            pod: pod.sandbox.pod.clone(),
            sandbox: pod.sandbox.id.clone(),
            running_containers: pod
                .containers
                .values()
                .filter(|known| !known.is_sandbox() && !known.is_stopping())
                .count(),
            teardown: steps
                .iter()
                .any(|step| step.end.is_none())
                .then(|| self.teardown(&steps, context, false)),
            undecided: steps.iter().any(is_undecided),
        }
    }

    pub(super) fn teardown(&self, steps: &[Span], context: Context, is_over: bool) -> Teardown {
        let pod = &self.pod;
        let workloads =
            || pod.containers.values().filter(|known| known.started && !known.is_sandbox());
        let hung_hooks = steps
            .iter()
            .filter(|step| step.id.name == StepName::Prestop && step.ran_out)
            .filter_map(|step| {
                Some(diagnose::prestop_hang(
                    self.container(step)?,
                    self.hook(step)?,
                    step.end?.at - step.start.at,
                ))
            });
        let killed = workloads()
            .filter(|known| known.was_forced())
            .map(|known| diagnose::forced(known, !pod.events_lost));
        let forced = hung_hooks.chain(killed).min_by_key(|found| found.cause == Cause::Unknown);
        let findings: Vec<Finding> = steps
            .iter()
            .filter(|step| step.end.is_none())
            .filter_map(|step| self.finding(step, context))
            .collect();
        let first_alarm = self
            .alarms
            .values()
            .min_by_key(|alarm| (alarm.diagnosis.cause == Cause::Unknown, alarm.raised));
        let stuck = findings
            .first()
            .map(|finding| &finding.diagnosis)
            .or(first_alarm.map(|alarm| &alarm.diagnosis));
        let outcome = match (is_over, stuck, &forced) {
            (false, _, _) => Outcome::Unfinished,
            (true, Some(_), _) => Outcome::Recovered,
            (true, None, Some(_)) => Outcome::Forced,
            (true, None, None) => Outcome::Clean,
        };

        let missed_stop =
            |known: &Container| known.unwatched_past && known.was_forced() && known.stop.is_none();
        let missed_workloads =
            pod.names_seen.len() <= 1 && pod.containers.values().all(|known| known.unwatched_past);
        // Without its request, a SIGKILL after the grace would pass for a clean exit.
        let missed_kill = |known: &Container| {
            let struck = known.killed.filter(|_| known.force.is_none() && !known.oom_killed);
            struck.is_some_and(|struck| known.was_alive_at(struck))
        };
        let partial = pod.events_dropped
            || (pod.events_lost && pod.containers.values().any(missed_kill))
            || missed_workloads
            || workloads().any(missed_stop)
            || self.has_gaps(steps);
        let ended_by_itself = |known: &Container| {
            known.stop.is_none() && known.force.is_none() && known.exit_begun().is_some()
        };
        let completed = !partial
            && pod.sandbox_is_stopping()
            && workloads().count() > 0
            && workloads().all(ended_by_itself);

        // A step that is only known to have happened has nothing to show.
        let is_known = |step: &&Span| {
            step.end.is_none_or(|end| step.start.exact && (end.exact || end.at > step.start.at))
        };
        let shown: Vec<Step> = steps
            .iter()
            .filter(|step| is_known(step) || self.alarms.contains_key(&step.id))
            .map(|step| self.step(step, context))
            .collect();
        let first_seen = steps.first().map_or(context.now, |step| step.start.at);
        let start =
            shown.iter().map(|step| context.clock.monotonic(step.start)).fold(first_seen, u64::min);
        let last_end = steps.iter().filter_map(|step| step.end).map(|end| end.at).max();
        let (trigger, trigger_detail) = trigger::of(pod, start, context.kubelet_started, completed);
        Teardown {
            pod: pod.sandbox.pod.clone(),
            object: None,
            workload: pod.api.as_ref().and_then(|api| api.object.workload.clone()),
            sandbox: pod.sandbox.id.clone(),
            trace_id: trace_id(&pod.sandbox),
            outcome,
            trigger,
            trigger_detail,
            partial,
            start: context.clock.time(start),
            duration: last_end.filter(|_| is_over).unwrap_or(context.now).saturating_sub(start),
            steps: shown,
            waiting: if is_over { Vec::new() } else { steps::waiting(pod, steps) },
            diagnosis: stuck.cloned().or(forced),
            findings,
        }
    }

    /// Whether a container's step is known only from the node's state. The host never sees inside
    /// a virtualised one, so nothing of those is missed.
    fn has_gaps(&self, steps: &[Span]) -> bool {
        let end_was_lost =
            |step: &Span| self.pod.events_lost && step.end.is_some_and(|end| !end.exact);
        steps.iter().filter(|step| !step.start.exact || end_was_lost(step)).any(|step| {
            match self.container(step) {
                Some(container) => container.unwatched_past || !container.is_opaque(),
                None => self.pod.found_dead.is_some(),
            }
        })
    }

    pub(super) fn finding(&self, step: &Span, context: Context) -> Option<Finding> {
        Some(Finding {
            diagnosis: self.alarms.get(&step.id)?.diagnosis.clone(),
            step: self.step(step, context),
        })
    }

    pub(super) fn container(&self, step: &Span) -> Option<&Container> {
        match &step.id.scope {
            Scope::Container(id) => self.pod.containers.get(&**id),
            Scope::Shim(_) | Scope::Pod => None,
        }
    }

    pub(super) fn hook(&self, step: &Span) -> Option<Hook> {
        let name = &self.container(step)?.identity.as_ref()?.name;
        self.pod
            .api
            .as_ref()?
            .object
            .container(name)?
            .pre_stop
            .filter(|_| step.id.name == StepName::Prestop)
    }
}

/// Derived, so that a restarted tracer continues the same trace.
fn trace_id(sandbox: &Sandbox) -> [u8; 16] {
    let digest = Sha256::new()
        .chain_update(&sandbox.pod.uid)
        .chain_update("/")
        .chain_update(&sandbox.id)
        .finalize();
    std::array::from_fn(|at| digest[at])
}
