//! What keeps a container alive after its stop signal, from the last look at its processes.

use super::Diagnosis;
use super::chain::{Chain, End, Walk};
use crate::facts::{Container, Pod, casualties};
use crate::model::Pid;
use crate::model::cause::Cause;
use crate::model::observation::{Handler, Signal};
use crate::model::signals::signal_name;
use crate::model::waits::{Condition, Effect, Role, Task, WaitKind};

/// A finding about a grace, whose summary is `lead`, a colon and what the processes do.
pub fn holdup(pod: &Pod, container: &Container, lead: &str) -> Option<Diagnosis> {
    let (read_at, graph) = container.last_look_in_grace()?;
    let walk = Walk::new(graph, pod, container.stop.signalled()?.at, read_at);
    explain(container, &walk, lead, |worker| casualties::was_never_signalled(container, worker))
}

/// The same from any reading of its processes. That cannot show whether a worker with a handler has
/// had the signal, so `was_never_signalled` says it.
pub fn explain(
    container: &Container,
    walk: &Walk,
    lead: &str,
    was_never_signalled: impl Fn(Pid) -> bool,
) -> Option<Diagnosis> {
    let graph = walk.graph();
    let signal = container.stop.signal_number();
    let chain = walk.from(container.pid()?)?;
    let (init, name) = (chain.hops()[0].task, signal_name(signal));
    let took_it =
        container.stop.signal().is_some_and(|(_, sent)| why_unhandled(container, sent).is_none());
    let finding = |chain: &Chain, cause| {
        let first = chain.hops()[0].task;
        chain.diagnosis(cause, format!("{lead}: {first} {}.", chain.story()), Vec::new())
    };

    if matches!(init.condition, Condition::Frozen(_)) {
        return Some(finding(&chain, Cause::FrozenCgroup));
    }
    if init.tracer().is_some() {
        return Some(finding(&chain, Cause::DebuggerAttached));
    }
    if init.condition == Condition::Stopped {
        return Some(finding(&chain, Cause::StopSignalUnhandled));
    }
    let is_member = |task: &Task| task.role == init.role && matches!(task.role, Role::Workload(_));
    if let Some(crashed) =
        graph.tasks.iter().find(|it| is_member(it) && it.condition == Condition::DumpingCore)
    {
        let is_on_chain = chain.last().task.pid == crashed.pid;
        let chain = if is_on_chain { chain } else { walk.from(crashed.pid)? };
        return Some(finding(&chain, Cause::ShutdownCrash).advising(CRASH_ADVICE));
    }

    // One that is at work may have been told to stop in another way, such as through a socket.
    let is_only_waiting = !chain.ends_in_trouble()
        && matches!(chain.last().task.condition, Condition::Idle | Condition::Asleep(_));
    // Each parent that took the signal owes it to the child that it waits for. One that was started
    // afterwards is a part of the shutdown.
    for (index, hop) in chain.hops().iter().enumerate() {
        let task = hop.task;
        let is_child =
            index > 0 && chain.hops()[index - 1].wait.is_some_and(|it| it.kind == WaitKind::Child);
        let is_owed_it = is_child && is_member(task) && !walk.is_new(task);
        if (index > 0 && !is_owed_it) || task.is_exiting {
            break;
        }
        // A handler may put the default back or ignore further signals, so the probes know best.
        if index == 0 && took_it {
            continue;
        }
        let effect = task.signals.effect_of(signal);
        let was_passed_over = index > 0 && is_only_waiting && was_never_signalled(task.pid);
        let Miss { cause, state, fate, advice } = match effect {
            Effect::Handled if !was_passed_over => continue,
            Effect::Pending => continue,
            Effect::Fatal if index == 0 => return None,
            _ => Miss::of(effect, &task.name, &name),
        };
        let line = chain.clone().up_to(index);
        let parents: String = line.hops()[1..]
            .iter()
            .map(|hop| format!("waits for its child {}, which ", hop.task))
            .collect();
        let mut diagnosis =
            Diagnosis::new(cause, format!("{lead}: {init} {parents}{fate}."), advice);
        diagnosis.chain = line.links();
        if let Some(last) = diagnosis.chain.last_mut() {
            last.state = Some(state.into());
        }
        if effect == Effect::Handled {
            diagnosis.candidates = vec![Cause::StopSignalNotForwarded, Cause::ShutdownOverrun];
            return Some(diagnosis.suspecting(task.into()));
        }
        let is_awaited =
            chain.is_sure || graph.tasks.iter().filter(|it| is_member(it)).count() == index + 1;
        return Some(diagnosis.proven_if(is_awaited, task.into()));
    }

    // Node's own handler puts the default back and raises the signal again, to no effect in PID 1.
    let is_at_rest = chain.hops().len() == 1 && init.condition == Condition::Idle;
    if is_at_rest && init.signals.effect_of(signal) == Effect::Dropped {
        let summary = format!(
            "{lead}: {init} took {name} and went back to the default for it, which does nothing in PID 1."
        );
        let mut diagnosis =
            Diagnosis::new(Cause::StopSignalUnhandled, summary, unhandled_advice(&name));
        diagnosis.chain = chain.links();
        // A handler that runs only once, and then drains, looks the same.
        diagnosis.candidates = vec![Cause::StopSignalUnhandled, Cause::ShutdownOverrun];
        return Some(diagnosis.suspecting(init.into()));
    }

    let took = if took_it { format!("took {name}, and ") } else { String::new() };
    let summary = format!("{lead}: {init} {took}{}.", chain.story());
    let diagnosis = chain.diagnosis(Cause::ShutdownOverrun, summary, Vec::new());
    let is_only_slow = chain.hops().iter().all(|hop| is_member(hop.task))
        && chain.end != End::Wait
        && !chain.ends_in_trouble();
    Some(if is_only_slow { diagnosis.for_the_past().advising(OVERRUN_ADVICE) } else { diagnosis })
}

