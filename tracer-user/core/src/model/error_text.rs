//! Screens the error texts of shims and runtimes, which can quote a workload's secrets.
//!
//! A failed exec or start is logged with its command, in the same `log.json` as every other
//! failure of the container. When a later call fails, a shim answers with the last error in that
//! log, whatever it was about. So any reply can carry the command of an exec from hours before.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::messages::Meaning;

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
    "Failed to remove paths",
    "read /sys/fs/cgroup",
    "remove /",
    "rmdir /",
    "signal: killed",
    "unable to destroy container",
    "unable to kill all processes",
    "unable to remove ",
    "unable to retrieve OCI runtime error",
    "unable to signal ",
    "unlinkat /",
];

/// A shim that cannot find its runtime says so in the words of a failed exec, but ran nothing.
const NO_RUNTIME: &str = "unknown error after kill: exec: \"";

/// An error's text that is safe to show. Every way of making one screens it, reading a recording too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct ErrorText(String);

impl From<String> for ErrorText {
    fn from(text: String) -> Self {
        if let Some((lead, logged)) = split_at_logged_line(&text) {
            if Meaning::Launch.is_in(lead) {
                return Self(WITHHELD.into());
            }
            if is_of_a_stop(logged) || is_own_output(logged) {
                return Self(text);
            }
            // The shim's own words say which operation failed.
            return Self(format!("{lead}{WITHHELD}"));
        }
        if Meaning::Launch.is_in(&text) && !text.starts_with(NO_RUNTIME) {
            return Self(WITHHELD.into());
        }
        Self(text)
    }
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
    Some(text.split_at(ends.min()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn screened(text: &str) -> String {
        ErrorText::from(text.to_owned()).to_string()
    }

    /// As runc 1.1, runc 1.0, crun and runsc log a failed exec, and a hook that prints its environment.
    fn launch_errors(command: &str) -> [String; 5] {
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
