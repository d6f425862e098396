//! Why a container had to be killed.

use super::{Diagnosis, UNNAMED, crio, grace, kill};
use crate::facts::{Container, Coverage, Pod};
use crate::model::answer::Culprit;
use crate::model::api::Hook;
use crate::model::cause::Cause;
use crate::model::runtime::RuntimeKind;
use crate::model::signals::signal_name;
use crate::model::time::{Nanos, human};

pub const PRESTOP_ADVICE: &str =
    "Bound the hook, so that it ends well within terminationGracePeriodSeconds.";

pub fn forced(pod: &Pod, container: &Container) -> Diagnosis {
    let killed = container.stop.kill_request().map_or(0, |kill| kill.at);
    let grace = human(container.stop.signalled().map_or(0, |sent| killed.saturating_sub(sent.at)));
    let lead = format!("SIGKILL ended {} after {grace} of grace", container.title());
    // Its processes have gone, and what they waited for may have too.
    let looked = grace::holdup(pod, container, &lead).map(Diagnosis::for_the_past);
    let Some((_, signal)) = container.stop.signal() else {
        return looked.unwrap_or_else(|| without_a_signal(container, pod.coverage()));
    };

    let name = signal_name(signal.signal);
    let process = format!("The first process of {} (pid {})", container.title(), signal.pid);
    let finding = |cause, summary, advice| {
        let graph = container.last_look_in_grace().map(|(_, graph)| graph);
        let own_name =
            graph.and_then(|graph| graph.task(signal.pid)).map_or(UNNAMED, |task| &task.name);
        Diagnosis::new(cause, summary, advice).proven(Culprit::process(own_name, signal.pid))
    };
    let diagnosis = match (grace::why_unhandled(container, signal), looked) {
        (None, Some(looked)) => looked,
        (Some(_), Some(looked)) if grace::is_about_being_held(&looked) => looked,
        (Some(reason), _) => finding(
            Cause::StopSignalUnhandled,
            format!("{process} {reason}, so {name} did nothing and it was killed after {grace}."),
            grace::unhandled_advice(&name),
        ),
        (None, None) => {
            let summary = format!(
                "{process} took {name}, but was still running after {grace} and was killed."
            );
            let diagnosis = finding(Cause::ShutdownOverrun, summary, grace::OVERRUN_ADVICE.into());
            // With no look at its processes, it may as well have waited for another.
            diagnosis.suspecting(Culprit::process(UNNAMED, signal.pid))
        }
    };
    diagnosis.with([
        format!("{} (pid {}) sent {name} to pid {}", signal.sender_name, signal.sender, signal.pid),
        format!("SIGKILL was asked for {grace} later"),
    ])
}

/// A shutdown or a hook that was merely too slow may have been in time for the pod's own grace.
pub fn minding_a_cut_grace(pod: &Pod, diagnosis: Diagnosis) -> Diagnosis {
    let was_too_slow = matches!(diagnosis.cause, Cause::ShutdownOverrun | Cause::PrestopHang);
    if !was_too_slow || !pod.grace_was_cut() {
        return diagnosis;
    }
    diagnosis.advising("Delete the pod without --force, which leaves it only 2 s of its grace.")
}

/// What a container that is within its grace waits for now.
pub fn in_grace(pod: &Pod, container: &Container) -> Option<Diagnosis> {
    let lead = format!("The grace of {} is running", container.title());
    grace::holdup(pod, container, &lead).map(Diagnosis::without_force)
}

/// containerd kills the containers of a shim that has died, whatever is left of their grace.
pub fn shim_died(pod: &Pod, container: &Container) -> Option<Diagnosis> {
    let (pid, signalled) = (container.shim()?, container.stop.signalled()?);
    let died = pod.shim(pid)?.exited().filter(|died| died.exact && died.at > signalled.at)?;
    let killed = container.stop.killed().filter(|killed| killed.at >= died.at)?;
    if container.was_forced() || !container.was_alive_at(killed) {
        return None;
    }
    let diagnosis = Diagnosis::new(
        Cause::ShimDied,
        format!(
            "The shim of {} (pid {pid}) died {} into the grace, and the container was killed in the clean-up after it.",
            container.title(),
            human(died.at - signalled.at)
        ),
        "Find out what ended the shim: the OOM killer and a crash both show in the node's logs.",
    );
    Some(diagnosis.proven(Culprit::process("containerd-shim", pid)))
}

pub fn prestop_hang(container: &Container, hook: Hook, took: Nanos) -> Diagnosis {
    let end = if container.was_forced() {
        "then had 2 s to take its stop signal, and was killed"
    } else {
        "then had 2 s to take its stop signal, and exited"
    };
    Diagnosis::new(
        Cause::PrestopHang,
        format!(
            "The preStop hook ({hook}) of {} was still running after {}, when the grace ran out.",
            container.title(),
            human(took)
        ),
        PRESTOP_ADVICE,
    )
    .proven(Culprit::object("preStop"))
    .with(["no stop signal was sent while the hook ran".to_owned(), format!("the container {end}")])
}

fn without_a_signal(container: &Container, coverage: Coverage) -> Diagnosis {
    if container.runtime_kind() == RuntimeKind::CriO
        && let Some(diagnosis) = crio::failed_stop_signal(container)
    {
        return diagnosis;
    }
    let title = container.title();
    let unknown = |summary, remedy: &str| Diagnosis::new(Cause::Unknown, summary, remedy);
    let request = container.calls.iter().find(|call| call.is_stop() && !call.is_forced_stop());
    let Some(request) = request else {
        if container.coverage().is_whole() {
            let summary =
                format!("No stop signal came before {title} was killed: it was given no grace.");
            return unknown(summary, "Give the pod a grace period, if it needs one.");
        }
        let summary = format!(
            "No stop signal was seen before {title} was killed: it came before tracing, its event was lost, or there was no grace."
        );
        return unknown(summary, "Trace the next teardown from its start.");
    };
    if container.is_hidden_from_probes() {
        return unknown(
            format!(
                "The grace of {title} ran out. It runs behind another kernel, so the host cannot see whether it took the signal."
            ),
            "Check that the application handles its stop signal and finishes within terminationGracePeriodSeconds.",
        );
    }
    if let Some(error) = &request.error {
        return kill::refused(container, "The runtime", &error.text)
            .with([format!("Kill failed: {}", error.text)]);
    }
    if coverage.is_whole() && request.answered.is_some() {
        let summary = format!(
            "The shim answered Kill for {title} with OK, but no stop signal was sent, and SIGKILL ended it."
        );
        return Diagnosis::new(Cause::KillMisdirected, summary, kill::UPGRADE);
    }
    unknown(
        format!("The stop signal for {title} was asked for but not seen, and SIGKILL ended it."),
        "Trace another teardown of this workload.",
    )
}
