//! The faults that can be seen coming, in a pod that still runs.
//!
//! Each check is a pure function of the pod's outlook. It takes its test, its culprit and its words
//! from the rule that names the same fault after the fact.

mod held;
mod runtime;
mod stop;
mod storage;

use super::chain::{Chain, Walk};
use crate::facts::Pod;
use crate::model::Pid;
use crate::model::cause::Expect;
use crate::model::diagnosis::Diagnosis;
use crate::model::hook::PreStop;
use crate::model::outlook::{ContainerOutlook, PodOutlook};

/// One thing that would go wrong.
#[derive(Clone, Debug)]
pub struct Hazard {
    pub expect: Expect,
    /// Its name, `sandbox`, or `None` for the whole pod.
    pub container: Option<String>,
    pub diagnosis: Diagnosis,
}

impl Hazard {
    /// Nothing hangs yet, so nothing is worth a loss of work.
    pub fn new(expect: Expect, diagnosis: Diagnosis) -> Self {
        Self { expect, container: None, diagnosis: diagnosis.without_force() }
    }

    fn stuck(diagnosis: Diagnosis) -> Self {
        Self::new(Expect::Stuck, diagnosis)
    }

    fn of_container(self, name: &str) -> Self {
        Self { container: Some(name.into()), ..self }
    }
}

/// What a check may look at.
pub struct Prospect<'a> {
    /// Empty if the pod's node was not seen.
    pub outlook: &'a PodOutlook,
    pub grace_seconds: Option<u32>,
    /// By the name of each container that has one.
    pub pre_stops: Vec<(&'a str, PreStop)>,
}

impl Prospect<'_> {
    /// Calls `judge` with what this process waits for, to the end.
    fn follow<T>(&self, pid: Pid, judge: impl FnOnce(Chain) -> Option<T>) -> Option<T> {
        // No step has begun, so no process and no wait is this pod's teardown's.
        let (no_teardown, now) = (Pod::default(), self.outlook.read_at);
        judge(Walk::new(&self.outlook.waits, &no_teardown, now, now).from(pid)?)
    }
}

const OF_THE_POD: [fn(&Prospect) -> Vec<Hazard>; 8] = [
    held::daemons,
    runtime::bad_runtime,
    runtime::lost_kills,
    runtime::incomplete_network,
    storage::unwritable_root,
    storage::held_volumes,
    storage::unavailable_drivers,
    stop::sleeping_hooks,
];

const OF_A_CONTAINER: [fn(&Prospect, &ContainerOutlook) -> Option<Hazard>; 4] =
    [held::process, runtime::threaded_cgroup, storage::held_rootfs, stop::ineffective_signal];

pub fn of(pod: &Prospect) -> Vec<Hazard> {
    let mut hazards: Vec<Hazard> = OF_THE_POD.iter().flat_map(|check| check(pod)).collect();
    let mut containers = Vec::from_iter(&pod.outlook.containers);
    containers.sort_by_key(|container| container.is_sandbox);
    for container in containers {
        for hazard in OF_A_CONTAINER.iter().filter_map(|check| check(pod, container)) {
            // What holds the whole pod, as its freezer does, needs no second telling for the sandbox.
            let is_the_same = |told: &Hazard| {
                told.diagnosis.cause == hazard.diagnosis.cause
                    && told.diagnosis.remedy() == hazard.diagnosis.remedy()
            };
            if !container.is_sandbox || !hazards.iter().any(is_the_same) {
                hazards.push(hazard.of_container(&container.name));
            }
        }
    }
    hazards
}
