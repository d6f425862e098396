//! The lines of `forecast`. As with the other lines, add freely and rename nothing.

use serde::{Deserialize, Serialize};

use super::{Blame, Milliseconds, Name};
use crate::model::api::{ObjectName, Workload};
use crate::model::cause::{Cause, Estimate, Expect};
use crate::model::identity::PodName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Forecast {
    /// For another kind of object, this has only the namespace.
    pub pod: PodName,
    /// What would be held, when that is no pod.
    pub object: Option<ObjectName>,
    /// Its name, `sandbox`, or null for a hazard of the whole pod.
    pub container: Option<String>,
    /// Null for a pod with no owner, and where the API was not seen.
    pub workload: Option<Workload>,
    /// Null for what is on no node.
    pub node: Option<String>,
    pub expect: Name<Expect>,
    pub cause: Name<Cause>,
    /// One sentence that names the culprit.
    pub summary: String,
    pub evidence: Vec<String>,
    pub remedy: String,
    pub runbook: String,
    /// No command of a forecast loses work.
    #[serde(flatten)]
    pub blame: Blame,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Drain {
    pub node: String,
    /// Those that a drain evicts, which are all but static pods and those of DaemonSets.
    pub pods: u64,
    /// How many of them would be stuck or blocked. With any, the drain would not end.
    pub held_pods: u64,
    /// How many of the others are judged by their workload's recorded teardowns.
    pub pods_with_history: u64,
    /// Until the last of the others has gone.
    pub duration_ms: Milliseconds,
    /// The pod that would take longest. Null if there is none.
    pub slowest: Option<PodName>,
    /// What that pod's time rests on.
    pub basis: Option<Name<Estimate>>,
    /// In how many turns its PodDisruptionBudget lets its pods go. The time for their replacements
    /// to become ready comes on top.
    pub turns: u64,
}
