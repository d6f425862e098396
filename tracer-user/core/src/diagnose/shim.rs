//! A containerd shim does not do its part.

use super::case::describe_threads;
use super::daemons::{self, Daemon};
use super::{Case, Diagnosis};
use crate::facts::Exchange;
use crate::model::Pid;
use crate::model::answer::Culprit;
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::Helper;
use crate::model::names::file_name;
use crate::model::node::Pressure;
use crate::model::observation::{Method, RpcError};
use crate::model::waits::Condition;

pub fn stopped(case: &Case) -> Option<Diagnosis> {
    let shim = &case.shim?.process;
    if !shim.stopped || exit_needs_no_shim(case) {
        return None;
    }
    let summary = format!("The shim {shim} is stopped, so it {}.", neglect(case));
    let lead = "Find out who stopped it (a debugger, a signal), then resume it";
    let diagnosis = daemons::stopped(case, shim, Cause::ShimUnresponsive, summary, lead);
    Some(diagnosis.with(evidence(case)))
}

/// An exit waits for the shim only while there is a zombie for that to reap.
fn exit_needs_no_shim(case: &Case) -> bool {
    let (Some(present), Some(init)) = (case.present, case.init()) else { return false };
    case.step == StepName::Exit && !init.zombie && present.foreign_zombies.is_empty()
}

/// The runtime's `delete` waits for a poststop hook.
pub fn hook_blocked(case: &Case) -> Option<Diagnosis> {
    let (runtime, hooks) = (case.slow_worker()?, &case.present?.poststop_hooks);
    let chain = case.chain_from(runtime.process.pid)?;
    let (index, path) = chain.hops().windows(2).enumerate().find_map(|(before, pair)| {
        let (parent, task) = (pair[0].task, pair[1].task);
        let is_it =
            |path: &&String| task.program.as_deref().map(file_name) == Some(file_name(path));
        // A hook that has replaced itself with another program is still the OCI runtime's only child.
        let is_runtimes_child =
            task.parent == parent.pid && ["runc", "crun"].contains(&parent.name.as_str());
        let only = hooks.first().filter(|_| hooks.len() == 1 && is_runtimes_child);
        Some((before + 1, hooks.iter().find(is_it).or(only)?))
    })?;
    let hook = chain.hops()[index].task;
    let summary = format!(
        "The poststop hook {path} of {} has run for {}: {} {}.",
        case.title(),
        case.age(hook.started),
        runtime.process,
        chain.story()
    );
    let diagnosis = chain.diagnosis(Cause::HookBlocked, summary, case.links_to(runtime));
    if !chain.is_own_doing_of(index) {
        return Some(diagnosis);
    }
    let advice = "Repair the hook, or give it a `timeout` where it is configured.";
    Some(diagnosis.advising(advice).proven_if(chain.is_sure, Culprit::from(hook).at(path)))
}

pub fn hung_runtime(case: &Case) -> Option<Diagnosis> {
    let (_, name) = identify(case)?;
    let child = case.worker.or_else(|| child_seen_to_start(case))?;
    if !case.has_waited(child.started) {
        return None;
    }
    let (title, age) = (case.title(), case.age(child.started));
    let lead = format!(
        "The shim {name} has read the request for {title}, and has waited {age} for its child {}",
        child.process
    );
    Some(case.follow(child, Cause::ShimUnresponsive, &lead).with(evidence(case)))
}

/// A wrapper may have replaced the arguments that name its container, but its start was seen.
fn child_seen_to_start<'a>(case: &Case<'a>) -> Option<&'a Helper> {
    let runs = &case.container?.runs;
    let is_running = |pid: Pid| runs.iter().any(|run| run.pid == pid && run.ended.is_none());
    case.shim?.children.iter().find(|child| is_running(child.process.pid))
}

/// The shim does not do its part, and is held up itself: by a freezer, a lock or a file system, or
/// by a runtime that hangs in another task, as it serves one request at a time.
pub fn blocked(case: &Case) -> Option<Diagnosis> {
    // The log does not show whether a SIGKILL has been answered.
    let may_be_remiss = case.step == StepName::Signal && !case.coverage.is_whole();
    let shim = case.shim.filter(|_| is_remiss(case) || may_be_remiss)?;
    let lead = format!("The shim {} {}", shim.process, neglect(case));
    let diagnosis = match case.chain_from(shim.process.pid).filter(|chain| chain.ends_in_trouble())
    {
        Some(chain) => chain.diagnosis(
            Cause::ShimUnresponsive,
            format!("{lead}: it {}.", chain.story()),
            Vec::new(),
        ),
        None => {
            let hangs = |child: &&Helper| {
                let Some(chain) = case.chain_from(child.process.pid) else { return false };
                // gVisor's shim keeps a `runsc wait` on the sandbox for as long as a container lives.
                let is_standing = child.command.is_none()
                    && case.container.is_some_and(|container| container.is_virtualised());
                let is_held =
                    if is_standing { chain.ends_in_trouble() } else { chain.shows_something() };
                is_held && case.has_waited(child.started)
            };
            let child = shim.children.iter().find(hangs)?;
            case.follow(
                child,
                Cause::ShimUnresponsive,
                &format!("{lead}, and has its child {} running", child.process),
            )
        }
    };
    Some(diagnosis.with(evidence(case)))
}

