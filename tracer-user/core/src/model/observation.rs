//! Everything that the core learns. A recording is a stream of these, so a change here is a change
//! of the recording format: a new field needs a default, and nothing may be renamed.

use serde::{Deserialize, Serialize};

use super::Pid;
use super::answer::Casualty;
use super::api::ApiPod;
use super::error_text::ErrorText;
use super::evidence::{Leftovers, PodState};
use super::identity::{Identity, PodName, Sandbox};
use super::inquiry;
use super::node::Pressure;
use super::sample::Sample;
use super::signals::signal_name;
use super::time::Nanos;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub at: Nanos,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The wall time at `at`: first in a run, and again when the clock is set.
    Clock {
        unix_nanos: u64,
    },
    /// The probes are attached, and the pods that were there before are known.
    Ready {
        ttrpc_hook: String,
    },
    /// Everything up to `at` has been observed. The core judges only on a tick.
    Tick,
    /// Events were lost since the previous tick or so.
    Lost {
        count: u64,
        /// Only runs of a probe that the kernel skipped, most of which are for other processes.
        #[serde(default, skip_serializing_if = "is_default")]
        skipped: bool,
    },
    /// What is known of this pod is from an earlier run, and nothing was observed in between.
    Resumed {
        sandbox: String,
    },
    /// Tracing ends.
    End,

    SignalSent(Signal),
    SignalDelivered {
        pid: Pid,
        signal: u32,
        handler: Handler,
    },
    /// A container's first process has begun to exit.
    Exiting {
        pid: Pid,
        status: ExitStatus,
    },
    /// It has finished, and waits for its parent.
    Reapable {
        pid: Pid,
    },
    OomKilled {
        pid: Pid,
    },
    /// It takes the place of an earlier one for the same container, and may come after `Reapable`.
    Casualties(Tally),
    RuntimeStarted {
        pid: Pid,
        program: String,
        command: RuntimeCommand,
    },
    PluginStarted {
        pid: Pid,
        program: String,
        command: PluginCommand,
    },
    UnmountStarted {
        pid: Pid,
        pod_uid: String,
        path: String,
    },
    /// A shim, a runtime, a plugin or `umount` has exited.
    Exited {
        pid: Pid,
        status: ExitStatus,
    },
    CgroupMade(PodCgroup),
    CgroupRemoved(PodCgroup),

    Call(Call),
    Reply(Reply),
    /// A shim told containerd that a container's first process has exited.
    ExitEvent {
        container: String,
        status: u32,
    },
    OomEvent {
        container: String,
    },

    /// A process was started in a container with no deadline: a lifecycle hook or `kubectl exec`,
    /// and never a probe.
    ExecStarted {
        container: String,
        exec: String,
    },
    ExecEnded {
        container: String,
        exec: String,
    },

    /// Whether the API is being watched. The pods that were listed come before a `true`.
    ApiAccess {
        available: bool,
    },
    /// One of this node's pods. `watched` is false if it is not known when it changed.
    ApiPod {
        object: Box<ApiPod>,
        watched: bool,
    },
    ApiPodGone {
        uid: String,
        watched: bool,
    },
    /// Stamped with the start of its process.
    KubeletStarted {
        pid: Pid,
    },

    /// A container that was there before tracing began.
    Found(Box<Identity>),
    /// The remains of a pod that had no container left when tracing began.
    FoundRemains(Box<Sandbox>),
    /// Answers `Request::Identify`.
    Identified(Box<Identity>),
    /// Answers `Request::QuickScan`.
    Leftovers(Leftovers),
    /// Answers `Request::Examine`.
    Evidence(Box<PodState>),
    /// Answers `Request::Sample`.
    Sample(Box<Sample>),
    /// Comes before the evidence while the node is short of something.
    Pressure(Pressure),

    /// Only in the recording of a question about the API, which the `holds` engine takes.
    Replied {
        query: Box<inquiry::Query>,
        reply: Box<inquiry::Reply>,
    },
}

