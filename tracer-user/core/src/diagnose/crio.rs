//! CRI-O, conmon or the runtime that CRI-O runs does not do its part.

use super::case::describe_threads;
use super::daemons::{self, Daemon};
use super::{Case, Diagnosis, kill};
use crate::facts::{Container, Run};
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::names::file_name;
use crate::model::observation::{ExitStatus, Verb};

/// conmon's whole part is to reap the process, write the exit file and exit.
pub fn silent_conmon(case: &Case) -> Option<Diagnosis> {
    let (conmon, title) = (&case.shim?.process, case.title());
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
    let lead =
        format!("CRI-O has waited {age} for its child {} to signal {title}", runtime.process);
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

pub fn kill_error(case: &Case) -> Option<Diagnosis> {
    let run = finished_kills(case.container?).next_back()?;
    let diagnosis = failed_kill(&case.title(), case.runtime(), run, run.failure()?);
    Some(diagnosis.with(case.no_signal_evidence()).with(case.runtime_evidence()))
}

pub fn kill_misdirected(case: &Case) -> Option<Diagnosis> {
    let (run, init) = (finished_kills(case.container?).next_back()?, case.living_init()?);
    if !case.coverage.is_whole() || run.failure().is_some() {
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
