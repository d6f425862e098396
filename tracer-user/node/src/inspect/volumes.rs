//! The mounts that are left of a pod's volumes, under the kubelet's root.

use std::collections::BTreeMap;

use super::examine::Examiner;
use super::kubelet_work::{drivers, is_plain_folder};
use super::mounts::{Entry, Mounts};
use super::processes;
use super::procfs::{self, Status};
use termtrace_core::model::evidence::{Process, Volume};
use termtrace_core::model::kernel_functions::Activity;
use termtrace_core::model::names::{self, PodVolume};

pub const MOST_VOLUMES: usize = 64;

pub fn mounts_of<'a>(mounts: &'a Mounts, pod_uid: &'a str) -> impl Iterator<Item = &'a Entry> {
    let of_pod = move |entry: &&Entry| {
        entry.path.contains(pod_uid)
            && names::pod_volume(&entry.path).is_some_and(|volume| volume.pod_uid == pod_uid)
    };
    mounts.all().filter(of_pod)
}

pub fn outline(mounts: &Mounts, pod_uid: &str) -> Vec<Volume> {
    let volume = |entry| Volume { mount: mounts.describe(entry), ..Volume::default() };
    mounts_of(mounts, pod_uid).take(MOST_VOLUMES).map(volume).collect()
}

/// With who holds each, and who waits on it.
pub fn describe(node: &Examiner, pod_uid: &str) -> Vec<Volume> {
    // Of mounts that are stacked on one path, only the top one can be held or unmounted.
    let mut stacks: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
    for entry in mounts_of(&node.mounts, pod_uid) {
        stacks.entry(&entry.path).or_default().push(entry);
    }
    stacks.values().take(MOST_VOLUMES).filter_map(|stack| volume(node, stack)).collect()
}

fn volume(node: &Examiner, stack: &[&Entry]) -> Option<Volume> {
    let entry = *stack.last()?;
    let place = names::pod_volume(&entry.path)?;
    let tail = &entry.path[place.kubelet_root.len()..];
    let names_it = |status: &Status| {
        procfs::risky_text(status.pid, "cmdline").is_some_and(|words| words.contains(tail))
    };
    let unmount = node
        .table
        .all()
        .find(|status| status.name == "umount" && !status.is_zombie() && names_it(status));
    let foreign = foreign_mounts(&place, stack);
    Some(Volume {
        mount: node.held_mount(entry, tail),
        foreign: foreign > 0,
        foreign_beneath: foreign.saturating_sub(1),
        unmount: unmount.map(processes::helper),
        waiters: waiters(node, entry, names_it),
        driver: drivers::of_volume(node.root, &place),
    })
}

/// How many of the mounts on one path, from the top, are not the volume's own.
fn foreign_mounts(place: &PodVolume, stack: &[&Entry]) -> usize {
    let Some(lowest) = stack.first() else { return 0 };
    // The kubelet unmounts an emptyDir and its kin only if they are in memory.
    let is_never_unmounted = place.plugin.is_some_and(is_plain_folder)
        && !matches!(lowest.filesystem.as_str(), "tmpfs" | "hugetlbfs");
    if place.inside || is_never_unmounted {
        return stack.len();
    }
    stack.iter().skip_while(|entry| entry.device == lowest.device).count()
}

/// The mount itself is never probed: a `stat` that hung would keep it busy.
fn waiters(node: &Examiner, entry: &Entry, names_it: impl Fn(&Status) -> bool) -> Vec<Process> {
    const MOST_WAITERS: usize = 4;
    let Some(waiting) = Activity::of_clients(&entry.filesystem) else { return Vec::new() };
    let minor = entry.device.split(':').nth(1).unwrap_or_default();
    let requests_waiting = node
        .root
        .text(&format!("/sys/fs/fuse/connections/{minor}/waiting"))
        .map(|count| count.trim() != "0");
    if requests_waiting == Some(false) {
        return Vec::new();
    }
    let is_wait =
        |function: String| waiting.is_in(&function) && !Activity::ServesFuse.is_in(&function);
    let waiter = |status: &Status| {
        let mut threads = procfs::numbers_in(&format!("/proc/{}/task", status.pid));
        let thread = threads.find(|tid| procfs::sleeps_in(*tid).is_some_and(is_wait))?;
        let on_this_mount =
            requests_waiting == Some(true) || node.kubelet == Some(status.pid) || names_it(status);
        let threads = Status::read(thread).iter().map(processes::thread).collect();
        on_this_mount.then(|| Process { threads, ..processes::outline(status) })
    };
    node.table
        .all()
        .filter(|status| status.has_memory)
        .filter_map(waiter)
        .take(MOST_WAITERS)
        .collect()
}
