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

use super::cgroups::Cgroups;
use super::examine::Examiner;
use super::mounts::Mounts;
use super::root::Root;
use super::{bounded, volumes};
pub use folders::is_plain_folder;
use pod_folder::PodFolder;
use termtrace_core::model::Pid;
use termtrace_core::model::identity::Sandbox;
use termtrace_core::model::kubelet_work::KubeletWork;

/// The kubelet's disk may be what hangs. These limits are for that, and far above the usual time.
const LIST_LIMIT: Duration = Duration::from_millis(250);
const READ_LIMIT: Duration = Duration::from_secs(1);

/// Above 0 if `describe` would find something. It reads no file while the pod has a mount left,
/// which keeps the step open anyway, so a healthy teardown seldom pays for more than that check.
pub fn count(root: Root, mounts: &Mounts, kubelet: Option<Pid>, sandbox: &Sandbox) -> usize {
    let uid = &sandbox.pod.uid;
    if volumes::mounts_of(mounts, uid).next().is_some() || has_gone_on(root, sandbox) {
        return 0;
    }
    // What has once been found gone stays so. A folder that does not answer must therefore count.
    let has_files = has_files(root, mounts, kubelet, uid).unwrap_or(true);
    images::of(mounts, &sandbox.id).count() + usize::from(has_files)
}

/// Whether a pod that has run still has a claim, or a volume on disk.
pub fn is_left(root: Root, mounts: &Mounts, kubelet: Option<Pid>, pod_uid: &str) -> bool {
    let (roots, uid) = (pod_folder::likely_roots(mounts, kubelet), pod_uid.to_owned());
    let read = move || {
        PodFolder::find(root, roots, &uid).is_some_and(|pod| pod.has_run() && has_work(&pod))
    };
    bounded::within(LIST_LIMIT, "the kubelet's folder of pods".into(), read).unwrap_or(false)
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

/// `None` if the kubelet's folder does not answer.
fn has_files(root: Root, mounts: &Mounts, kubelet: Option<Pid>, pod_uid: &str) -> Option<bool> {
    let (roots, uid) = (pod_folder::likely_roots(mounts, kubelet), pod_uid.to_owned());
    let read = move || PodFolder::find(root, roots, &uid).is_some_and(|pod| has_work(&pod));
    bounded::within(LIST_LIMIT, "the list of a pod's volumes".into(), read)
}

fn has_work(pod: &PodFolder) -> bool {
    !pod.volumes().is_empty() || claims::any_of(pod)
}
