//! What the runtime's daemon and the kubelet have logged about a pod's stop. Part of the recording format.

use serde::{Deserialize, Serialize};

use super::error_text::ErrorText;
use super::time::Nanos;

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

impl LogEntry {
    /// Its text, if it tells of a failure of this duty.
    pub fn failure_of(&self, wanted: Duty) -> Option<&ErrorText> {
        match &self.says {
            Said::Failed { duty, text } if *duty == wanted => Some(text),
            _ => None,
        }
    }
}
