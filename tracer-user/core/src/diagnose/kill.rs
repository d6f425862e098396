//! Kill requests that send no signal.

use super::{Case, Diagnosis};
use crate::facts::{Exchange, Run};
use crate::model::Pid;
use crate::model::cause::{Cause, StepName};
use crate::model::identity::short;
use crate::model::messages::Meaning;
use crate::model::observation::{Method, Verb, signal_name};

pub const UPGRADE: &str = "Upgrade containerd and the runtime (gVisor needs containerd 2.0.6 or later), and check any wrapper around the runtime.";

pub fn kill_error(case: &Case) -> Option<Diagnosis> {
    let error = case.error_text()?;
    let is_of_a_kill = match case.refusal() {
        Some((last, _)) => last.call.method != Method::Delete,
        None => Meaning::SignalFailed.is_in(error),
    };
    if !is_of_a_kill {
        return None;
    }
    let diagnosis = refused(&case.title(), case.runtime(), error);
    Some(
        diagnosis
            .with(case.error_evidence())
            .with(case.no_signal_evidence())
            .with(case.runtime_evidence()),
    )
}

pub fn refused(title: &str, runtime: &str, error: &str) -> Diagnosis {
    let line = error.lines().next().unwrap_or_default();
    if Meaning::Denied.is_in(error) {
        return Diagnosis::new(
            Cause::SignalDenied,
            format!("{runtime} is not allowed to signal {title}: {line}"),
            "Let the container's AppArmor or SELinux profile receive signals from the runtime. To see the denial: journalctl -k --grep 'DENIED|denied'",
        );
    }
    Diagnosis::new(
        Cause::RuntimeKillError,
        format!("{runtime} fails to signal {title}: {line}"),
        "Repair the runtime, the wrapper around it or the image's STOPSIGNAL, as the error says. The next retry then ends the pod.",
    )
}

/// The shim answers Kill with OK, and nothing is signalled.
pub fn kill_misdirected(case: &Case) -> Option<Diagnosis> {
    let (container, kill) = (case.container?, case.last_answered()?);
    let answered = kill.succeeded()?;
    let got_no_signal = got_no_signal(case, kill);
    // Behind another kernel no signal is normal, and only the shim's own confusion tells.
    let mistaken_for = container.calls.answered_for().filter(|_| container.exit_begun().is_none());
    if !got_no_signal && mistaken_for.is_none() {
        return None;
    }

    let (title, signal) = (case.title(), signal_name(kill.call.signal));
    let of_process = |name: String, pid: Pid| {
        let remedy = format!("{UPGRADE} To free this pod now: kill -KILL {pid}");
        (format!("its process {name} got no signal"), remedy)
    };
    let (failure, remedy) = match (case.living_init(), container.pid(), container.shim()) {
        (Some(init), _, _) => of_process(init.to_string(), init.pid),
        // Where the node did not answer in time, the events still know the process.
        (None, Some(pid), _) if got_no_signal => of_process(format!("with pid {pid}"), pid),
        (None, _, Some(shim)) => (
            "it was never acted on".into(),
            format!("{UPGRADE} To free this pod now, end its shim: kill -KILL {shim}"),
        ),
        (None, _, None) => ("it was never acted on".into(), UPGRADE.into()),
    };

    let is_for_it =
        |run: &&Run| run.verb == Some(Verb::Kill) && run.started + case.patience >= kill.sent;
    let mut evidence = vec![
        format!("Kill({signal}) was answered OK {} ago", case.age(answered)),
        container
            .runs
            .iter()
            .rfind(is_for_it)
            .map_or("no runtime ran for it".into(), sent_no_signal),
    ];
    if let Some(other) = mistaken_for {
        evidence
            .push(format!("State, asked about {title}, answered for container {}", short(other)));
    }
    evidence.extend(case.runtime_evidence());
    let summary = format!("The shim answered Kill({signal}) for {title} with OK, but {failure}.");
    Some(Diagnosis::new(Cause::KillMisdirected, summary, remedy).with(evidence))
}

/// Whether it is proven that this Kill sent nothing to the container's process.
fn got_no_signal(case: &Case, kill: &Exchange) -> bool {
    let is_visible = case.container.is_some_and(|container| !container.is_hidden_from_probes());
    if case.step != StepName::Signal || !is_visible {
        return false;
    }
    let is_alive = case.living_init().is_some();
    if case.coverage.is_whole() {
        return is_alive || case.state.unreadable;
    }
    // A SIGKILL that was sent would show in the process, whatever events were lost.
    is_alive && kill.is_forced_stop() && case.has_waited(kill.sent)
}

pub fn sent_no_signal(run: &Run) -> String {
    format!("{} ran as pid {} and sent no signal to the container", run.program, run.pid)
}
