//! containerd's layout: a bundle is `STATE/PLUGIN/NAMESPACE/ID`, and goes when its task is deleted.

use termtrace_core::model::Pid;
use termtrace_core::model::identity::Identity;
use termtrace_core::model::names::{file_name, parent};

use super::{Annotation, Layout};
use crate::inspect::root::Root;

/// A shim may have been started for a sandbox, whose bundle another plugin keeps.
const TASKS_PLUGIN: &str = "io.containerd.runtime.v2.task";

pub struct Containerd;

impl Layout for Containerd {
    fn container_of<'a>(&self, bundle: &'a str) -> &'a str {
        file_name(bundle)
    }

    fn folder_beside(&self, bundle: &str) -> String {
        let namespace = parent(bundle);
        format!("{}/{TASKS_PLUGIN}/{}", parent(parent(namespace)), file_name(namespace))
    }

    fn bundle_in(&self, folder: &str, container: &str) -> String {
        format!("{folder}/{container}")
    }

    fn pid_file(&self) -> &'static str {
        "init.pid"
    }

    fn key(&self, annotation: Annotation) -> Option<&'static str> {
        Some(match annotation {
            Annotation::SandboxId => "io.kubernetes.cri.sandbox-id",
            Annotation::PodName => "io.kubernetes.cri.sandbox-name",
            Annotation::PodNamespace => "io.kubernetes.cri.sandbox-namespace",
            Annotation::PodUid => "io.kubernetes.cri.sandbox-uid",
            Annotation::LogFolder => "io.kubernetes.cri.sandbox-log-directory",
            Annotation::ContainerName => "io.kubernetes.cri.container-name",
            Annotation::MountPoint => return None,
        })
    }

    fn is_shared(&self, _shim: Pid) -> bool {
        true
    }

    fn runtime_of(&self, _shim: Option<Pid>) -> Option<String> {
        Some("runc".into())
    }

    /// containerd removes the configuration last, but leaves the folder if the rootfs is busy.
    fn is_present(&self, root: Root, container: &Identity) -> bool {
        root.exists(&format!("{}/config.json", container.bundle))
    }
}
