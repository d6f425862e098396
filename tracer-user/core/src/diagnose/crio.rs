//! CRI-O, conmon or the runtime that CRI-O runs does not do its part.

use super::case::describe_threads;
use super::daemons::{self, Daemon};
use super::{Case, Diagnosis, kill, network};
use crate::facts::{Container, Coverage, Pod, Run};
use crate::model::SIGKILL;
use crate::model::answer::{Culprit, Quote};
use crate::model::cause::{Cause, StepName};
use crate::model::daemon_log::Duty;
use crate::model::evidence::PodState;
use crate::model::names::file_name;
use crate::model::observation::{ExitStatus, Verb};

/// conmon's whole part is to reap the process, write the exit file and exit.
pub fn silent_conmon(case: &Case) -> Option<Diagnosis> {
    let (conmon, title) = (&case.shim?.process, case.title());
    // conmon-rs lives on after its part, so only a zombie shows that it has not done it.
    if case.step == StepName::Delete && !case.init()?.zombie {
        return None;
    }
    let neglect = match case.init() {
        Some(init) => format!("has not reaped {init} of {title}"),
        None => format!("has reaped the process of {title}, but has not finished"),
    };
    let cause = Cause::ShimUnresponsive;
    let diagnosis = if conmon.stopped {
        let summary = format!("{conmon} is stopped, so it {neglect}.");
        daemons::stopped(case, conmon, cause, summary, "Find out who stopped it, then resume it")
    } else if let Some(chain) = case.chain_from(conmon.pid).filter(|chain| chain.ends_in_trouble())
    {
        chain.diagnosis(cause, format!("{conmon} {neglect}: it {}.", chain.story()), Vec::new())
    } else {
        let advice = "It syncs the container's log before it exits, so check that disk.";
        Diagnosis::new(cause, format!("{conmon} {neglect}."), advice).suspecting(conmon.into())
    };
    Some(diagnosis.with(describe_threads(conmon)))
}

pub fn hung_runtime(case: &Case) -> Option<Diagnosis> {
    let runtime = case.slow_worker()?;
    let (age, title) = (case.age(runtime.started), case.title());
    let task = match runtime.command.as_ref().map(|command| command.verb) {
        Some(Verb::State) => "tell the state of",
        Some(Verb::Delete) => "delete",
        _ => "signal",
    };
    let lead =
        format!("CRI-O has waited {age} for its child {} to {task} {title}", runtime.process);
    Some(case.follow(runtime, Cause::ShimUnresponsive, &lead))
}

pub fn stalled(case: &Case) -> Option<Diagnosis> {
    let diagnosis = match &case.state.daemon {
        None if !case.state.unreadable => {
            Daemon::Runtime.absent(case, "CRI-O is not running.".into())
        }
        Some(daemon) if daemon.stopped => {
            daemons::stopped_daemon(case, daemon, format!("{daemon} is stopped."))
        }
        _ => return None,
    };
    Some(diagnosis.with([case.waiting_evidence()]))
}

/// Only conmon writes the exit file that CRI-O waits for.
pub fn dead_conmon(case: &Case) -> Option<Diagnosis> {
    let container = case.container.filter(|_| case.is_unrecorded())?;
    let died_first = match container.shim() {
        Some(conmon) => {
            let times = case.pod.shim(conmon)?.exited().zip(container.exit.reapable());
            times.is_some_and(|(conmon, process)| conmon.at < process.at && process.exact)
        }
        // It was found alive with no conmon.
        None => container.pid().is_some(),
    };
    let summary = format!(
        "The conmon of {} ended before its container did, so nothing has told CRI-O of the exit.",
        case.title()
    );
    let advice = "CRI-O goes on by itself once it is asked to stop the container. \
                  Find out what ended conmon: look for the OOM killer in `journalctl -k`.";
    died_first.then(|| Diagnosis::new(Cause::ShimDied, summary, advice))
}

/// It runs, and still tells the kubelet that a container which has exited does too.
pub fn unrecorded_exit(case: &Case) -> Option<Diagnosis> {
    let daemon = case.state.daemon.as_ref().filter(|_| case.is_unrecorded())?;
    if let Some(blocked) = daemons::blocked(case, daemon, Cause::DaemonStalled) {
        return Some(blocked);
    }
    let summary = format!("{daemon} has not recorded the exit of {}.", case.title());
    let advice = format!(
        "Read {}. On SIGUSR1 it writes its stacks to a file in /tmp.",
        Daemon::Runtime.log(case)
    );
    let diagnosis = Diagnosis::new(Cause::DaemonStalled, summary, advice).suspecting(daemon.into());
    Some(diagnosis.by_elimination("a runtime that hangs, and a disk that is full or read-only"))
}

