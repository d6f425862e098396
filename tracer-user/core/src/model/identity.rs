//! Who is who on the node.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Pid;
use super::runtime::RuntimeKind;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PodName {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.name.is_empty() {
            write!(f, "pod {}", self.uid)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// One incarnation of a pod: a new sandbox for the same UID is another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sandbox {
    /// The pod's UID when the sandbox is gone and has left no trace of its id.
    pub id: String,
    pub pod: PodName,
    /// Inode of the runtime's mount namespace, in which all paths are meant.
    pub mount_ns: u64,
    /// The pod's cgroup, from the root of the hierarchy as the runtime mounts it.
    pub cgroup: Option<String>,
    /// `None` on the host's network.
    pub netns: Option<String>,
}

/// What a container's bundle says of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub id: String,
    pub name: String,
    pub sandbox: Sandbox,
    pub bundle: String,
    pub cgroup: Option<String>,
    /// The first process, while it exists.
    pub pid: Option<Pid>,
    pub shim: Option<Pid>,
    /// Its shim is a conmon-rs, which serves the whole pod and so does not end with the container.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_pod_monitor: bool,
    /// The runtime's binary, as configured. It is empty if nothing on the node shows that.
    pub runtime: String,
    /// The workload runs behind another kernel (gVisor, Kata): the host sees no signal or exit.
    pub virtualised: bool,
    /// Inodes of the pipes behind its standard output and error.
    pub pipes: Vec<u64>,
    /// The bundle had gone before it could be read, so this holds only what the events have shown.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_from_events: bool,
}

impl Identity {
    pub fn is_sandbox(&self) -> bool {
        self.id == self.sandbox.id
    }

    pub fn runtime_kind(&self) -> RuntimeKind {
        match RuntimeKind::of_bundle(&self.bundle) {
            RuntimeKind::CriO if self.virtualised => RuntimeKind::CriOVm,
            kind => kind,
        }
    }

    /// CRI-O usually runs no process for a sandbox, which then only holds the pod's namespaces.
    pub fn is_sandbox_without_process(&self) -> bool {
        let has_process = self.pid.is_some() || self.shim.is_some();
        self.runtime_kind() == RuntimeKind::CriO && self.is_sandbox() && !has_process
    }
}

/// A container id as runtimes print it.
pub fn short(id: &str) -> &str {
    id.get(..12).unwrap_or(id)
}

/// CRI runtimes name containers and sandboxes with 64 hex digits.
pub fn is_container_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