/// How a stop signal fails to end a process.
pub struct Miss {
    pub cause: Cause,
    /// For the process's link in a chain.
    pub state: &'static str,
    /// The end of a sentence about the process.
    pub fate: String,
    pub advice: String,
}

impl Miss {
    /// A process that would have acted on the signal can only have been passed over.
    pub fn of(effect: Effect, process: &str, signal: &str) -> Self {
        let unhandled = |fate, advice| Self {
            cause: Cause::StopSignalUnhandled,
            state: "ignores-signal",
            fate,
            advice,
        };
        match effect {
            Effect::Ignored => {
                unhandled(format!("ignores {signal}"), format!("Have {process} handle {signal}."))
            }
            Effect::Dropped => unhandled(
                format!("is PID 1 and has no handler for {signal}"),
                unhandled_advice(signal),
            ),
            Effect::Fatal | Effect::Handled | Effect::Pending => Self {
                cause: Cause::StopSignalNotForwarded,
                state: "not-signalled",
                fate: format!("never got {signal}"),
                advice: format!(
                    "Pass {signal} on to {process}, or `exec` it. A shell runs a trap only once its foreground child has ended, so start that with `&` and `wait` for it."
                ),
            },
        }
    }
}

/// `None` if the process took the signal.
pub fn why_unhandled(container: &Container, signal: &Signal) -> Option<&'static str> {
    let handler = match container.stop.delivered() {
        Some(handler) => handler,
        // The kernel discards at once a signal that it knows would have no effect.
        None if signal.discarded && signal.handler == Handler::Ignored => Handler::Ignored,
        None if signal.discarded => Handler::Default,
        // `sigwait` and `signalfd` take a signal with no delivery, but then it is no longer pending.
        None if !container.stop.was_pending_when_killed(signal.signal) => return None,
        None if signal.blocked => return Some("blocks the signal and never read it"),
        None => return Some("was stopped, frozen or blocked, and never took the signal"),
    };
    match handler {
        Handler::Caught => None,
        Handler::Ignored => Some("ignores the signal"),
        Handler::Default => Some("is PID 1 and has no handler"),
    }
}

/// Whether something outside keeps the container from running at all, whatever it does with a signal.
pub fn is_about_being_held(diagnosis: &Diagnosis) -> bool {
    let is_stopped =
        matches!(&diagnosis.chain[..], [init] if init.state.as_deref() == Some("stopped"));
    is_stopped
        || matches!(
            diagnosis.cause,
            Cause::FrozenCgroup | Cause::DebuggerAttached | Cause::ShutdownCrash
        )
}

pub const OVERRUN_ADVICE: &str =
    "Make its shutdown finish sooner, or raise terminationGracePeriodSeconds.";
const CRASH_ADVICE: &str =
    "Mend the crash in its shutdown. A longer grace would only let the dump finish.";

pub fn unhandled_advice(signal: &str) -> String {
    format!(
        "Handle {signal} in the application, `exec` it from its entrypoint script, or run it under an init such as tini."
    )
}
