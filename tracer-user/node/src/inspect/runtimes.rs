//! Finds the container runtimes among the running processes.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::bundle;
use super::containerd::{self, Tie};
use super::layout::crio;
use super::procfs::{self, Status, Table};
use super::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::Subject;
use termtrace_core::model::identity::Sandbox;
use termtrace_core::model::names;
use termtrace_core::model::observation::Observation;

const DAEMONS: [&str; 2] = ["containerd", crio::DAEMON];
/// A process's name is cut to 15 bytes, so this is every containerd shim.
pub const SHIMS: [&str; 3] = ["containerd-shim", crio::CONMON, crio::CONMON_RS];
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

/// What the main loop needs of the runtimes, read beforehand so that it never waits for `/proc`.
pub struct Roster {
    pub trusted_namespaces: Vec<u64>,
    pub daemons: Vec<Pid>,
    pub shims: Vec<Pid>,
    pub kubelet_starts: Vec<Observation>,
}

impl Runtimes {
    pub fn find(table: &Table) -> Self {
        let base = procfs::cgroups(1);
        let named = |wanted: &[&str]| -> Vec<Member> {
            let members = table.all().filter(|status| is_genuine(status, wanted, &base));
            members.filter_map(member).collect()
        };
        let mut daemons = named(&DAEMONS);
        // A daemon's child has its name from the fork until the exec.
        let pids: Vec<Pid> = daemons.iter().map(|daemon| daemon.pid).collect();
        let is_daemons_child = |pid| {
            table.get(pid).is_some_and(|status| status.parent != 1 && pids.contains(&status.parent))
        };
        daemons.retain(|daemon| !is_daemons_child(daemon.pid));
        // The copies that only start or clean up a shim are the daemon's children too.
        let is_vouched_for = |status: &Status| {
            pids.iter().chain(&[1]).any(|pid| bundle::vouches_for(Root { pid: *pid }, status))
        };
        let is_shim = |status: &&Status| {
            is_roots(status, &SHIMS)
                && (!is_in_a_container(status, &base) || is_vouched_for(status))
        };
        let all = table.all().filter(is_shim).filter_map(member);
        let lasting = all.filter(|shim| !is_daemons_child(shim.pid));
        let mut shims: Vec<Shim> = lasting
            .filter_map(|member| Some(Shim { bundle: bundle::of_shim(member.pid)?, member }))
            .collect();
        let pids: Vec<Pid> = shims.iter().map(|shim| shim.member.pid).collect();
        shims.retain(|shim| {
            table.get(shim.member.pid).is_some_and(|status| !pids.contains(&status.parent))
        });
        Self { daemons, shims, kubelets: named(&KUBELETS) }
    }

    /// Whether the start or the end of this process may have changed the daemons or the kubelets.
    pub fn is_changed_by(&self, pid: Pid) -> bool {
        // A namesake that has just ended shows no container's cgroup, but no namespaces either.
        let is_one = |status: Status| {
            is_genuine(&status, &[&DAEMONS[..], &KUBELETS].concat(), &procfs::cgroups(1))
                && member(&status).is_some()
        };
        self.daemons.iter().any(|daemon| daemon.pid == pid) || Status::read(pid).is_some_and(is_one)
    }

