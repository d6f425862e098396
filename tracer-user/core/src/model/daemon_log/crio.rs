//! The messages of CRI-O that are kept. It logs a failed call only at its debug level, so most of
//! its errors are found in the kubelet's log.

use super::message::Message;
use super::syntax::id;
use super::{Duty, Found, Said};
use crate::model::time::SECOND;

/// Each message that is kept holds one of these.
pub const MARKS: &[&str] = &[
    "Stopping container",
    "Stopped container ",
    "Stopping pod sandbox: ",
    "Stopped pod sandbox",
    "Killing container ",
    "Failed to destroy network ",
    "Failed to unmount container ",
    "Unable to write containers ",
    "Started container",
];

/// The words before an id, those between it and the error, and what has failed.
const FAILURES: &[(&str, &str, Duty)] = &[
    ("Killing container ", " failed: ", Duty::Signal),
    ("Failed to unmount container ", ": ", Duty::Exit),
    ("Unable to write containers ", " state to disk: ", Duty::Exit),
];

const STOPPED: &[&str] =
    &["Stopped container ", "Stopped pod sandbox: ", "Stopped pod sandbox (already stopped): "];

/// The container or sandbox that a message is about, and what it says.
pub fn read(message: &Message) -> Option<(&str, Said)> {
    let text = message.text.as_str();
    let id_after = |start: &str| id(text.strip_prefix(start)?);
    if let Some((id, rest)) = id_after("Stopping container: ") {
        let seconds = rest.strip_prefix(" (timeout: ")?.strip_suffix("s)")?;
        let grace = seconds.parse::<u64>().ok()?.saturating_mul(SECOND);
        return Some((id, Said::StopAsked { grace }));
    }
    if let Some((id, _)) = id_after("Stopping pod sandbox: ") {
        return Some((id, Said::StopAsked { grace: 0 }));
    }
    if let Some((id, rest)) = id_after("Stopping container ") {
        return rest.contains(" timed out").then_some((id, Said::Killing));
    }
    if let Some((id, _)) = STOPPED.iter().find_map(|start| id_after(start)) {
        return Some((id, Said::Stopped));
    }
    for (start, middle, duty) in FAILURES {
        if let Some((id, rest)) = id_after(start) {
            return Some((id, Said::failed(*duty, rest.strip_prefix(middle)?)));
        }
    }
    let (_name, rest) =
        text.strip_prefix("Failed to destroy network for pod sandbox ")?.split_once('(')?;
    let (id, rest) = id(rest)?;
    Some((id, Said::failed(Duty::Network, rest.strip_prefix("): ")?)))
}

/// CRI-O names a container's sandbox only when it starts the container.
pub fn creation(message: &Message) -> Option<Found> {
    if message.text != "Started container" {
        return None;
    }
    let (_pod, name) = message.field("description")?.rsplit_once('/')?;
    Found::creation(message.field("containerID")?, message.field("sandboxID")?, name)
}
