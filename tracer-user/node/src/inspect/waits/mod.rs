//! Gathers the graph of waits around a pod: from the owners of its steps, to whoever they wait for.

mod channels;
mod filesystems;
mod launch;
mod limits;
mod locks;
mod sampled;
mod suspects;
mod task;
pub(super) mod threads;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::cgroups::Cgroups;
use super::examine::Examiner;
use super::mounts::Mounts;
use super::procfs::{self, Status};
use super::root::Root;
use super::sockets::Sockets;
pub use launch::FANOTIFY;
use locks::Lock;
use sampled::History;
use suspects::{Hold, Suspects};
pub(super) use task::READ_LIMIT;
use termtrace_core::model::Pid;
use termtrace_core::model::time::Nanos;
use termtrace_core::model::waits::{Task, WaitGraph};
pub use threads::Syscall;

/// In one pod's graph. The nearest come first.
const MOST_TASKS: usize = 64;
const MOST_SAMPLED_TASKS: usize = 24;
const SAMPLE_LIMIT: Duration = Duration::from_secs(1);
/// How long a thread must sleep without waking to count as held, and not as slow.
const STILL_FOR: Duration = Duration::from_millis(300);

/// What has been read in this look, which all pods share.
#[derive(Default)]
pub struct Seen {
    tasks: RefCell<HashMap<Pid, Option<Task>>>,
    locks: OnceCell<Vec<Lock>>,
    lock_holders: RefCell<HashMap<locks::Question, Vec<Pid>>>,
    /// Only for samples, which seldom need it.
    mounts: OnceCell<Option<Mounts>>,
}

/// One runtime's part of the node.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub root: Root,
    pub daemon: Option<Pid>,
    pub kubelet: Option<Pid>,
    pub cgroups: &'a Cgroups,
    pub sockets: &'a Sockets<'a>,
}

/// An examination has to prove what holds a step up. A sample only has to see it, and be cheap.
#[derive(Clone, Copy)]
enum Depth<'a> {
    Examination(&'a Examiner<'a>),
    Sample(&'a Sampling),
}

struct Reader<'a> {
    node: Node<'a>,
    seen: &'a Seen,
    depth: Depth<'a>,
}

/// `roots` are the owners of the pod's steps, the most likely first. It reads no further process
/// after `deadline`, and the flag says whether that or one of the bounds has cut it short.
pub fn graph(examiner: &Examiner, roots: Vec<Pid>, deadline: Instant) -> (WaitGraph, bool) {
    let Examiner { root, daemon, kubelet, .. } = *examiner;
    let node =
        Node { root, daemon, kubelet, cgroups: &examiner.cgroups, sockets: &examiner.sockets };
    let reader = Reader { node, seen: &examiner.waits, depth: Depth::Examination(examiner) };
    reader.graph(roots, MOST_TASKS, deadline)
}

/// What one sample hands on to the next.
#[derive(Default)]
pub struct Sampling {
    history: RefCell<History>,
    suspects: RefCell<Suspects>,
    /// In this round.
    seen: Seen,
}

impl Sampling {
    /// The samples of one round share what they read.
    pub fn begin_round(&mut self) {
        self.seen = Seen::default();
        self.history.get_mut().forget_the_old();
        self.suspects.get_mut().begin_round();
    }

    pub fn graph(&self, node: Node, roots: Vec<Pid>) -> WaitGraph {
        let reader = Reader { node, seen: &self.seen, depth: Depth::Sample(self) };
        reader.graph(roots, MOST_SAMPLED_TASKS, Instant::now() + SAMPLE_LIMIT).0
    }

    /// Whether a graph since the last call has a process that was seen running for the first time.
    pub fn take_wish_for_second_reading(&mut self) -> bool {
        std::mem::take(&mut self.history.get_mut().wants_second_reading)
    }

    /// The CPU time that has gone into searches for holders.
    pub fn search_time(&self) -> Nanos {
        self.suspects.borrow().search_time
    }
}

impl Reader<'_> {
    fn graph(&self, roots: Vec<Pid>, most_tasks: usize, deadline: Instant) -> (WaitGraph, bool) {
        let (mut graph, mut pending) = (WaitGraph::default(), VecDeque::from(roots));
        while let Some(pid) = pending.pop_front() {
            if graph.task(pid).is_some() || pid == std::process::id() {
                continue;
            }
            if graph.tasks.len() == most_tasks || Instant::now() > deadline {
                return (graph, true);
            }
            let Some(task) = self.task(pid) else { continue };
            for wait in &task.waits {
                pending.extend(&wait.holders);
            }
            graph.tasks.push(task);
        }
        let is_cut = graph.tasks.iter().any(task::may_be_cut);
        (graph, is_cut)
    }

    fn task(&self, pid: Pid) -> Option<Task> {
        if let Some(known) = self.seen.tasks.borrow().get(&pid) {
            return known.clone();
        }
        let task = match self.depth {
            Depth::Examination(_) => self.read_task(pid),
            Depth::Sample(sampling) => self.sample_task(pid, &mut sampling.history.borrow_mut()),
        };
        self.seen.tasks.borrow_mut().insert(pid, task.clone());
        task
    }

    fn locks(&self) -> &[Lock] {
        self.seen
            .locks
            .get_or_init(|| Lock::all_in(&procfs::text("/proc/locks").unwrap_or_default()))
    }

    /// The node's own.
    fn mounts(&self) -> Option<&Mounts> {
        match self.depth {
            Depth::Examination(examiner) => Some(&examiner.mounts),
            Depth::Sample(_) => {
                self.seen.mounts.get_or_init(|| Mounts::of(self.node.root.pid)).as_ref()
            }
        }
    }

    /// Those that `fit`, of the descriptors whose target ends like this one. With a `waiter`, a
    /// sample is content with the holders that are near it.
    fn holds(&self, waiter: Option<Pid>, target: &str, fits: &dyn Fn(&Hold) -> bool) -> Vec<Hold> {
        match self.depth {
            Depth::Examination(examiner) => {
                let all = examiner.search.borrow_mut().descriptors_like(examiner.table, target);
                all.into_iter().filter(fits).collect()
            }
            Depth::Sample(sampling) => sampling.suspects.borrow_mut().find(waiter, target, fits),
        }
    }

    /// Whether a thread that was read at `read_at` has not woken for a while. It pauses until that
    /// can be told, which the table of processes often can at once. To a sample, any sleep counts.
    fn stays_asleep(&self, thread: &Status, read_at: Instant) -> bool {
        let Depth::Examination(Examiner { table, .. }) = self.depth else { return true };
        let is_unchanged = |other: &Status| other.state != 'R' && other.switches == thread.switches;
        let since =
            if table.get(thread.pid).is_some_and(is_unchanged) { table.read_at } else { read_at };
        std::thread::sleep(STILL_FOR.saturating_sub(since.elapsed()));
        Status::read(thread.pid).as_ref().is_some_and(is_unchanged)
    }
}
