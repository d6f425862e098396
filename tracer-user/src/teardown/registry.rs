//! Which container is in which pod, and which process belongs to what.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::Trail;
use super::api::ApiFacts;
use super::facts::{Container, Pod};
use super::judge::{Tracked, Verdict};
use crate::model::Pid;
use crate::model::identity::{Identity, Sandbox};
use crate::model::observation::Event;
use crate::model::time::{Nanos, WallClock};
use crate::node::crio;

/// The kubelet's own limit is a few hundred pods.
const MOST_PODS: usize = 4096;
const MOST_CONTAINERS_IN_A_POD: usize = 256;
/// Containers whose bundle has not been read, or is not a pod's. The oldest makes room.
const MOST_STRANGERS: usize = 1024;
const MOST_RECENTLY_GONE: usize = 1024;
/// Events about first processes whose container is not known yet. The oldest makes room.
const MOST_UNCLAIMED: usize = 256;

#[derive(Clone, Debug)]
pub enum Owner {
    Init { container: String },
    Runtime { container: String },
    Shim { pod: String },
    Plugin { pod: String },
    Unmount { pod: String },
}

#[derive(Default)]
pub struct Registry {
    /// By sandbox id.
    pub pods: BTreeMap<String, Tracked>,
    /// Pods with a fact that has not been judged yet.
    pub changed: BTreeSet<String>,
    /// An entry goes when its process exits, or with its container or pod.
    pub owners: HashMap<Pid, Owner>,
    pub dropped: u64,
    pub clock: WallClock,
    /// By UID.
    pub api: HashMap<String, ApiFacts>,
    /// `None` unless somebody follows it.
    pub trail: Option<Vec<Trail>>,
    unclaimed: VecDeque<(Nanos, Pid, Event)>,
    pod_of: HashMap<String, String>,
    strangers: BTreeMap<String, Container>,
    recently_gone: VecDeque<(Nanos, String)>,
}

impl Registry {
    /// Changes a container, and has its pod judged if that bears on a teardown.
    pub fn update<T>(&mut self, id: &str, change: impl FnOnce(&mut Container) -> T) -> Option<T> {
        let Some(key) = self.pod_of.get(id) else {
            let result = change(self.strangers.get_mut(id)?);
            self.leave(|| Trail::Stranger(id.into()));
            return Some(result);
        };
        let pod = &mut self.pods.get_mut(key)?.pod;
        let is_deleted = pod.is_deleted_in_api();
        let container = pod.containers.get_mut(id)?;
        let result = change(container);
        let stopping = is_deleted || container.is_stopping();
        if stopping && !self.changed.contains(key) {
            self.changed.insert(key.clone());
        }
        if let Some(trail) = &mut self.trail {
            trail.push(Trail::Container { pod: key.clone(), id: id.into(), stopping });
        }
        Some(result)
    }

    pub fn leave(&mut self, mark: impl FnOnce() -> Trail) {
        if let Some(trail) = &mut self.trail {
            trail.push(mark());
        }
    }

    /// In a nested pid namespace, only the bundle says whose a process is, and reading it takes time.
    pub fn keep_unclaimed(&mut self, at: Nanos, pid: Pid, event: &Event) {
        if self.unclaimed.len() == MOST_UNCLAIMED {
            self.unclaimed.pop_front();
        }
        self.unclaimed.push_back((at, pid, event.clone()));
    }

    fn claim(&mut self, pid: Pid, since: Nanos) {
        let is_its_own = |(at, subject, _): &(Nanos, Pid, Event)| *subject == pid && *at >= since;
        if self.unclaimed.iter().any(is_its_own) {
            let (own, others): (VecDeque<_>, _) = self.unclaimed.drain(..).partition(is_its_own);
            self.unclaimed = others;
            own.iter().for_each(|(at, _, event)| self.route(*at, event, &mut Vec::new()));
        }
    }

    pub fn update_pod(&mut self, key: &str, change: impl FnOnce(&mut Tracked)) {
        if let Some(tracked) = self.pods.get_mut(key) {
            change(tracked);
            self.changed.insert(key.into());
            self.leave(|| Trail::Pod(key.into()));
        }
    }

