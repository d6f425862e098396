//! Gathers the graph of waits around a pod: from the owners of its steps, to whoever they wait for.

mod channels;
mod filesystems;
mod launch;
mod limits;
mod locks;
mod task;
mod threads;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::examine::Examiner;
use super::procfs::{self, Status};
pub use launch::FANOTIFY;
use locks::Lock;
use termtrace_core::model::Pid;
use termtrace_core::model::waits::{Task, WaitGraph};
pub use threads::Syscall;

/// In one pod's graph. The nearest come first.
const MOST_TASKS: usize = 64;
/// How long a thread must sleep without waking to count as held, and not as slow.
const STILL_FOR: Duration = Duration::from_millis(300);

/// What has been read in this look, which all pods share.
#[derive(Default)]
pub struct Seen {
    tasks: RefCell<HashMap<Pid, Option<Task>>>,
    locks: OnceCell<Vec<Lock>>,
    lock_holders: RefCell<HashMap<locks::Question, Vec<Pid>>>,
}

struct Reader<'a> {
    node: &'a Examiner<'a>,
    seen: &'a Seen,
}

/// `roots` are the owners of the pod's steps, the most likely first. It reads no further process
/// after `deadline`, and the flag says whether that or one of the bounds has cut it short.
pub fn graph(node: &Examiner, roots: Vec<Pid>, deadline: Instant) -> (WaitGraph, bool) {
    let reader = Reader { node, seen: &node.waits };
    let (mut graph, mut pending) = (WaitGraph::default(), VecDeque::from(roots));
    while let Some(pid) = pending.pop_front() {
        if graph.task(pid).is_some() || pid == std::process::id() {
            continue;
        }
        if graph.tasks.len() == MOST_TASKS || Instant::now() > deadline {
            return (graph, true);
        }
        let Some(task) = reader.task(pid) else { continue };
        for wait in &task.waits {
            pending.extend(&wait.holders);
        }
        graph.tasks.push(task);
    }
    let is_cut = graph.tasks.iter().any(task::may_be_cut);
    (graph, is_cut)
}

impl Reader<'_> {
    fn task(&self, pid: Pid) -> Option<Task> {
        if let Some(known) = self.seen.tasks.borrow().get(&pid) {
            return known.clone();
        }
        let task = self.read_task(pid);
        self.seen.tasks.borrow_mut().insert(pid, task.clone());
        task
    }

    fn locks(&self) -> &[Lock] {
        self.seen
            .locks
            .get_or_init(|| Lock::all_in(&procfs::text("/proc/locks").unwrap_or_default()))
    }

    fn descriptors_like(&self, target: &str) -> Vec<(Pid, u32)> {
        self.node.search.borrow_mut().descriptors_like(self.node.table, target)
    }

    /// Whether a thread that was read at `read_at` has not woken for a while. It pauses until that
    /// can be told, which the table of processes often can at once.
    fn stays_asleep(&self, thread: &Status, read_at: Instant) -> bool {
        let table = self.node.table;
        let is_unchanged = |other: &Status| other.state != 'R' && other.switches == thread.switches;
        let since =
            if table.get(thread.pid).is_some_and(is_unchanged) { table.read_at } else { read_at };
        std::thread::sleep(STILL_FOR.saturating_sub(since.elapsed()));
        Status::read(thread.pid).as_ref().is_some_and(is_unchanged)
    }
}
