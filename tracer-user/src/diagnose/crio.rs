//! CRI-O, conmon or the runtime that CRI-O runs does not do its part.

use super::{Case, Diagnosis, Rule, delete, network, tasks};
use crate::model::cause::{Cause, StepName::*};
use crate::model::observation::{ExitStatus, Verb};
use crate::teardown::facts::{Container, Run};

/// In place of the rules for containerd, and in the same order.
pub const RULES: &[Rule] = &[
    tasks::frozen_cgroup,
    tasks::uninterruptible_task,
    tasks::unreaped_zombie,
    silent_conmon,
    delete::cgroup_busy,
    network::cni_del_blocked,
    hung_runtime,
    stalled_crio,
    kill_error,
    kill_misdirected,
];

fn finished_kills(container: &Container) -> impl DoubleEndedIterator<Item = &Run> {
    container.runs.iter().filter(|run| run.verb == Some(Verb::Kill) && run.ended.is_some())
}

fn hung_runtime(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal])?;
    let runtime = case.worker.filter(|runtime| case.has_waited(runtime.started))?;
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

fn kill_error(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal])?;
    let run = finished_kills(case.container?).next_back()?;
    let alive = case.init().filter(|init| !init.dying);
    let alive = alive.map(|init| format!("{init} is alive, and no signal was generated for it"));
    let diagnosis = refused(&case.title(), &case.runtime(), run, run.failure()?);
    Some(diagnosis.with(alive).with(case.runtime_evidence()))
}

/// For a container that SIGKILL ended, after the runtime had failed to send the stop signal.
pub fn failed_stop_signal(container: &Container) -> Option<Diagnosis> {
    let run = finished_kills(container).next().filter(|_| container.is_crios())?;
    Some(refused(&container.title(), "The runtime", run, run.failure()?))
}

/// The runtime's words go only to CRI-O, so a denial cannot be told from another error.
fn refused(title: &str, runtime: &str, run: &Run, status: ExitStatus) -> Diagnosis {
    let diagnosis = Diagnosis::new(
        Cause::RuntimeKillError,
        format!("{runtime} fails to signal {title}: its `kill` {status}."),
        "Repair the runtime, the wrapper around it or the security profile, as the error in CRI-O's log says: journalctl -u crio --grep 'kill.*failed'".into(),
    );
    diagnosis.with([format!("{} (pid {}) {status}", run.program, run.pid)])
}

fn kill_misdirected(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal])?;
    let run = finished_kills(case.container?).next_back().filter(|_| case.events_complete)?;
    let init = case.init().filter(|init| !init.dying && run.failure().is_none())?;
    let diagnosis = Diagnosis::new(
        Cause::KillMisdirected,
        format!("The runtime's `kill` for {} succeeded, but {init} got no signal.", case.title()),
        format!(
            "Upgrade the runtime, and check any wrapper around it. To free this pod now: kill -KILL {}",
            init.pid
        ),
    );
    let ran = format!("{} ran as pid {} and sent no signal to the container", run.program, run.pid);
    Some(diagnosis.with([ran]).with(case.runtime_evidence()))
}

/// conmon's whole part is to reap the process, write the exit file and exit.
fn silent_conmon(case: &Case) -> Option<Diagnosis> {
    case.at(&[Report])?;
    let (conmon, title) = (&case.shim?.process, case.title());
    let neglect = match case.init() {
        Some(init) => format!("has not reaped {init} of {title}"),
        None => format!("has reaped the process of {title}, but has not finished"),
    };
    let (summary, remedy) = match conmon.stopped {
        true => (
            format!("{conmon} is stopped, so it {neglect}."),
            format!("Find out who stopped it, then resume it: kill -CONT {}", conmon.pid),
        ),
        false => (
            format!("{conmon} {neglect}."),
            format!(
                "It syncs the container's log before it exits, so check that disk. Ending it loses the exit code: kill -KILL {}",
                conmon.pid
            ),
        ),
    };
    let threads = conmon.threads.iter().map(|thread| super::case::describe_thread(conmon, thread));
    Some(Diagnosis::new(Cause::ShimUnresponsive, summary, remedy).with(threads))
}

fn stalled_crio(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal, Grace, Network])?;
    let (summary, remedy) = match &case.state.daemon {
        None if !case.state.unreadable => (
            "CRI-O is not running.".to_owned(),
            "Find out why it stopped, and start it: systemctl start crio".to_owned(),
        ),
        Some(daemon) if daemon.stopped => (
            format!("{daemon} is stopped."),
            format!("Find out who stopped it, then resume it: kill -CONT {}", daemon.pid),
        ),
        _ => return None,
    };
    let waits = format!("the {} step of {} waits for it", case.step, case.title());
    Some(Diagnosis::new(Cause::DaemonStalled, summary, remedy).with([waits]))
}
