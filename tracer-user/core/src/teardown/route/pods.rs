//! The events that tell which pods and containers exist: from bundles, cgroups and the API.

use super::processes;
use crate::facts::{Container, Mark};
use crate::model::api::ApiPod;
use crate::model::evidence::Request;
use crate::model::identity::{Identity, Sandbox};
use crate::model::observation::PodCgroup;
use crate::model::time::{Nanos, WallClock};
use crate::runtime::adapter;
use crate::teardown::owners::Owner;
use crate::teardown::registry::Registry;
use crate::teardown::tracker::Tracker;

/// An OCI runtime starts a container. One that has a shim is known from Create by now.
pub fn on_container_start(
    registry: &mut Registry,
    at: Nanos,
    id: &str,
    requests: &mut Vec<Request>,
) {
    if registry.update_container(id, |_| ()).is_none() {
        registry.add_unassigned(id, Container::new(at));
        requests.push(Request::Identify { container: id.into(), shim: None });
    }
}

/// A survey of the node has found a container, which may be known already.
pub fn on_found(registry: &mut Registry, at: Nanos, identity: &Identity) {
    if !registry.went_since(at, &identity.id) {
        registry.add_unassigned(&identity.id, Container::found(at));
    }
    on_identified(registry, at, identity);
    let Some(tracker) = registry.tracker_mut(&identity.sandbox.id) else { return };
    let Some(container) = tracker.pod.container_mut(&identity.id) else { return };
    if !container.coverage().is_whole() {
        // The reply to its Start may have been lost.
        container.on_started();
    }
    tracker.examine_soon();
}

/// A container's bundle has been read, which names its pod, its shim and its first process.
pub fn on_identified(registry: &mut Registry, at: Nanos, identity: &Identity) {
    let (id, key) = (&identity.id, &identity.sandbox.id);
    if registry.unassigned(id).is_some() {
        if !registry.assign(identity) {
            return;
        }
        if identity.is_sandbox() {
            on_new_sandbox(registry, &identity.sandbox.pod.uid, key);
        }
    }
    let Some(Tracker { pod, .. }) = registry.identify(identity) else { return };
    if identity.is_sandbox() {
        pod.set_sandbox(&identity.sandbox);
    }
    let Some(container) = pod.container(id) else { return };
    let has_exited = container.exit.reapable().is_some();
    if let Some(shim) = container.shim() {
        pod.shim_mut(shim);
        registry.owners.insert(shim, Owner::Shim { pod: key.clone() });
    }
    if let Some(pid) = identity.pid
        && !has_exited
    {
        processes::set_init(registry, id, pid);
    }
    if !adapter(identity.runtime_kind()).has_shim_calls() {
        add_what_no_call_shows(registry, at, identity);
    }
}

/// With no shim calls, a container's bundle is all that shows its start, and that of its sandbox.
fn add_what_no_call_shows(registry: &mut Registry, at: Nanos, identity: &Identity) {
    let key = &identity.sandbox.id;
    let start = |container: &mut Container| {
        container.on_started();
        container.coverage()
    };
    let Some(coverage) = registry.update_container(&identity.id, start) else { return };
    registry.update_pod(key, |tracker| {
        // It may have ended before the probes were told of it.
        if identity.pid.is_none() {
            tracker.examine_soon();
        }
    });
    if registry.pod_of(key).is_none()
        && let Some(implied) = adapter(identity.runtime_kind()).implied_sandbox(identity)
    {
        let mut sandbox = Container::new(at);
        sandbox.reduce_coverage(coverage);
        registry.add_unassigned(key, sandbox);
        on_identified(registry, at, &implied);
    }
}

/// The pod with this UID lives on in the sandbox `newest`, so its stopped ones are replaced.
pub fn on_new_sandbox(registry: &mut Registry, uid: &str, newest: &str) {
    for key in registry.with_uid(uid).iter().filter(|key| *key != newest) {
        registry.update_pod(key, |Tracker { pod, .. }| {
            let stood_in_for_it = pod.is_only_in_api() && pod.sandbox().id == uid;
            if pod.sandbox_is_stopping() || stood_in_for_it {
                pod.on_replaced();
            }
        });
    }
}

/// A survey of the node has found a network, volumes or a cgroup that no container belongs to.
pub fn on_remains(registry: &mut Registry, at: Nanos, sandbox: &Sandbox) {
    let is_known = registry.pod(&sandbox.id).is_some() || registry.went_since(at, &sandbox.id);
    // A pod that lives on in another sandbox keeps its volumes and cgroup, but not the old network.
    let lives_on = !registry.with_uid(&sandbox.pod.uid).is_empty();
    if is_known || (lives_on && sandbox.netns.is_none()) {
        return;
    }
    registry.add_pod(sandbox);
    registry.update_pod(&sandbox.id, |tracker| {
        tracker.pod.on_found_dead(at);
        if lives_on {
            tracker.pod.on_replaced();
        }
        tracker.examine_soon();
    });
}

pub fn on_cgroup_removed(registry: &mut Registry, at: Nanos, cgroup: &PodCgroup) {
    if let Some(container) = &cgroup.container {
        // No step ends with a container's cgroup, but the event belongs in its pod's recording.
        registry.update_container(container, |_| ());
        return;
    }
    registry.give_up_on_unassigned(&cgroup.pod_uid);
    for key in registry.with_uid(&cgroup.pod_uid) {
        registry.update_pod(&key, |tracker| {
            let pod = &mut tracker.pod;
            pod.on_cgroup_removed(at);
            if pod.sandbox_is_stopping() {
                adapter(pod.runtime_kind()).on_moved_on(pod, at);
            }
            // The kubelet removes the cgroup last, so a pod that seems to live has gone unseen.
            if pod.dead().is_none() {
                tracker.examine_soon();
            }
            tracker.scan_soon(at);
        });
    }
}

pub fn on_api_pod(
    registry: &mut Registry,
    at: Nanos,
    object: &ApiPod,
    watched: bool,
    clock: WallClock,
) {
    let uid = &object.pod.uid;
    let mut facts = registry.take_api_facts(uid).unwrap_or_default();
    facts.update(at, object, watched, clock);
    if facts.deletion().is_some() && registry.with_uid(uid).is_empty() {
        // Nothing of it is on the node, yet its object can still hang.
        registry.add_pod(&Sandbox {
            id: uid.clone(),
            pod: object.pod.clone(),
            ..Sandbox::default()
        });
    }
    for key in registry.with_uid(uid) {
        registry.update_pod(&key, |Tracker { pod, .. }| {
            pod.api_mut(&facts).update(at, object, watched, clock);
            pod.name_if_unnamed(&object.pod);
        });
    }
    if !object.finished {
        registry.keep_api_facts(uid, facts);
    }
}

pub fn on_api_pod_gone(registry: &mut Registry, uid: &str, gone: Mark) {
    registry.take_api_facts(uid);
    for key in registry.with_uid(uid) {
        registry.update_pod(&key, |tracker| tracker.pod.on_object_gone(gone));
    }
}
