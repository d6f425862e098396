//! Gathers the evidence about pods. What several pods share is read once, and only if needed.

mod records;
mod remains;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::cgroups::Cgroups;
use super::holders::{self, Search};
use super::logs::Logs;
use super::mounts::{Entry, Mounts};
use super::procfs::{self, Status, Table};
use super::root::Root;
use super::runtimes::Runtimes;
use super::sockets::Sockets;
use super::{bounded, bundle, containerd, layout, processes, runtime_facts, surroundings, waits};
use termtrace_core::model::Pid;
use termtrace_core::model::daemon_log::{LogEntry, Said};
use termtrace_core::model::evidence::{
    Cgroup, ContainerState, Helper, Holder, Mount, PodState, Process, ShimState, Subject, Zombie,
};
use termtrace_core::model::identity::Identity;
use termtrace_core::model::node::Disk;
use termtrace_core::model::observation::Verb;

const MOST_PROCESSES: usize = 8;

/// One runtime's part of the node, as of one moment.
pub struct Examiner<'a> {
    pub root: Root,
    pub table: &'a Table,
    pub mounts: Mounts,
    pub kubelet: Option<Pid>,
    pub daemon: Option<Pid>,
    pub cgroups: Cgroups,
    pub sockets: Sockets<'a>,
    pub search: &'a RefCell<Search>,
    pub waits: waits::Seen,
    pub full_disks: OnceCell<Vec<Disk>>,
    logs: &'a Logs,
    mount_ns: u64,
    containerd_root: OnceCell<Option<String>>,
    /// The DEL processes, each with its sandbox.
    plugins: OnceCell<Vec<(String, Pid)>>,
    left_by_plugins: OnceCell<Vec<(String, Pid)>>,
    children_of_crio: OnceCell<Vec<Helper>>,
    versions: RefCell<HashMap<String, Option<String>>>,
}

impl<'a> Examiner<'a> {
    /// For `subject`, and for the other pods of its daemon.
    pub fn new(
        table: &'a Table,
        runtimes: &Runtimes,
        subject: &Subject,
        search: &'a RefCell<Search>,
        logs: &'a Logs,
    ) -> Option<Self> {
        let mount_ns = runtimes.node_of_pod(&subject.sandbox);
        let root = runtimes.root(mount_ns)?;
        Some(Self {
            root,
            table,
            mounts: Mounts::of(root.pid)?,
            kubelet: runtimes.kubelet(root).map(|kubelet| kubelet.pid),
            daemon: runtimes.daemon_of(subject).map(|daemon| daemon.pid),
            mount_ns,
            cgroups: Cgroups::of(root),
            sockets: Sockets::new(table),
            search,
            waits: waits::Seen::default(),
            full_disks: OnceCell::new(),
            logs,
            containerd_root: OnceCell::new(),
            plugins: OnceCell::new(),
            left_by_plugins: OnceCell::new(),
            children_of_crio: OnceCell::new(),
            versions: RefCell::default(),
        })
    }

    pub fn pod(&self, subject: &Subject) -> PodState {
        let sandbox = &subject.sandbox;
        let is_present =
            |known: &&Identity| layout::of(known.runtime_kind()).is_present(self.root, known);
        let present: Vec<&Identity> = subject.containers.iter().filter(is_present).collect();
        let shims: BTreeSet<Pid> =
            subject.containers.iter().filter_map(|known| known.shim).collect();
        let outline = |pid: Option<Pid>| self.table.get(pid?).map(processes::outline);
        let containers = subject.containers.iter().map(|known| known.id.as_str());
        let ids: Vec<&str> = containers.chain([&*sandbox.id, &*sandbox.pod.uid]).collect();
        let log = self.logs.about(&ids);
        let is_stalled =
            subject.stalled || present.iter().any(|known| is_being_stopped(&log, &known.id));
        let mut state = PodState {
            sandbox: sandbox.id.clone(),
            runtimes: self.runtimes_of_crio(subject),
            log,
            containers: present
                .iter()
                .map(|known| self.container(known, &present, is_stalled))
                .collect(),
            daemon: outline(self.daemon),
            kubelet: outline(self.kubelet),
            ..PodState::default()
        };
        self.add_records(subject, &present, &mut state);
        let troubled =
            is_stalled || state.containers.iter().any(|container| container.cgroup.is_some());
        state.shims = shims.into_iter().filter_map(|pid| self.shim(pid, troubled)).collect();
        if let Some(known) = present.iter().find(|known| has_a_program(known))
            && troubled
            && !subject.is_urgent
        {
            let mut programs = subject.runtime.iter().chain([&known.runtime]);
            state.runtime_version = programs
                .find_map(|runtime| self.version(runtime, known.shim, runtime_facts::SHORT_WAIT));
        }
        if present.iter().all(|known| known.is_sandbox_without_process()) {
            self.add_remains(subject, &mut state);
        }
        // A pod whose age is unknown is judged by two looks, of which this may be the first.
        let is_going = state.containers.is_empty() || !state.unrecorded.is_empty();
        if troubled || is_going || has_worker(&state) {
            surroundings::add(self, subject, &mut state);
        }
        let cut = self.search.borrow().gap();
        state.search_is_cut = cut.is_some();
        state.gaps.extend(cut.map(str::to_owned));
        state.gaps.extend([bounded::unanswered(), self.logs.gaps()].concat());
        state
    }

