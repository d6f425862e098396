//! CRI-O, conmon or the runtime that CRI-O runs does not do its part.

use super::case::describe_threads;
use super::{Case, Diagnosis, kill, resume, start};
use crate::facts::{Container, Run};
use crate::model::cause::Cause;
use crate::model::observation::{ExitStatus, Verb};

/// conmon's whole part is to reap the process, write the exit file and exit.
pub fn silent_conmon(case: &Case) -> Option<Diagnosis> {
    let (conmon, title) = (&case.shim?.process, case.title());
    let neglect = match case.init() {
        Some(init) => format!("has not reaped {init} of {title}"),
        None => format!("has reaped the process of {title}, but has not finished"),
    };
    let (summary, remedy) = if conmon.stopped {
        (format!("{conmon} is stopped, so it {neglect}."), resume(conmon))
    } else {
        let remedy = format!(
            "It syncs the container's log before it exits, so check that disk. Ending it loses the exit code: kill -KILL {}",
            conmon.pid
        );
        (format!("{conmon} {neglect}."), remedy)
    };
    Some(Diagnosis::new(Cause::ShimUnresponsive, summary, remedy).with(describe_threads(conmon)))
}

pub fn hung_runtime(case: &Case) -> Option<Diagnosis> {
    let runtime = case.slow_worker()?;
    let diagnosis = Diagnosis::new(
        Cause::ShimUnresponsive,
        format!(
            "CRI-O has waited {} for its child {} to signal {}.",
            case.age(runtime.started),
            runtime.process,
            case.title()
        ),
        format!(
            "Find what holds the child up. Ending it lets CRI-O go on to SIGKILL: kill {}",
            runtime.process.pid
        ),
    );
    Some(diagnosis.with(case.describe_helper(runtime)))
}

pub fn stalled(case: &Case) -> Option<Diagnosis> {
    let (summary, remedy) = match &case.state.daemon {
        None if !case.state.unreadable => ("CRI-O is not running.".to_owned(), start("crio")),
        Some(daemon) if daemon.stopped => (format!("{daemon} is stopped."), resume(daemon)),
        _ => return None,
    };
    Some(Diagnosis::new(Cause::DaemonStalled, summary, remedy).with([case.waiting_evidence()]))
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
        format!(
            "Upgrade the runtime, and check any wrapper around it. To free this pod now: kill -KILL {}",
            init.pid
        ),
    );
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

/// The runtime's words go only to CRI-O, so a denial cannot be told from another error.
fn failed_kill(title: &str, runtime: &str, run: &Run, status: ExitStatus) -> Diagnosis {
    let diagnosis = Diagnosis::new(
        Cause::RuntimeKillError,
        format!("{runtime} fails to signal {title}: its `kill` {status}."),
        "Repair the runtime, the wrapper around it or the security profile, as the error in CRI-O's log says: journalctl -u crio --grep 'kill.*failed'",
    );
    diagnosis.with([format!("{} (pid {}) {status}", run.program, run.pid)])
}
