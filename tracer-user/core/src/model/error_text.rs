//! Screens the error texts of shims, runtimes, plugins and daemons, which can quote secrets.
//!
//! A failed exec or start is logged with its command, in the same `log.json` as every other
//! failure of the container. When a later call fails, a shim answers with the last error in that
//! log, whatever it was about. So any reply can carry the command of an exec from hours before.
//! containerd and the kubelet then repeat that reply in their own logs.

mod credentials;

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::identity::is_container_id;
use super::messages::Meaning;

/// How much of a long error's start and end [`ErrorText::shortened`] keeps. The cause comes last.
const HEAD: usize = 600;
const TAIL: usize = 400;
/// The words after this many bytes are dropped unread, which bounds the screen's work.
const MOST_SCREENED: usize = 16 << 10;

const WITHHELD: &str = "(withheld, as it may quote an exec)";

/// What a shim puts before a line that it has taken from the runtime's log.
const BEFORE_A_LOGGED_LINE: &[&str] = &[
    "failed to delete task: ",
    "kill timeout: ",
    "OCI runtime delete failed: ",
    "OCI runtime kill failed: ",
    "OCI runtime state failed: ",
];

/// How the errors of a stop begin. No other line of a runtime's log is kept.
const OF_A_STOP: &[&str] = &[
    "cannot delete container ",
    "container does not exist",
    "container init still running",
    "container not running",
    "context canceled",
    "context deadline exceeded",
    "failed rootfs umount",
    "Failed to remove paths",
    "fork/exec /",
    "open /",
    "pipe2: ",
    "read /sys/fs/cgroup",
    "remove /",
    "rmdir /",
    "signal: killed",
    "ttrpc: closed",
    "unable to destroy container",
    "unable to kill all processes",
    "unable to remove ",
    "unable to retrieve OCI runtime error",
    "unable to signal ",
    "unlinkat /",
];

/// A shim that cannot find its runtime says so in the words of a failed exec, but ran nothing.
const NO_RUNTIME: &str = "unknown error after kill: exec: \"";

/// What containerd puts before a shim's error when it cannot signal. A quoted id follows each.
const BEFORE_A_FAILED_SIGNAL: &[&str] = &[
    "failed to kill container",
    "failed to kill pod sandbox container",
    "failed to kill sandbox container",
    "failed to stop container",
    "failed to stop sandbox container",
    "failed to stop sandbox",
];

/// How the errors of network, volume and device plugins begin. No container's runtime has a part
/// in them, so a program that they fail to run is the node's own.
const OF_A_PLUGIN: &[&str] = &[
    "error removing pod ",
    "failed to destroy network for ",
    "network teardown failed for ",
    "NodeUnprepareResources",
    "UnmapVolume.",
    "UnmountVolume.",
    "unprepare dynamic resources: ",
];

/// An error's text that is safe to show. Every way of making one screens it, reading a recording too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct ErrorText(String);

impl ErrorText {
    /// For a text of any length. Its middle is cut only after the screen, as that may hold what
    /// marks the end as a secret.
    pub fn shortened(mut text: &str) -> Self {
        if text.len() > MOST_SCREENED {
            let start = &text[..text.floor_char_boundary(MOST_SCREENED)];
            text = start.trim_end_matches(|c: char| !c.is_whitespace());
        }
        let whole = Self::from(text.to_owned());
        if whole.len() <= HEAD + TAIL {
            return whole;
        }
        let head = &whole[..whole.floor_char_boundary(HEAD)];
        let tail = &whole[whole.ceil_char_boundary(whole.len() - TAIL)..];
        Self::from(format!("{head} ... {tail}"))
    }
}

/// For the words of a webhook, a controller or the API server. They quote no exec, but may quote
/// a credential.
pub fn without_credentials(text: &str) -> String {
    let mut screened = credentials::withhold(&text[..text.floor_char_boundary(MOST_SCREENED)]);
    screened.truncate(screened.floor_char_boundary(HEAD + TAIL));
    screened
}

impl From<String> for ErrorText {
    /// A replay screens the text again and must get the same, so only a text that the screen
    /// leaves alone is accepted.
    fn from(mut text: String) -> Self {
        const MOST_PASSES: usize = 4;
        for _ in 0..MOST_PASSES {
            let screened = credentials::withhold(&without_launches(&text));
            if screened == text {
                return Self(text);
            }
            text = screened;
        }
        Self(WITHHELD.into())
    }
}

fn without_launches(text: &str) -> String {
    if OF_A_PLUGIN.iter().any(|start| text.starts_with(start)) {
        return text.into();
    }
    let text = without_hook_output(text);
    if let Some((lead, logged)) = split_at_logged_line(&text) {
        if Meaning::Launch.is_in(lead) {
            return WITHHELD.into();
        }
        if is_of_a_stop(logged) || is_own_output(logged) {
            return text;
        }
        // The shim's own words say which operation failed.
        return format!("{lead}{WITHHELD}");
    }
    if Meaning::Launch.is_in(&text) && !shims_part(&text).starts_with(NO_RUNTIME) {
        return WITHHELD.into();
    }
    text
}

