//! The health and the set-up of the node itself. Part of the recording format.

use serde::{Deserialize, Serialize};

/// How much of the last seconds the runtime's processes lost in waiting, in percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pressure {
    /// `None` on a kernel that keeps no pressure figures.
    pub cpu: Option<u8>,
    pub io: Option<u8>,
    pub memory: Option<u8>,
    /// The node's threads that run or want to.
    pub runnable: u32,
    pub cpus: u32,
    /// The daemons, shims, runtimes and plugins that have such a thread.
    pub runnable_of_runtime: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    Cpu,
    Io,
    Memory,
}

impl Pressure {
    /// Whether the runtime has more to do than it gets done, so that even a pod whose own
    /// processes are idle may be waiting for its turn.
    pub fn has_backlog(self) -> bool {
        self.shortage() != Some(Shortage::Cpu) || self.runnable_of_runtime >= 4
    }

    /// Memory comes first, since a node that lacks it also waits for its disks and its CPUs.
    pub fn shortage(self) -> Option<Shortage> {
        let queue = self.runnable / self.cpus.max(1);
        let lacks_cpu = match self.cpu {
            Some(percent) => percent >= 60 && queue >= 2,
            None => queue >= 6,
        };
        if self.memory >= Some(20) {
            Some(Shortage::Memory)
        } else if lacks_cpu {
            Some(Shortage::Cpu)
        } else if self.io >= Some(50) {
            Some(Shortage::Io)
        } else {
            None
        }
    }
}

/// A folder that a teardown writes to, on a file system that takes no more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub folder: String,
    pub mount: String,
    pub trouble: DiskTrouble,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskTrouble {
    Full,
    NoInodes,
    ReadOnly,
}

/// A runtime or a plugin that cannot be started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadProgram {
    pub path: String,
    pub flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Missing,
    Empty,
    NotExecutable,
}

/// What starts the node's daemons. One that is `None` has no known service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Services {
    pub runtime: Option<Service>,
    pub kubelet: Option<Service>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Systemd(String),
    Talos { node: String, name: String },
}

/// What containerd needs in order to run a CNI plugin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CniSetup {
    pub config_folder: String,
    pub has_config: bool,
    /// containerd reads that folder only when its watch fires, and a watch ends with its folder.
    pub is_watched: bool,
    /// Where the plugins of the pod's network should be and are not.
    pub missing_plugins: Vec<String>,
    /// Those that are there and cannot be started. Only a forecast looks for these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bad_plugins: Vec<BadProgram>,
}
