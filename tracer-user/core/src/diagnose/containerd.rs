//! containerd itself does not do its part.

use super::{Case, Diagnosis, resume, start};
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::Process;

/// It is absent, is stopped, or does not read what its shim says.
pub fn stalled(case: &Case) -> Option<Diagnosis> {
    if case.state.unreadable {
        return None;
    }
    let unread = case.shim.map_or(0, |shim| shim.unread_replies);
    let (summary, remedy) = match &case.state.daemon {
        None => ("containerd is not running.".to_owned(), start("containerd")),
        Some(daemon) if daemon.stopped => (format!("{daemon} is stopped."), resume(daemon)),
        Some(daemon) if unread > 0 && case.step == StepName::Report => {
            (format!("{daemon} leaves the shim's answers unread."), restart(daemon))
        }
        Some(_) => return None,
    };
    let mut diagnosis = Diagnosis::new(Cause::DaemonStalled, summary, remedy);
    diagnosis.evidence.push(case.waiting_evidence());
    if unread > 0 {
        diagnosis.evidence.push(format!("{unread} bytes of the shim's replies are unread"));
    }
    Some(diagnosis)
}

/// It runs, and the next move is its own.
pub fn idle(case: &Case) -> Option<Diagnosis> {
    let (container, daemon, title) = (case.container?, case.state.daemon.as_ref()?, case.title());
    let has_asked = case.attempts().next().is_some();
    if !case.coverage.is_whole() || has_asked {
        return None;
    }
    let neglect = if case.step == StepName::Report {
        let age = case.age(container.exit.reported()?.at);
        format!("was told {age} ago that {title} had exited, and has not acted on it")
    } else {
        format!("knows that {title} has exited, but has not asked the shim to delete it")
    };
    let diagnosis =
        Diagnosis::new(Cause::DaemonStalled, format!("{daemon} {neglect}."), restart(daemon));
    Some(
        diagnosis
            .with(["the shim has answered every request".to_owned()])
            .by_elimination("every other known cause"),
    )
}

fn restart(daemon: &Process) -> String {
    format!(
        "Save its stacks with `kill -USR1 {}`, then restart it, which leaves the containers running: systemctl restart containerd",
        daemon.pid
    )
}
