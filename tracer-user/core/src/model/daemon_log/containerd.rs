//! The messages of containerd's CRI plugin that are kept, from 1.6 to 2.x.

use super::message::Message;
use super::syntax::{self, quoted_id};
use super::{Duty, Found, Said};
use crate::model::identity::is_container_id;
use crate::model::time::SECOND;

/// Each message that is kept holds one of these.
pub const MARKS: &[&str] = &[
    "StopContainer for ",
    "StopPodSandbox for ",
    "Stop container ",
    "Kill container ",
    "ailed to handle ",
    " returns container id ",
];

/// How the first failure to handle an exit begins. The event follows, with the id first.
const EXIT_FAILED: &[&str] = &[
    "failed to handle container TaskExit event",
    "failed to handle sandbox TaskExit",
    "failed to handle sandbox exit event",
];

/// How the later ones begin. They end with the id, and may be about other kinds of event.
const EVENT_FAILED: &[&str] = &["Failed to handle backOff event ", "Failed to handle event "];

/// How a failed stop's error begins, unless it is a failure to signal. The last two are CRI-O's.
const DUTIES: &[(&str, Duty)] = &[
    ("failed to check network namespace", Duty::Network),
    ("failed to cleanup image mounts", Duty::Volume),
    ("failed to cleanup sandbox files", Duty::Exit),
    ("failed to destroy network", Duty::Network),
    ("failed to remove network namespace", Duty::Network),
    ("network teardown failed", Duty::Network),
    ("unable to remove managed namespaces", Duty::Network),
];

/// The container or sandbox that a message is about, and what it says.
pub fn read(message: &Message) -> Option<(&str, Said)> {
    let text = message.text.as_str();
    if let Some(rest) = text.strip_prefix("StopContainer for ") {
        return of_a_call(rest, message);
    }
    if let Some(rest) = text.strip_prefix("StopPodSandbox for ") {
        return of_a_call(rest, message);
    }
    if let Some(rest) = text.strip_prefix("Stop container ") {
        let (id, rest) = quoted_id(rest)?;
        let is_sending = rest.starts_with(" with signal ") && !rest.ends_with(" timed out");
        return is_sending.then_some((id, Said::Signalling));
    }
    if let Some(rest) = text.strip_prefix("Kill container ") {
        return Some((quoted_id(rest)?.0, Said::Killing));
    }
    of_an_exit(message)
}

fn of_a_call<'a>(text: &'a str, message: &Message) -> Option<(&'a str, Said)> {
    let (id, rest) = quoted_id(text)?;
    let said = match rest {
        "" => Said::StopAsked { grace: 0 },
        " returns successfully" => Said::Stopped,
        " failed" => failed_stop(message.field("error")?)?,
        _ => {
            let seconds = rest.strip_prefix(" with timeout ")?.strip_suffix(" (s)")?;
            Said::StopAsked { grace: seconds.parse::<u64>().ok()?.saturating_mul(SECOND) }
        }
    };
    Some((id, said))
}

/// A deadline here is containerd's own limit on a delete, and so is a failure like any other.
fn of_an_exit(message: &Message) -> Option<(&str, Said)> {
    let (text, error) = (message.text.as_str(), message.field("error")?);
    let begins = |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
    if begins(text, EXIT_FAILED) {
        return Some((words.find(|word| is_container_id(word))?, Said::failed(Duty::Exit, error)));
    }
    if !begins(text, EVENT_FAILED) || !begins(error, EXIT_FAILED) {
        return None;
    }
    // Without its first clause, a retry's error reads the same as the first one.
    let (_, error) = error.split_once(": ")?;
    Some((words.next_back().filter(|id| is_container_id(id))?, Said::failed(Duty::Exit, error)))
}

/// What the error of a StopContainer or a StopPodSandbox says. The kubelet repeats these errors.
pub fn failed_stop(error: &str) -> Option<Said> {
    let error = syntax::without_rpc_status(error);
    if error.starts_with("an error occurred when try to find ") {
        return None;
    }
    if is_callers_doing(error) {
        return Some(Said::GaveUp);
    }
    let known = DUTIES.iter().find(|(start, _)| error.starts_with(start));
    Some(Said::failed(known.map_or(Duty::Signal, |(_, duty)| *duty), error))
}

fn is_callers_doing(error: &str) -> bool {
    const ENDS: &[&str] =
        &["context canceled", "context deadline exceeded", "RST_STREAM with error code: CANCEL"];
    let error = error.trim_end_matches(": unknown");
    let Some(before) = ENDS.iter().find_map(|end| error.strip_suffix(end)) else { return false };
    // A plugin that reports a deadline has met one of its own, unless it was never started.
    !before.contains(" failed (delete): ") || before.ends_with("with no error message: ")
}

/// From `CreateContainer within sandbox "ID" for METADATA returns container id "ID"`.
pub fn creation(message: &Message) -> Option<Found> {
    let rest = message.text.strip_prefix("CreateContainer within sandbox ")?;
    let (sandbox, rest) = quoted_id(rest)?;
    let (metadata, rest) = rest.strip_prefix(" for ")?.rsplit_once(" returns container id ")?;
    let (container, "") = quoted_id(rest)? else { return None };
    // The two generations of protobuf print it differently.
    let name = match metadata.strip_prefix("&ContainerMetadata{Name:") {
        Some(rest) => rest.split(',').next()?,
        None => metadata.strip_prefix("name:")?.split('"').nth(1)?,
    };
    Found::creation(container, sandbox, name)
}
