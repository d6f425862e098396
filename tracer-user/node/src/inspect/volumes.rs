//! The mounts that are left in a pod's folder under the kubelet's root.

use std::collections::BTreeMap;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::Deserialize;

use super::examine::Examiner;
use super::mounts::{Entry, Mounts};
use super::processes;
use super::procfs::{self, Status};
use super::root::Root;
use termtrace_core::model::evidence::{CsiDriver, Process, Volume};
use termtrace_core::model::kernel_functions::Activity;
use termtrace_core::model::names;

const MOST_VOLUMES: usize = 64;

pub fn mounts_of<'a>(mounts: &'a Mounts, pod_uid: &'a str) -> impl Iterator<Item = &'a Entry> {
    let of_pod = move |entry: &&Entry| {
        entry.path.contains(pod_uid)
            && names::pod_volume(&entry.path).is_some_and(|volume| volume.pod_uid == pod_uid)
    };
    mounts.all().filter(of_pod).take(MOST_VOLUMES)
}

/// With who holds each, and who waits on it.
pub fn describe(node: &Examiner, pod_uid: &str) -> Vec<Volume> {
    // Of mounts that are stacked on one path, only the top one can be held or unmounted.
    let mut stacks: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
    for entry in mounts_of(&node.mounts, pod_uid) {
        stacks.entry(&entry.path).or_default().push(entry);
    }
    stacks.values().filter_map(|stack| volume(node, stack)).collect()
}

fn volume(node: &Examiner, stack: &[&Entry]) -> Option<Volume> {
    let entry = *stack.last()?;
    let place = names::pod_volume(&entry.path)?;
    let (kubelet_root, _) = entry.path.split_once(&format!("/pods/{}/", place.pod_uid))?;
    let tail = &entry.path[kubelet_root.len()..];
    let names_it = |status: &Status| {
        procfs::risky_text(status.pid, "cmdline").is_some_and(|words| words.contains(tail))
    };
    let unmount = node
        .table
        .all()
        .find(|status| status.name == "umount" && !status.is_zombie() && names_it(status));
    let is_csi = place.plugin == "kubernetes.io~csi" && !place.inside;
    Some(Volume {
        mount: node.held_mount(entry, tail),
        foreign: place.inside || stack.iter().any(|lower| lower.device != entry.device),
        unmount: unmount.map(processes::helper),
        waiters: waiters(node, entry, names_it),
        driver: is_csi.then(|| csi_driver(node.root, kubelet_root, &entry.path)).flatten(),
    })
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

fn csi_driver(root: Root, kubelet_root: &str, mount: &str) -> Option<CsiDriver> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct VolumeData {
        driver_name: String,
    }
    let data: VolumeData =
        serde_json::from_str(&root.text(&format!("{}/vol_data.json", names::parent(mount)))?)
            .ok()?;
    let name = data.driver_name;
    let registry = format!("{kubelet_root}/plugins_registry");
    let registered = root.files_in(&registry).into_iter().filter(|file| file.contains(&name));
    // The registrar is a sidecar that can outlive the driver, so the driver's own socket decides
    // where it has the usual path.
    let own = format!("{kubelet_root}/plugins/{name}/csi.sock");
    let sockets = if root.exists(&own) {
        vec![own]
    } else {
        registered.map(|file| format!("{registry}/{file}")).collect()
    };
    let listening =
        sockets.iter().any(|socket| root.with_path(socket, has_listener).unwrap_or(false));
    Some(CsiDriver { name, listening })
}

/// Connects and hangs up at once. The listener is in another network namespace, where no table of
/// this one shows it.
fn has_listener(path: &str) -> bool {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let connect = || {
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(socket, &SocketAddrUnix::new(path)?)
    };
    connect() != Err(rustix::io::Errno::CONNREFUSED)
}
