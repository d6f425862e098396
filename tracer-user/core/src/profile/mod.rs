//! Adds teardowns up by workload: how long they take, and where that time goes.

mod advice;
mod distribution;
mod naming;
mod path;
mod stacks;
mod totals;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::api::Workload;
use crate::model::report::Teardown;
use crate::wire::profile::Profile;
pub use naming::{across_runs, workload_of};
pub use path::{BETWEEN, Leg, critical_path};
pub use stacks::{Stack, stacks};
use totals::Totals;

/// Further workloads are added up together, under [`OTHER_WORKLOADS`].
pub const MOST_WORKLOADS: usize = 2000;
const OTHER_WORKLOADS: &str = "(other workloads)";

/// Its memory depends on the number of workloads, and not on that of the teardowns.
#[derive(Default)]
pub struct Profiler {
    /// By namespace, kind and name.
    workloads: BTreeMap<[String; 3], Totals>,
}

impl Profiler {
    pub fn add(&mut self, teardown: &Teardown) {
        let workload = workload_of(&teardown.pod, teardown.workload.as_ref());
        self.totals(&teardown.pod.namespace, workload).add(teardown);
    }

    /// Takes in a profile from [`Self::mergeable`], as another node has sent it.
    pub fn merge(&mut self, profile: &Profile) {
        self.totals(&profile.namespace, profile.workload.clone()).merge(profile);
    }

    /// The workload with the most time first.
    pub fn profiles(&self) -> Vec<Profile> {
        let plain = |profile| Profile { distributions: None, ..profile };
        self.mergeable().into_iter().map(plain).collect()
    }

    /// The same, with what it takes to merge their percentiles.
    pub fn mergeable(&self) -> Vec<Profile> {
        let mut profiles = Vec::new();
        for ([namespace, kind, name], totals) in &self.workloads {
            let workload = Workload { kind: kind.clone(), name: name.clone() };
            profiles.push(totals.profile(namespace, &workload));
        }
        profiles.sort_by_key(|profile| Reverse(profile.total_ms.nanos));
        profiles
    }

    fn totals(&mut self, namespace: &str, Workload { kind, name }: Workload) -> &mut Totals {
        let mut key = [namespace.to_owned(), kind, name];
        if self.workloads.len() >= MOST_WORKLOADS && !self.workloads.contains_key(&key) {
            key = [String::new(), String::new(), OTHER_WORKLOADS.into()];
        }
        self.workloads.entry(key).or_default()
    }
}
