//! Presents one step: its detail, its attempts, and the calls and processes within it.

use super::facts::{Container, Exchange, Run};
use super::judge::{Context, Tracked};
use super::present;
use super::steps::{Scope, Span};
use crate::model::cause::{StepName, StepState};
use crate::model::observation::{Handler, RpcError, Verb, signal_name};
use crate::model::report::{ContainerName, Operation, OperationKind, Step};
use crate::model::time::WallClock;
use crate::node::names::file_name;

impl Tracked {
    pub(super) fn step(&self, step: &Span, context: Context) -> Step {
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
            dated: step.dated || worker_start.is_some(),
            duration: step.end.map_or(context.now, |end| end.at).saturating_sub(start),
            state: match (step.end.is_some(), self.alarms.contains_key(&step.id)) {
                (true, false) => StepState::Done,
                (true, true) => StepState::Recovered,
                (false, false) => StepState::Running,
                (false, true) => StepState::Stuck,
            },
            attempts,
            ran_out: step.ran_out,
            detail: match (self.hook(step), container) {
                (Some(hook), _) => format!("{hook}{}", if step.ran_out { ", ran out" } else { "" }),
                (None, Some(container)) => container_detail(step, container),
                (None, None) => self.pod_detail(step),
            },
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
            StepName::ApiDelete if step.end.is_none() => pod
                .api
                .iter()
                .flat_map(|api| &api.object.finalizers)
                .take(3)
                .cloned()
                .collect::<Vec<_>>()
                .join(", "),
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
            (_, _, None) if step.start.exact => "no signal sent".into(),
            (_, _, None) => "no signal seen".into(),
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
