//! Calls to shims and their replies, which name a container by its id.

use super::{pods, processes, unread};
use crate::facts::{Container, Exchange, Shim};
use crate::model::evidence::Request;
use crate::model::identity::Identity;
use crate::model::observation::{Call, Method, Reply};
use crate::model::time::Nanos;
use crate::runtime::containerd;
use crate::teardown::registry::Registry;

pub fn on_call(registry: &mut Registry, at: Nanos, call: &Call) {
    let id = &call.container;
    match call.method {
        // These name a container, but are about its shim.
        Method::Shutdown if serves_the_sandbox_too(registry, id) => return,
        Method::Shutdown | Method::ShutdownSandbox => {
            return update_shim_of(registry, id, |shim| shim.on_shutdown(Exchange::new(at, call)));
        }
        Method::Create => registry.add_unassigned(id, Container::new(at)),
        Method::StopSandbox => add_sandbox_without_task(registry, at, id),
        Method::Delete => update_shim_of(registry, id, Shim::on_delete),
        _ => {}
    }
    if Exchange::new(at, call).is_stop() && registry.pod(id).is_some() {
        registry.update_pod(id, |tracker| tracker.pod.on_sandbox_stop(at));
    }
    registry.update_container(id, |container| {
        // Only a container that has run is asked to stop, so the reply to its Start was missed.
        if !container.coverage().is_whole() && Exchange::new(at, call).is_stop() {
            container.on_started();
        }
        containerd::on_call(container, at, call)
    });
}

pub fn on_reply(registry: &mut Registry, at: Nanos, reply: &Reply, requests: &mut Vec<Request>) {
    let id = &reply.container;
    if matches!(reply.method, Method::Shutdown | Method::ShutdownSandbox) {
        return update_shim_of(registry, id, |shim| shim.on_shutdown_reply(at, reply));
    }
    // Create and Start both answer with a pid, so a Create that was missed costs nothing, and nor
    // does a first reading of the bundle that failed.
    if let Some(pid) = reply.pid {
        registry.add_unassigned(id, Container::new(at));
        requests.push(Request::Identify { container: id.clone(), shim: Some(reply.shim) });
        // This pid is in the shim's namespace, so it counts only until the bundle has been read.
        let is_unidentified = registry.update_container(id, |known| known.identity().is_none());
        // runwasi answers Create with its own.
        if is_unidentified == Some(true) && pid != reply.shim && registry.owners.get(pid).is_none()
        {
            processes::set_init(registry, id, pid);
        }
    }
    let is_deleted = registry.update_container(id, |container| {
        containerd::on_reply(container, at, reply);
        container.exit.deleted().is_some()
    });
    if is_deleted == Some(true) {
        match unread::identity(registry, id, reply.shim) {
            Some(identity) => requests.push(Request::Adopt(Box::new(identity))),
            None => registry.remove_unassigned(id),
        }
    }
}

/// A shim reports an OOM kill of any process in the container. It ended the container only if
/// the first process got a SIGKILL.
pub fn on_oom_event(registry: &mut Registry, id: &str) {
    registry.update_container(id, |container| {
        if container.stop.killed().is_some() {
            container.exit.on_oom_kill();
        }
    });
}

/// A daemon may send Shutdown after any container's Delete. A shim that has a sandbox ignores it,
/// also where that sandbox has no task, and so is not known before its stop. CRI-O deletes even a
/// sandbox that has stopped only after its containers.
fn serves_the_sandbox_too(registry: &Registry, id: &str) -> bool {
    let Some(key) = registry.pod_of(id).filter(|key| key != id) else { return false };
    let Some(pod) = registry.pod(&key) else { return false };
    let shim = pod.container(id).and_then(Container::shim);
    let is_kept =
        |sandbox: &Container| pod.runtime_kind().is_crio() || sandbox.exit.deleted().is_none();
    pod.container(&key).is_none_or(|sandbox| sandbox.shim() == shim && is_kept(sandbox))
}

fn update_shim_of(registry: &mut Registry, container: &str, change: impl FnOnce(&mut Shim)) {
    let shim = registry.update_container(container, |known| known.shim()).flatten();
    if let Some(pid) = shim
        && let Some(key) = registry.pod_of(container)
    {
        registry.update_pod(&key, |tracker| change(tracker.pod.shim_mut(pid)));
    }
}

/// A shim that serves the sandbox API has no task, and so no bundle, for the sandbox itself.
fn add_sandbox_without_task(registry: &mut Registry, at: Nanos, id: &str) {
    let Some(pod) = registry.pod(id) else { return };
    if pod.container(id).is_some() {
        return;
    }
    let identity = Identity {
        id: id.into(),
        name: "sandbox".into(),
        sandbox: pod.sandbox().clone(),
        shim: pod.shims().next().map(|(pid, _)| pid),
        virtualised: true,
        ..Identity::default()
    };
    let mut sandbox = Container::new(at);
    sandbox.on_started();
    registry.add_unassigned(id, sandbox);
    pods::on_identified(registry, at, &identity);
}
