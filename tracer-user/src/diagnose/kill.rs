//! Kill requests that send no signal.

use super::{Case, Diagnosis};
use crate::model::cause::{Cause, StepName::*};
use crate::model::identity::short;
use crate::model::observation::{Method, Verb, signal_name};

pub const UPGRADE: &str = "Upgrade containerd and the runtime (gVisor needs containerd 2.0.6 or later), and check any wrapper around the runtime.";

pub fn kill_error(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal, Delete])?;
    let is_of_kill = match case.refusal() {
        Some((exchange, _)) => exchange.call.method != Method::Delete,
        None => case.error_text()?.contains("unable to signal"),
    };
    is_of_kill.then_some(())?;
    let alive = case
        .init()
        .filter(|init| !init.dying)
        .map(|init| format!("{init} is alive, and no signal was generated for it"));
    Some(
        refused(&case.title(), &case.runtime(), case.error_text()?)
            .with(case.error_evidence())
            .with(alive)
            .with(case.runtime_evidence()),
    )
}

pub fn refused(title: &str, runtime: &str, error: &str) -> Diagnosis {
    let lowercase = error.to_lowercase();
    let line = error.lines().next().unwrap_or_default();
    if ["operation not permitted", "permission denied", "eperm", "eacces"]
        .iter()
        .any(|phrase| lowercase.contains(phrase))
    {
        return Diagnosis::new(
            Cause::SignalDenied,
            format!("{runtime} is not allowed to signal {title}: {line}"),
            "Let the container's AppArmor or SELinux profile receive signals from the runtime. To see the denial: journalctl -k --grep 'DENIED|denied'".into(),
        );
    }
    Diagnosis::new(
        Cause::RuntimeKillError,
        format!("{runtime} fails to signal {title}: {line}"),
        "Repair the runtime, the wrapper around it or the image's STOPSIGNAL, as the error says. The next retry then ends the pod.".into(),
    )
}

pub fn kill_misdirected(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal, Exit])?;
    let container = case.container?;
    let answered = case
        .attempts()
        .rfind(|exchange| exchange.answered.is_some())
        .filter(|exchange| exchange.error.is_none())?;
    let alive = case.init().filter(|init| !init.dying);
    // A SIGKILL that was sent would show in the process, whatever events were lost.
    let is_proven = case.events_complete
        || (answered.is_forced_stop() && alive.is_some() && case.has_waited(answered.sent));
    let no_signal = case.step == Signal
        && is_proven
        && !container.is_opaque()
        && (alive.is_some() || case.state.unreadable);
    // Behind another kernel no signal is normal, and only the shim's own confusion tells.
    let confused = container.answered_for.as_ref().filter(|_| container.exit_begun().is_none());
    (no_signal || confused.is_some()).then_some(())?;

    let (title, signal) = (case.title(), signal_name(answered.call.signal));
    let run = container
        .runs
        .iter()
        .rfind(|run| run.verb == Some(Verb::Kill) && run.started + case.patience >= answered.sent);
    let evidence = [
        Some(format!("Kill({signal}) was answered OK {} ago", case.age(answered.answered?))),
        Some(run.map_or("no runtime ran for it".into(), |run| {
            format!("{} ran as pid {} and sent no signal to the container", run.program, run.pid)
        })),
        confused.map(|other| {
            format!("State, asked about {title}, answered for container {}", short(other))
        }),
        case.runtime_evidence(),
    ];
    // Where the node did not answer in time, the events still know the process.
    let process = alive.map(|init| (init.to_string(), init.pid)).or_else(|| {
        container.pid.filter(|_| no_signal).map(|pid| (format!("with pid {pid}"), pid))
    });
    let (target, remedy) = match process {
        Some((name, pid)) => (
            format!("its process {name} got no signal"),
            format!("{UPGRADE} To free this pod now: kill -KILL {pid}"),
        ),
        None => {
            let shim = container.shim.map_or(String::new(), |pid| {
                format!(" To free this pod now, end its shim: kill -KILL {pid}")
            });
            ("it was never acted on".into(), format!("{UPGRADE}{shim}"))
        }
    };
    let summary = format!("The shim answered Kill({signal}) for {title} with OK, but {target}.");
    Some(
        Diagnosis::new(Cause::KillMisdirected, summary, remedy)
            .with(evidence.into_iter().flatten()),
    )
}
