//! Tells whether a dead pod still has its netns, a volume or its cgroup.
//!
//! The mount table grows with the node, and is read under a lock that every teardown needs. But a
//! mount needs a name to sit on, so the table is read only if the pod's own names leave a doubt.

use std::collections::BTreeMap;

use super::cgroups::Cgroups;
use super::kubelet_work::{self, KubeletRoots};
use super::mounts::Mounts;
use super::root::Root;
use super::{Runtimes, cni, volumes};
use crate::clock;
use termtrace_core::model::evidence::Leftovers;
use termtrace_core::model::identity::Sandbox;
use termtrace_core::model::time::{Nanos, SECOND};

/// How long the kubelet's root is trusted to be where the mount table showed it.
const ROOTS_KEPT_FOR: Nanos = 300 * SECOND;

/// What is kept of one runtime's part of the node.
#[derive(Default)]
struct Known {
    kubelet_roots: Option<(Nanos, KubeletRoots)>,
    /// Only until the end of the batch.
    mounts: Option<Mounts>,
}

impl Known {
    fn mounts(&mut self, root: Root) -> Option<&Mounts> {
        if self.mounts.is_none() {
            self.mounts = Mounts::of(root.pid);
        }
        self.mounts.as_ref()
    }

    fn kubelet_roots(&mut self, runtimes: &Runtimes, root: Root) -> Option<KubeletRoots> {
        let is_stale = self.kubelet_roots.as_ref().is_none_or(|(until, _)| *until < clock::now());
        if is_stale || self.mounts.is_some() {
            let kubelet = runtimes.kubelet(root).map(|kubelet| kubelet.pid);
            let roots = KubeletRoots::likely(self.mounts(root)?, kubelet);
            self.kubelet_roots = Some((clock::now() + ROOTS_KEPT_FOR, roots));
        }
        self.kubelet_roots.as_ref().map(|(_, roots)| roots.clone())
    }
}

/// By the mount namespace of each runtime.
#[derive(Default)]
pub struct Scanner(BTreeMap<u64, Known>);

impl Scanner {
    /// `None` if the pod's part of the node cannot be read.
    pub fn scan(&mut self, runtimes: &Runtimes, sandbox: &Sandbox) -> Option<Leftovers> {
        let node = runtimes.node_of_pod(sandbox);
        let root = runtimes.root(node)?;
        let known = self.0.entry(node).or_default();
        let cgroup = sandbox.cgroup.as_ref().map(|path| Cgroups::of(root).exists(path));
        // The kubelet removes the cgroup last, so after that only a mount is worth waiting for.
        let has_gone_on = cgroup == Some(false);

        let netns = match &sandbox.netns {
            Some(path) => match root.is_mount_point(path) {
                Some(is_mounted) => is_mounted,
                None => known.mounts(root)?.at_netns(path).next().is_some(),
            },
            None => !has_gone_on && !cni::damaged(root, |it| it.contains(&sandbox.id)).is_empty(),
        };
        let uid = &sandbox.pod.uid;
        // What has once been found gone stays so. A folder that does not answer must therefore count.
        let has_files = known.kubelet_roots(runtimes, root)?.has_work(root, uid).unwrap_or(true);
        let volumes = match (has_files, has_gone_on) {
            (true, false) => 1,
            (false, true) => 0,
            (true, true) => volumes::mounts_of(known.mounts(root)?, uid).count(),
            (false, false) => {
                let mounts = known.mounts(root)?;
                volumes::mounts_of(mounts, uid).count()
                    + kubelet_work::images::of(mounts, &sandbox.id).count()
            }
        };
        Some(Leftovers {
            sandbox: sandbox.id.clone(),
            netns,
            volumes,
            volumes_progressed: None,
            cgroup: cgroup == Some(true),
        })
    }

    /// Scans that were asked for together share one reading of the mount table, and no others.
    pub fn end_batch(&mut self) {
        const MOST_NODES: usize = 256;
        if self.0.len() > MOST_NODES {
            self.0.clear();
        }
        self.0.values_mut().for_each(|known| known.mounts = None);
    }
}
