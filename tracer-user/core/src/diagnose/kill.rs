//! Kill requests that send no signal.

use super::{Case, Diagnosis, UNNAMED, launch};
use crate::facts::{Container, Exchange, Run};
use crate::model::Pid;
use crate::model::answer::Culprit;
use crate::model::cause::{Cause, StepName};
use crate::model::daemon_log::Duty;
use crate::model::identity::short;
use crate::model::messages::Meaning;
use crate::model::names::file_name;
use crate::model::observation::{Method, Verb};
use crate::model::signals::signal_name;

pub const UPGRADE: &str = "Upgrade containerd and the runtime (gVisor needs containerd 2.0.6 or later), and check any wrapper around the runtime.";

pub fn missing_runtime(case: &Case) -> Option<Diagnosis> {
    let path = case.present?.missing_runtime.as_ref().filter(|_| case.worker.is_none())?;
    let diagnosis = lost_runtime(&format!("The runtime of {}", case.title()), path);
    Some(diagnosis.proven_if(case.has_own_error(), Culprit::file(path)).with(case.error_evidence()))
}

pub fn lost_runtime(whose: &str, path: &str) -> Diagnosis {
    Diagnosis::new(
        Cause::RuntimeKillError,
        format!("{whose} is missing: there is no {path}."),
        "Put the runtime back at that path, which a running container keeps. The next retry then ends the pod.",
    )
}

pub fn kill_error(case: &Case) -> Option<Diagnosis> {
    let error = case.error_text().filter(|error| !Meaning::TimedOut.is_in(error))?;
    let is_of_a_kill = match case.refusal() {
        Some((last, _)) => last.call.method != Method::Delete,
        None => Meaning::SignalFailed.is_in(error) || case.logged_failure(Duty::Signal).is_some(),
    };
    if !is_of_a_kill {
        return None;
    }
    let unstarted =
        case.shim.and_then(|shim| launch::failed(Cause::RuntimeKillError, &shim.process, error));
    let mut diagnosis = unstarted.unwrap_or(refused(case.container?, case.runtime(), error));
    if let Some(init) = case.living_init().filter(|_| Meaning::Forgotten.is_in(error)) {
        let advice = "The runtime has lost its record of the container, so no retry can succeed. Find out what cleans its state folder.";
        diagnosis = free_the_pod(diagnosis.advising(advice).proven(init.into()), init.pid);
    }
    Some(
        diagnosis
            .with(case.error_evidence())
            .with(case.no_signal_evidence())
            .with(case.runtime_evidence()),
    )
}

pub fn refused(container: &Container, runtime: &str, error: &str) -> Diagnosis {
    let (title, path) = (container.title(), container.identity().map_or("", |it| &it.runtime));
    let culprit = Culprit {
        path: path.starts_with('/').then(|| path.into()),
        ..Culprit::driver(file_name(path))
    };
    let line = error.lines().next().unwrap_or_default();
    if Meaning::Denied.is_in(error) {
        return Diagnosis::new(
            Cause::SignalDenied,
            format!("{runtime} is not allowed to signal {title}: {line}"),
            "Let the container's AppArmor or SELinux profile receive signals from the runtime. To see the denial: journalctl -k --grep 'DENIED|denied'",
        )
        .proven(culprit);
    }
    Diagnosis::new(
        Cause::RuntimeKillError,
        format!("{runtime} fails to signal {title}: {line}"),
        "Repair the runtime, the wrapper around it or the image's STOPSIGNAL, as the error says. The next retry then ends the pod.",
    )
    .proven(culprit)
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
    let finding = |failure: String| {
        let summary =
            format!("The shim answered Kill({signal}) for {title} with OK, but {failure}.");
        Diagnosis::new(Cause::KillMisdirected, summary, UPGRADE)
    };
    let diagnosis = match (case.living_init(), container.pid(), container.shim()) {
        (Some(init), _, _) => {
            let failure = format!("its process {init} got no signal{}", outside_its_cgroup(case));
            free_the_pod(finding(failure).proven(init.into()), init.pid)
        }
        // Where the node did not answer in time, the events still know the process.
        (None, Some(pid), _) if got_no_signal => {
            let diagnosis = finding(format!("its process with pid {pid} got no signal"));
            free_the_pod(diagnosis.proven(Culprit::process(UNNAMED, pid)), pid)
        }
        (None, _, Some(shim)) => {
            let name = case.shim.map_or("containerd-shim", |shim| &shim.process.name);
            finding("it was never acted on".into()).proven(Culprit::process(name, shim)).forced_by(
                "To free this pod now, end its shim",
                format!("kill -KILL {shim}"),
                "the exit codes of the pod's containers",
            )
        }
        (None, _, None) => finding("it was never acted on".into()),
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
    Some(diagnosis.with(evidence))
}

pub fn free_the_pod(diagnosis: Diagnosis, pid: Pid) -> Diagnosis {
    let loses = "whatever that process has not finished";
    diagnosis.forced_by("To free this pod now", format!("kill -KILL {pid}"), loses)
}

/// A runtime that kills through the cgroup misses a process that has been moved out of it.
fn outside_its_cgroup(case: &Case) -> &'static str {
    let has_left = case.present.is_some_and(|present| present.has_left_its_cgroup);
    if has_left { ": it lives outside its cgroup" } else { "" }
}

/// No call was seen, but SIGKILL is overdue, nothing has failed or hangs, and the container lives.
pub fn kill_without_effect(case: &Case) -> Option<Diagnosis> {
    let (container, present, title) = (case.container?, case.present?, case.title());
    if case.attempts().next().is_some() || case.worker.is_some() || case.coverage.is_whole() {
        return None;
    }
    let version = case.state.daemon_version.as_deref().unwrap_or_default();
    if container.is_virtualised() && loses_kills(case.runtime(), version) {
        let summary = format!(
            "SIGKILL has not ended {title}: containerd {version} is known to lose the kills of gVisor pods."
        );
        let mut diagnosis =
            Diagnosis::new(Cause::KillMisdirected, summary, UPGRADE).with(case.runtime_evidence());
        diagnosis.candidates = vec![Cause::KillMisdirected, Cause::RuntimeKillError];
        return Some(diagnosis.suspecting((&case.shim?.process).into()));
    }
    let (asked, init) = (container.stop.kill_request()?, case.living_init()?);
    let summary = format!(
        "containerd set out to kill {title} {} ago and has logged no error, but {init} got no signal{}.",
        case.age(asked.at),
        outside_its_cgroup(case)
    );
    let mut diagnosis =
        Diagnosis::new(Cause::KillMisdirected, summary, UPGRADE).with(case.runtime_evidence());
    if !present.has_left_its_cgroup {
        diagnosis = diagnosis.advising(
            "The shim's answer to the next retry will settle it. `termtrace why --wait` waits for that.",
        );
        diagnosis.candidates = vec![Cause::KillMisdirected, Cause::ShimUnresponsive];
    }
    Some(free_the_pod(diagnosis.proven_if(present.has_left_its_cgroup, init.into()), init.pid))
}

/// containerd 2.0 lost those of gVisor before 2.0.6.
pub fn loses_kills(runtime: &str, containerd_version: &str) -> bool {
    let Some(rest) = containerd_version.strip_prefix("2.0.") else { return false };
    let patch = rest.split(|digit: char| !digit.is_ascii_digit()).next().unwrap_or_default();
    runtime.contains("runsc") && patch.parse::<u32>().is_ok_and(|patch| patch < 6)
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
