//! What is kept of the Kubernetes API's objects. Pods are part of the recording format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::identity::PodName;
use super::objects::resource;
use super::time::SECOND;

/// What is said whenever termtrace has to go on without the API.
pub const UNSEEN_WITHOUT_API: &str =
    "the steps pickup, prestop and api-delete, the trigger and the workload are not seen";

/// As much of a pod's object as bears on its teardown.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ApiPod {
    pub pod: PodName,
    pub workload: Option<Workload>,
    pub deletion: Option<Deletion>,
    /// `terminationGracePeriodSeconds`.
    pub grace_seconds: u32,
    pub finalizers: Vec<String>,
    /// Its phase is Succeeded or Failed.
    pub finished: bool,
    /// Why the kubelet ended it, such as `Evicted`, and in what words.
    pub reason: String,
    pub message: String,
    /// The reason of its `DisruptionTarget` condition.
    pub disruption: String,
    /// The terms of its node selector that the node does not meet, once it has finished.
    pub unmatched: Vec<String>,
    /// In the order of the spec, init containers first.
    pub containers: Vec<ApiContainer>,
}

impl ApiPod {
    pub fn container(&self, name: &str) -> Option<&ApiContainer> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// Once nothing of it is left on its node, this says that only finalizers keep the object.
    pub fn is_held_by_finalizers(&self) -> bool {
        !self.finalizers.is_empty()
            && self.deletion.is_some_and(|deletion| self.finished || deletion.grace_seconds == 0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Workload {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Deletion {
    /// `deletionTimestamp` is the end of the grace. This is its start, by the API server's clock.
    pub requested_unix_seconds: u64,
    pub grace_seconds: u32,
}

impl Deletion {
    pub fn requested_unix_nanos(self) -> u64 {
        // An object may carry any date, and within this no sum of times overflows.
        const YEAR_2200: u64 = 7_258_118_400;
        self.requested_unix_seconds.min(YEAR_2200) * SECOND
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ApiContainer {
    pub name: String,
    /// An init container that keeps running. It is signalled after the others have stopped.
    pub sidecar: bool,
    pub pre_stop: Option<Hook>,
    pub has_post_start: bool,
    /// The kubelet has yet to finish starting it: it pulls the image, or runs the postStart hook.
    pub starting: bool,
}

/// A hook's kind. Its command and its URL are the workload's own, and are not kept.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    Exec,
    Http,
    Sleep { seconds: u32 },
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exec => f.write_str("exec"),
            Self::Http => f.write_str("HTTP"),
            Self::Sleep { seconds } => write!(f, "sleep {seconds}"),
        }
    }
}

/// Any object of the API.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ObjectName {
    pub kind: String,
    /// As kubectl takes it, such as `virtualmachines.kubevirt.io`.
    pub resource: String,
    /// Empty for an object of the whole cluster.
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl ObjectName {
    pub fn of_pod(pod: &PodName) -> Self {
        let PodName { namespace, name, uid } = pod.clone();
        Self { kind: "Pod".into(), resource: resource::POD.into(), namespace, name, uid }
    }

    pub fn is_pod(&self) -> bool {
        self.resource == resource::POD
    }

    /// The namespace whose users it concerns, which for a namespace is itself.
    pub fn home(&self) -> &str {
        if self.resource == resource::NAMESPACE { &self.name } else { &self.namespace }
    }

    /// The namespace that keeps its Events, also if it has none itself.
    pub fn events_namespace(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }

    /// For the `object` of a line, which is null for a pod.
    pub fn unless_pod(&self) -> Option<Self> {
        if self.is_pod() { None } else { Some(self.clone()) }
    }

    /// For the `pod` of a line. That of another kind of object has the namespace alone.
    pub fn as_pod(&self) -> PodName {
        let Self { namespace, name, uid, .. } = self.clone();
        if self.is_pod() {
            PodName { namespace, name, uid }
        } else {
            PodName { namespace, ..PodName::default() }
        }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