impl Event {
    /// containerd asks these of a running container all the time, such as before each exec probe.
    pub fn is_poll(&self) -> bool {
        let polls = |method| matches!(method, Method::State | Method::Connect);
        match self {
            Self::Call(call) => polls(call.method),
            Self::Reply(reply) => polls(reply.method) && reply.answered_for.is_none(),
            _ => false,
        }
    }
}

/// What a process does with a signal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handler {
    Default,
    Ignored,
    Caught,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub pid: Pid,
    pub signal: u32,
    pub sender: Pid,
    pub sender_name: String,
    /// The kernel dropped it at once. That also happens to a target that is already exiting.
    pub discarded: bool,
    pub handler: Handler,
    pub blocked: bool,
    /// The signals that the target had not taken yet, as a mask.
    pub pending: u64,
}

/// What a container's stop has cost so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The container's first process.
    pub pid: Pid,
    /// When the counting began: at the stop signal, or else at SIGKILL or the start of the exit.
    pub since: Nanos,
    pub saw_stop_signal: bool,
    /// The processes that were killed with no stop signal.
    pub workers: u64,
    pub first_workers: Vec<Casualty>,
    /// The TCP connections that it reset.
    pub resets: u64,
}

/// A status as `wait` reports it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExitStatus(pub u32);

impl ExitStatus {
    /// From a shim's number, which is 128 plus the signal for a death by signal.
    pub fn from_shim(code: u32) -> Self {
        if (129..=192).contains(&code) { Self(code - 128) } else { Self((code & 0xff) << 8) }
    }

    pub fn success(self) -> bool {
        self.0 == 0
    }
}

impl std::fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0 & 0x7f {
            0 => write!(f, "exited {}", self.0 >> 8),
            signal => write!(f, "killed by {}", signal_name(signal)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Start,
    Kill,
    KillAll,
    Delete,
    State,
}

impl Verb {
    pub fn words(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Kill => "kill",
            Self::KillAll => "kill --all",
            Self::Delete => "delete",
            Self::State => "state",
        }
    }
}

/// All that is kept of an OCI runtime's arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeCommand {
    pub verb: Verb,
    pub container: String,
    /// That of a `kill`. An older recording does not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<u32>,
}

/// All that is kept of a CNI plugin's environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginCommand {
    /// DEL; otherwise ADD.
    pub deleting: bool,
    pub sandbox: String,
    pub pod: PodName,
}

/// A pod's cgroup, or that of one of its containers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodCgroup {
    pub pod_uid: String,
    pub container: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    Create,
    Start,
    State,
    Connect,
    Kill,
    Wait,
    Delete,
    Shutdown,
    StopSandbox,
    WaitSandbox,
    ShutdownSandbox,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    TaskV2,
    TaskV3,
    Sandbox,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::TaskV2, Self::TaskV3, Self::Sandbox];

    pub fn name(self) -> &'static str {
        match self {
            Self::TaskV2 => "containerd.task.v2.Task",
            Self::TaskV3 => "containerd.task.v3.Task",
            Self::Sandbox => "containerd.runtime.sandbox.v1.Sandbox",
        }
    }
}

/// A connection, and a stream on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallId(pub u32, pub u32);

/// A request to a shim about a container's first process. Requests about execs are left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    pub service: Service,
    pub method: Method,
    pub container: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signal: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub all: bool,
    /// What is left of the caller's deadline, or 0 for none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Nanos,
    #[serde(default, skip_serializing_if = "is_default")]
    pub traceparent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub id: CallId,
    pub method: Method,
    pub container: String,
    pub shim: Pid,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<RpcError>,
    /// From Create and Start, in the shim's pid namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<Pid>,
    /// From Wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_status: Option<u32>,
    /// From State, when that is not the container that was asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered_for: Option<String>,
    /// The request was sent before tracing began, and the reply has the shape of Wait's. It may
    /// be an exec's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inferred: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RpcError {
    /// A gRPC status code.
    pub code: i32,
    pub text: ErrorText,
}

impl RpcError {
    pub const DEADLINE_EXCEEDED: i32 = 4;
    pub const NOT_FOUND: i32 = 5;
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