/// The shim runs and waits for nothing that can be seen, yet does not answer, reap or exit.
pub fn silent(case: &Case) -> Option<Diagnosis> {
    let (pid, name) = identify(case).filter(|_| is_remiss(case))?;
    let advice = format!(
        "On SIGUSR1 the shim writes its stacks to {}, which shows where it hangs.",
        Daemon::Runtime.log(case)
    );
    let diagnosis = Diagnosis::new(
        Cause::ShimUnresponsive,
        format!("The shim {name} {}.", neglect(case)),
        advice,
    );
    let own_name = case.shim.map_or("containerd-shim", |shim| &shim.process.name);
    let ruled_out = "ruled out: a stop, a tracer, a limit, and a child or a file that it waits for";
    let was_looked_at = case.state.waits.task(pid).is_some();
    Some(
        diagnosis
            .suspecting(Culprit::process(own_name, pid))
            .with(evidence(case))
            .with(was_looked_at.then(|| ruled_out.to_owned())),
    )
}

fn is_remiss(case: &Case) -> bool {
    let ignores_a_request = if case.coverage.is_whole() {
        unanswered(case).is_some() || timed_out(case).is_some()
    } else {
        has_unread_requests(case) || case.logged_signal_hangs()
    };
    let has_not_reaped =
        case.step == StepName::Report && case.init().is_some_and(|init| init.zombie);
    ignores_a_request || has_not_reaped || case.step == StepName::ShimExit
}

pub fn exit_not_reported(case: &Case) -> Option<Diagnosis> {
    let (container, shim) = (case.container?, &case.shim?.process);
    if container.exit.reported().is_some() || case.init().is_some() {
        return None;
    }
    // A shim tells of an exit once, so a containerd that was down then has to ask.
    let daemon = case.state.daemon.as_ref().and_then(|daemon| case.state.waits.task(daemon.pid));
    if daemon
        .zip(container.exit_complete())
        .is_some_and(|(daemon, exit)| exit.exact && daemon.started > exit.at)
    {
        return None;
    }
    // After a late start, a retry shows it: the shim is asked to kill what it should have reported.
    let retry = container.calls.iter().rfind(|call| call.is_stop() && call.answered.is_some());
    let retry_shows_it =
        case.pod.coverage().is_whole() && retry.is_some_and(|kill| case.has_waited(kill.sent));
    if !case.coverage.is_whole() && !retry_shows_it {
        return None;
    }
    // A process that died before its bundle was read has its pid only from the shim's reply, and a
    // shim that loses an exit may do so because it has the wrong pid.
    let seen_pid = container.identity().and_then(|identity| identity.pid);
    let written_pid = case.present.and_then(|present| present.written_pid);
    let process = match seen_pid.or(written_pid).or(container.pid()) {
        Some(pid) => format!("pid {pid}"),
        None => "the process".into(),
    };
    let mut diagnosis = Diagnosis::new(
        Cause::ExitNotReported,
        format!(
            "The shim {shim} has reaped {process} of {}, but has neither answered Wait nor sent the exit event.",
            case.title()
        ),
        "Upgrade containerd, whose shim has lost the exit.",
    );
    // One that is still at work may yet report it.
    let is_idle =
        case.state.waits.task(shim.pid).is_some_and(|task| task.condition == Condition::Idle);
    let has_moved_on =
        retry.zip(container.exit_complete()).is_some_and(|(kill, exit)| kill.sent > exit.at);
    let is_proven = has_moved_on || (is_idle && !case.pressure.is_some_and(Pressure::has_backlog));
    diagnosis = diagnosis.proven_if(is_proven, shim.into()).forced_by(
        "Save its stacks to containerd's log with SIGUSR1. Then end it",
        format!("kill -KILL {}", shim.pid),
        "the pod's other containers, which end with it, and their exit codes",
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
        None if case.logged_signal_hangs() => format!("has not answered Kill for {title}"),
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
