//! CRI-O's layout: a bundle is `FOLDER/ID/userdata`, and stays until garbage collection. Each
//! container has a conmon of its own, and the sandbox usually has no process.

use termtrace_core::model::Pid;
use termtrace_core::model::identity::Identity;
use termtrace_core::model::names::{file_name, parent};
use termtrace_core::model::runtime::RuntimeKind;

use super::{Annotation, Folder, Layout};
use crate::inspect::bundle;
use crate::inspect::procfs::{self, Status};
use crate::inspect::root::Root;

pub const DAEMON: &str = "crio";
pub const CONMON: &str = "conmon";

/// Where the bundles are, unless a running conmon shows another folder.
pub fn usual_folder() -> Folder {
    Folder { path: "/run/containers/storage/overlay-containers".into(), kind: RuntimeKind::CriO }
}

pub struct CriO;

impl Layout for CriO {
    fn container_of<'a>(&self, bundle: &'a str) -> &'a str {
        file_name(parent(bundle))
    }

    fn folder_beside(&self, bundle: &str) -> String {
        parent(parent(bundle)).into()
    }

    fn bundle_in(&self, folder: &str, container: &str) -> String {
        format!("{folder}/{container}{}", RuntimeKind::CRIO_BUNDLE_END)
    }

    fn pid_file(&self) -> &'static str {
        "pidfile"
    }

    fn key(&self, annotation: Annotation) -> Option<&'static str> {
        Some(match annotation {
            Annotation::SandboxId => "io.kubernetes.cri-o.SandboxID",
            Annotation::PodName => "io.kubernetes.pod.name",
            Annotation::PodNamespace => "io.kubernetes.pod.namespace",
            Annotation::PodUid => "io.kubernetes.pod.uid",
            Annotation::ContainerName => "io.kubernetes.container.name",
            Annotation::LogFolder => return None,
        })
    }

    /// A conmon is not, but a runtime such as Kata has a containerd shim even under CRI-O.
    fn is_shared(&self, shim: Pid) -> bool {
        bundle::runtime_of_shim(shim).is_some()
    }

    fn runtime_of(&self, conmon: Pid) -> Option<String> {
        let arguments = procfs::risky_text(conmon, "cmdline")?;
        let mut words =
            arguments.split('\0').skip_while(|word| !matches!(*word, "-r" | "--runtime"));
        words.nth(1).map(str::to_owned)
    }

    /// The bundle itself does not count.
    fn is_present(&self, root: Root, container: &Identity) -> bool {
        let has = |file| root.exists(&format!("{}/{file}", container.bundle));
        if container.is_sandbox_without_process() {
            return has("config.json") && !has(self.pid_file()) && !has("stopped");
        }
        let is_its_conmon = |pid| bundle::of_shim(pid).is_some_and(|path| path == container.bundle);
        let is_its_process = |process: Status| bundle::belongs_to(&process, &container.id);
        container.shim.is_some_and(is_its_conmon)
            || container.pid.and_then(Status::read).is_some_and(is_its_process)
    }
}
