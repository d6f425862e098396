//! Image volumes. containerd mounts them in its own folder, and unmounts them as the last part of
//! stopping the sandbox. Until it has, the kubelet does nothing more for the pod.

use crate::inspect::examine::Examiner;
use crate::inspect::mounts::{Entry, Mounts};
use termtrace_core::model::evidence::Mount;
use termtrace_core::model::names;

const MOST_IMAGES: usize = 16;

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
