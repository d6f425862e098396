//! Reads the node: who is who, and evidence on request. It changes nothing, and keeps nothing open.

pub mod bounded;
mod bundle;
mod cgroups;
mod cni;
mod containerd;
mod examine;
pub mod hangs;
mod health;
mod holders;
mod inspector;
mod kubelet_work;
mod lane;
mod layout;
mod logs;
mod mounts;
pub mod outlook;
mod processes;
pub mod procfs;
mod quick_scan;
mod root;
mod runtime_facts;
mod runtimes;
mod sampler;
mod services;
mod sockets;
mod surroundings;
mod survey;
mod volumes;
mod waits;
pub mod workers;

use std::collections::BTreeSet;

use cgroups::Cgroups;
pub use inspector::Inspector;
use layout::{Folder, crio};
pub use logs::exec_journalctl;
use procfs::Table;
pub use runtime_facts::exec_for_version;
pub use runtimes::{Member, Roster, Runtimes};
pub use survey::Survey;
use termtrace_core::model::Pid;
use termtrace_core::model::identity::{Identity, PodName};
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::runtime::RuntimeKind;
pub(crate) use waits::Syscall;

#[derive(Debug, thiserror::Error)]
#[error("{}. {}", Self::PROBLEM, Self::FIX)]
pub struct NoRuntime;

impl NoRuntime {
    pub const PROBLEM: &str =
        "no container runtime is running: there is no containerd or CRI-O process, and no shim";
    pub const FIX: &str =
        "Run termtrace on a Kubernetes node, in the host's pid namespace (hostPID: true in a pod)";
}

/// The node's name, as the downward API gives it to a pod.
pub fn given_name() -> Option<String> {
    ["NODE_NAME", "K8S_NODE_NAME"]
        .into_iter()
        .find_map(|variable| std::env::var(variable).ok().filter(|name| !name.is_empty()))
}

/// The kubelet's default for the node's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}

pub fn name() -> String {
    given_name().unwrap_or_else(host_name)
}

/// The pods that are on the node now.
pub fn resident_pods() -> Vec<PodName> {
    survey().1.pods()
}

/// The runtimes, and the pods that they have.
pub fn survey() -> (Runtimes, Survey) {
    let table = Table::read();
    let runtimes = Runtimes::find(&table);
    let survey = survey::survey(&table, &runtimes);
    (runtimes, survey)
}

impl Runtimes {
    pub fn running() -> Self {
        Self::find(&Table::read())
    }

    pub fn kubelet_starts(&self) -> impl Iterator<Item = Observation> {
        self.kubelets.iter().filter_map(|&Member { pid, .. }| {
            Some(Observation { at: procfs::started(pid)?, event: Event::KubeletStarted { pid } })
        })
    }

    /// What keeps a deletion from reaching any pod.
    pub fn problems(&self) -> Vec<String> {
        let is_stopped = |member: &&Member| {
            procfs::Status::read(member.pid).is_some_and(|status| status.is_stopped())
        };
        let stopped = self.daemons.iter().chain(&self.kubelets).filter(is_stopped);
        let kinds = self.shims.iter().map(|shim| RuntimeKind::of_bundle(&shim.bundle));
        let daemon = kinds.max().unwrap_or_default().daemon_name();
        let absent = self.daemons.is_empty().then(|| format!("{daemon} is not running"));
        stopped
            .map(|member| format!("{} (pid {}) is stopped", member.name, member.pid))
            .chain(absent)
            .collect()
    }

    pub fn identify(&self, container: &str, shim: Option<Pid>) -> Option<Identity> {
        let Some((shim, beside)) = shim.and_then(|pid| Some((pid, bundle::of_shim(pid)?))) else {
            return self.identify_under_crio(container);
        };
        let mount_ns = self.node_of(shim, procfs::namespace(shim, "mnt")?);
        let root = root::Root { pid: shim };
        bundle::Reader { root, mount_ns, cgroups: &Cgroups::of(root) }
            .identify(&Folder::beside(&beside).bundle(container), |_| Some(shim))
    }

    /// The container's conmon is newer than what `self` knows, so the processes are read again.
    fn identify_under_crio(&self, container: &str) -> Option<Identity> {
        let is_crio = |daemon: &&Member| daemon.name == crio::DAEMON;
        self.daemons.iter().find(is_crio)?;
        let now = Self::running();
        // Storage may be elsewhere, and conmon-rs names only its sandbox's bundle.
        let shown = now.shims.iter().map(|shim| Folder::beside(&shim.bundle));
        let folders: BTreeSet<Folder> = shown.chain([crio::usual_folder()]).collect();
        now.daemons.iter().filter(is_crio).find_map(|daemon| {
            let root = root::Root { pid: daemon.pid };
            let reader =
                bundle::Reader { root, mount_ns: daemon.mount_ns, cgroups: &Cgroups::of(root) };
            folders
                .iter()
                .find_map(|it| reader.identify(&it.bundle(container), |id| now.shim_of(id)))
        })
    }

    pub fn bundle_folders(&self) -> BTreeSet<String> {
        self.shims.iter().map(|shim| Folder::beside(&shim.bundle).path).collect()
    }

    /// `v2`, `v1` or `hybrid`, as the first runtime sees it.
    pub fn cgroup_version(&self) -> Option<&'static str> {
        Some(Cgroups::of(self.root(*self.nodes().first()?)?).version())
    }
}
