//! The shim or containerd does not do its part.

use super::case::describe_thread;
use super::{Case, Diagnosis};
use crate::model::Pid;
use crate::model::cause::{Cause, StepName::*};
use crate::model::evidence::Process;
use crate::model::observation::{Method, RpcError};
use crate::teardown::facts::Exchange;

pub fn stopped_shim(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal, Exit, Report, Delete, ShimExit])?;
    let shim = &case.shim.filter(|shim| shim.process.stopped)?.process;
    let waits_for_shim = |init: &Process| {
        case.step != Exit
            || init.zombie
            || case.present.is_some_and(|present| !present.foreign_zombies.is_empty())
    };
    case.init().is_none_or(waits_for_shim).then_some(())?;
    let diagnosis = Diagnosis::new(
        Cause::ShimUnresponsive,
        format!("The shim {shim} is stopped, so it {}.", neglect(case)),
        format!(
            "Find out who stopped it (a debugger, a signal), then resume it: kill -CONT {}",
            shim.pid
        ),
    );
    Some(diagnosis.with(shim_evidence(case)))
}

pub fn waiting_shim(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal, Exit, Report, Delete, ShimExit])?;
    let pid = case
        .shim
        .map(|shim| shim.process.pid)
        .or_else(|| case.container.filter(|_| case.state.unreadable)?.shim)?;
    let name = case.shim.map_or(format!("with pid {pid}"), |shim| shim.process.to_string());
    let old_child =
        || case.shim?.children.iter().find(|child| ran_for_step(case, child.process.pid));
    if let Some(child) =
        case.worker.or_else(old_child).filter(|child| case.has_waited(child.started))
    {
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
        return Some(diagnosis.with(case.describe_helper(child)).with(shim_evidence(case)));
    }
    let unread = !case.events_complete && case.shim.is_some_and(|shim| shim.unread_requests > 0);
    let unreaped = case.step == Report && case.init().is_some_and(|init| init.zombie);
    let silent = case.events_complete && (unanswered(case).is_some() || timed_out(case).is_some());
    (unread || unreaped || silent || case.step == ShimExit).then_some(())?;
    let diagnosis = Diagnosis::new(
        Cause::ShimUnresponsive,
        format!("The shim {name} {}.", neglect(case)),
        restart_shim(pid),
    );
    Some(diagnosis.with(shim_evidence(case)))
}

/// A wrapper may have replaced its arguments, but its start was seen.
fn ran_for_step(case: &Case, pid: Pid) -> bool {
    case.container.is_some_and(|container| {
        container.runs.iter().any(|run| run.pid == pid && run.ended.is_none())
    })
}

/// The oldest call with no reply that no later attempt has overtaken.
fn unanswered<'a>(case: &Case<'a>) -> Option<&'a Exchange> {
    let last_answer = case
        .attempts()
        .filter(|exchange| exchange.answered.is_some())
        .map(|exchange| exchange.sent)
        .max();
    let mut calls =
        case.container?.exchanges.iter().filter(|exchange| exchange.call.method != Method::Wait);
    let is_open =
        |exchange: &&Exchange| exchange.answered.is_none() && case.has_waited(exchange.sent);
    case.attempts()
        .find(|exchange| is_open(exchange) && Some(exchange.sent) > last_answer)
        .or_else(|| calls.next_back().filter(is_open))
}

/// The shim ends a runtime that outlasts the request's deadline, and then answers with an error.
fn timed_out<'a>(case: &Case<'a>) -> Option<&'a Exchange> {
    let (exchange, error) = case.refusal()?;
    let took_its_time = exchange.call.timeout > 0
        && exchange.answered?.saturating_sub(exchange.sent) >= exchange.call.timeout / 10 * 9;
    (took_its_time || error.code == RpcError::DEADLINE_EXCEEDED).then_some(exchange)
}

fn neglect(case: &Case) -> String {
    let is_unread = case.shim.is_some_and(|shim| shim.unread_requests > 0);
    match (case.init().filter(|init| init.zombie), unanswered(case).or(timed_out(case))) {
        (Some(init), _) => format!("has not reaped its dead child {init}"),
        _ if case.step == ShimExit => "has not exited after Shutdown".into(),
        (None, Some(call)) if is_unread => {
            format!("has left {} for {} unread", call.name(), case.title())
        }
        (None, Some(call)) if case.shim.is_none_or(|shim| shim.queues_unknown) => {
            format!("has not answered {} for {}", call.name(), case.title())
        }
        (None, Some(call)) => {
            format!("has read {} for {} but not answered it in time", call.name(), case.title())
        }
        (None, None) if is_unread => "has left containerd's requests unread".into(),
        (None, None) => format!("does nothing for {}", case.title()),
    }
}

