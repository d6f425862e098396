//! CRI-O's layout: a bundle is `FOLDER/ID/userdata`, and stays until garbage collection. Each
//! container has a conmon of its own, or its pod one conmon-rs. The sandbox usually has no process.

use serde::Deserialize;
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
pub const CONMON_RS: &str = "conmonrs";
const USUAL_STORAGE: &str = "/var/lib/containers/storage";
/// The empty files with which CRI-O marks a sandbox.
const STOPPED: &str = "stopped";
const NETWORK_STOPPED: &str = "network-stopped";
const EXITS: &str = "/run/crio/exits";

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
            Annotation::MountPoint => "io.kubernetes.cri-o.MountPoint",
            Annotation::LogFolder => return None,
        })
    }

    /// A conmon is not, but conmon-rs is, and so is the shim of a runtime such as Kata.
    fn is_shared(&self, shim: Pid) -> bool {
        Status::read(shim).is_some_and(|status| status.name != CONMON)
    }

    fn runtime_of(&self, conmon: Option<Pid>) -> Option<String> {
        procfs::flag(conmon?, &["-r", "--runtime"])
    }

    /// The bundle itself does not count.
    fn is_present(&self, root: Root, container: &Identity) -> bool {
        let has = |file| root.exists(&format!("{}/{file}", container.bundle));
        if container.is_sandbox_without_process() {
            return has("config.json") && !has(self.pid_file()) && !has(STOPPED);
        }
        if container.virtualised {
            // Its shim lives until garbage collection, so only CRI-O's record shows its end.
            let shim_lives = container.shim.and_then(Status::read).is_some();
            return recorded_status(root, &folder_on_disk(root, container))
                .map_or(shim_lives && has("config.json"), |status| status != "stopped");
        }
        let is_its_conmon = |pid| bundle::of_shim(pid).is_some_and(|path| path == container.bundle);
        let is_its_process = |process: Status| bundle::belongs_to(&process, &container.id);
        container.shim.filter(|_| !container.has_pod_monitor).is_some_and(is_its_conmon)
            || container.pid.and_then(Status::read).is_some_and(is_its_process)
    }
}

/// conmon-rs names the sandbox's folder, which is the one on disk if that has a process.
pub fn bundle_of_conmon_rs(pid: Pid) -> Option<String> {
    let folder = procfs::flag(pid, &["--runtime-dir"])?;
    let usual = usual_folder().bundle(CriO.container_of(&folder));
    Some(if (Root { pid }).exists(&usual) { usual } else { folder })
}

/// For a container that has gone. If CRI-O cannot write its record, it goes on all the same, and
/// removes the file by which conmon told it of the exit.
pub fn awaits_its_record(root: Root, container: &Identity) -> bool {
    let folder = folder_on_disk(root, container);
    let was_heard = || {
        root.exists(&format!("{folder}/exit"))
            && root.exists(EXITS)
            && !root.exists(&format!("{EXITS}/{}", container.id))
    };
    recorded_status(root, &folder).is_some_and(|status| status == "running") && !was_heard()
}

fn recorded_status(root: Root, folder: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Record {
        status: String,
    }
    let text = root.text(&format!("{folder}/state.json"))?;
    Some(serde_json::from_str::<Record>(&text).ok()?.status)
}

/// Whether CRI-O is done with a sandbox's network. If the sandbox's process has died by itself, it
/// leaves the netns mounted until garbage collection.
pub fn has_stopped(root: Root, sandbox: &Identity) -> bool {
    let is_marked_in = |folder: &str| {
        [STOPPED, NETWORK_STOPPED].iter().all(|file| root.exists(&format!("{folder}/{file}")))
    };
    is_marked_in(&sandbox.bundle) || is_marked_in(&folder_on_disk(root, sandbox))
}

/// The bundle's twin that outlasts a reboot. A rootfs is at `STORAGE/DRIVER/LAYER/merged`.
fn folder_on_disk(root: Root, container: &Identity) -> String {
    let rootfs = bundle::annotation(root, &container.bundle, Annotation::MountPoint);
    let storage = rootfs.as_deref().map_or(USUAL_STORAGE, |path| parent(parent(parent(path))));
    let kind = file_name(parent(parent(&container.bundle)));
    CriO.bundle_in(&format!("{storage}/{kind}"), &container.id)
}
