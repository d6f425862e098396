//! CRI-O's layout. It keeps a bundle until the container is garbage-collected, gives each
//! container a conmon of its own, and usually runs no process for the sandbox.

use std::collections::HashMap;

use super::cgroups::Cgroups;
use super::procfs::{self, Status};
use super::root::Root;
use super::{Runtimes, bundle, names};
use crate::model::Pid;
use crate::model::identity::Identity;

pub const DAEMON: &str = "crio";
pub const CONMON: &str = "conmon";
/// Where the bundles are, unless a running conmon shows another folder.
pub const USUAL_FOLDER: &str = "/run/containers/storage/overlay-containers";
pub const PID_FILE: &str = "pidfile";
/// A bundle is `FOLDER/ID/userdata`.
const BUNDLE_END: &str = "/userdata";

/// `FOLDER/ID`, if this is a bundle of CRI-O's.
pub fn container_folder(bundle: &str) -> Option<&str> {
    bundle.strip_suffix(BUNDLE_END)
}

pub fn is_bundle(path: &str) -> bool {
    container_folder(path).is_some()
}

/// The folder is named after the storage driver, such as `overlay-containers`.
pub fn bundle_in(folder: &str, id: &str) -> Option<String> {
    folder.ends_with("-containers").then(|| format!("{folder}/{id}{BUNDLE_END}"))
}

/// A VM runtime has a containerd shim even under CRI-O.
pub fn manages(container: &Identity) -> bool {
    is_bundle(&container.bundle) && !container.virtualised
}

pub fn is_bare_sandbox(container: &Identity) -> bool {
    manages(container) && container.is_sandbox() && container.pid.or(container.shim).is_none()
}

/// The annotation that containerd calls `io.kubernetes.cri.NAME`.
pub fn annotation<'a>(annotations: &'a HashMap<String, String>, name: &str) -> Option<&'a String> {
    annotations.get(match name {
        "sandbox-id" => "io.kubernetes.cri-o.SandboxID",
        "sandbox-name" => "io.kubernetes.pod.name",
        "sandbox-namespace" => "io.kubernetes.pod.namespace",
        "sandbox-uid" => "io.kubernetes.pod.uid",
        "container-name" => "io.kubernetes.container.name",
        _ => return None,
    })
}

/// Its conmon is newer than `known`, so the processes are read again.
pub fn identify(known: &Runtimes, id: &str) -> Option<Identity> {
    known.daemons.iter().find(|daemon| daemon.name == DAEMON)?;
    let runtimes = Runtimes::running();
    let conmon = runtimes.shim_of(id);
    let bundle = conmon.and_then(bundle::of_shim).or_else(|| bundle_in(USUAL_FOLDER, id))?;
    runtimes.daemons.iter().filter(|daemon| daemon.name == DAEMON).find_map(|daemon| {
        let root = Root { pid: daemon.pid };
        bundle::Reader { root, mount_ns: daemon.mount_ns, cgroups: &Cgroups::of(root) }
            .identify(&bundle, |id| runtimes.shim_of(id))
    })
}

pub fn runtime_of(conmon: Pid) -> Option<String> {
    let arguments = procfs::risky_text(conmon, "cmdline")?;
    let mut words = arguments.split('\0').skip_while(|word| !matches!(*word, "-r" | "--runtime"));
    words.nth(1).map(str::to_owned)
}

/// Whether anything of it is left that a teardown waits for. The bundle itself does not count.
pub fn is_present(root: Root, container: &Identity) -> bool {
    let has = |file| root.exists(&format!("{}/{file}", container.bundle));
    if is_bare_sandbox(container) {
        return has("config.json") && !has(PID_FILE) && !has("stopped");
    }
    let is_its_conmon = |pid| bundle::of_shim(pid).is_some_and(|path| path == container.bundle);
    let is_its_process = |process: Status| bundle::belongs_to(&process, &container.id);
    container.shim.is_some_and(is_its_conmon)
        || container.pid.and_then(Status::read).is_some_and(is_its_process)
}

/// CRI-O leaves these in a pod's cgroup for the kubelet to remove with it.
pub fn is_own_cgroup(path: &str) -> bool {
    names::file_name(path).starts_with("crio-")
}