/// For a pod that has gone. CRI-O runs DEL once, and counts a failure as the network's end.
pub fn abandoned_network(pod: &Pod, evidence: Option<&PodState>) -> Option<Diagnosis> {
    // After a loss, a retry may have succeeded unseen.
    if !pod.runtime_kind().is_crio() || pod.coverage() >= Coverage::Lost {
        return None;
    }
    let run = pod.plugins.last()?;
    let (plugin, status) = (file_name(&run.program), run.failure()?);
    let (cause, how) = if network::was_killed(status) {
        (Cause::CniDelBlocked, "was killed in DEL, as its time had run out".into())
    } else {
        (Cause::CniDelError, format!("{status} in DEL"))
    };
    let mut diagnosis = Diagnosis::new(
        cause,
        format!(
            "The CNI plugin {plugin} {how}, and CRI-O did not try again. The pod has gone, but its network was never released."
        ),
        format!(
            "Repair {plugin}, and have the network's IPAM release the address of sandbox {}.",
            pod.sandbox().id
        ),
    );
    let log =
        evidence.iter().flat_map(|state| &state.log).filter(|it| it.about == pod.sandbox().id);
    let quote = log.rev().find_map(|entry| {
        Some(Quote {
            from: entry.from.as_str().into(),
            text: entry.failure_of(Duty::Network)?.to_string(),
        })
    });
    diagnosis.quotes.extend(quote);
    let diagnosis = diagnosis.proven(Culprit::driver(plugin).at(&run.program));
    Some(diagnosis.with([format!("{} (pid {}) {status}", run.program, run.pid)]))
}

pub fn kill_error(case: &Case) -> Option<Diagnosis> {
    let run = finished_kills(case.container?).next_back()?;
    let diagnosis = failed_kill(&case.title(), case.runtime(), run, run.failure()?);
    Some(diagnosis.with(case.no_signal_evidence()).with(case.runtime_evidence()))
}

pub fn kill_misdirected(case: &Case) -> Option<Diagnosis> {
    let (run, init) = (finished_kills(case.container?).next_back()?, case.living_init()?);
    // A SIGKILL that was sent would show in the process, whatever events were missed. The retries
    // come ever more slowly, so the last may be too recent for that.
    let is_old_sigkill = |run: &Run| {
        run.signal == Some(SIGKILL) && run.succeeded().is_some_and(|at| case.has_waited(at))
    };
    let is_proven = case.coverage.is_whole() || finished_kills(case.container?).any(is_old_sigkill);
    if !is_proven || run.failure().is_some() {
        return None;
    }
    let diagnosis = Diagnosis::new(
        Cause::KillMisdirected,
        format!("The runtime's `kill` for {} succeeded, but {init} got no signal.", case.title()),
        "Upgrade the runtime, and check any wrapper around it.",
    );
    let diagnosis = kill::free_the_pod(diagnosis.proven(init.into()), init.pid);
    Some(diagnosis.with([kill::sent_no_signal(run)]).with(case.runtime_evidence()))
}

/// For a container that SIGKILL ended, after the runtime had failed to send the stop signal.
pub fn failed_stop_signal(container: &Container) -> Option<Diagnosis> {
    let run = finished_kills(container).next()?;
    Some(failed_kill(&container.title(), "The runtime", run, run.failure()?))
}

fn finished_kills(container: &Container) -> impl DoubleEndedIterator<Item = &Run> {
    container.runs.iter().filter(|run| run.verb == Some(Verb::Kill) && run.ended.is_some())
}

/// The exit status is all that the events show, and it is the same for a denial as for another error.
fn failed_kill(title: &str, runtime: &str, run: &Run, status: ExitStatus) -> Diagnosis {
    let diagnosis = Diagnosis::new(
        Cause::RuntimeKillError,
        format!("{runtime} fails to signal {title}: its `kill` {status}."),
        "Repair the runtime, the wrapper around it or the security profile, as the error in CRI-O's log says.",
    );
    let culprit = Culprit::driver(file_name(&run.program)).at(&run.program);
    diagnosis.proven(culprit).with([format!("{} (pid {}) {status}", run.program, run.pid)])
}
