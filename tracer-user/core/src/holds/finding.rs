//! What an inquiry concludes.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use crate::model::answer::{Gap, Link};
use crate::model::api::{ApiPod, Deletion, ObjectName};
use crate::model::cause::{Outcome, StepName, StepState, Trigger};
use crate::model::diagnosis::Diagnosis;
use crate::model::report::{Step, derived_trace_id};
use crate::model::text::hex;
use crate::model::time::Nanos;
use crate::why::NotStuck;
use crate::wire::{self, Milliseconds, Name, Timestamp};

/// What the API alone shows.
#[derive(Default)]
pub struct Conclusion {
    pub held: Vec<Held>,
    /// The UIDs of the objects that are being deleted, and wait for nothing that is overdue.
    pub in_time: BTreeSet<String>,
    /// Below a target, the pods that are within their grace, each with its node.
    pub draining: Vec<(ObjectName, String)>,
    /// The target, as it stands if nothing is held.
    pub named: Option<NotStuck>,
    /// The node of the target, if that is a pod.
    pub named_node: Option<String>,
    /// The one namespace that a question with no target is about.
    pub namespace: Option<String>,
    pub gaps: Vec<Gap>,
}

impl Conclusion {
    /// The UIDs of the pods on a node that something waits for.
    pub fn pods_on(&self, node: &str) -> BTreeSet<String> {
        let mut uids = BTreeSet::new();
        for Held { end, .. } in &self.held {
            if end.node.as_deref() == Some(node) {
                uids.insert(end.object.uid.clone());
            }
        }
        let draining = self.draining.iter().filter(|(_, own)| own == node);
        uids.extend(draining.map(|(pod, _)| pod.uid.clone()));
        uids
    }
}

/// A pod or another object whose deletion is overdue.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub subject: ObjectName,
    pub deletion: Deletion,
    pub age: Nanos,
    /// The objects that wait for the end, each for the next.
    pub waiting: Vec<Link>,
    pub end: End,
    /// A request that bears on it has failed, so another look may find something else.
    pub is_doubtful: bool,
}

/// The last object in a chain that is itself being deleted, and why it stays.
#[derive(Clone, Debug, PartialEq)]
pub struct End {
    pub object: ObjectName,
    /// `api-delete`, unless an agent's Event has named the step.
    pub step: StepName,
    pub container: Option<String>,
    /// Its chain begins with the object.
    pub diagnosis: Diagnosis,
    pub pod: Option<ApiPod>,
    /// That of a pod, if it has one.
    pub node: Option<String>,
    /// The kubelet has not finished with the pod, so only the node can tell why.
    pub waits_for_node: bool,
    /// The API says that the node is gone or not ready.
    pub is_node_down: bool,
}

impl End {
    pub(super) fn in_api(object: &ObjectName, diagnosis: Diagnosis) -> Self {
        Self {
            object: object.clone(),
            step: StepName::ApiDelete,
            container: None,
            diagnosis,
            pod: None,
            node: None,
            waits_for_node: false,
            is_node_down: false,
        }
    }
}

impl Held {
    /// Whether it is held itself, and not by another object that is being deleted.
    pub fn is_end(&self) -> bool {
        self.subject.uid == self.end.object.uid
    }

    pub fn since(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.deletion.requested_unix_nanos())
    }

    pub fn step(&self) -> StepName {
        if self.is_end() { self.end.step } else { StepName::ApiDelete }
    }

    pub fn trace_id(&self) -> [u8; 16] {
        derived_trace_id(&self.subject.uid, "")
    }

    /// The end's diagnosis, as it bears on the subject.
    pub fn diagnosis(&self) -> Diagnosis {
        let mut diagnosis = self.end.diagnosis.clone();
        diagnosis.chain.splice(..0, self.waiting.iter().cloned());
        diagnosis.summary = self.summary_with(&diagnosis.summary);
        diagnosis.with(self.first_waiter())
    }

    pub(super) fn summary_with(&self, of_the_end: &str) -> String {
        if self.is_end() {
            return of_the_end.into();
        }
        format!("{} waits for {}. {of_the_end}", self.subject, self.end.object)
    }

    pub(super) fn first_waiter(&self) -> Option<String> {
        let first = self.waiting.first()?.object.as_ref()?;
        self.is_end().then(|| format!("{first} waits for it"))
    }

    pub fn line(&self) -> wire::Stuck {
        let step = self.wire_step(StepState::Stuck);
        wire::Stuck {
            pod: self.subject.as_pod(),
            object: self.subject.unless_pod(),
            container: step.container.clone(),
            step: step.name.clone(),
            since: step.start,
            attempts: step.attempts,
            steps: vec![step],
            workload: self
                .end
                .pod
                .as_ref()
                .filter(|_| self.is_end())
                .and_then(|pod| pod.workload.clone()),
            trigger: Name::Known(Trigger::Unknown),
            ..wire::Stuck::of_diagnosis(&self.diagnosis())
        }
    }

    /// The line for an object that was held, and has now gone.
    pub fn last_line(&self) -> wire::Teardown {
        let past = self.diagnosis().for_the_past();
        wire::Teardown {
            pod: self.subject.as_pod(),
            object: self.subject.unless_pod(),
            outcome: Name::Known(Outcome::Recovered),
            trigger: Name::Known(Trigger::Unknown),
            start: Timestamp(self.since()),
            duration_ms: Milliseconds { nanos: self.age },
            trace_id: hex(&self.trace_id()),
            steps: vec![self.wire_step(StepState::Recovered)],
            ..wire::Teardown::of_diagnosis(&past)
        }
    }

    fn wire_step(&self, state: StepState) -> wire::Step {
        let now = self.since() + Duration::from_nanos(self.age);
        let step = Step { state, ..Step::stuck_since(self.step(), self.since(), now) };
        let container = self.end.container.clone().filter(|_| self.is_end());
        wire::Step { container, ..(&step).into() }
    }
}
