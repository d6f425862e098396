//! Finds the container runtimes among the running processes.

use std::collections::BTreeSet;

use super::bundle;
use super::layout::crio;
use super::procfs::{self, Status, Table};
use super::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::names;

const DAEMONS: [&str; 2] = ["containerd", crio::DAEMON];
/// A process's name is cut to 15 bytes, so this is every containerd shim.
pub const SHIMS: [&str; 2] = ["containerd-shim", crio::CONMON];
/// Several distributions build the kubelet into one binary with the rest.
const KUBELETS: [&str; 7] =
    ["kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite", "microshift", "hyperkube"];

#[derive(Clone, Debug)]
pub struct Member {
    pub pid: Pid,
    pub name: String,
    pub mount_ns: u64,
    pid_ns: u64,
}

#[derive(Clone, Debug)]
pub struct Shim {
    pub member: Member,
    /// The bundle of the container for which it was started, which may be gone.
    pub bundle: String,
}

#[derive(Clone, Debug, Default)]
pub struct Runtimes {
    pub daemons: Vec<Member>,
    pub shims: Vec<Shim>,
    pub kubelets: Vec<Member>,
}

impl Runtimes {
    /// A name is not enough: a process counts only if it is root's and in no pod's container.
    pub fn find(table: &Table) -> Self {
        let base = procfs::cgroups(1);
        let named = |wanted: &[&str]| -> Vec<Member> {
            let in_container = |pid| {
                procfs::cgroups(pid)
                    .iter()
                    .zip(&base)
                    .any(|(own, base)| names::is_in_container(own, base))
            };
            let candidates = table
                .all()
                .filter(|status| status.is_root && wanted.contains(&status.name.as_str()));
            candidates.filter(|status| !in_container(status.pid)).filter_map(member).collect()
        };
        let mut daemons = named(&DAEMONS);
        // A daemon's child has its name from the fork until the exec.
        let pids: Vec<Pid> = daemons.iter().map(|daemon| daemon.pid).collect();
        let is_daemons_child = |pid| {
            table.get(pid).is_some_and(|status| status.parent != 1 && pids.contains(&status.parent))
        };
        daemons.retain(|daemon| !is_daemons_child(daemon.pid));
        // The copies that only start or clean up a shim are the daemon's children too.
        let lasting = named(&SHIMS).into_iter().filter(|shim| !is_daemons_child(shim.pid));
        let mut shims: Vec<Shim> = lasting
            .filter_map(|member| Some(Shim { bundle: bundle::of_shim(member.pid)?, member }))
            .collect();
        let pids: Vec<Pid> = shims.iter().map(|shim| shim.member.pid).collect();
        shims.retain(|shim| {
            table.get(shim.member.pid).is_some_and(|status| !pids.contains(&status.parent))
        });
        Self { daemons, shims, kubelets: named(&KUBELETS) }
    }

    pub fn is_empty(&self) -> bool {
        self.daemons.is_empty() && self.shims.is_empty()
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.daemons.iter().chain(self.shims.iter().map(|shim| &shim.member)).chain(&self.kubelets)
    }

    /// The mount namespaces whose processes the probes may believe. A shim's own namespace is
    /// left out while there is a daemon: it ends unannounced, and a container may get its inode.
    pub fn trusted_namespaces(&self) -> Vec<u64> {
        let others = self.kubelets.iter().map(|kubelet| kubelet.mount_ns);
        self.nodes().into_iter().chain(others).chain(procfs::namespace(1, "mnt")).collect()
    }

    /// The mount namespace of each runtime. There are several on a host that runs kind.
    pub fn nodes(&self) -> BTreeSet<u64> {
        let daemons = self.daemons.iter().map(|daemon| daemon.mount_ns);
        daemons
            .chain(
                self.shims.iter().map(|shim| self.node_of(shim.member.pid, shim.member.mount_ns)),
            )
            .collect()
    }

    /// The mount namespace of a shim's daemon, which Kata's shim has left.
    pub fn node_of(&self, shim: Pid, mount_ns: u64) -> u64 {
        if self.daemon(mount_ns).is_some() || procfs::namespace(1, "mnt") == Some(mount_ns) {
            return mount_ns;
        }
        let pid_ns = procfs::namespace(shim, "pid");
        self.daemons
            .iter()
            .find(|daemon| Some(daemon.pid_ns) == pid_ns)
            .map_or(mount_ns, |daemon| daemon.mount_ns)
    }

    pub fn daemon(&self, mount_ns: u64) -> Option<&Member> {
        self.daemons.iter().find(|daemon| daemon.mount_ns == mount_ns)
    }

    /// The kubelet may have a mount namespace of its own, but shares the node's pids.
    pub fn kubelet(&self, root: Root) -> Option<&Member> {
        let pid_ns = procfs::namespace(root.pid, "pid")?;
        self.kubelets.iter().find(|kubelet| kubelet.pid_ns == pid_ns)
    }

    /// `None` when no process is left in that namespace, and so none of its mounts.
    pub fn root(&self, mount_ns: u64) -> Option<Root> {
        let known = [1].into_iter().chain(self.members().map(|member| member.pid));
        let mut candidates = known.chain(procfs::numbers_in("/proc"));
        candidates
            .find(|pid| procfs::namespace(*pid, "mnt") == Some(mount_ns))
            .map(|pid| Root { pid })
    }

    pub fn is_shim(&self, pid: Pid) -> bool {
        self.shims.iter().any(|shim| shim.member.pid == pid)
    }

    /// The shim that was started for this container or sandbox.
    pub fn shim_of(&self, id: &str) -> Option<Pid> {
        self.shims
            .iter()
            .find(|shim| bundle::container_of(&shim.bundle) == id)
            .map(|shim| shim.member.pid)
    }
}

/// Whether a process is a daemon, a shim or a kubelet, or a child that one of them has started
/// beside itself. A container's processes are in another mount namespace than their shim.
pub fn is_at_work_for_one(status: &Status) -> bool {
    let is_one = |status: &Status| {
        [&DAEMONS[..], &SHIMS, &KUBELETS].iter().any(|names| names.contains(&&*status.name))
    };
    let is_beside = |parent: &Status| {
        procfs::namespace(parent.pid, "mnt") == procfs::namespace(status.pid, "mnt")
    };
    is_one(status)
        || Status::read(status.parent).is_some_and(|parent| is_one(&parent) && is_beside(&parent))
}

fn member(status: &Status) -> Option<Member> {
    let (mount_ns, pid_ns) =
        (procfs::namespace(status.pid, "mnt")?, procfs::namespace(status.pid, "pid")?);
    Some(Member { pid: status.pid, name: status.name.clone(), mount_ns, pid_ns })
}
