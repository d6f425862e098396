//! Pods that are proven to wait for the same culprit. One of them is looked at for all, so a
//! hundred cost little more than one.

use std::collections::{BTreeSet, HashMap};

use crate::model::Pid;
use crate::model::cause::{Cause, StepName};
use crate::model::diagnosis::{Basis, Diagnosis};

/// What two findings must have in common for a look at one to vouch for the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blocker {
    step: StepName,
    cause: Cause,
    pid: Option<Pid>,
    path: Option<String>,
}

impl Blocker {
    /// `None` unless the culprit is one proven process or path.
    pub fn of(step: StepName, diagnosis: &Diagnosis) -> Option<Self> {
        let culprit = diagnosis.culprit.as_ref()?;
        if diagnosis.basis != Basis::Proof || (culprit.pid.is_none() && culprit.path.is_none()) {
            return None;
        }
        Some(Self { step, cause: diagnosis.cause, pid: culprit.pid, path: culprit.path.clone() })
    }
}

/// What a group's change means for the pods that followed its leader.
#[derive(Default)]
pub struct Change {
    /// It is now the one that is looked at.
    pub new_leader: Option<String>,
    /// They must be looked at themselves again.
    pub released: BTreeSet<String>,
}

struct Group {
    leader: String,
    followers: BTreeSet<String>,
}

/// A pod is in one group at most, and goes by its sandbox's id.
#[derive(Default)]
pub struct Groups {
    groups: HashMap<Blocker, Group>,
    blocker_of: HashMap<String, Blocker>,
}

impl Groups {
    /// Whether another pod is looked at in this one's place.
    pub fn is_follower(&self, pod: &str) -> bool {
        let group = self.blocker_of.get(pod).and_then(|blocker| self.groups.get(blocker));
        group.is_some_and(|group| group.leader != pod)
    }

    /// Notes what holds a pod now. If a look at a leader has shown something else, its group ends.
    /// If it has only had an event, such as a retry, another pod leads in its place.
    pub fn place(&mut self, pod: &str, blocker: Option<&Blocker>, was_looked_at: bool) -> Change {
        if self.blocker_of.get(pod) == blocker {
            return Change::default();
        }
        let change = self.remove(pod, was_looked_at);
        if let Some(blocker) = blocker {
            self.blocker_of.insert(pod.into(), blocker.clone());
            if let Some(group) = self.groups.get_mut(blocker) {
                group.followers.insert(pod.into());
            } else {
                let group = Group { leader: pod.into(), followers: BTreeSet::new() };
                self.groups.insert(blocker.clone(), group);
            }
        }
        change
    }

    fn remove(&mut self, pod: &str, was_looked_at: bool) -> Change {
        let mut change = Change::default();
        let Some(blocker) = self.blocker_of.remove(pod) else { return change };
        let Some(mut group) = self.groups.remove(&blocker) else { return change };
        if group.followers.remove(pod) {
            self.groups.insert(blocker, group);
        } else if was_looked_at {
            for follower in &group.followers {
                self.blocker_of.remove(follower);
            }
            change.released = group.followers;
        } else if let Some(leader) = group.followers.pop_last() {
            change.new_leader = Some(leader.clone());
            self.groups.insert(blocker, Group { leader, ..group });
        }
        change
    }
}