    /// `None` under CRI-O, and while containerd is down.
    pub fn containerd_root(&self) -> Option<&str> {
        self.containerd_root.get_or_init(|| containerd::root_folder(self.daemon?)).as_deref()
    }

    fn container(&self, known: &Identity, siblings: &[&Identity], stalled: bool) -> ContainerState {
        let written = self.root.text(&bundle::pid_file(&known.bundle));
        // Where there is no pid file, the process that was once found stands for it.
        let created = written.is_some() || known.pid.is_some();
        let written_pid = written.map_or(known.pid, |pid| pid.trim().parse().ok());
        let reader =
            bundle::Reader { root: self.root, mount_ns: self.mount_ns, cgroups: &self.cgroups };
        let pid = known
            .pid
            .or_else(|| reader.first_process(&known.bundle, known.cgroup.as_deref()?, known.shim));
        // One that is newer than the table is read afresh.
        let init = pid.and_then(|pid| self.table.get(pid).cloned().or_else(|| Status::read(pid)));
        let is_its_own = |init: &Status| match &known.cgroup {
            Some(cgroup) => reader.is_in(init, &known.id, cgroup),
            None => bundle::belongs_to(init, &known.id),
        };
        // Only the shim's own child can have this pid, until the shim has reaped it.
        let is_shims_child = |init: &Status| Some(init.parent) == known.shim && init.has_memory;
        let has_left_its_cgroup =
            init.as_ref().is_some_and(|init| is_shims_child(init) && !is_its_own(init));
        let init =
            init.filter(|init| !known.virtualised && (has_left_its_cgroup || is_its_own(init)));
        let mut state = ContainerState {
            id: known.id.clone(),
            created,
            written_pid,
            init: init.as_ref().map(if stalled {
                processes::describe
            } else {
                processes::describe_if_dying
            }),
            runtime_error: runtime_facts::logged_error(self.root, &known.bundle),
            has_left_its_cgroup,
            ..ContainerState::default()
        };
        let ending =
            !known.virtualised && created && state.init.as_ref().is_none_or(|init| init.dying);
        if !(stalled || ending) {
            return state;
        }
        if has_a_program(known) {
            state.missing_runtime = runtime_facts::missing(self.root, known.shim, &known.runtime);
        }
        state.poststop_hooks = reader.poststop_hooks(&known.bundle);
        if let Some(path) = &known.cgroup {
            state.cgroup = self.cgroup(path);
            state.frozen = self.cgroups.frozen(path);
        }
        match &state.init {
            Some(init) if init.dying => state.foreign_zombies = self.foreign_zombies(init.pid),
            Some(_) => {}
            None => {
                state.rootfs =
                    self.rootfs(known).map(|(entry, tail)| self.held_mount(entry, &tail));
                state.stdio_holders = self.stdio_holders(known, siblings);
            }
        }
        state
    }

    fn cgroup(&self, path: &str) -> Option<Cgroup> {
        let tree = self.cgroups.tree(path)?;
        let members = tree.pids.iter().filter_map(|pid| Status::read(*pid));
        let mut processes: Vec<Process> =
            members.take(32 * MOST_PROCESSES).map(|status| processes::outline(&status)).collect();
        processes.sort_by_key(|process| !process.dying);
        processes.truncate(MOST_PROCESSES);
        for process in &mut processes {
            if let Some(status) = Status::read(process.pid) {
                *process = processes::describe_if_dying(&status);
            }
        }
        Some(Cgroup {
            path: tree.path,
            processes,
            children: tree.children,
            threaded_children: tree.threaded,
        })
    }

    fn foreign_zombies(&self, init: Pid) -> Vec<Zombie> {
        let Some(namespace) = procfs::namespace(init, "pid") else { return Vec::new() };
        let inside = |pid| procfs::namespace(pid, "pid") == Some(namespace);
        let zombies = self
            .table
            .all()
            .filter(|status| status.is_zombie() && status.pid != init && inside(status.pid));
        let foreign = zombies.filter(|zombie| !inside(zombie.parent)).map(|zombie| Zombie {
            process: processes::outline(zombie),
            parent: self.table.get(zombie.parent).map(processes::outline).unwrap_or_default(),
        });
        foreign.take(MOST_PROCESSES).collect()
    }

