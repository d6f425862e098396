//! The parts of a diagnosis that scripts read. They are output as they are: add to them, and rename none.

use serde::{Deserialize, Serialize};

use super::Pid;
use super::api::ObjectName;
use super::evidence::Process;
use super::objects::{Kind, UnreadApi};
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
    /// Only where the culprit is an object of the API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Box<ObjectName>>,
}

impl Culprit {
    fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into(), ..Self::default() }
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

    pub fn of_object(object: &ObjectName) -> Self {
        Self { object: Some(Box::new(object.clone())), ..Self::object(&object.name) }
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

/// One process or one object of the API in a chain of waits. Each but the last waits for the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Link {
    pub name: String,
    /// 0 for an object.
    pub pid: Pid,
    /// Only where the link is an object of the API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectName>,
    /// `child`, `shim`, `pipe`, `unix-socket`, `tcp`, `file-lock`, `fuse`, `network-filesystem`,
    /// `disk`, `driver` or `tracer`. The last link has one only if it waits for no process. For an
    /// object: `content`, `dependent`, `instance`, `pod`, `claim`, `attachment`, `api`, `node`,
    /// `finalizer` or `admission`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// The path, the address or the mount point that it waits on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<String>,
    /// Only where `on` is the address of a client, whose TCP connection it has accepted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_client: bool,
    /// Why the last link does not go on: `stopped`, `frozen`, `asleep`, `dumping-core`, `busy`,
    /// `throttled`, `starved`, `at-limit`, `idle`, `blocked`, `deadlocked`, `ignores-signal`,
    /// `not-signalled`, `freeing-memory`, `writeback` or `unread`, which means that the chain was not
    /// followed further. For an object: `not-deleted`, `unavailable`, `unreachable`, `not-ready` or `gone`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

impl Link {
    pub fn of(name: &str, pid: Pid) -> Self {
        Self { name: name.into(), pid, ..Self::default() }
    }

    fn of_object(object: &ObjectName) -> Self {
        Self { object: Some(object.clone()), ..Self::of(&object.name, 0) }
    }

    pub fn waiting(object: &ObjectName, waits_for: &str) -> Self {
        Self { waits_for: Some(waits_for.into()), ..Self::of_object(object) }
    }

    pub fn ending(object: &ObjectName, state: &str) -> Self {
        Self { state: Some(state.into()), ..Self::of_object(object) }
    }

    pub fn on(self, on: &str) -> Self {
        Self { on: Some(on.into()), ..self }
    }
}

/// What a pod's exit cost its workers and its clients. These are facts, and never an alarm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Casualties {
    /// Workers that were killed with no stop signal when their container's first process left.
    pub processes: Vec<Casualty>,
    /// How many more there were than are listed.
    #[serde(skip_serializing_if = "is_zero")]
    pub more_processes: u64,
    /// TCP connections that its processes reset, from their stop signal on.
    pub connections_reset: u64,
}

impl Casualties {
    /// Listed or not.
    pub fn killed_processes(&self) -> u64 {
        self.more_processes.saturating_add(self.processes.len() as u64)
    }

    pub fn is_empty(&self) -> bool {
        self.killed_processes() == 0 && self.connections_reset == 0
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Casualty {
    pub name: String,
    pub pid: Pid,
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

/// Something that could not be read or listed, so that what is stuck there would not have been seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Gap {
    /// A resource's plural, an API such as `metrics.k8s.io/v1beta1`, or `node NAME`.
    pub what: String,
    pub reason: String,
    /// The resource's group, unless that is the core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// A right is missing, or the thing is out of reach, so asking again would not help. Only the exit code shows this.
    #[serde(skip)]
    pub is_forbidden: bool,
}

impl Gap {
    pub fn new(what: &str, reason: &str) -> Self {
        Self { what: what.into(), reason: reason.into(), ..Self::default() }
    }

    /// It has no reason yet.
    pub fn of_kind(kind: &Kind) -> Self {
        let group = Some(kind.group.clone()).filter(|group| !group.is_empty());
        Self { group, ..Self::new(&kind.plural, "") }
    }

    pub fn of_api(api: &UnreadApi) -> Self {
        if !api.is_down {
            return Self::new(&api.api_version(), &api.reason);
        }
        let reason = format!("its APIService {} is not available", api.api_service());
        Self::new(&api.api_version(), &reason)
    }

    pub fn of_node(node: &str, reason: &str) -> Self {
        Self::new(&format!("node {node}"), reason)
    }

    /// Such as `widgets.example.com`.
    pub fn title(&self) -> String {
        match &self.group {
            Some(group) => format!("{}.{group}", self.what),
            None => self.what.clone(),
        }
    }
}
