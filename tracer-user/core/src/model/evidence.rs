//! The node's present state, as far as it bears on one pod. Part of the recording format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Pid;
use super::daemon_log::LogEntry;
use super::error_text::ErrorText;
use super::identity::{Identity, PodName, Sandbox};
use super::kernel_functions::Activity;
use super::kubelet_work::{Driver, KubeletWork};
use super::node::{CniSetup, Disk, Services};
use super::observation::{RuntimeCommand, Verb};
use super::sample::SampleRequest;
use super::time::Nanos;
use super::waits::WaitGraph;

/// What the core wants to know of the node. The answer comes back as an observation.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Read this container's bundle.
    Identify {
        container: String,
        /// `None` if no reply has named it, so that the node must look for it.
        shim: Option<Pid>,
    },
    /// Give this back as `Event::Identified` before any other observation. It then stands in the
    /// pod's recording where the bundle's contents would.
    Adopt(Box<Identity>),
    /// A cheap look at what no event reports: is the netns, a volume or the pod's cgroup left?
    QuickScan(Sandbox),
    /// Gather all the evidence about this pod.
    Examine(Subject),
    /// Read what the owners of this pod's slow steps wait for now.
    Sample(SampleRequest),
    /// Is the pod still in the API? A watch that hangs looks like one with nothing to tell.
    Confirm(PodName),
}

/// The pod that evidence is wanted about.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub sandbox: Sandbox,
    pub containers: Vec<Identity>,
    /// False for a survey, which looks closely only at what shows a sign of teardown.
    pub stalled: bool,
    /// SIGKILL is about to take the evidence, so only the processes are of interest.
    pub is_urgent: bool,
    /// The last runtime binary that ran for the pod, which may be behind a wrapper.
    pub runtime: Option<String>,
}

/// What a quick scan has found left of a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leftovers {
    pub sandbox: String,
    pub netns: bool,
    pub volumes: usize,
    /// When the deletion of a volume's files last moved on. Only an examination can tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes_progressed: Option<Nanos>,
    pub cgroup: bool,
}

/// All the evidence about one pod, as of one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodState {
    pub sandbox: String,
    /// Nothing could be read in time: an absent thing below is not known to be absent.
    pub unreadable: bool,
    /// Only those whose bundle is still there.
    pub containers: Vec<ContainerState>,
    pub shims: Vec<ShimState>,
    pub daemon: Option<Process>,
    pub kubelet: Option<Process>,
    /// A runtime's own name and version, such as `runc 1.1.12`.
    pub runtime_version: Option<String>,
    /// Such as `2.0.1`. It is asked for only where a known fault depends on it.
    pub daemon_version: Option<String>,
    /// `None` in an older recording, and where nothing was amiss.
    pub services: Option<Services>,
    /// The containers that were looked for and not found. `None` in an older recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub absent: Option<Vec<String>>,
    /// Containers that have gone, and which the daemon's own records still call running.
    pub unrecorded: Vec<String>,
    /// CRI-O's other containers that have gone. An older recording has neither kind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recorded: Vec<String>,
    /// The runtimes that CRI-O itself runs for the pod. An older recording has them under conmon.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runtimes: Vec<Helper>,
    pub full_disks: Vec<Disk>,
    pub waits: WaitGraph,
    pub cni: Option<CniSetup>,
    /// The mounts at the netns path, lowest first.
    pub netns: Vec<Mount>,
    /// Running DEL processes, and what a plugin has left behind that holds its output open.
    pub plugins: Vec<Helper>,
    /// The plugins of the pod's network, while its DEL has not succeeded.
    pub plugins_pending: Vec<String>,
    /// The files in which CNI has cached this sandbox's networks, if they cannot be parsed.
    pub damaged_results: Vec<String>,
    pub volumes: Vec<Volume>,
    pub kubelet_work: KubeletWork,
    pub cgroup: Option<Cgroup>,
    /// What the daemons have logged about the pod's stop, oldest first.
    pub log: Vec<LogEntry>,
    /// Another sandbox has the same pod UID.
    pub superseded: bool,
    /// The search for holders has not come through all processes yet. The next look goes on with it.
    pub search_is_cut: bool,
    /// What could not be read.
    pub gaps: Vec<String>,
}

impl PodState {
    pub fn container(&self, id: &str) -> Option<&ContainerState> {
        self.containers.iter().find(|container| container.id == id)
    }

    pub fn shim(&self, pid: Pid) -> Option<&ShimState> {
        self.shims.iter().find(|shim| shim.process.pid == pid)
    }

    /// All that run for the pod, whoever has started them.
    pub fn all_runtimes(&self) -> impl Iterator<Item = &Helper> {
        self.shims.iter().flat_map(|shim| &shim.children).chain(&self.runtimes)
    }

    /// The oldest runtime that does one of these to this container.
    pub fn runtime_for(&self, container: &str, verbs: &[Verb]) -> Option<&Helper> {
        let is_wanted = |runtime: &&Helper| match &runtime.command {
            Some(command) => command.container == container && verbs.contains(&command.verb),
            None => false,
        };
        self.all_runtimes().filter(is_wanted).min_by_key(|runtime| runtime.started)
    }

    /// The kubelet, unless it is absent or stopped.
    pub fn running_kubelet(&self) -> Option<&Process> {
        self.kubelet.as_ref().filter(|kubelet| !kubelet.stopped)
    }

