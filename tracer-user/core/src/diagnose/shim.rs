//! A containerd shim does not do its part.

use super::case::describe_threads;
use super::{Case, Diagnosis};
use crate::facts::Exchange;
use crate::model::Pid;
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::Helper;
use crate::model::observation::{Method, RpcError};

pub fn stopped(case: &Case) -> Option<Diagnosis> {
    let shim = &case.shim?.process;
    if !shim.stopped || exit_needs_no_shim(case) {
        return None;
    }
    let diagnosis = Diagnosis::new(
        Cause::ShimUnresponsive,
        format!("The shim {shim} is stopped, so it {}.", neglect(case)),
        format!(
            "Find out who stopped it (a debugger, a signal), then resume it: kill -CONT {}",
            shim.pid
        ),
    );
    Some(diagnosis.with(evidence(case)))
}

/// An exit waits for the shim only while there is a zombie for that to reap.
fn exit_needs_no_shim(case: &Case) -> bool {
    let (Some(present), Some(init)) = (case.present, case.init()) else { return false };
    case.step == StepName::Exit && !init.zombie && present.foreign_zombies.is_empty()
}

pub fn hung_runtime(case: &Case) -> Option<Diagnosis> {
    let (_, name) = identify(case)?;
    let child = case.worker.or_else(|| child_seen_to_start(case))?;
    if !case.has_waited(child.started) {
        return None;
    }
    let diagnosis = Diagnosis::new(
        Cause::ShimUnresponsive,
        format!(
            "The shim {name} has read the request for {}, and has waited {} for its child {}.",
            case.title(),
            case.age(child.started),
            child.process
        ),
        format!(
            "Find what holds the child up. Ending it makes containerd try again: kill {}",
            child.process.pid
        ),
    );
    Some(diagnosis.with(case.describe_helper(child)).with(evidence(case)))
}

/// A wrapper may have replaced the arguments that name its container, but its start was seen.
fn child_seen_to_start<'a>(case: &Case<'a>) -> Option<&'a Helper> {
    let runs = &case.container?.runs;
    let is_running = |pid: Pid| runs.iter().any(|run| run.pid == pid && run.ended.is_none());
    case.shim?.children.iter().find(|child| is_running(child.process.pid))
}

/// The shim runs and waits for no runtime, yet does not answer, reap or exit.
pub fn silent(case: &Case) -> Option<Diagnosis> {
    let (pid, name) = identify(case)?;
    let ignores_a_request = if case.coverage.is_whole() {
        unanswered(case).is_some() || timed_out(case).is_some()
    } else {
        has_unread_requests(case)
    };
    let has_not_reaped =
        case.step == StepName::Report && case.init().is_some_and(|init| init.zombie);
    if !ignores_a_request && !has_not_reaped && case.step != StepName::ShimExit {
        return None;
    }
    let summary = format!("The shim {name} {}.", neglect(case));
    Some(Diagnosis::new(Cause::ShimUnresponsive, summary, restart(pid)).with(evidence(case)))
}

pub fn exit_not_reported(case: &Case) -> Option<Diagnosis> {
    let (container, shim) = (case.container?, &case.shim?.process);
    if container.exit.reported().is_some() || case.init().is_some() {
        return None;
    }
    // After a late start, a retry shows it: the shim is asked to kill what it should have reported.
    let retry = container.calls.iter().rfind(|call| call.is_stop() && call.answered.is_some());
    let retry_shows_it =
        case.pod.coverage().is_whole() && retry.is_some_and(|kill| case.has_waited(kill.sent));
    if !case.coverage.is_whole() && !retry_shows_it {
        return None;
    }
    let written_pid = case.present.and_then(|present| present.written_pid);
    let process = match container.pid().or(written_pid) {
        Some(pid) => format!("pid {pid}"),
        None => "the process".into(),
    };
    let mut diagnosis = Diagnosis::new(
        Cause::ExitNotReported,
        format!(
            "The shim {shim} has reaped {process} of {}, but has neither answered Wait nor sent the exit event.",
            case.title()
        ),
        format!("Upgrade containerd, whose shim has lost the exit. {}", restart(shim.pid)),
    );
    diagnosis.evidence.push(format!("{process} is gone"));
    if let Some(kill) = retry {
        let reply = kill.error.as_ref().map_or("OK", |error| &error.text);
        diagnosis
            .evidence
            .push(format!("the shim still answers: its last reply to Kill was {reply}"));
    }
    Some(diagnosis)
}