    pub fn roster(&self) -> Roster {
        Roster {
            trusted_namespaces: self.trusted_namespaces(),
            daemons: self.daemons.iter().map(|daemon| daemon.pid).collect(),
            shims: self.shims.iter().map(|shim| shim.member.pid).collect(),
            kubelet_starts: self.kubelet_starts().collect(),
        }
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

    /// A pod that only the API or the events have shown names no mount namespace.
    pub fn node_of_pod(&self, sandbox: &Sandbox) -> u64 {
        match sandbox.mount_ns {
            0 => self.nodes().first().copied().unwrap_or(0),
            inode => inode,
        }
    }

    /// The mount namespace of a shim's daemon, which Kata's shim has left.
    pub fn node_of(&self, shim: Pid, mount_ns: u64) -> u64 {
        if self.daemons_in(mount_ns).next().is_some()
            || procfs::namespace(1, "mnt") == Some(mount_ns)
        {
            return mount_ns;
        }
        let pid_ns = procfs::namespace(shim, "pid");
        self.daemons
            .iter()
            .find(|daemon| Some(daemon.pid_ns) == pid_ns)
            .map_or(mount_ns, |daemon| daemon.mount_ns)
    }

    /// Docker, Talos and Bottlerocket run a containerd of their own beside the pods' daemon.
    pub fn daemons_in(&self, mount_ns: u64) -> impl Iterator<Item = &Member> {
        self.daemons.iter().filter(move |daemon| daemon.mount_ns == mount_ns)
    }

    /// The one that most likely runs the pods.
    pub fn daemon(&self, mount_ns: u64) -> Option<&Member> {
        let all: Vec<&Member> = self.daemons_in(mount_ns).collect();
        if let [only] = all[..] {
            return Some(only);
        }
        all.into_iter().rev().max_by_key(|daemon| tie(daemon, None))
    }

    /// A pod's own. `None` if that is not running, whichever other one is.
    pub fn daemon_of(&self, subject: &Subject) -> Option<&Member> {
        let is_crios = subject.containers.first().map(|known| known.runtime_kind().is_crio());
        let all = self.daemons_in(self.node_of_pod(&subject.sandbox));
        let fitting =
            all.filter(|it| is_crios.is_none_or(|wanted| wanted == (it.name == crio::DAEMON)));
        let tied = fitting.map(|daemon| (tie(daemon, Some(&subject.sandbox.id)), daemon));
        // Of a pod that only the API shows, nothing says that any daemon has run it. Nor does
        // anything of a node's first pod, which has a network before it has a record.
        let may_be_new = subject.sandbox.mount_ns == 0
            || (subject.containers.is_empty() && self.shims.is_empty());
        let best = tied
            .filter(|(tie, _)| *tie != Tie::None || may_be_new)
            .min_by_key(|(tie, _)| Reverse(*tie));
        Some(best?.1)
    }

    /// The kubelet may have a mount namespace of its own, but shares the node's pids.
    pub fn kubelet(&self, root: Root) -> Option<&Member> {
        let pid_ns = procfs::namespace(root.pid, "pid")?;
        self.kubelets.iter().find(|kubelet| kubelet.pid_ns == pid_ns)
    }

    /// `None` when no process is left in that namespace, and so none of its mounts.
    pub fn root(&self, mount_ns: u64) -> Option<Root> {
        let is_in_it = |pid: &Pid| procfs::namespace(*pid, "mnt") == Some(mount_ns);
        let mut known = [1].into_iter().chain(self.members().map(|member| member.pid));
        let pid = known.find(is_in_it).or_else(|| procfs::numbers_in("/proc").find(is_in_it))?;
        Some(Root { pid })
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

/// CRI-O runs nothing but pods.
fn tie(daemon: &Member, sandbox: Option<&str>) -> Tie {
    if daemon.name == crio::DAEMON { Tie::RunsPods } else { containerd::tie(daemon.pid, sandbox) }
}

/// Whether a process's name, or its executable's, is that of a daemon, a shim or a kubelet.
pub fn is_named_like_one(name: &str) -> bool {
    const LONGEST_PROCESS_NAME: usize = 15;
    let name = name.get(..LONGEST_PROCESS_NAME).unwrap_or(name);
    [&DAEMONS[..], &SHIMS, &KUBELETS].iter().any(|names| names.contains(&name))
}

/// Whether a process is a daemon, a shim or a kubelet, or a near descendant that runs beside one.
/// A container's processes are in another mount namespace than their shim.
pub fn is_at_work_for_one(status: &Status, parent: impl Fn(&Status) -> Option<Status>) -> bool {
    const GENERATIONS: usize = 4;
    let is_one = |status: &Status| is_named_like_one(&status.name);
    let mut line = std::iter::successors(Some(status.clone()), parent).take(GENERATIONS);
    // In a node that is itself a container, the daemon may be pid 1 and so everybody's ancestor.
    let owner = line.find(|ancestor| is_one(ancestor) && (ancestor.pid != 1 || status.pid == 1));
    owner.is_some_and(|owner| {
        procfs::namespace(owner.pid, "mnt") == procfs::namespace(status.pid, "mnt")
    })
}

/// A name is not enough: a process counts only if it is root's and in no pod's container. `base`
/// has the cgroups of pid 1.
fn is_genuine(status: &Status, wanted: &[&str], base: &[String]) -> bool {
    is_roots(status, wanted) && !is_in_a_container(status, base)
}

fn is_roots(status: &Status, wanted: &[&str]) -> bool {
    status.is_root && wanted.contains(&status.name.as_str())
}

fn is_in_a_container(status: &Status, base: &[String]) -> bool {
    let cgroups = procfs::cgroups(status.pid);
    cgroups.iter().zip(base).any(|(own, base)| names::is_in_container(own, base))
}

fn member(status: &Status) -> Option<Member> {
    let (mount_ns, pid_ns) =
        (procfs::namespace(status.pid, "mnt")?, procfs::namespace(status.pid, "pid")?);
    Some(Member { pid: status.pid, name: status.name.clone(), mount_ns, pid_ns })
}