fn shim_evidence(case: &Case) -> Vec<String> {
    let call = unanswered(case).map(|call| {
        format!("{} was sent {} ago and has no reply", call.name(), case.age(call.sent))
    });
    let queue = case
        .shim
        .filter(|shim| !shim.queues_unknown)
        .map(|shim| format!("{} bytes of requests are unread in its socket", shim.unread_requests));
    let threads = case.shim.into_iter().flat_map(|shim| {
        shim.process.threads.iter().map(|thread| describe_thread(&shim.process, thread))
    });
    let last_run = case
        .container
        .and_then(|container| container.runs.iter().last())
        .filter(|_| timed_out(case).is_some());
    let run = last_run.map(|run| format!("it last ran {} as pid {}", run.program, run.pid));
    [call, queue, run, case.error_evidence()].into_iter().flatten().chain(threads).collect()
}

fn restart_shim(pid: Pid) -> String {
    format!(
        "Save its stacks to containerd's log with `kill -USR1 {pid}`. Then end it, which ends the pod's other containers too: kill -KILL {pid}"
    )
}

pub fn stalled_containerd(case: &Case) -> Option<Diagnosis> {
    case.at(&[Pickup, Prestop, Signal, Grace, Report, Delete, Network])?;
    (!case.state.unreadable).then_some(())?;
    let unread = case.shim.map_or(0, |shim| shim.unread_replies);
    let (summary, remedy) = match &case.state.daemon {
        None => (
            "containerd is not running.".to_owned(),
            "Find out why it stopped, and start it: systemctl start containerd".to_owned(),
        ),
        Some(daemon) if daemon.stopped => (
            format!("{daemon} is stopped."),
            format!("Find out who stopped it, then resume it: kill -CONT {}", daemon.pid),
        ),
        Some(daemon) if unread > 0 && case.step == Report => {
            (format!("{daemon} leaves the shim's answers unread."), restart_daemon(daemon))
        }
        Some(_) => return None,
    };
    let queue = (unread > 0).then(|| format!("{unread} bytes of the shim's replies are unread"));
    Some(
        Diagnosis::new(Cause::DaemonStalled, summary, remedy)
            .with([format!("the {} step of {} waits for it", case.step, case.title())])
            .with(queue),
    )
}

/// containerd runs, and the next move is its own.
pub fn idle_containerd(case: &Case) -> Option<Diagnosis> {
    let (container, daemon) =
        (case.container.filter(|_| case.events_complete)?, case.state.daemon.as_ref()?);
    let neglect = match case.step {
        Report => format!(
            "was told {} ago that {} had exited, and has not acted on it",
            case.age(container.reported?.at),
            case.title()
        ),
        Delete if case.attempts().next().is_none() => format!(
            "knows that {} has exited, but has not asked the shim to delete it",
            case.title()
        ),
        _ => return None,
    };
    let evidence = "the shim has answered every request".to_owned();
    Some(
        Diagnosis::new(
            Cause::DaemonStalled,
            format!("{daemon} {neglect}."),
            restart_daemon(daemon),
        )
        .with([evidence])
        .by_elimination(),
    )
}

fn restart_daemon(daemon: &Process) -> String {
    format!(
        "Save its stacks with `kill -USR1 {}`, then restart it, which leaves the containers running: systemctl restart containerd",
        daemon.pid
    )
}

pub fn exit_not_reported(case: &Case) -> Option<Diagnosis> {
    case.at(&[Report])?;
    let (container, shim) = (case.container?, &case.shim?.process);
    // After a late start, a retry shows it: the shim is asked to kill what it should have reported.
    let retry = container
        .exchanges
        .iter()
        .rfind(|exchange| exchange.is_stop() && exchange.answered.is_some());
    let is_proven = case.events_complete
        || (retry.is_some_and(|kill| case.has_waited(kill.sent)) && !case.pod.events_lost);
    (is_proven && container.reported.is_none() && case.init().is_none()).then_some(())?;
    let process = container
        .pid
        .or(case.present.and_then(|present| present.written_pid))
        .map_or("the process".into(), |pid| format!("pid {pid}"));
    let diagnosis = Diagnosis::new(
        Cause::ExitNotReported,
        format!(
            "The shim {shim} has reaped {process} of {}, but has neither answered Wait nor sent the exit event.",
            case.title()
        ),
        format!("Upgrade containerd, whose shim has lost the exit. {}", restart_shim(shim.pid)),
    );
    let answer = retry.map(|kill| {
        format!(
            "the shim still answers: its last reply to Kill was {}",
            kill.error.as_ref().map_or("OK", |error| &error.text)
        )
    });
    Some(diagnosis.with([format!("{process} is gone")]).with(answer))
}
