//! The messages of the kubelet that are kept. All are about a pod's UID.

use super::message::Message;
use super::syntax::quoted;
use super::{Duty, Said, containerd};
use crate::model::error_text::ErrorText;
use crate::model::names;

/// Each message that is kept holds one of these.
pub const MARKS: &[&str] = &[
    "Error syncing pod",
    "UnmountVolume",
    "UnmapVolume",
    "delete cgroup paths",
    "attached to cgroup",
];

const CGROUP_FAILED: &[&str] =
    &["Failed to delete cgroup paths", "Failed to kill all the processes attached to cgroup"];

/// How a pod worker's error begins when the pod's resource claims cannot be unprepared.
const CLAIMS_FAILED: &[&str] = &[
    "DRA driver ",
    "failed to get DRA Plugin client",
    "failed to get gRPC client for driver ",
    "NodeUnprepareResources",
    "unprepare dynamic resources: ",
];

/// The pod that a message is about, and what it says.
pub fn read(message: &Message) -> Option<(String, Vec<Said>)> {
    let text = message.text.as_str();
    let (uid, said) = if text == "Error syncing pod, skipping" {
        (message.field("podUID")?.to_owned(), of_a_pod_worker(message.field("err")?))
    } else if CGROUP_FAILED.contains(&text) {
        let mut parts = message.field("cgroupName")?.split(['[', ']', '"', ',', ' ']);
        (parts.find_map(names::pod_uid)?, vec![Said::failed(Duty::Cgroup, message.field("err")?)])
    } else if let Some(rest) = text.strip_prefix("Operation for ") {
        let (_operation, rest) = quoted(rest)?;
        of_a_volume(rest.split_once("). Error: ")?.1)?
    } else if text.starts_with("operationExecutor.Unm") {
        of_a_volume(message.field("err")?)?
    } else {
        return None;
    };
    is_uid(&uid).then_some((uid, said))
}

/// A static pod's has no dashes.
fn is_uid(text: &str) -> bool {
    (32..=36).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

fn of_a_pod_worker(error: &str) -> Vec<Said> {
    if CLAIMS_FAILED.iter().any(|start| error.starts_with(start)) {
        return vec![Said::failed(Duty::Claims, error)];
    }
    failed_kills(error)
}

/// From a list of `failed to "ACTION" for "TARGET" with REASON: "ERROR"`. Those of a start may quote
/// a command, so each is read to its end and the list is never searched.
fn failed_kills(error: &str) -> Vec<Said> {
    const MOST_FAILURES: usize = 8;
    let mut said = Vec::new();
    let mut rest = error.strip_prefix('[').unwrap_or(error);
    while let Some((action, error, after)) = failed_action(rest) {
        if matches!(action.as_str(), "KillContainer" | "KillPodSandbox") {
            said.extend(containerd::failed_stop(&error));
        }
        rest = after.strip_prefix(", ").unwrap_or_default();
    }
    said.truncate(MOST_FAILURES);
    said
}

fn failed_action(text: &str) -> Option<(String, String, &str)> {
    let (action, rest) = quoted(text.strip_prefix("failed to ")?)?;
    let (_target, rest) = quoted(rest.strip_prefix(" for ")?)?;
    let (_reason, rest) = rest.strip_prefix(" with ")?.split_once(": ")?;
    let (error, rest) = quoted(rest)?;
    Some((action, error, rest))
}

/// From `STEP failed for volume "NAME" (UniqueName: "NAME") pod "NAME" (UID: "UID") : ERROR`. The
/// unique name is left out: it holds the volume's handle, in which a driver may put anything.
fn of_a_volume(error: &str) -> Option<(String, Vec<Said>)> {
    if !error.starts_with("UnmountVolume.") && !error.starts_with("UnmapVolume.") {
        return None;
    }
    let (step, rest) = error.split_once(" for volume ")?;
    let (volume, rest) = quoted(rest)?;
    let (_unique_name, rest) = quoted(rest.strip_prefix(" (UniqueName: ")?)?;
    let (_pod, rest) = quoted(rest.strip_prefix(") pod ")?)?;
    let (uid, rest) = quoted(rest.strip_prefix(" (UID: ")?)?;
    let cause = rest.strip_prefix(')')?.trim_start_matches([' ', ':']);
    let text = format!("{step} for volume \"{volume}\": {cause}");
    Some((uid, vec![Said::failed(Duty::Volume, &text)]))
}

/// The errors in one of the kubelet's Events, if it tells of a failure to stop a pod. An Event
/// about a preStop hook quotes the hook, and is not among them.
pub fn failures_in_event(reason: &str, message: &str) -> Vec<ErrorText> {
    if reason != "FailedKillPod" {
        return Vec::new();
    }
    let error = message.trim_start_matches("(combined from similar events): ");
    let mut texts = Vec::new();
    for said in failed_kills(error.trim_start_matches("error killing pod: ")) {
        texts.push(match said {
            Said::Failed { text, .. } => text,
            // With no node to look at, even this is news.
            _ => {
                ErrorText::shortened("the runtime did not stop the pod before the call's deadline")
            }
        });
    }
    texts
}