/// The shim's pid and its name in a sentence. If the node did not answer, the events know the pid.
fn identify(case: &Case) -> Option<(Pid, String)> {
    if let Some(shim) = case.shim {
        return Some((shim.process.pid, shim.process.to_string()));
    }
    if !case.state.unreadable {
        return None;
    }
    let pid = case.container?.shim()?;
    Some((pid, format!("with pid {pid}")))
}

fn has_unread_requests(case: &Case) -> bool {
    case.shim.is_some_and(|shim| shim.unread_requests > 0)
}

/// The oldest attempt with no reply that no later one has overtaken. Failing that, the last call of
/// any kind, since containerd asks for a container's state before it asks for more.
fn unanswered<'a>(case: &Case<'a>) -> Option<&'a Exchange> {
    let is_overdue = |call: &&Exchange| call.answered.is_none() && case.has_waited(call.sent);
    let answered = case.attempts().filter(|call| call.answered.is_some());
    let last_answered = answered.map(|call| call.sent).max();
    let mut since_then = case.attempts().filter(|call| Some(call.sent) > last_answered);
    if let Some(attempt) = since_then.find(is_overdue) {
        return Some(attempt);
    }
    let last_call = case.container?.calls.iter().rfind(|call| call.call.method != Method::Wait);
    last_call.filter(is_overdue)
}

/// The shim ends a runtime that outlasts the request's deadline, and then answers with an error.
fn timed_out<'a>(case: &Case<'a>) -> Option<&'a Exchange> {
    let (exchange, error) = case.refusal()?;
    let (took, timeout) = (exchange.answered?.saturating_sub(exchange.sent), exchange.call.timeout);
    let used_its_time = timeout > 0 && took >= timeout / 10 * 9;
    (used_its_time || error.code == RpcError::DEADLINE_EXCEEDED).then_some(exchange)
}

/// What the shim has failed to do, as the end of a sentence about it.
fn neglect(case: &Case) -> String {
    if let Some(init) = case.init()
        && init.zombie
    {
        return format!("has not reaped its dead child {init}");
    }
    if case.step == StepName::ShimExit {
        return "has not exited after Shutdown".into();
    }
    let (title, is_unread) = (case.title(), has_unread_requests(case));
    let knows_the_queue = case.shim.is_some_and(|shim| !shim.queues_unknown);
    match unanswered(case).or(timed_out(case)).map(Exchange::name) {
        Some(call) if is_unread => format!("has left {call} for {title} unread"),
        Some(call) if knows_the_queue => {
            format!("has read {call} for {title} but not answered it in time")
        }
        Some(call) => format!("has not answered {call} for {title}"),
        None if is_unread => "has left containerd's requests unread".into(),
        None => format!("does nothing for {title}"),
    }
}

fn evidence(case: &Case) -> Vec<String> {
    let mut evidence = Vec::new();
    if let Some(call) = unanswered(case) {
        evidence.push(format!(
            "{} was sent {} ago and has no reply",
            call.name(),
            case.age(call.sent)
        ));
    }
    if let Some(shim) = case.shim
        && !shim.queues_unknown
    {
        evidence
            .push(format!("{} bytes of requests are unread in its socket", shim.unread_requests));
    }
    if timed_out(case).is_some()
        && let Some(run) = case.container.and_then(|container| container.runs.last())
    {
        evidence.push(format!("it last ran {} as pid {}", run.program, run.pid));
    }
    evidence.extend(case.error_evidence());
    if let Some(shim) = case.shim {
        evidence.extend(describe_threads(&shim.process));
    }
    evidence
}

fn restart(pid: Pid) -> String {
    format!(
        "Save its stacks to containerd's log with `kill -USR1 {pid}`. Then end it, which ends the pod's other containers too: kill -KILL {pid}"
    )
}
