//! Image volumes. containerd mounts them in its own folder, and unmounts them as the last part of
//! stopping the sandbox. Until it has, the kubelet does nothing more for the pod.

use std::collections::BTreeSet;

use crate::inspect::containerd;
use crate::inspect::examine::Examiner;
use crate::inspect::mounts::{Entry, Mounts};
use crate::inspect::root::Root;
use termtrace_core::model::evidence::Mount;
use termtrace_core::model::identity::Sandbox;
use termtrace_core::model::{Pid, names};

const MOST_IMAGES: usize = 16;
/// The kubelet cuts a pod's name to this, to make its host name.
const LONGEST_HOST_NAME: usize = 63;

pub fn of<'a>(mounts: &'a Mounts, sandbox: &'a str) -> impl Iterator<Item = &'a Entry> {
    mounts.all().filter(move |entry| names::sandbox_of_image_volume(&entry.path) == Some(sandbox))
}

pub fn describe(node: &Examiner, sandbox: &str) -> Vec<Mount> {
    let held = |entry: &Entry| {
        let tail = format!("/image-volumes/{sandbox}/{}", names::file_name(&entry.path));
        node.held_mount(entry, &tail)
    };
    of(&node.mounts, sandbox).take(MOST_IMAGES).map(held).collect()
}

/// Gives remains their sandbox's id, if that sandbox has left an image volume mounted. With its
/// bundle and its network gone, only its host name ties it to a pod, so just one pod may have that.
pub fn assign(
    root: Root,
    mounts: &Mounts,
    daemon: Pid,
    known: &BTreeSet<&str>,
    remains: &mut [Sandbox],
) {
    let mounted = mounts.all().filter_map(|entry| names::sandbox_of_image_volume(&entry.path));
    for id in mounted.collect::<BTreeSet<_>>().difference(known) {
        if remains.iter().any(|sandbox| sandbox.id == *id) {
            continue;
        }
        let Some(host) = host_name(root, daemon, id) else { continue };
        let mut owners = remains.iter_mut().filter(|sandbox| {
            let name = &sandbox.pod.name;
            let cut = name.get(..LONGEST_HOST_NAME).unwrap_or(name).trim_end_matches(['-', '.']);
            sandbox.id == sandbox.pod.uid && cut == host.trim()
        });
        if let (Some(owner), None) = (owners.next(), owners.next()) {
            owner.id = (*id).to_owned();
        }
    }
}

fn host_name(root: Root, daemon: Pid, sandbox: &str) -> Option<String> {
    let folder = containerd::root_folder(daemon)?;
    root.text(&format!("{folder}/io.containerd.grpc.v1.cri/sandboxes/{sandbox}/hostname"))
}
