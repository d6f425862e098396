//! What the kubelet still has to do for a pod, besides its mounts.
//!
//! The kubelet keeps its list of volumes in memory, so its files stand in for that list. It can
//! leave a file behind that it no longer waits for. But it removes the pod's cgroup only after all
//! this work, so nothing counts once that has gone.

mod claims;
mod contents;
pub mod drivers;
mod folders;
pub mod images;
mod pod_folder;

use std::time::Duration;

use super::bounded;
use super::cgroups::Cgroups;
use super::examine::Examiner;
use super::mounts::Mounts;
use super::root::Root;
pub use folders::is_plain_folder;
use pod_folder::PodFolder;
use termtrace_core::model::Pid;
use termtrace_core::model::identity::Sandbox;
use termtrace_core::model::kubelet_work::KubeletWork;

/// The kubelet's disk may be what hangs. These limits are for that, and far above the usual time.
const LIST_LIMIT: Duration = Duration::from_millis(250);
const READ_LIMIT: Duration = Duration::from_secs(1);

/// Where the kubelet's root may be, best first.
#[derive(Clone)]
pub struct KubeletRoots(Vec<String>);

impl KubeletRoots {
    pub fn likely(mounts: &Mounts, kubelet: Option<Pid>) -> Self {
        Self(pod_folder::likely_roots(mounts, kubelet))
    }

    /// Whether a pod still has a claim, or a volume on disk. `None` if its folder does not answer.
    pub fn has_work(self, root: Root, pod_uid: &str) -> Option<bool> {
        self.ask(root, pod_uid, "the list of a pod's volumes", has_work)
    }

    /// The same for a pod that must also have run.
    pub fn has_work_after_running(self, root: Root, pod_uid: &str) -> Option<bool> {
        self.ask(root, pod_uid, "the kubelet's folder of pods", |pod| {
            pod.has_run() && has_work(pod)
        })
    }

    fn ask(self, root: Root, uid: &str, what: &str, test: fn(&PodFolder) -> bool) -> Option<bool> {
        let uid = uid.to_owned();
        let read = move || PodFolder::find(root, self.0, &uid).is_some_and(|pod| test(&pod));
        bounded::within(LIST_LIMIT, what.into(), read)
    }
}

pub fn describe(node: &Examiner, sandbox: &Sandbox) -> KubeletWork {
    if has_gone_on(node.root, sandbox) {
        return KubeletWork::default();
    }
    let images = images::describe(node, &sandbox.id);
    let (root, kubelet, uid) = (node.root, node.kubelet, sandbox.pod.uid.clone());
    let roots = pod_folder::likely_roots(&node.mounts, kubelet);
    let mount_points: Vec<String> = node.mounts.all().map(|entry| entry.path.clone()).collect();
    let read = move || {
        let Some(pod) = PodFolder::find(root, roots, &uid) else { return KubeletWork::default() };
        KubeletWork {
            claims: claims::of(&pod),
            folders: folders::describe(&pod, &mount_points, kubelet),
            has_run: pod.has_run(),
            ..KubeletWork::default()
        }
    };
    match bounded::within(READ_LIMIT, "a pod's folder under the kubelet's root".into(), read) {
        Some(work) => KubeletWork { images, ..work },
        None => KubeletWork { images, unread: true, ..KubeletWork::default() },
    }
}

fn has_gone_on(root: Root, sandbox: &Sandbox) -> bool {
    sandbox.cgroup.as_ref().is_some_and(|path| !Cgroups::of(root).exists(path))
}

fn has_work(pod: &PodFolder) -> bool {
    !pod.volumes().is_empty() || claims::any_of(pod)
}
