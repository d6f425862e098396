//! The pods that are followed, and which container is in which. A pod's key is its sandbox's id.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::Trail;
use super::owners::Owners;
use super::tracker::{Tracker, Verdict};
use crate::facts::{ApiFacts, Container, Pod};
use crate::model::identity::{Identity, Sandbox};
use crate::model::time::Nanos;

/// The kubelet's own limit is a few hundred pods.
const MOST_PODS: usize = 4096;
/// The oldest makes room.
const MOST_UNASSIGNED: usize = 1024;
const MOST_EARLY_CGROUPS: usize = 256;
const MOST_RECENTLY_GONE: usize = 1024;

/// Every change of a fact goes through here, so that the pod is judged on the next tick.
#[derive(Default)]
pub struct Registry {
    pub owners: Owners,
    pods: BTreeMap<String, Tracker>,
    /// The key of each container's pod.
    pod_of: HashMap<String, String>,
    /// Containers whose bundle has not been read yet, or is not a pod's.
    unassigned: BTreeMap<String, Container>,
    /// The id and the pod's UID of containers of which only the cgroup has been seen.
    early_cgroups: VecDeque<(String, String)>,
    /// By UID, for the pods that have not finished, since a sandbox may be still to come.
    api: HashMap<String, ApiFacts>,
    /// The pods with a fact that has not been judged yet.
    changed: BTreeSet<String>,
    recently_gone: VecDeque<(Nanos, String)>,
    /// `None` unless somebody follows it.
    trail: Option<Vec<Trail>>,
    /// The time of the observation that is being routed, if it tells of a change on the node.
    news: Option<Nanos>,
    dropped: u64,
    unidentified: u64,
}

impl Registry {
    pub fn trackers(&self) -> impl ExactSizeIterator<Item = &Tracker> {
        self.pods.values()
    }

    /// For judging. Nothing that is done through these marks a pod as changed.
    pub fn trackers_mut(&mut self) -> impl Iterator<Item = &mut Tracker> {
        self.pods.values_mut()
    }

    /// For judging. Nothing that is done through this marks the pod as changed.
    pub fn tracker_mut(&mut self, key: &str) -> Option<&mut Tracker> {
        self.pods.get_mut(key)
    }

    pub fn pod(&self, key: &str) -> Option<&Pod> {
        Some(&self.pods.get(key)?.pod)
    }

    /// The key of the pod that a container is in.
    pub fn pod_of(&self, container: &str) -> Option<String> {
        self.pod_of.get(container).cloned()
    }

    /// The keys of a pod's incarnations.
    pub fn with_uid(&self, uid: &str) -> Vec<String> {
        if uid.is_empty() {
            return Vec::new();
        }
        let same = self.pods.iter().filter(|(_, tracker)| tracker.pod.name().uid == uid);
        same.map(|(key, _)| key.clone()).collect()
    }