    /// Its mount, and the end of that path by which its holders are found.
    pub fn rootfs(&self, container: &Identity) -> Option<(&Entry, String)> {
        let tail = format!("/{}/rootfs", container.id);
        Some((self.mounts.all().rfind(|entry| entry.path.ends_with(&tail))?, tail))
    }

    pub fn held_mount(&self, entry: &Entry, tail: &str) -> Mount {
        // A backup agent or a log shipper mounts the kubelet's `pods` folder under a name of its own.
        let tail = tail.strip_prefix("/pods").unwrap_or(tail);
        // A process in a private mount namespace has a copy of the mount, and holds only that.
        let holds_the_original = |pid: Pid, descriptor: Option<u32>| {
            let info = descriptor.and_then(|number| procfs::DescriptorInfo::read(pid, number));
            procfs::namespace(pid, "mnt") == Some(self.mount_ns)
                || info.and_then(|info| info.mount_id()) == Some(entry.id)
                || !Mounts::of(pid).is_some_and(|own| own.has_private_copy(tail))
        };
        let holders = self.search.borrow_mut().of_mount(self.table, tail, holds_the_original);
        Mount { holders, ..self.mounts.describe(entry) }
    }

    /// If the container died unseen, its pipes are those of the shim's that no sibling uses.
    fn stdio_holders(&self, known: &Identity, siblings: &[&Identity]) -> Vec<Holder> {
        let Some(shim) = known.shim else { return Vec::new() };
        let others = || siblings.iter().filter(|sibling| sibling.id != known.id);
        let mut pipes = known.pipes.clone();
        if pipes.is_empty() {
            pipes = holders::pipes_read_by(shim);
            let inherited = self.daemon.map(holders::pipes_read_by).unwrap_or_default();
            pipes.retain(|pipe| {
                !inherited.contains(pipe) && others().all(|sibling| !sibling.pipes.contains(pipe))
            });
        }
        let is_runtimes = |pid| {
            let mut line =
                std::iter::successors(self.table.get(pid), |status| self.table.get(status.parent))
                    .take(4);
            Some(pid) == self.daemon
                || (procfs::namespace(pid, "mnt") == Some(self.mount_ns)
                    && line.any(|status| status.pid == shim))
        };
        let is_siblings_exec = |pid| {
            known.pipes.is_empty()
                && others().any(|sibling| procfs::is_in_cgroup_of(pid, &sibling.id))
        };
        self.search.borrow_mut().of_output(self.table, &pipes, &known.id, |pid| {
            !is_runtimes(pid) && !is_siblings_exec(pid)
        })
    }

    fn shim(&self, pid: Pid, troubled: bool) -> Option<ShimState> {
        let status = self.table.get(pid).filter(|status| !status.is_zombie())?;
        let queues = self.sockets.unread(pid, self.daemon.unwrap_or(pid));
        let (unread_requests, unread_replies) = queues.unwrap_or_default();
        // Its other children are the containers' processes, whose arguments are not ours to read.
        let mount_ns = procfs::namespace(pid, "mnt");
        let children = self.table.children(pid);
        let runtimes = children.filter(|child| procfs::namespace(child.pid, "mnt") == mount_ns);
        Some(ShimState {
            process: if troubled {
                processes::describe(status)
            } else {
                processes::outline(status)
            },
            unread_requests,
            unread_replies,
            queues_unknown: queues.is_none(),
            children: runtimes.take(MOST_PROCESSES).map(processes::helper).collect(),
        })
    }

    pub fn version(&self, runtime: &str, shim: Option<Pid>, wait: Duration) -> Option<String> {
        let mut versions = self.versions.borrow_mut();
        versions
            .entry(runtime.into())
            .or_insert_with(|| runtime_facts::version(self.root, shim, runtime, wait))
            .clone()
    }
}

pub fn has_a_program(known: &Identity) -> bool {
    !known.runtime.is_empty() && !bundle::has_built_in_runtime(known)
}

/// Whether a plugin or a runtime is at work on the pod's teardown.
fn has_worker(state: &PodState) -> bool {
    let stops = |container: &ContainerState| {
        let verbs = [Verb::Kill, Verb::KillAll, Verb::Delete];
        state.runtime_for(&container.id, &verbs).is_some()
    };
    !state.plugins.is_empty() || state.containers.iter().any(stops)
}

/// Whether the log's last word on a container is that of a stop which has not ended.
fn is_being_stopped(log: &[LogEntry], container: &str) -> bool {
    log.iter()
        .rfind(|entry| entry.about == container)
        .is_some_and(|last| last.says != Said::Stopped)
}
