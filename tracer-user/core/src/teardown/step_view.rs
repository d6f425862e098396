//! Presents one step: its detail, its attempts, and the calls and processes within it.

use super::Context;
use crate::facts::{Container, Coverage, Exchange, Pod, Run, Runs};
use crate::model::api::Hook;
use crate::model::cause::{StepName, StepState};
use crate::model::evidence::PodState;
use crate::model::names::file_name;
use crate::model::observation::{Handler, Verb};
use crate::model::report::{ContainerName, Operation, OperationKind, Step};
use crate::model::signals::signal_name;
use crate::model::time::WallClock;
use crate::steps::{Scope, StepSpan};

const MOST_PLUGINS_NAMED: usize = 4;
const MOST_FINALIZERS_NAMED: usize = 3;

pub fn step(
    pod: &Pod,
    step: &StepSpan,
    state: StepState,
    evidence: Option<&PodState>,
    context: Context,
) -> Step {
    let (mut start, mut dated) = (step.start.at, step.is_dated());
    // A step whose start was not seen is at least as old as the process that works on it.
    if !step.start.exact
        && let Some(worker) = evidence.and_then(|evidence| step.worker(evidence))
        && worker.started < start
    {
        start = worker.started;
        dated = true;
    }
    let container = step.container(pod);
    let mut detail = match (hook(pod, step), container) {
        (Some(hook), _) if step.ran_out => format!("{hook}, ran out"),
        (Some(hook), _) => hook.to_string(),
        (None, Some(container)) => container_detail(step, container),
        (None, None) => pod_detail(pod, step),
    };
    if step.coverage >= Coverage::Lost && step.end.is_some_and(|end| !end.exact) {
        detail += if detail.is_empty() { "end not seen" } else { ", end not seen" };
    }
    Step {
        name: step.id.name,
        container: container.and_then(container_name),
        start: context.clock.time(start),
        dated,
        duration: step.end.map_or(context.now, |end| end.at).saturating_sub(start),
        state,
        attempts: attempts(pod, step).max(1),
        ran_out: step.ran_out,
        detail,
        operations: operations(pod, step, context.clock),
        waits: Vec::new(),
    }
}

/// The kind of hook that a `prestop` step runs.
pub fn hook(pod: &Pod, step: &StepSpan) -> Option<Hook> {
    if step.id.name != StepName::Prestop {
        return None;
    }
    pod.spec_of(step.container(pod)?)?.pre_stop
}

fn container_name(container: &Container) -> Option<ContainerName> {
    let identity = container.identity()?;
    Some(ContainerName {
        id: identity.id.clone(),
        name: identity.name.clone(),
        is_sandbox: identity.is_sandbox(),
        pid: container.pid(),
    })
}

pub fn attempts(pod: &Pod, step: &StepSpan) -> u32 {
    // Each failure ends one attempt. Unless the last run failed, there has been one more.
    let of_helpers = |runs: &Runs| {
        let last_failed = runs.last().is_some_and(|run| run.failure().is_some());
        runs.failures() + u32::from(!last_failed)
    };
    match (step.id.name, step.container(pod)) {
        (StepName::Signal, Some(Container { stop, .. })) => {
            // The SIGKILL after a stop signal that was sent is no retry of it.
            let went_on_to_sigkill = stop.signal().is_some() && stop.kill_request().is_some();
            stop.attempts().saturating_sub(went_on_to_sigkill.into())
        }
        (StepName::Delete, Some(Container { calls, .. })) => {
            calls.kill_all_attempts().max(calls.delete_attempts())
        }
        (StepName::Network, _) => of_helpers(&pod.plugins),
        (StepName::Volumes, _) => of_helpers(&pod.unmounts),
        _ => 1,
    }
}

fn pod_detail(pod: &Pod, step: &StepSpan) -> String {
    match step.id.name {
        StepName::Network => {
            if let Some(run) = pod.plugins.iter().rfind(|run| run.failure().is_some()) {
                return format!(
                    "{} failed {}",
                    file_name(&run.program),
                    times(pod.plugins.failures())
                );
            }
            let mut names: Vec<&str> =
                pod.plugins.iter().map(|run| file_name(&run.program)).collect();
            names.dedup();
            names.truncate(MOST_PLUGINS_NAMED);
            names.join(", ")
        }
        StepName::Volumes if pod.unmounts.failures() > 0 => {
            format!("umount failed {}", times(pod.unmounts.failures()))
        }
        StepName::ApiDelete if step.is_open() => {
            let finalizers = pod.api().into_iter().flat_map(|api| &api.object().finalizers);
            finalizers.take(MOST_FINALIZERS_NAMED).cloned().collect::<Vec<_>>().join(", ")
        }
        _ => String::new(),
    }
}

