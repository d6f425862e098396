//! Presents a pod's facts and steps as the reports that leave the core.

use sha2::{Digest, Sha256};

use super::facts::{Container, Exchange, Run};
use super::judge::{Context, Tracked};
use super::steps::{self, Scope, Span};
use super::{PodStatus, present};
use crate::diagnose;
use crate::model::cause::{Cause, Outcome, StepName, StepState, Trigger};
use crate::model::identity::Sandbox;
use crate::model::observation::{Handler, RpcError, Verb, signal_name};
use crate::model::report::{ContainerName, Finding, Operation, OperationKind, Step, Teardown};
use crate::model::time::WallClock;
use crate::node::names::file_name;

impl Tracked {
    pub(super) fn status(&self, context: Context) -> PodStatus {
        let (pod, steps) = (&self.pod, self.steps(context));
        let is_undecided = |step: &Span| {
            step.end.is_none() && !step.start.exact && !self.alarms.contains_key(&step.id)
        };
        PodStatus {
            pod: pod.sandbox.pod.clone(),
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
        let forced = workloads()
            .filter(|known| known.was_forced())
            .map(|known| diagnose::forced(known, !pod.events_lost))
            .min_by_key(|found| found.cause == Cause::Unknown);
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
        let partial = pod.events_lost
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
        Teardown {
            pod: pod.sandbox.pod.clone(),
            sandbox: pod.sandbox.id.clone(),
            trace_id: trace_id(&pod.sandbox),
            outcome,
            trigger: if completed { Trigger::Completed } else { Trigger::Unknown },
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
        steps.iter().filter(|step| !step.start.exact).any(|step| match self.container(step) {
            Some(container) => container.unwatched_past || !container.is_opaque(),
            None => self.pod.found_dead.is_some(),
        })
    }

    pub(super) fn finding(&self, step: &Span, context: Context) -> Option<Finding> {
        Some(Finding {
            diagnosis: self.alarms.get(&step.id)?.diagnosis.clone(),
            step: self.step(step, context),
        })
    }

    fn container(&self, step: &Span) -> Option<&Container> {
        match &step.id.scope {
            Scope::Container(id) => self.pod.containers.get(id),
            Scope::Shim(_) | Scope::Pod => None,
        }
    }

    fn step(&self, step: &Span, context: Context) -> Step {
        let worker = self
            .sample
            .as_ref()
            .filter(|_| !step.start.exact)
            .and_then(|sample| present::worker_on(&step.id, &sample.state));
        let worker_start =
            worker.map(|worker| worker.started).filter(|started| *started < step.start.at);
        let start = worker_start.unwrap_or(step.start.at);
        let container = self.container(step);
        let attempts = self.attempts(step).max(1);
        Step {
            name: step.id.name,
            container: container.and_then(|known| {
                let identity = known.identity.as_ref()?;
                Some(ContainerName {
                    id: identity.id.clone(),
                    name: identity.name.clone(),
                    is_sandbox: identity.is_sandbox(),
                    pid: known.pid,
                })
            }),
            start: context.clock.time(start),
            dated: step.start.exact || worker_start.is_some(),
            duration: step.end.map_or(context.now, |end| end.at).saturating_sub(start),
            state: match (step.end.is_some(), self.alarms.contains_key(&step.id)) {
                (true, false) => StepState::Done,
                (true, true) => StepState::Recovered,
                (false, false) => StepState::Running,
                (false, true) => StepState::Stuck,
            },
            attempts,
            ran_out: step.id.name == StepName::Grace
                && container.is_some_and(Container::was_forced),
            detail: container.map_or_else(
                || self.pod_detail(step),
                |container| container_detail(step, container),
            ),
            operations: self.operations(step, context.clock),
        }
    }

    fn attempts(&self, step: &Span) -> u32 {
        let last_failed = |runs: &super::facts::History<Run>| {
            runs.iter().last().is_some_and(|run| run.failure().is_some())
        };
        match (step.id.name, self.container(step)) {
            // The SIGKILL after a stop signal that was sent is no retry of it.
            (StepName::Signal, Some(known)) => known
                .stop_attempts
                .saturating_sub((known.stop_signal().is_some() && known.force.is_some()).into()),
            (StepName::Delete, Some(known)) => known.kill_all_attempts.max(known.delete_attempts),
            (StepName::Network, _) => {
                self.pod.failed_plugins + u32::from(!last_failed(&self.pod.plugins))
            }
            (StepName::Volumes, _) => {
                self.pod.failed_unmounts + u32::from(!last_failed(&self.pod.unmounts))
            }
            _ => 1,
        }
    }

    fn pod_detail(&self, step: &Span) -> String {
        let pod = &self.pod;
        match step.id.name {
            StepName::Network => match pod.plugins.iter().rfind(|run| run.failure().is_some()) {
                Some(run) => {
                    format!("{} failed {}", file_name(&run.program), times(pod.failed_plugins))
                }
                None => pod
                    .plugins
                    .iter()
                    .take(4)
                    .map(|run| file_name(&run.program))
                    .collect::<Vec<_>>()
                    .join(", "),
            },
            StepName::Volumes if pod.failed_unmounts > 0 => {
                format!("umount failed {}", times(pod.failed_unmounts))
            }
            _ => String::new(),
        }
    }

    fn operations(&self, step: &Span, clock: WallClock) -> Vec<Operation> {
        let run = |action| {
            move |run: &Run| run_operation(run, run.verb.map_or(action, Verb::words), clock)
        };
        let call = |exchange: &Exchange| call_operation(exchange, clock);
        match (&step.id.scope, self.container(step)) {
            (_, Some(known)) => {
                let calls = known
                    .exchanges
                    .iter()
                    .filter(|exchange| step_of_call(exchange, known) == step.id.name)
                    .map(call);
                let step_of_run = |run: &Run| {
                    if run.verb == Some(Verb::Kill) { StepName::Signal } else { StepName::Delete }
                };
                calls
                    .chain(
                        known
                            .runs
                            .iter()
                            .filter(|run| step_of_run(run) == step.id.name)
                            .map(run("")),
                    )
                    .collect()
            }
            (Scope::Shim(pid), _) => {
                self.pod.shims.get(pid).iter().flat_map(|shim| &shim.shutdown).map(call).collect()
            }
            _ if step.id.name == StepName::Network => {
                self.pod.plugins.iter().map(run("DEL")).collect()
            }
            _ if step.id.name == StepName::Volumes => {
                self.pod.unmounts.iter().map(run("")).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn step_of_call(exchange: &Exchange, container: &Container) -> StepName {
    let after_exit = container.exit_taken_up().is_some_and(|taken_up| exchange.sent >= taken_up.at);
    if exchange.is_cleanup() || (after_exit && !exchange.is_stop()) {
        StepName::Delete
    } else {
        StepName::Signal
    }
}

fn container_detail(step: &Span, container: &Container) -> String {
    let failed = |wanted: fn(&Exchange) -> bool| {
        let is_failure = |exchange: &&Exchange| {
            exchange.error.as_ref().is_some_and(|error| error.code != RpcError::NOT_FOUND)
        };
        container.exchanges.iter().filter(|exchange| wanted(exchange)).rfind(is_failure)
    };
    let status = container.status.map(|status| status.to_string()).unwrap_or_default();
    match step.id.name {
        StepName::Signal => match (container.stop_signal(), container.stop, step.end) {
            (_, _, None) if failed(Exchange::is_stop).is_some() => "Kill failed".into(),
            (_, _, None) => "no signal sent".into(),
            (Some((_, signal)), _, _) => {
                let fate = match (
                    signal.discarded,
                    container.delivered.unwrap_or(signal.handler),
                    signal.blocked,
                ) {
                    (true, _, _) => "discarded",
                    (_, Handler::Caught, _) => "handled",
                    (_, _, true) => "blocked",
                    (_, _, false) => "default action",
                };
                format!("{}, {fate}", signal_name(signal.signal))
            }
            (None, Some(stop), _) if stop.signal != 0 => signal_name(stop.signal),
            (None, _, _) if container.force.is_some() => "SIGKILL".into(),
            (None, _, _) => String::new(),
        },
        StepName::Grace if container.was_forced() => "ran out".into(),
        StepName::Grace if step.end.is_some() => status,
        StepName::Exit if container.oom_killed => "killed for want of memory".into(),
        StepName::Exit if container.was_forced() || container.stop.is_none() => status,
        StepName::Delete => failed(Exchange::is_cleanup).map_or(String::new(), |exchange| {
            let attempts = if exchange.call.all {
                container.kill_all_attempts
            } else {
                container.delete_attempts
            };
            let name = if exchange.call.all { "kill-all" } else { "Delete" };
            format!(
                "{name} failed {}",
                times(attempts - u32::from(step.end.is_some() && attempts > 1))
            )
        }),
        _ => String::new(),
    }
}

fn times(count: u32) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}

fn call_operation(exchange: &Exchange, clock: WallClock) -> Operation {
    let call = &exchange.call;
    Operation {
        kind: OperationKind::Call {
            method: format!("{}/{:?}", call.service.name(), call.method),
            signal: call.signal,
            error: exchange.error.clone(),
            traceparent: call.traceparent.clone(),
        },
        start: clock.time(exchange.sent),
        duration: exchange.answered.map(|at| at.saturating_sub(exchange.sent)),
    }
}

fn run_operation(run: &Run, action: &'static str, clock: WallClock) -> Operation {
    Operation {
        kind: OperationKind::Run {
            program: run.program.clone(),
            action,
            pid: run.pid,
            failure: run.failure().map(|status| status.to_string()),
        },
        start: clock.time(run.started),
        duration: run.ended.map(|(at, _)| at.saturating_sub(run.started)),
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