    pub fn pod_of(&self, container: &str) -> Option<String> {
        self.pod_of.get(container).cloned()
    }

    pub fn with_uid(&self, uid: &str) -> Vec<String> {
        let same = self
            .pods
            .iter()
            .filter(|(_, tracked)| !uid.is_empty() && tracked.pod.sandbox.pod.uid == uid);
        same.map(|(key, _)| key.clone()).collect()
    }

    pub fn add_stranger(&mut self, id: &str, container: Container) {
        if self.pod_of.contains_key(id) || self.strangers.contains_key(id) {
            return;
        }
        if self.strangers.len() >= MOST_STRANGERS {
            let oldest = self
                .strangers
                .iter()
                .min_by_key(|(_, known)| known.known_since)
                .map(|(id, _)| id.clone());
            self.remove_stranger(&oldest.unwrap_or_default());
            self.dropped += 1;
        }
        self.strangers.insert(id.into(), container);
        self.leave(|| Trail::Stranger(id.into()));
    }

    pub fn remove_stranger(&mut self, id: &str) {
        if let Some(stranger) = self.strangers.remove(id) {
            self.release(id, &stranger);
        }
    }

    pub fn set_init(&mut self, id: &str, pid: Pid) {
        if let Some((earlier, since)) =
            self.update(id, |known| (known.pid.replace(pid), known.known_since))
        {
            self.release_pids(
                earlier,
                |owner| matches!(owner, Owner::Init { container } if container == id),
            );
            self.owners.insert(pid, Owner::Init { container: id.into() });
            self.claim(pid, since);
        }
    }

    /// Puts a container in its pod. `preexisting` is for one that no event has announced.
    pub fn identify(&mut self, at: Nanos, identity: &Identity, preexisting: bool) {
        let (id, key) = (&identity.id, &identity.sandbox.id);
        if preexisting && !self.went_after(at, id) {
            self.add_stranger(
                id,
                Container {
                    started: true,
                    unwatched_past: true,
                    known_since: at,
                    ..Container::default()
                },
            );
        }
        if self.strangers.contains_key(id) && !self.admit(identity) {
            return;
        }
        let Some(tracked) = self.pods.get_mut(key) else { return };
        let Some(container) = tracked.pod.containers.get_mut(id) else { return };
        container.shim = identity.shim.or(container.shim);
        // A container's pipes can only be read while it lives.
        if identity.pid.is_some() || container.identity.is_none() {
            container.identity = Some(identity.clone());
        }
        container.started |= preexisting && container.unwatched_past;
        if identity.is_sandbox() {
            tracked.pod.sandbox.clone_from(&identity.sandbox);
        }
        tracked.wants_survey |= preexisting;
        if let Some(shim) = container.shim {
            tracked.pod.shims.entry(shim).or_default();
            self.owners.insert(shim, Owner::Shim { pod: key.clone() });
        }
        if let Some(pid) = identity.pid.filter(|_| container.reapable.is_none()) {
            self.set_init(id, pid);
        }
        self.changed.insert(key.clone());
        self.leave(|| Trail::Container { pod: key.clone(), id: id.clone(), stopping: false });
        if crio::manages(identity) {
            self.adopt_from_crio(at, identity);
        }
    }

    fn admit(&mut self, identity: &Identity) -> bool {
        let Some(pod) = self
            .add_pod(&identity.sandbox)
            .filter(|pod| pod.containers.len() < MOST_CONTAINERS_IN_A_POD)
        else {
            self.dropped += 1;
            return false;
        };
        let restarted = pod.names_seen.contains(&identity.name);
        if !restarted && pod.names_seen.len() < MOST_CONTAINERS_IN_A_POD {
            pod.names_seen.push(identity.name.clone());
        }
        let key = &identity.sandbox.id;
        if let (Some(container), Some(tracked)) =
            (self.strangers.remove(&identity.id), self.pods.get_mut(key))
        {
            tracked.container_added = !container.unwatched_past;
            if identity.is_sandbox() && tracked.pod.found_dead.take().is_some() {
                // A sandbox that is slow to start has its network first, and so looks like remains.
                let pod = &mut tracked.pod;
                (pod.netns, pod.volumes, pod.cgroup, pod.replaced) = Default::default();
            }
            tracked
                .pod
                .containers
                .insert(identity.id.clone(), Container { restarted, ..container });
            self.pod_of.insert(identity.id.clone(), key.clone());
        }
        if identity.is_sandbox() {
            self.supersede(&identity.sandbox.pod.uid, key);
        }
        true
    }

