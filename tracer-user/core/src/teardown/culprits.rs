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

    /// Notes what holds a pod now. If it led a group for something else, that group ends, and
    /// this gives the pods that must be looked at again themselves.
    pub fn place(&mut self, pod: &str, blocker: Option<&Blocker>) -> BTreeSet<String> {
        if self.blocker_of.get(pod) == blocker {
            return BTreeSet::new();
        }
        let released = self.remove(pod);
        if let Some(blocker) = blocker {
            self.blocker_of.insert(pod.into(), blocker.clone());
            if let Some(group) = self.groups.get_mut(blocker) {
                group.followers.insert(pod.into());
            } else {
                let group = Group { leader: pod.into(), followers: BTreeSet::new() };
                self.groups.insert(blocker.clone(), group);
            }
        }
        released
    }

    fn remove(&mut self, pod: &str) -> BTreeSet<String> {
        let Some(blocker) = self.blocker_of.remove(pod) else { return BTreeSet::new() };
        let Some(mut group) = self.groups.remove(&blocker) else { return BTreeSet::new() };
        if group.followers.remove(pod) {
            self.groups.insert(blocker, group);
            return BTreeSet::new();
        }
        for follower in &group.followers {
            self.blocker_of.remove(follower);
        }
        group.followers
    }
}
