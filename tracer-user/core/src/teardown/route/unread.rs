//! Containers whose bundle went before it could be read, as when the tracer was held up. Their
//! events still name their pod, by its cgroup and its shim.

use crate::model::Pid;
use crate::model::identity::{Identity, PodName, Sandbox};
use crate::teardown::owners::Owner;
use crate::teardown::registry::Registry;

/// `None` for a container that is no pod's, or that never ran.
pub fn identity(registry: &Registry, id: &str, shim: Pid) -> Option<Identity> {
    let container = registry.unassigned(id).filter(|container| container.has_started())?;
    let sandbox = sandbox(registry, container.pod_uid()?, shim)?;
    Some(Identity {
        id: id.into(),
        name: if sandbox.id == id { "sandbox".into() } else { String::new() },
        sandbox,
        shim: Some(shim),
        is_from_events: true,
        ..Identity::default()
    })
}

fn sandbox(registry: &Registry, uid: &str, shim: Pid) -> Option<Sandbox> {
    if let Some(Owner::Shim { pod }) = registry.owners.get(shim) {
        return Some(registry.pod(pod)?.sandbox().clone());
    }
    // Some runtimes have a shim for each container.
    for key in registry.with_uid(uid) {
        let pod = registry.pod(&key)?;
        if !pod.is_only_in_api() && !pod.sandbox_is_stopping() {
            return Some(pod.sandbox().clone());
        }
    }
    // A sandbox is its pod's first container. CNI DEL or the API gives the pod's name later.
    let id = registry.unassigned_in(uid).into_iter().next()?;
    Some(Sandbox {
        id,
        pod: PodName { uid: uid.into(), ..PodName::default() },
        ..Sandbox::default()
    })
}