    pub fn add_pod(&mut self, sandbox: &Sandbox) -> Option<&mut Pod> {
        if self.pods.len() >= MOST_PODS && !self.pods.contains_key(&sandbox.id) {
            return None;
        }
        let api = self.api.get(&sandbox.pod.uid);
        let new =
            || Tracked::new(Pod { sandbox: sandbox.clone(), api: api.cloned(), ..Pod::default() });
        Some(&mut self.pods.entry(sandbox.id.clone()).or_insert_with(new).pod)
    }

    /// The pod with this UID lives on in the sandbox `newest`.
    pub fn supersede(&mut self, uid: &str, newest: &str) {
        for key in self.with_uid(uid).iter().filter(|key| *key != newest) {
            self.update_pod(key, |tracked| {
                tracked.pod.replaced |= tracked.pod.sandbox_is_stopping()
                    || (tracked.pod.is_only_in_api() && tracked.pod.sandbox.id == uid)
            });
        }
    }

    /// After a loss, any pod may have moved on unseen.
    pub fn distrust_the_past(&mut self) {
        for (key, tracked) in &mut self.pods {
            tracked.distrust_the_past();
            self.changed.insert(key.clone());
        }
    }

    pub fn forget(&mut self, now: Nanos, key: &str, verdict: Verdict) {
        let mut gone = verdict.removed_containers;
        if verdict.pod_is_gone
            && let Some(Tracked { pod, .. }) = self.pods.remove(key)
        {
            let helpers = pod.plugins.iter().chain(pod.unmounts.iter()).map(|run| run.pid);
            self.release_pids(helpers.chain(pod.shims.into_keys()), |owner| {
                matches!(owner, Owner::Shim { pod } | Owner::Plugin { pod } | Owner::Unmount { pod } if pod == key)
            });
            gone.extend(pod.containers);
            self.leave(|| Trail::PodForgotten(key.into()));
            self.bury(now, pod.sandbox.id);
            self.bury(now, pod.sandbox.pod.uid);
        }
        for (id, container) in gone {
            self.pod_of.remove(&id);
            self.release(&id, &container);
            self.leave(|| Trail::ContainerForgotten { pod: key.into(), id: id.clone() });
            self.bury(now, id);
        }
    }

    fn bury(&mut self, now: Nanos, id: String) {
        if self.recently_gone.len() == MOST_RECENTLY_GONE {
            self.recently_gone.pop_front();
        }
        self.recently_gone.push_back((now, id));
    }

    /// A survey takes time, so it can list what has gone since it began.
    pub fn went_after(&self, at: Nanos, id: &str) -> bool {
        self.recently_gone
            .iter()
            .rev()
            .take_while(|(gone, _)| *gone >= at)
            .any(|(_, gone)| gone == id)
    }

    fn release(&mut self, id: &str, container: &Container) {
        self.release_pids(container.runs.iter().map(|run| run.pid).chain(container.pid), |owner| {
            matches!(owner, Owner::Init { container } | Owner::Runtime { container } if container == id)
        });
    }

    /// Pids are reused, so an entry goes only if it is still this owner's.
    fn release_pids(
        &mut self,
        pids: impl IntoIterator<Item = Pid>,
        is_ours: impl Fn(&Owner) -> bool,
    ) {
        for pid in pids {
            if self.owners.get(&pid).is_some_and(&is_ours) {
                self.owners.remove(&pid);
            }
        }
    }
}
