//! What a node shows of its running pods, for a forecast. Part of the recording format.
//!
//! A node sends one [`Item`] on each line, and judges nothing. It leaves out most of what is as it
//! should be, so that the outlook of a whole cluster stays small.

use serde::{Deserialize, Serialize};

use super::Pid;
use super::answer::Gap;
use super::api::Workload;
use super::cause::Certainty;
use super::evidence::{Mount, Process};
use super::hook::PreStop;
use super::identity::PodName;
use super::kubelet_work::Driver;
use super::node::{BadProgram, CniSetup, Disk};
use super::report::Teardown;
use super::time::{Nanos, nanos};
use super::waits::{Signals, WaitGraph};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Pod(Box<PodOutlook>),
    Past(Box<Past>),
    /// Something that could not be read this time.
    Gap(Gap),
    /// Something that no look at this node could show.
    Hidden(Gap),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodOutlook {
    pub pod: PodName,
    pub read_at: Nanos,
    pub is_under_crio: bool,
    /// As the kubelet has told the runtime.
    pub grace_seconds: Option<u32>,
    /// The sandbox is among them.
    pub containers: Vec<ContainerOutlook>,
    /// Its shims that are stopped, frozen or traced.
    pub held_shims: Vec<Pid>,
    /// The same of its runtime's daemon and of the kubelet.
    pub held_daemons: Vec<Pid>,
    pub has_no_daemon: bool,
    /// It is asked for only where a known fault depends on it.
    pub daemon_version: Option<String>,
    /// containerd's root folder, if containerd cannot write there.
    pub unwritable_root: Option<Disk>,
    /// Only if something is missing from it.
    pub cni: Option<CniSetup>,
    /// Those that something outside the pod holds.
    pub held_volumes: Vec<Mount>,
    /// The paths of its CSI volumes, each with its driver.
    pub csi_volumes: Vec<(String, Driver)>,
    /// From each process that is held.
    pub waits: WaitGraph,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerOutlook {
    pub name: String,
    pub is_sandbox: bool,
    /// The runtime's binary, as configured.
    pub runtime: String,
    pub bad_runtime: Option<BadProgram>,
    /// Such as `runc 1.1.12`. It is asked for only where a known fault depends on it.
    pub runtime_version: Option<String>,
    /// Its cgroup is a scope of systemd's.
    pub is_in_scope: bool,
    pub threaded_children: Vec<String>,
    /// Only if something outside the pod holds it.
    pub held_rootfs: Option<Mount>,
    /// As the image names it, and empty for the default. `None` if it could not be read.
    pub stop_signal: Option<String>,
    pub pre_stop: Option<PreStop>,
    /// `None` behind another kernel, and for the sandbox, which gets no stop signal.
    pub first_process: Option<Recipient>,
    /// Those that stay stopped, frozen or asleep in a file system or a driver, with those threads.
    pub held_processes: Vec<Process>,
}

impl ContainerOutlook {
    /// Such as `container web`.
    pub fn title(&self) -> String {
        if self.is_sandbox { "the sandbox".into() } else { format!("container {}", self.name) }
    }
}

/// A process that the stop signal may reach.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipient {
    pub pid: Pid,
    pub name: String,
    /// The name of its executable, which for a script is the interpreter.
    pub executable: String,
    pub age: Nanos,
    /// Those for which it is in `sigwait` count as blocked, as they are at any other time.
    pub signals: Signals,
    /// Its only thread is in a call that waits for a child.
    pub waits_for_child: bool,
    /// Its only thread sleeps on a timer of this length.
    pub sleeps_for: Option<Nanos>,
    /// Its oldest and its youngest, if it has a single thread as an init or a shell has.
    pub children: Vec<Recipient>,
}

/// A teardown that the flight recorder has seen to its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    pub pod: PodName,
    pub workload: Option<Workload>,
    pub began_unix_nanos: u64,
    /// `None` unless it was seen whole.
    pub duration: Option<Nanos>,
    pub grace: Option<Nanos>,
    pub outcome: String,
    /// These three are empty for a clean one.
    pub cause: String,
    pub summary: String,
    pub remedy: String,
    pub is_proven: bool,
}

impl From<&Teardown> for Past {
    fn from(teardown: &Teardown) -> Self {
        let began = teardown.start.duration_since(std::time::UNIX_EPOCH);
        let mut past = Self {
            pod: teardown.pod.clone(),
            workload: teardown.workload.clone(),
            began_unix_nanos: began.map_or(0, nanos),
            duration: teardown.is_measured().then_some(teardown.duration),
            grace: teardown.grace,
            outcome: teardown.outcome.to_string(),
            ..Self::default()
        };
        if let Some(diagnosis) = &teardown.diagnosis {
            past.cause = diagnosis.cause.to_string();
            past.summary.clone_from(&diagnosis.summary);
            past.remedy = diagnosis.clone().for_the_past().remedy();
            past.is_proven = diagnosis.certainty() == Certainty::Proven;
        }
        past
    }
}
