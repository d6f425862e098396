//! A container's OCI bundle. `config.json` also holds the environment and the command, which are
//! skipped unread.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::cgroups::Cgroups;
use super::layout::{self, Annotation, crio};
use super::procfs::{self, Status};
use super::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::identity::{Identity, PodName, Sandbox};
use termtrace_core::model::names;
use termtrace_core::model::runtime::RuntimeKind;

/// Runtimes whose workloads run behind another kernel.
const VIRTUALISING: [&str; 4] = ["runsc", "kata", "firecracker", "krun"];

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    annotations: HashMap<String, String>,
    #[serde(default)]
    linux: Linux,
    #[serde(default)]
    hooks: Hooks,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hooks {
    poststop: Vec<Hook>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Linux {
    cgroups_path: String,
    namespaces: Vec<Namespace>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespace {
    r#type: String,
    path: String,
}

/// A shim works in the bundle of the container that it was started for.
pub fn of_shim(shim: Pid) -> Option<String> {
    if is_conmon_rs(shim) {
        return crio::bundle_of_conmon_rs(shim);
    }
    let folder = procfs::link(shim, "cwd")?;
    Some(folder.strip_suffix(" (deleted)").unwrap_or(&folder).to_owned())
}

fn is_conmon_rs(shim: Pid) -> bool {
    procfs::text(&format!("/proc/{shim}/comm")).is_some_and(|name| name.trim() == crio::CONMON_RS)
}

/// Whether a bundle names this process as its shim. Kata's does, and may move into the sandbox's
/// cgroup. The file is read through the node's `root`, where no container can have put it.
pub fn vouches_for(root: Root, shim: &Status) -> bool {
    let depth = Status::read(root.pid).map_or(0, |node| node.namespace_depth());
    let written = of_shim(shim.pid).and_then(|bundle| root.text(&format!("{bundle}/shim.pid")));
    let own = shim.nested_pids.get(depth).copied().unwrap_or(shim.pid);
    written.is_some_and(|pid| pid.trim().parse() == Ok(own))
}

pub fn annotation(root: Root, bundle: &str, wanted: Annotation) -> Option<String> {
    config(root, bundle)?.annotations.remove(layout::of_bundle(bundle).key(wanted)?)
}

/// Those that `T` has fields for.
pub fn annotations<T: DeserializeOwned>(root: Root, bundle: &str) -> Option<T> {
    serde_json::from_value(serde_json::to_value(config(root, bundle)?.annotations).ok()?).ok()
}

fn config(root: Root, bundle: &str) -> Option<Config> {
    serde_json::from_str(&root.text(&format!("{bundle}/config.json"))?).ok()
}

pub fn container_of(bundle: &str) -> &str {
    layout::of_bundle(bundle).container_of(bundle)
}

pub fn pid_file(bundle: &str) -> String {
    format!("{bundle}/{}", layout::of_bundle(bundle).pid_file())
}

pub struct Reader<'a> {
    pub root: Root,
    pub mount_ns: u64,
    pub cgroups: &'a Cgroups,
}

impl Reader<'_> {
    /// `None` if the bundle is gone, or is not a pod's.
    pub fn identify(
        &self,
        bundle: &str,
        shim_of: impl Fn(&str) -> Option<Pid>,
    ) -> Option<Identity> {
        let id = container_of(bundle);
        let config = config(self.root, bundle)?;
        let layout = layout::of_bundle(bundle);
        let annotation = |wanted| config.annotations.get(layout.key(wanted)?).cloned();
        let sandbox = annotation(Annotation::SandboxId)?;
        let is_sandbox = sandbox == id;
        let shim = shim_of(id).or_else(|| shim_of(&sandbox).filter(|shim| layout.is_shared(*shim)));

        let configured = names::cgroup_directory(&config.linux.cgroups_path);
        let pod_cgroup = names::parent(&configured);
        let uid_in_path = names::pod_uid(names::file_name(pod_cgroup));
        let log_folder =
            || names::pod_of_log_folder(names::file_name(&annotation(Annotation::LogFolder)?));
        let pod = PodName {
            namespace: annotation(Annotation::PodNamespace).unwrap_or_default(),
            name: annotation(Annotation::PodName).unwrap_or_default(),
            uid: annotation(Annotation::PodUid)
                .or(uid_in_path.clone())
                .or_else(|| Some(log_folder()?.uid))
                .unwrap_or_default(),
        };
        let has_pod_cgroup =
            uid_in_path.is_some() || (!pod.uid.is_empty() && pod_cgroup.ends_with(&pod.uid));
        // Another container joins the sandbox's namespace through /proc, which names no mount.
        let netns = config.linux.namespaces.iter().find(|namespace| namespace.r#type == "network");
        let netns = netns
            .map(|netns| netns.path.clone())
            .filter(|path| !path.is_empty() && !path.starts_with("/proc/"));

        let runtime = self.root.text(&format!("{bundle}/runtime")).filter(|name| !name.is_empty());
        let runtime = runtime
            .or_else(|| shim.and_then(runtime_of_shim))
            .or_else(|| layout.runtime_of(shim))
            .unwrap_or_default();
        let virtualised = VIRTUALISING.iter().any(|name| names::file_name(&runtime).contains(name));
        let pid = if virtualised { None } else { self.first_process(bundle, &configured, shim) };
        let has_pod_monitor = shim.is_some_and(is_conmon_rs);
        // conmon-rs runs for a sandbox that has no process too, but has no part in its stop.
        let shim = shim.filter(|_| !has_pod_monitor || self.root.exists(&pid_file(bundle)));
        let pipe = |descriptor| procfs::inode_in(&procfs::link(pid?, descriptor)?, "pipe");
        Some(Identity {
            id: id.into(),
            name: if is_sandbox {
                "sandbox".into()
            } else {
                annotation(Annotation::ContainerName).unwrap_or_default()
            },
            sandbox: Sandbox {
                id: sandbox,
                pod,
                mount_ns: self.mount_ns,
                cgroup: has_pod_cgroup.then(|| pod_cgroup.into()),
                netns,
            },
            bundle: bundle.into(),
            pid,
            shim,
            has_pod_monitor,
            runtime,
            virtualised,
            is_from_events: false,
            pipes: ["fd/1", "fd/2"].into_iter().filter_map(pipe).collect(),
            cgroup: Some(pid.and_then(|pid| self.actual_cgroup(pid, id)).unwrap_or(configured)),
        })
    }

    /// The pid file is in the runtime's pid namespace, and stays when the pid has been reused.
    pub fn first_process(&self, bundle: &str, cgroup: &str, shim: Option<Pid>) -> Option<Pid> {
        let Some(written) = self.root.text(&pid_file(bundle)) else {
            // runwasi writes none, and its other children stay in its own cgroup. Under a conmon,
            // whose cgroup has the id too, a child without one is only the runtime.
            let shim = shim.filter(|_| !RuntimeKind::of_bundle(bundle).is_crio())?;
            let mut children = procfs::children(shim).into_iter().map(|child| child.pid);
            return children.find(|child| procfs::is_in_cgroup_of(*child, container_of(bundle)));
        };
        let written: Pid = written.trim().parse().ok()?;
        let depth = Status::read(self.root.pid)?.namespace_depth();
        if depth == 0 {
            let process = Status::read(written)?;
            let is_its_own =
                Some(process.parent) == shim || self.is_in(&process, container_of(bundle), cgroup);
            return is_its_own.then_some(written);
        }
        let has_written_pid = |pid: &Pid| {
            Status::read(*pid).is_some_and(|status| status.nested_pids.get(depth) == Some(&written))
        };
        let members = self.cgroups.tree(cgroup).map_or(Vec::new(), |tree| tree.pids);
        let shims_children = shim.into_iter().flat_map(procfs::children).map(|child| child.pid);
        members.into_iter().chain(shims_children).find(has_written_pid)
    }

    /// Their programs. A hook's arguments and environment are skipped unread.
    pub fn poststop_hooks(&self, bundle: &str) -> Vec<String> {
        const MOST_HOOKS: usize = 8;
        let hooks = config(self.root, bundle).map_or(Vec::new(), |config| config.hooks.poststop);
        hooks.into_iter().take(MOST_HOOKS).map(|hook| hook.path).collect()
    }

    /// Whether a process is this container's. `/proc` shows cgroups from the reader's own cgroup
    /// namespace, so the container that termtrace itself runs in has no name there, only `/`.
    pub fn is_in(&self, process: &Status, container: &str, cgroup: &str) -> bool {
        belongs_to(process, container)
            || self.cgroups.tree(cgroup).is_some_and(|tree| tree.pids.contains(&process.pid))
    }

    /// Where the runtime really put it. `/proc` gives the path from another root than the mount's.
    fn actual_cgroup(&self, pid: Pid, id: &str) -> Option<String> {
        let path = procfs::cgroups(pid).into_iter().find(|path| path.contains(id))?;
        let end =
            path.find(id).and_then(|at| Some(at + path[at..].find('/')?)).unwrap_or(path.len());
        let mut suffixes = path[..end].match_indices('/').map(|(at, _)| &path[at..end]);
        suffixes
            .find(|suffix| !suffix.starts_with("/..") && self.cgroups.exists(suffix))
            .map(str::to_owned)
    }
}

/// With cgroup v1, a process that is exiting shows in the root cgroup.
pub fn belongs_to(process: &Status, container: &str) -> bool {
    let paths = procfs::cgroups(process.pid);
    paths.iter().any(|path| path.contains(container))
        || (!process.has_memory && process.parent > 2 && paths.len() > 1)
}

/// `containerd-shim-runsc-v1` runs `runsc`.
pub fn runtime_of_shim(shim: Pid) -> Option<String> {
    let program = procfs::link(shim, "exe")?;
    let name = names::file_name(&program).strip_prefix("containerd-shim-")?;
    Some(name.rsplit_once("-v").map_or(name, |(runtime, _)| runtime).to_owned())
}

/// Whether a container's runtime is a part of its shim, as with Kata and runwasi, and so no program.
pub fn has_built_in_runtime(container: &Identity) -> bool {
    let is_a_program = matches!(container.runtime.as_str(), "runc" | "runsc");
    !is_a_program && container.shim.and_then(runtime_of_shim).as_ref() == Some(&container.runtime)
}
