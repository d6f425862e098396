//! The evidence around a pod whose teardown is held up: its waits, the disks, and the node's set-up.

use std::time::{Duration, Instant};

use super::examine::Examiner;
use super::{containerd, health, runtime_facts, services, waits};
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::{PodState, Subject};
use termtrace_core::model::names;

/// For one pod's graph, which keeps a finding within the time that it waits for its evidence.
const GRAPH_LIMIT: Duration = Duration::from_millis(1500);
/// Besides containerd's own folders.
const WRITTEN_IN_A_TEARDOWN: [&str; 5] =
    ["/run", "/var/lib/cni", "/var/lib/containers", "/var/lib/kubelet", "/var/log/pods"];

pub fn add(node: &Examiner, subject: &Subject, state: &mut PodState) {
    let (graph, is_cut) = waits::graph(node, owners(state), Instant::now() + GRAPH_LIMIT);
    state.waits = graph;
    if is_cut {
        state.gaps.push("not every wait could be followed within the bounds".into());
    }

    if subject.is_urgent {
        return;
    }
    let shim = state.shims.first().map(|shim| shim.process.pid);
    state.services = Some(services::find(node.root, node.daemon.or(shim), node.kubelet));
    state.full_disks.clone_from(node.full_disks.get_or_init(|| {
        let bundles = subject.containers.first().map(|known| names::parent(&known.bundle));
        let own = node.containerd_root().into_iter().chain(bundles);
        let folders = own.chain(WRITTEN_IN_A_TEARDOWN).map(str::to_owned).collect();
        health::full_disks(node.root, &node.mounts, folders)
    }));

    let Some(daemon) = node.daemon.filter(|_| node.containerd_root().is_some()) else { return };
    if !state.netns.is_empty() && state.plugins.is_empty() {
        state.cni = containerd::cni_setup(node.root, daemon, &state.plugins_pending);
    }
    if subject.containers.iter().any(|known| known.virtualised) {
        state.daemon_version =
            runtime_facts::daemon_version(node.root, daemon, runtime_facts::SHORT_WAIT);
    }
}

/// Whoever may have to move next, the most likely first.
fn owners(state: &PodState) -> Vec<Pid> {
    let runtimes = state.all_runtimes();
    let unmounts = state.volumes.iter().flat_map(|volume| &volume.unmount);
    let helpers = runtimes.chain(&state.plugins).chain(unmounts).map(|helper| &helper.process);
    let waiters = state.volumes.iter().flat_map(|volume| &volume.waiters);
    let inits = state.containers.iter().flat_map(|container| &container.init);
    let shims = state.shims.iter().map(|shim| &shim.process);
    let cgroups =
        state.containers.iter().flat_map(|container| &container.cgroup).chain(&state.cgroup);
    let members = cgroups.flat_map(|cgroup| &cgroup.processes);
    let all =
        helpers.chain(waiters).chain(inits).chain(shims).chain(&state.daemon).chain(&state.kubelet);
    all.chain(members.take(16)).map(|process| process.pid).collect()
}