fn container_detail(step: &StepSpan, container: &Container) -> String {
    let status = || container.exit.status().map(|status| status.to_string()).unwrap_or_default();
    match step.id.name {
        StepName::Signal if step.is_open() => missing_signal_detail(step, container).into(),
        StepName::Signal => signal_detail(container),
        StepName::Grace if container.was_forced() => "ran out".into(),
        StepName::Grace if !step.is_open() => status(),
        StepName::Exit if container.exit.was_oom_killed() => "killed for want of memory".into(),
        // Otherwise the grace shows the status.
        StepName::Exit if container.was_forced() || container.stop.request().is_none() => status(),
        StepName::Delete => delete_detail(step, container),
        _ => String::new(),
    }
}

fn missing_signal_detail(step: &StepSpan, container: &Container) -> &'static str {
    if container.calls.iter().any(|call| call.is_stop() && call.failure().is_some()) {
        "Kill failed"
    } else if step.start.exact {
        "no signal sent"
    } else {
        "no signal seen"
    }
}

fn signal_detail(container: &Container) -> String {
    let stop = &container.stop;
    if let Some((_, signal)) = stop.signal() {
        let fate = if signal.discarded {
            "discarded"
        } else if stop.delivered().unwrap_or(signal.handler) == Handler::Caught {
            "handled"
        } else if signal.blocked {
            "blocked"
        } else {
            "default action"
        };
        return format!("{}, {fate}", signal_name(signal.signal));
    }
    match stop.request().and_then(|request| request.signal) {
        Some(requested) => signal_name(requested),
        None if stop.kill_request().is_some() => "SIGKILL".into(),
        None => String::new(),
    }
}

fn delete_detail(step: &StepSpan, container: &Container) -> String {
    let calls = &container.calls;
    let Some(failed) = calls.iter().rfind(|call| call.is_cleanup() && call.failure().is_some())
    else {
        return String::new();
    };
    let (name, attempts) = if failed.call.all {
        ("kill-all", calls.kill_all_attempts())
    } else {
        ("Delete", calls.delete_attempts())
    };
    let last_succeeded = !step.is_open() && attempts > 1;
    format!("{name} failed {}", times(attempts - u32::from(last_succeeded)))
}

fn times(count: u32) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}

fn operations(pod: &Pod, step: &StepSpan, clock: WallClock) -> Vec<Operation> {
    let name = step.id.name;
    let mut operations = Vec::new();
    if let Some(container) = step.container(pod) {
        for call in container.calls.iter().filter(|call| step_of_call(call, container) == name) {
            operations.push(call_operation(call, clock));
        }
        for run in container.runs.iter().filter(|run| step_of_run(run) == name) {
            operations.push(run_operation(run, run.verb.map_or("", Verb::words), clock));
        }
    } else if let Scope::Shim(pid) = step.id.scope {
        let shutdown = pod.shim(pid).and_then(|shim| shim.shutdown());
        operations.extend(shutdown.map(|call| call_operation(call, clock)));
    } else if name == StepName::Network {
        operations.extend(pod.plugins.iter().map(|run| run_operation(run, "DEL", clock)));
    } else if name == StepName::Volumes {
        operations.extend(pod.unmounts.iter().map(|run| run_operation(run, "", clock)));
    }
    operations
}

fn step_of_call(exchange: &Exchange, container: &Container) -> StepName {
    let after_exit = container.exit_taken_up().is_some_and(|taken_up| exchange.sent >= taken_up.at);
    if exchange.is_cleanup() || (after_exit && !exchange.is_stop()) {
        StepName::Delete
    } else {
        StepName::Signal
    }
}

fn step_of_run(run: &Run) -> StepName {
    if run.verb == Some(Verb::Kill) { StepName::Signal } else { StepName::Delete }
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
