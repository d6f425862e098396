//! What would save a workload's teardowns the most time.

use super::BETWEEN;
use super::totals::OTHER_WAITS;
use crate::model::cause::{Cause, StepName};
use crate::model::sample::SLOW_AFTER;
use crate::model::time::Nanos;
use crate::wire::profile::{Saving, StepTime};
use crate::wire::{Milliseconds, Name, Wait};

/// For the wait with the most time on the critical path, unless that is too little to be felt.
pub fn saving(steps: &[StepTime], teardowns: u64) -> Option<Saving> {
    let mut longest: Option<(Nanos, &StepTime, Option<&Wait>)> = None;
    for step in steps {
        for (time, wait) in step.parts() {
            if longest.is_none_or(|(most, ..)| time > most) {
                longest = Some((time, step, wait));
            }
        }
    }
    let (time, step, wait) = longest?;
    let each = time.checked_div(teardowns).filter(|each| *each >= SLOW_AFTER)?;
    Some(Saving {
        duration_ms: Milliseconds { nanos: each },
        step: step.name.clone(),
        container: step.container.clone(),
        summary: advice(&step.name, wait.filter(|wait| wait.is_sampled())),
    })
}

/// A profile looks back, so its advice is a change to make, and never a process to end.
fn advice(step: &str, wait: Option<&Wait>) -> String {
    let Some(Wait { culprit: Some(culprit), chain, cause, .. }) = wait else {
        return if step == BETWEEN {
            "No step ran in this time. The kubelet had not gone on, or ran a preStop hook, which only the Kubernetes API shows.".into()
        } else if wait.is_some_and(|wait| wait.summary == OTHER_WAITS) {
            format!(
                "The {step} step waited for more things than a profile tells apart. Look at a shorter time, or at one teardown."
            )
        } else {
            format!("Nothing shows what the {step} step waited for. Trace a teardown to see it.")
        };
    };
    let (name, last) = (&culprit.name, chain.last());
    let state = last.and_then(|link| link.state.as_deref()).unwrap_or_default();
    let lock = chain.iter().find(|link| link.waits_for.as_deref() == Some("file-lock"));
    // A shell's `sleep` is only how its parent waits.
    let sleeper = match &chain[..] {
        [.., parent, child] if child.name == "sleep" => &parent.name,
        _ => name,
    };
    let leads_to_a_server = chain
        .iter()
        .any(|link| !matches!(link.waits_for.as_deref(), None | Some("child" | "pipe")));
    let is_the_pods_own = [StepName::Prestop, StepName::Grace].iter().any(|it| it.name() == step);
    match (cause, state) {
        (Some(Name::Known(Cause::StopSignalUnhandled)), _) if state != "stopped" => format!(
            "Have {name} handle its stop signal, `exec` the application from it, or run it under an init such as tini."
        ),
        (Some(Name::Known(Cause::StopSignalNotForwarded)), _) if sleeper != name => {
            format!(
                "Start the `sleep` with `&` and `wait` for it, so that {sleeper} can act on its stop signal at once."
            )
        }
        (Some(Name::Known(Cause::StopSignalNotForwarded)), _) => {
            format!("Pass the stop signal on to {name}, or `exec` it.")
        }
        (_, "throttled") => format!("Raise the CPU limit that {name} runs under."),
        (_, "starved") => {
            format!("Give {name} a larger CPU request or weight, or put less work on the node.")
        }
        (_, "stopped" | "frozen") => format!("Find out why {name} is {state} at that time."),
        (Some(cause), _) => format!("Prevent {cause}: `explain {cause}` says how."),
        _ if lock.is_some() => {
            let file = lock.and_then(|link| link.on.as_deref()).unwrap_or("the file");
            format!("Have the lock on {file} held less often, or for less long.")
        }
        (_, "writeback") => "Write less, or write it out sooner, or use a faster disk.".into(),
        _ if chain.iter().any(|link| link.on_client) => {
            "Close idle connections at the stop signal, and limit the wait for the others.".into()
        }
        _ if leads_to_a_server => format!("Have {sleeper} answer sooner, or do not wait for it."),
        _ if step == StepName::Prestop.name() && matches!(state, "" | "asleep") => {
            "Shorten the preStop hook to what the load balancers need to take the pod out.".into()
        }
        (_, "asleep") if is_the_pods_own => {
            format!(
                "If {sleeper} sleeps for a fixed time, have it exit once its work is done. If it polls, speed up what it polls for."
            )
        }
        (_, "asleep") => format!("Shorten the sleep of {sleeper}, or what it polls for."),
        (_, "freeing-memory") => format!("Have {name} use less memory, or use huge pages."),
        (_, "busy") if is_the_pods_own => format!("Have {name} do less work as it shuts down."),
        _ => format!("Find out what keeps {name} for that long."),
    }
}
