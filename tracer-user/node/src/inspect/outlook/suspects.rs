//! The threads and the holders that would hold a teardown up if they stayed as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::inspect::examine::Examiner;
use crate::inspect::mounts::Entry;
use crate::inspect::procfs::{self, Status};
use crate::inspect::waits::threads::MOST_THREADS;
use crate::inspect::{processes, waits};
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::{Mount, Process, Subject};
use termtrace_core::model::identity::Identity;
use termtrace_core::model::kernel_functions::{self, Activity};
use termtrace_core::model::names;
use termtrace_core::model::outlook::PodOutlook;

/// A slow disk or a backup's walk moves on well within this.
const LASTING: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);
const GRAPH_LIMIT: Duration = Duration::from_millis(1500);
/// Of one container, so many are looked at, and so many are kept with so many threads each.
const MOST_READ: usize = 1024;
const MOST_HELD: usize = 4;

/// Whose a suspect is. A container is known by its place in the pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Daemon,
    Shim,
    Container(usize),
}

struct HeldMount<'a> {
    /// The container whose root file system it is, or `None` for a volume.
    container: Option<usize>,
    entry: &'a Entry,
    tail: String,
    holders: Vec<Pid>,
}

pub struct Suspects<'a> {
    pod_uid: String,
    containers: usize,
    threads: Vec<(Owner, Status)>,
    mounts: Vec<HeldMount<'a>>,
}

impl<'a> Suspects<'a> {
    pub fn of_pod(node: &Examiner, pod: &Subject) -> Self {
        let shims: BTreeSet<Pid> = pod.containers.iter().filter_map(|known| known.shim).collect();
        let daemons = node.daemon.into_iter().chain(node.kubelet).map(|pid| (Owner::Daemon, pid));
        let mut threads = Vec::new();
        for (owner, pid) in daemons.chain(shims.into_iter().map(|pid| (Owner::Shim, pid))) {
            let held = node.table.get(pid).filter(|status| is_held(status));
            threads.extend(held.map(|status| (owner, status.clone())));
        }
        Self { pod_uid: pod.sandbox.pod.uid.clone(), containers: 0, threads, mounts: Vec::new() }
    }

    /// Containers are added in the order of the pod's outlook. `pids` are those in its cgroup.
    pub fn add_container(&mut self, node: &'a Examiner, known: &Identity, pids: &[Pid]) {
        let place = self.containers;
        self.containers += 1;
        for process in pids.iter().take(MOST_READ).filter_map(|pid| node.table.get(*pid)) {
            let mut threads = vec![process.clone()];
            if process.threads > 1 {
                let tids = procfs::numbers_in(&format!("/proc/{}/task", process.pid));
                let others = tids.filter(|tid| *tid != process.pid).take(MOST_THREADS);
                threads.extend(others.filter_map(Status::read));
            }
            let held = threads.into_iter().filter(is_held).take(MOST_HELD);
            self.threads.extend(held.map(|thread| (Owner::Container(place), thread)));
        }
        if let Some((entry, tail)) = node.rootfs(known) {
            self.add_mount(node, Some(place), entry, tail);
        }
    }

    pub fn add_volume(&mut self, node: &Examiner, entry: &'a Entry, tail: &str) {
        self.add_mount(node, None, entry, tail.into());
    }

    fn add_mount(
        &mut self,
        node: &Examiner,
        container: Option<usize>,
        entry: &'a Entry,
        tail: String,
    ) {
        let holders = node.held_mount(entry, &tail).holders.into_iter();
        let outsiders = holders.filter(|it| !it.is_of_the_runtime && !self.is_in_the_pod(it.pid));
        let holders: Vec<Pid> = outsiders.map(|holder| holder.pid).collect();
        if !holders.is_empty() {
            self.mounts.push(HeldMount { container, entry, tail, holders });
        }
    }

    /// Such a process is gone before anything is unmounted.
    fn is_in_the_pod(&self, pid: Pid) -> bool {
        let is_its = |part: &str| names::pod_uid(part).is_some_and(|uid| uid == self.pod_uid);
        procfs::cgroups(pid).iter().any(|path| path.split('/').any(is_its))
    }

    fn may_last(&self) -> bool {
        !self.mounts.is_empty() || self.threads.iter().any(|(_, thread)| has_not_woken(thread))
    }

    /// Adds those that are as they were to the outlook, with what they wait for.
    pub fn confirm(mut self, node: &Examiner, outlook: &mut PodOutlook) {
        for HeldMount { container, entry, tail, holders } in self.mounts {
            let mut mount = Mount { submounts: Vec::new(), ..node.held_mount(entry, &tail) };
            mount.holders.retain(|holder| holders.contains(&holder.pid));
            match container {
                _ if mount.holders.is_empty() => {}
                Some(place) => outlook.containers[place].held_rootfs = Some(mount),
                None => outlook.held_volumes.push(mount),
            }
        }

        self.threads.retain(|(_, thread)| has_not_woken(thread));
        let mut by_process: BTreeMap<(Owner, Pid), Vec<Status>> = BTreeMap::new();
        for (owner, thread) in self.threads {
            by_process.entry((owner, thread.process)).or_default().push(thread);
        }
        let mut roots = Vec::new();
        for ((owner, pid), threads) in by_process {
            match owner {
                Owner::Daemon => outlook.held_daemons.push(pid),
                Owner::Shim => outlook.held_shims.push(pid),
                Owner::Container(place) => {
                    let held = &mut outlook.containers[place].held_processes;
                    let Some(status) = node.table.get(pid).filter(|_| held.len() < MOST_HELD)
                    else {
                        continue;
                    };
                    let threads = threads.iter().map(processes::thread).collect();
                    held.push(Process { threads, ..processes::outline(status) });
                }
            }
            roots.push(pid);
        }
        outlook.waits = waits::graph(node, roots, Instant::now() + GRAPH_LIMIT).0;
    }
}

/// Pauses until the suspects of these pods can be told from passing ones. Mostly there is none.
pub fn give_time<'s, 'a: 's>(all: impl Iterator<Item = &'s Suspects<'a>> + Clone) {
    let began = Instant::now();
    while began.elapsed() < LASTING && all.clone().any(Suspects::may_last) {
        std::thread::sleep(POLL);
    }
}

/// A FUSE client looks like any sleeper until it is signalled, and so does a frozen thread.
fn is_held(thread: &Status) -> bool {
    let is_telling = |function: String| {
        Activity::MayBeFrozen.is_in(&function)
            || kernel_functions::awaited_server(&[function]) == Some("fuse")
    };
    match thread.state {
        'D' | 'T' | 't' => true,
        'S' => procfs::sleeps_in(thread.pid).is_some_and(is_telling),
        _ => false,
    }
}

fn has_not_woken(then: &Status) -> bool {
    Status::read(then.pid)
        .is_some_and(|now| (now.state, now.switches) == (then.state, then.switches))
}
