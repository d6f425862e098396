//! What the kubelet still has to do for a pod, besides its mounts.

use super::examine::Examiner;
use super::mounts::Mounts;
use super::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::kubelet_work::KubeletWork;

/// A cheap count of what `describe` would find.
pub fn count(_root: Root, _mounts: &Mounts, _kubelet: Option<Pid>, _pod_uid: &str) -> usize {
    0
}

pub fn describe(_node: &Examiner, _pod_uid: &str) -> KubeletWork {
    KubeletWork::default()
}
