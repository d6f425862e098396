//! A light reading of what a slow step waits for. Part of the recording format.
//!
//! A sample only says where time goes. It changes no fact and raises no alarm.

use serde::{Deserialize, Serialize};

use super::Pid;
use super::evidence::{PodState, Subject};
use super::identity::Sandbox;
use super::time::Nanos;
use super::waits::WaitGraph;

/// A step is sampled once it has lasted this long. One that ends sooner has no waits.
pub const SLOW_AFTER: Nanos = 250 * super::time::MILLISECOND;

/// Where a sample's graph begins.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Process(Pid),
    /// What a shim has started in a container beside its first process, as it does a hook.
    Execs {
        shim: Pid,
        container: String,
        init: Pid,
    },
    Daemon,
    Kubelet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SampleRequest {
    pub sandbox: Sandbox,
    /// The owners of the pod's slow steps.
    pub origins: Vec<Origin>,
    /// Asks for the pod's mounts, cgroups and their holders too, since no process shows a wait.
    pub closely: Option<Subject>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub sandbox: String,
    pub waits: WaitGraph,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daemon: Option<Pid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<Pid>,
    /// Only where it was asked for closely.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<PodState>,
    /// The CPU time that reading its processes has cost.
    pub cost: Nanos,
}
