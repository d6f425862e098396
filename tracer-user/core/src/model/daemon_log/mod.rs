//! What the runtime's daemon and the kubelet have logged about a pod's stop. Part of the recording format.
//!
//! A [`Parser`] takes a log's lines apart, and keeps only the messages that `containerd`, `crio` and
//! `kubelet` list. A [`Book`] holds what it finds.

mod book;
mod containerd;
mod crio;
pub mod journal;
mod kubelet;
mod message;
mod parser;
mod stamp;
mod syntax;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::error_text::ErrorText;
use super::identity::is_container_id;
use super::time::Nanos;
pub use book::Book;
pub use kubelet::{FAILED_KILL, failures_in_event};
pub use parser::{Parser, Writer};
pub use stamp::Clock;

/// What one message of a log tells.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Entry(LogEntry),
    Creation { container: String, sandbox: String, name: String },
}

/// One message of the stop path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    pub at: Nanos,
    /// `containerd`, `crio` or `kubelet`.
    pub from: String,
    /// A container's id, a sandbox's id or a pod's UID.
    pub about: String,
    pub says: Said,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Said {
    /// The daemon was asked to stop the container with this grace. A sandbox gets none.
    StopAsked {
        grace: Nanos,
    },
    /// It is about to have the stop signal sent.
    Signalling,
    /// It is about to have SIGKILL sent.
    Killing,
    /// The stop has succeeded.
    Stopped,
    /// Its caller stopped waiting, which says nothing about the cause.
    GaveUp,
    Failed {
        duty: Duty,
        text: ErrorText,
    },
}

/// What a daemon failed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    /// To signal a container or a sandbox.
    Signal,
    /// To delete a container that has exited, or to record its exit.
    Exit,
    /// To release the network, or to remove its namespace.
    Network,
    /// To unprepare the pod's resource claims.
    Claims,
    /// To unmount, unmap or remove a volume.
    Volume,
    /// To remove the pod's cgroup.
    Cgroup,
}

impl Said {
    fn failed(duty: Duty, text: &str) -> Self {
        Self::Failed { duty, text: ErrorText::shortened(text.trim_end()) }
    }
}

impl LogEntry {
    /// Its text, if it tells of a failure of this duty.
    pub fn failure_of(&self, wanted: Duty) -> Option<&ErrorText> {
        match &self.says {
            Said::Failed { duty, text } if *duty == wanted => Some(text),
            _ => None,
        }
    }
}

impl Found {
    fn creation(container: &str, sandbox: &str, name: &str) -> Option<Self> {
        // Kubernetes allows no longer name.
        const LONGEST_NAME: usize = 63;
        if !is_container_id(container) || !is_container_id(sandbox) || name.len() > LONGEST_NAME {
            return None;
        }
        let (container, sandbox, name) = (container.into(), sandbox.into(), name.into());
        Some(Self::Creation { container, sandbox, name })
    }
}
