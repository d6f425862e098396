//! Who waits for whom on the node: a bounded graph around one pod. Part of the recording format.
//!
//! The node records what each process waits on and who could end that wait. Which of those waits
//! holds a step up is for `diagnose::chain` to judge.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Pid;
use super::time::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct WaitGraph {
    /// A holder that is missing here was beyond the bounds, or has gone.
    pub tasks: Vec<Task>,
}

impl WaitGraph {
    pub fn task(&self, pid: Pid) -> Option<&Task> {
        self.tasks.iter().find(|task| task.pid == pid)
    }
}

/// A process, with all of its threads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub pid: Pid,
    pub name: String,
    pub parent: Pid,
    pub started: Nanos,
    pub threads: u32,
    pub role: Role,
    /// Its script or its executable. A container's processes have none.
    pub program: Option<String>,
    pub condition: Condition,
    /// Only a sample says this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_exiting: bool,
    pub signals: Signals,
    /// One that it has reached, or is within a few of.
    pub limit: Option<Limit>,
    pub waits: Vec<Wait>,
}

impl Task {
    pub fn tracer(&self) -> Option<Pid> {
        let wait = self.waits.iter().find(|wait| wait.kind == WaitKind::Tracer)?;
        wait.holders.first().copied()
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Other,
    /// The runtime's daemon or the kubelet, which works for every pod at once.
    Daemon,
    Shim,
    /// A CNI plugin that the daemon runs, for this pod or another.
    CniPlugin,
    NriPlugin,
    /// A process in the container with this id.
    Workload(String),
}

/// What a process does, apart from its waits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// It could not be read in time: before a deadline, or before it went on.
    #[default]
    Unread,
    Stopped,
    /// By these control files, each a `cgroup.freeze` or a `freezer.state`.
    Frozen(Vec<String>),
    DumpingCore,
    Busy,
    /// Only a sample tells this and the next two apart from `Busy` and `InKernel`.
    BusyInKernel,
    /// It runs, and has given up its memory: the kernel frees that, or the files that it had open.
    FreeingMemory,
    /// It waits until dirty data is on a disk.
    Writeback,
    /// It can run, and has spent most of its life waiting for a CPU.
    Starved,
    /// It can run, but has used up the CPU quota in this control file.
    Throttled(String),
    /// On a timer, of this length if that is known.
    Asleep(Option<Nanos>),
    /// It waits in this kernel function, where no signal reaches it.
    InKernel(String),
    Idle,
    Zombie,
}

/// A process's signal masks, as in `/proc/PID/status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signals {
    pub caught: u64,
    pub ignored: u64,
    pub blocked: u64,
    pub pending: u64,
    /// It takes signals with `sigwait`, which leaves no trace in the masks.
    pub are_awaited: bool,
    /// The kernel applies no default action to the first process of a pid namespace.
    pub is_namespace_init: bool,
}

/// What a signal would do to a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Handled,
    Ignored,
    /// It is a namespace's first process, and has no handler.
    Dropped,
    /// It has been sent, and not taken.
    Pending,
    Fatal,
}

impl Signals {
    pub fn effect_of(self, signal: u32) -> Effect {
        let is_in = |mask: u64| mask >> (signal.wrapping_sub(1) % 64) & 1 == 1;
        if is_in(self.pending) {
            Effect::Pending
        } else if is_in(self.caught | self.blocked) || self.are_awaited {
            Effect::Handled
        } else if is_in(self.ignored) {
            Effect::Ignored
        } else if self.is_namespace_init {
            Effect::Dropped
        } else {
            Effect::Fatal
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Descriptors {
        free: u64,
        soft: u64,
        hard: u64,
    },
    /// `file` is a cgroup's `pids.max`, or one of the kernel's settings.
    Pids {
        free: u64,
        most: u64,
        file: String,
    },
}

impl Limit {
    pub fn is_used_up(&self) -> bool {
        matches!(self, Self::Descriptors { free: 0, .. } | Self::Pids { free: 0, .. })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    pub kind: WaitKind,
    /// A path, an address or a driver's name. It is empty for what has no name.
    pub on: String,
    pub manner: Manner,
    pub demand: Demand,
    /// When the waiter last sent something. Only TCP keeps that.
    pub sent: Option<Nanos>,
    /// The waiter is the server of this connection, for which reading is the way to idle.
    pub is_accepted: bool,
    /// The same at both ends of a pipe or a connection, and otherwise 0.
    pub channel: u64,
    /// The processes that could end the wait. With none, it leads off the node or into the kernel.
    pub holders: Vec<Pid>,
    pub mount: Option<WaitedMount>,
}

impl Wait {
    /// A server has sent something that its client leaves unread. That holds the server's work up
    /// only if it is a relay, such as a message bus, which nothing shows.
    pub fn is_for_a_deaf_client(&self) -> bool {
        self.is_accepted && self.manner == Manner::Watching && self.demand == Demand::Queued
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    #[default]
    Child,
    Pipe,
    UnixSocket,
    Tcp,
    FileLock,
    Fuse,
    NetworkFilesystem,
    Disk,
    Driver,
    Tracer,
    /// For a fanotify listener's permission to open or run a file.
    Fanotify,
}

impl WaitKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Child => "child",
            Self::Pipe => "pipe",
            Self::UnixSocket => "unix-socket",
            Self::Tcp => "tcp",
            Self::FileLock => "file-lock",
            Self::Fuse => "fuse",
            Self::NetworkFilesystem => "network-filesystem",
            Self::Disk => "disk",
            Self::Driver => "driver",
            Self::Tracer => "tracer",
            Self::Fanotify => "fanotify",
        }
    }
}

/// How a thread waits, from the weakest sign that its work is held up to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    /// It is one of several things that would wake the process, or the process polls for it.
    #[default]
    Watching,
    /// A thread waits for this alone. An idle thread of a daemon does that too.
    Reading,
    /// A thread is held in the middle of its work: by a lock, a full buffer or a file system.
    Blocked,
}

/// What shows that a request is outstanding on a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Demand {
    #[default]
    Nothing,
    /// The waiter was the last to send.
    SpokeLast,
    /// The other end has not accepted the connection, or not read what was sent.
    Queued,
}

/// The mount that a thread waits on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitedMount {
    /// As the node sees it, if it does.
    pub path: String,
    pub filesystem: String,
    pub source: String,
    /// The number of its FUSE connection.
    pub connection: Option<u64>,
    /// Whether the node has the `fusectl` file system mounted, through which that is aborted.
    pub has_fusectl: bool,
}
