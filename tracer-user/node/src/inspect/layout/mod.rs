//! Where each runtime keeps its bundles, and what it calls the things in them.

mod containerd;
pub mod crio;

use termtrace_core::model::Pid;
use termtrace_core::model::identity::Identity;
use termtrace_core::model::runtime::RuntimeKind;

use super::root::Root;

/// What termtrace reads from a bundle's annotations.
#[derive(Clone, Copy)]
pub enum Annotation {
    SandboxId,
    PodName,
    PodNamespace,
    PodUid,
    LogFolder,
    ContainerName,
    MountPoint,
}

pub trait Layout {
    /// The id of the container that a bundle is for.
    fn container_of<'a>(&self, bundle: &'a str) -> &'a str;

    /// The folder that holds all bundles, from the bundle that a shim works in. This is how each
    /// distribution's state folder is found.
    fn folder_beside(&self, bundle: &str) -> String;

    fn bundle_in(&self, folder: &str, container: &str) -> String;

    /// The name of the file in a bundle that has the first process's pid.
    fn pid_file(&self) -> &'static str;

    fn key(&self, annotation: Annotation) -> Option<&'static str>;

    /// Whether a sandbox's shim serves the pod's other containers too.
    fn is_shared(&self, shim: Pid) -> bool;

    /// The OCI runtime of a container whose bundle and shim's name do not show one.
    fn runtime_of(&self, shim: Option<Pid>) -> Option<String>;

    /// Whether anything of a container is left that a teardown waits for.
    fn is_present(&self, root: Root, container: &Identity) -> bool;
}

pub fn of(kind: RuntimeKind) -> &'static dyn Layout {
    match kind {
        RuntimeKind::Containerd => &containerd::Containerd,
        RuntimeKind::CriO | RuntimeKind::CriOVm => &crio::CriO,
    }
}

pub fn of_bundle(bundle: &str) -> &'static dyn Layout {
    of(RuntimeKind::of_bundle(bundle))
}

/// A folder with a bundle for each of a runtime's containers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Folder {
    pub path: String,
    kind: RuntimeKind,
}

impl Folder {
    pub fn beside(bundle: &str) -> Self {
        let kind = RuntimeKind::of_bundle(bundle);
        Self { path: of(kind).folder_beside(bundle), kind }
    }

    pub fn bundle(&self, container: &str) -> String {
        of(self.kind).bundle_in(&self.path, container)
    }
}
