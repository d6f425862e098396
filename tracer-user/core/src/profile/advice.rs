//! What would save a workload's teardowns the most time.

use super::BETWEEN;
use super::totals::OTHER_WAITS;
use crate::model::answer::Link;
use crate::model::cause::{Cause, StepName};
use crate::model::sample::SLOW_AFTER;
use crate::model::time::Nanos;
use crate::wire::profile::{Saving, StepTime};
use crate::wire::{Milliseconds, Name, Wait};

/// A known wait gets the advice if the unexplained time of its step is at most this many times as long.
const MOST_UNEXPLAINED: Nanos = 4;

/// For the wait with the most time on the critical path, unless that is too little to be felt.
/// `was_forced` says whether a grace of the workload has ever run out.
pub fn saving(steps: &[StepTime], teardowns: u64, was_forced: bool) -> Option<Saving> {
    let mut longest: Option<(Nanos, &StepTime, Option<&Wait>)> = None;
    for step in steps {
        for (time, wait) in step.parts() {
            if longest.is_none_or(|(most, ..)| time > most) {
                longest = Some((time, step, wait));
            }
        }
    }
    let (mut time, step, mut wait) = longest?;
    let explained = step.waits.iter().find(|it| it.cause.is_some() || !it.chain.is_empty());
    if let Some(explained) = explained.filter(|it| it.duration_ms.nanos >= time / MOST_UNEXPLAINED)
    {
        (time, wait) = (explained.duration_ms.nanos, Some(explained));
    }
    let each = time.checked_div(teardowns).filter(|each| *each >= SLOW_AFTER)?;
    Some(Saving {
        duration_ms: Milliseconds { nanos: each },
        step: step.name.clone(),
        container: step.container.clone(),
        summary: advice(&step.name, wait, was_forced),
    })
}

