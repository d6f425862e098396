//! The parts of a diagnosis that scripts read. They are output as they are: add to them, and rename none.

use serde::{Deserialize, Serialize};

use super::Pid;
use super::evidence::Process;
use super::waits::Task;

/// Who or what holds a step up.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Culprit {
    /// `process`, `mount`, `file`, `cgroup`, `address`, `driver`, `node` or `object`.
    pub kind: String,
    pub name: String,
    /// For a mount, that of its server if it runs on the node.
    pub pid: Option<Pid>,
    /// The mount point, the cgroup, the path that is full or missing, or a hook's program.
    pub path: Option<String>,
}

impl Culprit {
    fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into(), pid: None, path: None }
    }

    pub fn process(name: &str, pid: Pid) -> Self {
        Self { pid: Some(pid), ..Self::new("process", name) }
    }

    /// A daemon that does not run, and so has no pid.
    pub fn absent_process(name: &str) -> Self {
        Self::new("process", name)
    }

    /// `name` says what is behind it: its server or its device.
    pub fn mount(name: &str, path: &str) -> Self {
        Self::new("mount", name).at(path)
    }

    pub fn file(path: &str) -> Self {
        Self::new("file", super::names::file_name(path)).at(path)
    }

    pub fn cgroup(path: &str) -> Self {
        Self::new("cgroup", super::names::file_name(path)).at(path)
    }

    pub fn address(address: &str) -> Self {
        Self::new("address", address)
    }

    pub fn driver(name: &str) -> Self {
        Self::new("driver", name)
    }

    /// `shortage` is what the node lacks, such as `cpu`.
    pub fn node(shortage: &str) -> Self {
        Self::new("node", shortage)
    }

    /// A finalizer, a webhook or another thing in the API.
    pub fn object(name: &str) -> Self {
        Self::new("object", name)
    }

    pub fn at(self, path: &str) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    pub fn is_node(&self) -> bool {
        self.kind == "node"
    }
}

impl From<&Process> for Culprit {
    fn from(process: &Process) -> Self {
        Self::process(&process.name, process.pid)
    }
}

impl From<&Task> for Culprit {
    fn from(task: &Task) -> Self {
        Self { path: task.program.clone(), ..Self::process(&task.name, task.pid) }
    }
}

/// One process in a chain of waits. Each but the last waits for the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Link {
    pub name: String,
    pub pid: Pid,
    /// `child`, `shim`, `pipe`, `unix-socket`, `tcp`, `file-lock`, `fuse`, `network-filesystem`,
    /// `disk`, `driver` or `tracer`. The last link has one only if it waits for no process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// The path, the address or the mount point that it waits on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<String>,
    /// Why the last link does not go on: `stopped`, `frozen`, `asleep`, `dumping-core`, `busy`,
    /// `throttled`, `starved`, `at-limit`, `idle`, `blocked`, `deadlocked`, `ignores-signal`,
    /// `not-signalled` or `unread`, which means that the chain was not followed further.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

impl Link {
    pub fn of(name: &str, pid: Pid) -> Self {
        Self { name: name.into(), pid, ..Self::default() }
    }
}

/// An error about this pod, in a daemon's or a plugin's own words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Quote {
    /// Such as `containerd`, `kubelet` or `shim`.
    pub from: String,
    pub text: String,
}

/// One complete shell command that frees the pod. termtrace never runs it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Command {
    pub run: String,
    /// The work that it loses, or null if it is harmless.
    pub loses: Option<String>,
}
