//! Why a container had to be killed.

use super::Diagnosis;
use crate::model::api::Hook;
use crate::model::cause::Cause;
use crate::model::observation::{Handler, Signal, signal_name};
use crate::model::time::{Nanos, human};
use crate::teardown::facts::Container;

pub fn forced(container: &Container, events_complete: bool) -> Diagnosis {
    let title = container.title();
    let Some((sent, signal)) = container.stop_signal() else {
        return super::crio::failed_stop_signal(container)
            .unwrap_or_else(|| without_a_signal(container, events_complete));
    };
    let name = signal_name(signal.signal);
    let grace = human(container.force.map_or(0, |force| force.at.saturating_sub(sent)));
    let sending =
        format!("{} (pid {}) sent {name} to pid {}", signal.sender_name, signal.sender, signal.pid);
    let evidence = [sending, format!("SIGKILL was asked for {grace} later")];
    match why_unhandled(container, signal) {
        Some(reason) => Diagnosis::new(
            Cause::StopSignalUnhandled,
            format!("The first process of {title} (pid {}) {reason}, so {name} did nothing and it was killed after {grace}.", signal.pid),
            format!("Handle {name} in the application, `exec` it from its entrypoint script, or run it under an init such as tini."),
        ),
        None => Diagnosis::new(
            Cause::ShutdownOverrun,
            format!("The first process of {title} (pid {}) took {name}, but was still running after {grace} and was killed.", signal.pid),
            "Make its shutdown finish sooner, or raise terminationGracePeriodSeconds.".into(),
        ),
    }
    .with(evidence)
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
        "Bound the hook, so that it ends well within terminationGracePeriodSeconds.".into(),
    )
    .with(["no stop signal was sent while the hook ran".to_owned(), format!("the container {end}")])
}

fn why_unhandled(container: &Container, signal: &Signal) -> Option<&'static str> {
    let still_pending =
        container.pending_when_killed >> (signal.signal.wrapping_sub(1) % 64) & 1 == 1;
    match (container.delivered, signal.discarded, signal.handler) {
        (Some(Handler::Caught), _, _) => None,
        (Some(Handler::Ignored), _, _) | (None, true, Handler::Ignored) => {
            Some("ignores the signal")
        }
        (Some(Handler::Default), _, _) | (None, true, _) => Some("is PID 1 and has no handler"),
        // `sigwait` and `signalfd` take a signal with no delivery, but then it is no longer pending.
        (None, false, _) if still_pending && signal.blocked => {
            Some("blocks the signal and never read it")
        }
        (None, false, _) if still_pending => {
            Some("was stopped, frozen or blocked, and never took the signal")
        }
        (None, false, _) => None,
    }
}

fn without_a_signal(container: &Container, events_complete: bool) -> Diagnosis {
    let title = container.title();
    let unknown = |summary, remedy: &str| Diagnosis::new(Cause::Unknown, summary, remedy.into());
    let request = container
        .exchanges
        .iter()
        .find(|exchange| exchange.is_stop() && !exchange.is_forced_stop());
    match request {
        None if container.unwatched_past => unknown(
            format!(
                "No stop signal was seen before {title} was killed: it came before tracing, its event was lost, or there was no grace."
            ),
            "Trace the next teardown from its start.",
        ),
        None => unknown(
            format!("No stop signal came before {title} was killed: it was given no grace."),
            "Give the pod a grace period, if it needs one.",
        ),
        Some(_) if container.is_opaque() => unknown(
            format!(
                "The grace of {title} ran out. It runs behind another kernel, so the host cannot see whether it took the signal."
            ),
            "Check that the application handles its stop signal and finishes within terminationGracePeriodSeconds.",
        ),
        Some(request) => match &request.error {
            Some(error) => super::kill::refused(&title, "The runtime", &error.text)
                .with([format!("Kill failed: {}", error.text)]),
            None if events_complete && request.answered.is_some() => Diagnosis::new(
                Cause::KillMisdirected,
                format!(
                    "The shim answered Kill for {title} with OK, but no stop signal was sent, and SIGKILL ended it."
                ),
                super::kill::UPGRADE.into(),
            ),
            None => unknown(
                format!(
                    "The stop signal for {title} was asked for but not seen, and SIGKILL ended it."
                ),
                "Trace another teardown of this workload.",
            ),
        },
    }
}