    /// Containers and pods that were not followed, for want of room.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn unidentified(&self) -> u64 {
        self.unidentified
    }

    pub fn set_news(&mut self, at: Option<Nanos>) {
        self.news = at;
    }

    /// Changes when a pod is looked at, which is no fact and so no part of its trail.
    pub fn reschedule(&mut self, key: String, change: impl FnOnce(&mut Tracker)) {
        if let Some(tracker) = self.pods.get_mut(&key) {
            change(tracker);
            self.changed.insert(key);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn take_changed(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed)
    }

    pub fn start_trail(&mut self) {
        self.trail = Some(Vec::new());
    }

    pub fn take_trail(&mut self) -> impl Iterator<Item = Trail> {
        self.trail.iter_mut().flat_map(|trail| trail.drain(..))
    }

    /// The entry is made only if somebody follows the trail.
    fn add_to_trail(&mut self, entry: impl FnOnce() -> Trail) {
        if let Some(trail) = &mut self.trail {
            trail.push(entry());
        }
    }

    /// Changes a container, if it is known. Its pod is judged only if that bears on a teardown,
    /// since containerd asks about running containers all the time.
    pub fn update_container<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Container) -> T,
    ) -> Option<T> {
        let Some(key) = self.pod_of.get(id) else {
            let container = self.unassigned.get_mut(id)?;
            let (result, stopping) = (change(container), container.is_stopping());
            self.add_to_trail(|| Trail::Unassigned { id: id.into(), stopping });
            return Some(result);
        };
        let tracker = self.pods.get_mut(key)?;
        let is_deleted = tracker.pod.is_deleted_in_api();
        let container = tracker.pod.container_mut(id)?;
        let result = change(container);
        let stopping = is_deleted || container.is_stopping();
        if stopping && let Some(at) = self.news {
            tracker.forget_blocker(at);
        }
        if stopping && !self.changed.contains(key) {
            self.changed.insert(key.clone());
        }
        if let Some(trail) = &mut self.trail {
            trail.push(Trail::Container { pod: key.clone(), id: id.into(), stopping });
        }
        Some(result)
    }

    pub fn update_pod(&mut self, key: &str, change: impl FnOnce(&mut Tracker)) {
        if let Some(tracker) = self.pods.get_mut(key) {
            change(tracker);
            if let Some(at) = self.news {
                tracker.forget_blocker(at);
            }
            self.changed.insert(key.into());
            self.add_to_trail(|| Trail::Pod(key.into()));
        }
    }

    /// Adds to a pod's story something that no judgement depends on.
    pub fn annotate(&mut self, key: &str, change: impl FnOnce(&mut Tracker)) {
        if let Some(tracker) = self.pods.get_mut(key) {
            change(tracker);
            self.add_to_trail(|| Trail::Pod(key.into()));
        }
    }

    pub fn update_all(&mut self, change: impl Fn(&mut Tracker)) {
        for (key, tracker) in &mut self.pods {
            change(tracker);
            self.changed.insert(key.clone());
        }
    }

    /// Does nothing for a container that is known already.
    pub fn add_unassigned(&mut self, id: &str, mut container: Container) {
        if self.pod_of.contains_key(id) || self.unassigned.contains_key(id) {
            return;
        }
        if self.unassigned.len() >= MOST_UNASSIGNED
            && let Some((oldest, _)) =
                self.unassigned.iter().min_by_key(|(_, old)| old.known_since())
        {
            self.remove_unassigned(&oldest.clone());
            self.dropped += 1;
        }
        if let Some((_, uid)) = self.early_cgroups.iter().rfind(|(own, _)| own == id) {
            container.set_pod_uid(uid);
        }
        self.unassigned.insert(id.into(), container);
        self.add_to_trail(|| Trail::Unassigned { id: id.into(), stopping: false });
    }

    pub fn unassigned(&self, id: &str) -> Option<&Container> {
        self.unassigned.get(id)
    }

    /// The ids of the unassigned containers in the cgroup of the pod with this UID, oldest first.
    pub fn unassigned_in(&self, uid: &str) -> Vec<String> {
        let mut own: Vec<_> =
            self.unassigned.iter().filter(|(_, it)| it.pod_uid() == Some(uid)).collect();
        own.sort_by_key(|(_, container)| container.known_since());
        own.into_iter().map(|(id, _)| id.clone()).collect()
    }

    /// Counts and forgets them, since their pod has gone.
    pub fn give_up_on_unassigned(&mut self, uid: &str) {
        for id in self.unassigned_in(uid) {
            self.remove_unassigned(&id);
            self.unidentified += 1;
        }
    }

    /// Notes whose cgroup a container is in. A runtime may make that before anything else shows it.
    pub fn on_container_cgroup(&mut self, id: &str, uid: &str) {
        if self.pod_of.contains_key(id) {
            return;
        }
        if self.update_container(id, |container| container.set_pod_uid(uid)).is_none() {
            if self.early_cgroups.len() == MOST_EARLY_CGROUPS {
                self.early_cgroups.pop_front();
            }
            self.early_cgroups.push_back((id.into(), uid.into()));
        }
    }

    pub fn remove_unassigned(&mut self, id: &str) {
        if let Some(container) = self.unassigned.remove(id) {
            self.owners.release_container(id, &container);
        }
    }

    /// Moves an unassigned container into the pod that its bundle names. False if there is no room.
    pub fn assign(&mut self, identity: &Identity) -> bool {
        let key = &identity.sandbox.id;
        self.add_pod(&identity.sandbox);
        let Some(tracker) = self.pods.get_mut(key) else { return false };
        if tracker.pod.is_full() {
            self.dropped += 1;
            return false;
        }
        let Some(container) = self.unassigned.remove(&identity.id) else { return false };
        if !identity.is_sandbox() {
            tracker.on_workload_added(&container);
        }
        tracker.pod.add_container(identity, container);
        self.pod_of.insert(identity.id.clone(), key.clone());
        true
    }

    /// Gives a container what its bundle says, and gives its tracker. `None` if it is in no such pod.
    pub fn identify(&mut self, identity: &Identity) -> Option<&mut Tracker> {
        let (key, id) = (&identity.sandbox.id, &identity.id);
        self.pods.get_mut(key)?.pod.container_mut(id)?.identify(identity);
        self.changed.insert(key.clone());
        self.add_to_trail(|| Trail::Container {
            pod: key.clone(),
            id: id.clone(),
            stopping: false,
        });
        self.pods.get_mut(key)
    }

    /// Does nothing for a pod that is known already, and counts one for which there is no room.
    pub fn add_pod(&mut self, sandbox: &Sandbox) {
        if self.pods.contains_key(&sandbox.id) {
            return;
        }
        if self.pods.len() >= MOST_PODS {
            self.dropped += 1;
            return;
        }
        let pod = Pod::new(sandbox.clone(), self.api.get(&sandbox.pod.uid).cloned());
        self.pods.insert(sandbox.id.clone(), Tracker::new(pod));
    }

    pub fn take_api_facts(&mut self, uid: &str) -> Option<ApiFacts> {
        self.api.remove(uid)
    }

    pub fn keep_api_facts(&mut self, uid: &str, facts: ApiFacts) {
        if self.api.len() < MOST_PODS {
            self.api.insert(uid.into(), facts);
        }
    }

    /// Notes a judgement in the trail, and removes what it has found to be over.
    pub fn on_judged(&mut self, now: Nanos, key: &str, verdict: Verdict) {
        if let Some(trail) = &mut self.trail
            && let Some(tracker) = self.pods.get(key)
        {
            let name = tracker.pod.name().clone();
            trail.push(Trail::Judged { pod: key.into(), name, is_under_way: verdict.is_under_way });
        }
        for (id, container) in &verdict.removed_containers {
            self.forget_container(now, key, id, container);
        }
        if verdict.pod_is_gone
            && let Some(Tracker { pod, .. }) = self.pods.remove(key)
        {
            self.owners.release_pod(key, &pod);
            self.add_to_trail(|| Trail::PodForgotten(key.into()));
            self.remember_as_gone(now, &pod.sandbox().id);
            self.remember_as_gone(now, &pod.name().uid);
            for (id, container) in pod.containers_by_id() {
                self.forget_container(now, key, id, container);
            }
        }
    }

    /// A survey of the node takes time, so it can list what has gone since it began at `at`.
    pub fn went_since(&self, at: Nanos, id: &str) -> bool {
        let mut since = self.recently_gone.iter().rev().take_while(|(gone, _)| *gone >= at);
        since.any(|(_, gone)| gone == id)
    }

    fn forget_container(&mut self, now: Nanos, key: &str, id: &str, container: &Container) {
        self.pod_of.remove(id);
        self.owners.release_container(id, container);
        self.add_to_trail(|| Trail::ContainerForgotten { pod: key.into(), id: id.into() });
        self.remember_as_gone(now, id);
    }

    fn remember_as_gone(&mut self, now: Nanos, id: &str) {
        if self.recently_gone.len() == MOST_RECENTLY_GONE {
            self.recently_gone.pop_front();
        }
        self.recently_gone.push_back((now, id.into()));
    }
}
