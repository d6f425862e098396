//! The kernel's events about processes: containers' first processes, runtimes, CNI plugins,
//! `umount` and shims.

use crate::facts::{Container, Mark, Pod, Run};
use crate::model::Pid;
use crate::model::observation::{Event, ExitStatus, PluginCommand, RuntimeCommand, Tally};
use crate::model::time::Nanos;
use crate::runtime::adapter;
use crate::teardown::owners::Owner;
use crate::teardown::registry::Registry;

/// Makes `pid` a container's first process, with the events about it that have come already.
pub fn set_init(registry: &mut Registry, id: &str, pid: Pid) {
    let replace = |container: &mut Container| (container.replace_pid(pid), container.known_since());
    let Some((earlier_pid, known_since)) = registry.update_container(id, replace) else { return };
    let owner = Owner::Init { container: id.into() };
    if let Some(earlier) = earlier_pid {
        registry.owners.release(earlier, &owner);
    }
    registry.owners.insert(pid, owner);
    for (at, event) in registry.owners.claim(pid, known_since) {
        match &event {
            Event::Casualties(tally) => on_casualties(registry, at, tally),
            _ => on_init_event(registry, at, pid, &event),
        }
    }
}

/// An event about some container's first process.
pub fn on_init_event(registry: &mut Registry, at: Nanos, pid: Pid, event: &Event) {
    let Some(Owner::Init { container: id }) = registry.owners.get(pid).cloned() else {
        return registry.owners.keep_unclaimed(at, pid, event);
    };
    registry.update_container(&id, |container| match event {
        Event::SignalSent(signal) => {
            adapter(container.runtime_kind()).before_signal(container, signal);
            container.stop.on_signal(at, signal);
        }
        Event::SignalDelivered { handler, .. } => container.stop.on_delivery(*handler),
        Event::Exiting { status, .. } => {
            container.exit.on_begun(Mark::exact(at));
            container.exit.on_status(*status);
        }
        Event::Reapable { .. } => container.exit.on_reapable(Mark::exact(at)),
        Event::OomKilled { .. } => container.exit.on_oom_kill(),
        _ => {}
    });
    if matches!(event, Event::Reapable { .. }) {
        registry.owners.on_init_gone(pid);
    }
}

/// The runtime kills the workers in a shared pid namespace after the first process has gone, and
/// by then its pid may be that of a newer container.
pub fn on_casualties(registry: &mut Registry, at: Nanos, tally: &Tally) {
    let was_there =
        |id: &&str| find_container(registry, id).is_some_and(|it| it.known_since() <= tally.since);
    let Some(id) = registry.owners.containers_of(tally.pid).find(was_there).map(String::from)
    else {
        return registry.owners.keep_unclaimed(at, tally.pid, &Event::Casualties(tally.clone()));
    };
    registry.update_container(&id, |container| container.on_casualties(tally));
}

fn find_container<'a>(registry: &'a Registry, id: &str) -> Option<&'a Container> {
    match registry.pod_of(id) {
        Some(key) => registry.pod(&key)?.container(id),
        None => registry.unassigned(id),
    }
}

/// An OCI runtime has begun to act on a container that has started.
pub fn on_runtime(registry: &mut Registry, run: Run, command: &RuntimeCommand) {
    let RuntimeCommand { verb, container: id, signal } = command;
    let is_followed = |it: &Container| adapter(it.runtime_kind()).follows(it, *verb);
    if !find_container(registry, id).is_some_and(is_followed) {
        return;
    }
    let run = Run { verb: Some(*verb), signal: *signal, ..run };
    let add_run = |container: &mut Container| {
        if container.runs.start(run.clone()) {
            adapter(container.runtime_kind()).on_runtime_started(container, &run);
        }
    };
    if registry.update_container(id, add_run).is_some() {
        registry.owners.insert(run.pid, Owner::Runtime { container: id.into() });
    }
}

pub fn on_cni_del(registry: &mut Registry, run: Run, command: &PluginCommand) {
    // Remains with no trace of their sandbox go by the UID. A DEL for no pod that is known is
    // garbage collection, or the clean-up of a sandbox that never ran.
    let keys = [&command.sandbox, &command.pod.uid];
    let Some(key) = keys.into_iter().find(|key| registry.pod(key).is_some()) else { return };
    registry.owners.insert(run.pid, Owner::Plugin { pod: key.clone() });
    registry.update_pod(key, |tracker| {
        let pod = &mut tracker.pod;
        let runtime = adapter(pod.runtime_kind());
        pod.name_if_unnamed(&command.pod);
        runtime.on_moved_on(pod, run.started);
        if !pod.remains().netns.is_gone() {
            pod.plugins.start(run);
        }
        // The kubelet stops the containers before the sandbox, so their exits should be known by
        // now. CRI-O's shims send no events, so only the node shows an exit that was missed.
        let lives =
            |container: &Container| !container.is_sandbox() && container.exit_complete().is_none();
        if pod.runtime_kind().is_crio() && pod.containers().any(lives) {
            tracker.examine_soon();
        }
    });
}

pub fn on_unmount(registry: &mut Registry, run: Run, uid: &str) {
    let keys = registry.with_uid(uid);
    let is_stopping = |key: &&String| registry.pod(key).is_some_and(Pod::sandbox_is_stopping);
    if let Some(key) = keys.iter().find(is_stopping) {
        registry.owners.insert(run.pid, Owner::Unmount { pod: key.clone() });
        return registry.update_pod(key, |tracker| {
            tracker.pod.unmounts.start(run);
        });
    }
    // A running pod's subpaths are unmounted too, when a container restarts. But a sandbox with
    // no shim calls and no DEL, as on the host's network, may have stopped with no event at all.
    for key in &keys {
        registry.update_pod(key, |tracker| {
            if !adapter(tracker.pod.runtime_kind()).has_shim_calls() {
                tracker.examine_soon();
            }
        });
    }
}

/// A shim, a runtime, a plugin or `umount` has exited.
pub fn on_exit(registry: &mut Registry, at: Nanos, pid: Pid, status: ExitStatus) {
    match registry.owners.remove(pid) {
        Some(Owner::Runtime { container }) => {
            on_runtime_exit(registry, at, pid, status, &container)
        }
        Some(Owner::Plugin { pod }) => registry.update_pod(&pod, |tracker| {
            tracker.pod.plugins.end(at, pid, status);
            tracker.scan_soon(at);
        }),
        Some(Owner::Unmount { pod }) => registry.update_pod(&pod, |tracker| {
            tracker.pod.unmounts.end(at, pid, status);
            tracker.scan_soon(at);
        }),
        Some(Owner::Shim { pod }) => {
            registry.update_pod(&pod, |tracker| tracker.pod.shim_mut(pid).on_exit(Mark::exact(at)));
        }
        Some(Owner::Init { .. }) | None => {}
    }
}

fn on_runtime_exit(registry: &mut Registry, at: Nanos, pid: Pid, status: ExitStatus, id: &str) {
    let run =
        registry.update_container(id, |container| container.runs.end(at, pid, status)).flatten();
    if let Some(run) = run
        && let Some(key) = registry.pod_of(id)
    {
        registry.update_pod(&key, |tracker| {
            adapter(tracker.pod.runtime_kind()).on_runtime_ended(&mut tracker.pod, id, &run, at);
        });
    }
}