    pub fn leftovers(&self) -> Leftovers {
        // A mount that cannot go is stuck, however well another volume's deletion goes.
        let mount_is_stuck =
            self.volumes.iter().any(|volume| volume.foreign || volume.mount.is_held());
        Leftovers {
            sandbox: self.sandbox.clone(),
            netns: !self.netns.is_empty() || !self.damaged_results.is_empty(),
            volumes: self.volumes.len() + self.kubelet_work.count(),
            volumes_progressed: self.kubelet_work.last_progress().filter(|_| !mount_is_stuck),
            cgroup: self.cgroup.is_some(),
        }
    }
}

/// A container whose bundle is still there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub id: String,
    /// The runtime has written the first process's pid.
    pub created: bool,
    pub init: Option<Process>,
    /// That pid, as the runtime wrote it.
    pub written_pid: Option<Pid>,
    pub cgroup: Option<Cgroup>,
    /// Cgroups that a v1 freezer holds: at, above or below the container's.
    pub frozen: Vec<String>,
    /// Zombies in its pid namespace whose parents are outside it.
    pub foreign_zombies: Vec<Zombie>,
    pub rootfs: Option<Mount>,
    pub stdio_holders: Vec<Holder>,
    /// The runtime's last logged failure to signal or remove it.
    pub runtime_error: Option<LoggedError>,
    /// Its first process lives, but in another cgroup than its own.
    pub has_left_its_cgroup: bool,
    /// The path of its runtime, if nothing is there.
    pub missing_runtime: Option<String>,
    /// The programs that its runtime runs when it deletes it.
    pub poststop_hooks: Vec<String>,
}

impl ContainerState {
    /// Its first process, unless that is on its way out.
    pub fn living_init(&self) -> Option<&Process> {
        self.init.as_ref().filter(|init| !init.dying)
    }

    /// Whether its first process is known to have gone. That `init` was not found does not show it:
    /// the pid may not be written yet, or the reader may have failed to recognise the process.
    pub fn has_lost_its_process(&self) -> bool {
        let Some(pid) = self.written_pid else { return false };
        let mut members = self.cgroup.iter().flat_map(|cgroup| &cgroup.processes);
        self.init.is_none() && !members.any(|member| member.pid == pid && !member.dying)
    }
}

/// A failure from a runtime's log, and when that log was last written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoggedError {
    pub text: ErrorText,
    pub at: Nanos,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: Pid,
    pub name: String,
    /// Only the threads that are blocked, stopped or dying, with the first thread first.
    pub threads: Vec<Thread>,
    /// Every thread has exited.
    pub zombie: bool,
    pub stopped: bool,
    /// It has a SIGKILL pending, or is on its way out.
    pub dying: bool,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub tid: Pid,
    pub name: String,
    /// As in `ps`.
    pub state: char,
    pub kill_pending: bool,
    pub exiting: bool,
    /// Kernel functions, innermost first.
    pub stack: Vec<String>,
    /// The file that its system call was given, with its file system.
    pub file: Option<String>,
}

impl Thread {
    pub fn does(&self, activity: Activity) -> bool {
        self.stack.iter().any(|function| activity.is_in(function))
    }
}

/// A process that has exited, and the parent that has not reaped it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Zombie {
    pub process: Process,
    pub parent: Process,
}

/// A shim or a conmon that has not exited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShimState {
    pub process: Process,
    /// Bytes that the shim has not read, and bytes from it that containerd has not.
    pub unread_requests: u32,
    pub unread_replies: u32,
    /// Those two could not be read, and are 0.
    pub queues_unknown: bool,
    /// Runtimes that it has started and that still run.
    pub children: Vec<Helper>,
}

/// A runtime, a plugin or `umount` that is still running.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Helper {
    pub process: Process,
    pub started: Nanos,
    pub command: Option<RuntimeCommand>,
    /// Only recordings that have no graph of waits have these two: its youngest descendant, and
    /// what the last in that line is doing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub descendant: Option<Process>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub waits_on: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cgroup {
    pub path: String,
    /// In it and below it.
    pub processes: Vec<Process>,
    /// Full paths, deepest first: the order in which they can be removed.
    pub children: Vec<String>,
    pub threaded_children: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub path: String,
    pub filesystem: String,
    pub source: String,
    pub holders: Vec<Holder>,
    /// Paths of the mounts below it.
    pub submounts: Vec<String>,
}

impl Mount {
    /// Whether something was found that keeps it from being unmounted.
    pub fn is_held(&self) -> bool {
        !self.holders.is_empty() || !self.submounts.is_empty()
    }
}

/// A process that keeps a mount or a pipe open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub pid: Pid,
    pub name: String,
    /// Such as `working directory` or `descriptor 3`.
    pub through: String,
    /// It is a daemon, a shim or a child of one, which holds a pod's things in order to remove them.
    pub is_of_the_runtime: bool,
    /// It is stopped, or takes no notice of SIGTERM.
    pub needs_sigkill: bool,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (pid {}), through its {}", self.name, self.pid, self.through)
    }
}

/// A mount in the pod's folder under the kubelet's root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub mount: Mount,
    /// It is inside a volume, or stacked on one, and not the volume itself.
    pub foreign: bool,
    /// How many more foreign mounts lie under this one, on the same path.
    pub foreign_beneath: usize,
    pub unmount: Option<Helper>,
    /// Processes that are blocked in its kind of file system, on this path or as the kubelet.
    pub waiters: Vec<Process>,
    pub driver: Option<Driver>,
}