/// A profile looks back, so its advice is a change to make, and never a process to end.
fn advice(step: &str, wait: Option<&Wait>, was_forced: bool) -> String {
    let Some(Wait { culprit: Some(culprit), chain, cause, .. }) = wait else {
        return if step == BETWEEN {
            "No step ran in this time. The kubelet had not gone on, or ran a preStop hook, which only the Kubernetes API shows.".into()
        } else if wait.is_some_and(|wait| wait.summary == OTHER_WAITS) {
            format!(
                "The {step} step waited for more things than a profile tells apart. Look at a shorter time, or at one teardown."
            )
        } else {
            format!("No sample shows what the {step} step waited for. Look at one teardown of it.")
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
    let is_a_request =
        |link: &Link| !matches!(link.waits_for.as_deref(), None | Some("child" | "pipe"));
    // With no link after the last request, the server is an address or a mount.
    let server = chain
        .iter()
        .rposition(is_a_request)
        .map(|client| chain.get(client + 1).map_or(name, |server| &server.name));
    let is_the_pods_own = [StepName::Prestop, StepName::Grace].iter().any(|it| it.name() == step);
    match (cause, state) {
        (Some(Name::Known(Cause::StopSignalUnhandled)), _) if state != "stopped" => {
            unhandled(name, chain.len() <= 1, was_forced)
        }
        (Some(Name::Known(Cause::StopSignalNotForwarded)), _) if sleeper != name => {
            format!(
                "Start the `sleep` with `&` and `wait` for it, so that {sleeper} can act on its stop signal at once."
            )
        }
        (Some(Name::Known(Cause::StopSignalNotForwarded)), _) => {
            format!("Pass the stop signal on to {name}, or `exec` it.")
        }
        (_, "throttled") => format!("Raise the CPU limit that {name} runs under."),
        (_, "starved") if is_the_pods_own => {
            format!("Give {name} a larger CPU request or weight, or put less work on the node.")
        }
        (_, "starved") => "Put less work on the node, or reserve more CPU for its own daemons.".into(),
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
        _ if let Some(server) = server => {
            format!("Have {server} answer sooner, or do not wait for it.")
        }
        _ if step == StepName::Prestop.name() && matches!(state, "" | "asleep") => {
            "If the preStop hook only gives the load balancers time, shorten it to what they need. If it waits for work to end, speed that work up.".into()
        }
        (_, "asleep") if is_the_pods_own => {
            format!(
                "If {sleeper} sleeps for a fixed time, have it exit once its work is done. If it polls, speed up what it polls for."
            )
        }
        (_, "asleep") => format!("Shorten the sleep of {sleeper}, or what it polls for."),
        (_, "freeing-memory") => format!("Have {name} use less memory, or use huge pages."),
        (_, "busy") if is_the_pods_own => format!("Have {name} do less work as it shuts down."),
        _ if culprit.kind == "process" => format!("Find out what keeps {name} for that long."),
        _ => format!("Find out why the wait on {} lasts that long.", culprit.path.as_ref().unwrap_or(name)),
    }
}

fn unhandled(name: &str, is_first_process: bool, was_forced: bool) -> String {
    if !was_forced {
        // It may ignore the signal on purpose.
        format!(
            "{name} ends in its own time. If its work need not finish, have it act on its stop signal."
        )
    } else if is_first_process {
        format!(
            "Have {name} handle its stop signal, `exec` the application from it, or run it under an init such as tini."
        )
    } else {
        format!("Have {name} handle its stop signal.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::answer::Culprit;
    use crate::model::time::SECOND;

    /// Each link is a name, and what it waits for or, for the last, its state.
    fn wait(seconds: Nanos, cause: Option<Cause>, links: &[(&str, &str)]) -> Wait {
        let mut chain = Vec::new();
        for (name, words) in links {
            chain.push(Link { waits_for: Some(words.to_string()), ..Link::of(name, 0) });
        }
        if let Some(last) = chain.last_mut() {
            last.state = last.waits_for.take();
        }
        Wait {
            duration_ms: Milliseconds { nanos: seconds * SECOND },
            culprit: chain.last().map(|last| Culprit::process(&last.name, 0)),
            cause: cause.map(Name::Known),
            chain,
            ..Wait::default()
        }
    }

    fn advised(step: &str, waits: Vec<Wait>, was_forced: bool) -> String {
        let nanos = waits.iter().map(|wait| wait.duration_ms.nanos).sum();
        let duration_ms = Milliseconds { nanos };
        let step = StepTime { name: step.into(), container: None, duration_ms, waits };
        saving(&[step], 1, was_forced).unwrap().summary
    }

    #[test]
    fn the_advice_fits_the_chain() {
        let deaf = |links| wait(9, Some(Cause::StopSignalUnhandled), links);
        let request = [("nc", "tcp"), ("commit", "child"), ("sleep", "asleep")];
        for (step, wait, was_forced, words) in [
            ("grace", deaf(&[("sh", "ignores-signal")]), true, "such as tini"),
            ("grace", deaf(&[("sh", "ignores-signal")]), false, "If its work need not finish"),
            (
                "grace",
                deaf(&[("sh", "child"), ("app", "ignores-signal")]),
                true,
                "app handle its stop signal.",
            ),
            ("prestop", wait(9, None, &request), false, "Have commit answer sooner"),
            ("prestop", wait(9, None, &request[1..]), false, "If it waits for work to end"),
            ("grace", wait(9, None, &[("app", "starved")]), false, "Give app a larger CPU request"),
            ("delete", wait(9, None, &[("runc", "starved")]), false, "for its own daemons"),
        ] {
            let advice = advised(step, vec![wait], was_forced);
            assert!(advice.contains(words), "{words}: {advice}");
        }
    }

    #[test]
    fn time_with_no_sample_gives_way_to_a_wait_that_is_known_for_enough_of_the_step() {
        for (known, words) in [(3, "Have app do less work"), (1, "No sample shows")] {
            let waits = vec![wait(8, None, &[]), wait(known, None, &[("app", "busy")])];
            let advice = advised("grace", waits, false);
            assert!(advice.starts_with(words), "{advice}");
        }
    }
}