/// A poststop hook fails within a delete, and the runtime goes on to quote its command or output.
fn without_hook_output(text: &str) -> String {
    const HOOK: &str = " hook";
    // A launch is withheld whole, which the phrase that marks it must be left to show.
    if Meaning::Launch.is_in(text) {
        return text.into();
    }
    match text.to_ascii_lowercase().find(HOOK) {
        Some(start) => format!("{} {}", &text[..start + HOOK.len()], credentials::MARK),
        None => text.into(),
    }
}

/// What is left of a failure to signal without containerd's own words.
fn shims_part(mut text: &str) -> &str {
    while let Some(rest) = BEFORE_A_FAILED_SIGNAL.iter().find_map(|lead| text.strip_prefix(lead)) {
        let Some((subject, inner)) = rest.split_once(": ") else { break };
        if !subject.is_empty() && !subject.split('"').nth(1).is_some_and(is_container_id) {
            break;
        }
        text = inner;
    }
    text
}

impl Deref for ErrorText {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Whether a line of a runtime's log is about a failed kill or delete, and so may be kept.
pub fn is_of_a_stop(logged: &str) -> bool {
    OF_A_STOP.iter().any(|start| logged.starts_with(start)) && !Meaning::Launch.is_in(logged)
}

/// With no error in the log, a shim gives the exit status and the output of the run that failed.
fn is_own_output(text: &str) -> bool {
    let Some((_program, rest)) = text.split_once(' ') else { return false };
    rest.starts_with("did not terminate successfully") && !Meaning::Launch.is_in(text)
}

/// The shim's own words, and the line that it quotes after them.
fn split_at_logged_line(text: &str) -> Option<(&str, &str)> {
    let ends = BEFORE_A_LOGGED_LINE.iter().filter_map(|lead| Some(text.find(lead)? + lead.len()));
    let mut logged = &text[ends.min()?..];
    // containerd puts the same words before the shim's.
    while let Some(rest) = BEFORE_A_LOGGED_LINE.iter().find_map(|lead| logged.strip_prefix(lead)) {
        logged = rest;
    }
    Some(text.split_at(text.len() - logged.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn screened(text: &str) -> String {
        ErrorText::from(text.to_owned()).to_string()
    }

    /// As runc 1.1, runc 1.0, crun and runsc log a failed exec, and a hook that prints its environment.
    fn launch_errors(command: &str) -> [String; 6] {
        [
            format!(
                r#"exec failed: unable to start container process: exec: "{command}": executable file not found in $PATH"#
            ),
            format!(
                r#"container_linux.go:380: starting container process caused: exec: "{command}": permission denied"#
            ),
            format!("executable file `{command}` not found in $PATH: No such file or directory"),
            format!(
                r#"executing processes for container: executing command "{command}" in sandbox"#
            ),
            format!("error running hook #0: exit status 1, stdout: TOKEN={command}"),
            format!(
                "unable to destroy container: error running poststop hook #0: exit status 1, stdout: {command}"
            ),
        ]
    }

    #[test]
    fn no_wrapping_of_any_command_gets_through() {
        let own_output =
            "unknown error after kill: runc did not terminate successfully: exit status 1: ";
        let leads = [&["", own_output], BEFORE_A_LOGGED_LINE].concat();
        // A command may hold the very phrases that are let through.
        let words =
            [&["hunter2", " ", "\"", "\n", NO_RUNTIME], OF_A_STOP, BEFORE_A_LOGGED_LINE].concat();
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..1000 {
            let mut any_words = || -> String {
                (0..random.usize(..3)).map(|_| *random.choice(&words).unwrap()).collect()
            };
            let command = format!("{}hunter2{}", any_words(), any_words());
            for error in launch_errors(&command) {
                let kept = screened(&format!("{}{error}", random.choice(&leads).unwrap()));
                assert!(!kept.contains("hunter2"), "{kept}");
                assert_eq!(screened(&kept), kept);
            }
        }
    }

    #[test]
    fn a_logged_line_of_an_unknown_kind_is_withheld() {
        assert_eq!(
            screened("failed to delete task: no such program: hunter2"),
            format!("failed to delete task: {WITHHELD}")
        );
    }

    #[test]
    fn the_errors_of_a_stop_are_kept_whole() {
        for text in [
            "failed to delete task: context deadline exceeded",
            "failed to delete task: unable to destroy container: rmdir /sys/fs/cgroup/executor: device or resource busy",
            r#"OCI runtime state failed: "runsc" did not terminate successfully:"#,
            "failed rootfs umount: failed to unmount target /run/x/rootfs: device or resource busy",
            "unknown error after kill: /usr/libexec/runc did not terminate successfully: exit status 1: state store is corrupt",
            "failed to stop container: failed to delete task: failed to delete task: fork/exec /usr/sbin/runc: too many open files",
            "failed to stop container: failed to delete task: failed rootfs umount: device or resource busy",
            "unknown error after kill: fork/exec /usr/sbin/runc: no such file or directory: ",
            r#"unknown error after kill: exec: "runc": executable file not found in $PATH: "#,
        ] {
            assert_eq!(screened(text), text);
        }
    }

    #[test]
    fn what_an_earlier_release_recorded_is_screened_when_it_is_read() {
        let recorded = serde_json::to_string(&launch_errors("hunter2")[0]).unwrap();
        assert_eq!(&*serde_json::from_str::<ErrorText>(&recorded).unwrap(), WITHHELD);
    }
}
