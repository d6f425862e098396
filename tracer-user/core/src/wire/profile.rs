//! The `profile` line of the JSON output. As with the other lines, add freely and rename nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Milliseconds, Wait};
use crate::model::api::Workload;
use crate::model::time::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Profile {
    pub namespace: String,
    /// Where the API has named none, the kind is `Pod`, and `*` stands for a name's generated end.
    pub workload: Workload,
    pub teardowns: u64,
    /// How many teardowns had each outcome.
    pub outcomes: BTreeMap<String, u64>,
    /// Of the teardowns that were seen whole, to within 1%. Null if there is none.
    pub p50_ms: Option<Milliseconds>,
    pub p90_ms: Option<Milliseconds>,
    pub p99_ms: Option<Milliseconds>,
    pub max_ms: Option<Milliseconds>,
    /// The time of all its teardowns that have ended, which `steps` divides up.
    pub total_ms: Milliseconds,
    /// The time on the critical path, longest first.
    pub steps: Vec<StepTime>,
    /// Null where nothing shows how long the grace is.
    pub grace: Option<GraceUse>,
    pub casualties: CasualtyCounts,
    /// What would save the most time. Null if the teardowns are quick already.
    pub saving: Option<Saving>,
    /// Only for the plugin, which needs these to merge the profiles of several nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(skip))]
    pub distributions: Option<Distributions>,
}

/// The time for which one step was what a workload's teardowns waited for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct StepTime {
    /// A step, or `between` for the time after one step's end and before the next one's start.
    pub name: String,
    /// Its name, `sandbox`, or null for a step of the whole pod.
    pub container: Option<String>,
    pub duration_ms: Milliseconds,
    /// Longest first, and with no pids. They leave out the time of steps that were quick.
    pub waits: Vec<Wait>,
}

/// How much of their grace the teardowns have needed, from the first hook or signal to the last exit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GraceUse {
    /// The longest that any of them was given.
    pub allowed_ms: Milliseconds,
    pub used_p50_ms: Milliseconds,
    pub used_max_ms: Milliseconds,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct CasualtyCounts {
    /// Those that had any.
    pub teardowns: u64,
    /// Workers that were killed with no stop signal.
    pub processes: u64,
    pub connections_reset: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Saving {
    /// For each teardown on average. It is less if another container is nearly as slow.
    pub duration_ms: Milliseconds,
    pub step: String,
    pub container: Option<String>,
    /// What to change.
    pub summary: String,
}

/// Durations, each with how many were about that long.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Distributions {
    pub durations_ms: Vec<(Milliseconds, u64)>,
    pub grace_used_ms: Vec<(Milliseconds, u64)>,
}

impl StepTime {
    /// Its time for each wait, and last what is left with none. They add up to its duration.
    pub fn parts(&self) -> impl Iterator<Item = (Nanos, Option<&Wait>)> {
        let waits = self.waits.iter().map(|wait| (wait.duration_ms.nanos, Some(wait)));
        let times = waits.clone().map(|(time, _)| time);
        waits.chain([(times.fold(self.duration_ms.nanos, Nanos::saturating_sub), None)])
    }
}

impl Profile {
    /// Such as `shop/deployment/web`. It is not printable yet.
    pub fn title(&self) -> String {
        let Workload { kind, name } = &self.workload;
        let parts = [self.namespace.as_str(), &kind.to_lowercase(), name];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
    }
}
