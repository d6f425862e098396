//! Finds holders for a sample, which cannot afford a search of all processes each time.
//!
//! The other end of a pipe is mostly a relative's, and a server or a lock's holder is mostly the
//! one that an earlier sample found. So those are tried first, and then the waiter's neighbours.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::clock;
use crate::inspect::holders::{Search, last_component};
use crate::inspect::procfs::{self, Status, Table};
use crate::inspect::runtimes;
use termtrace_core::model::Pid;
use termtrace_core::model::time::Nanos;

const SEARCH_LIMIT: Duration = Duration::from_millis(300);
const MOST_RECENT: usize = 16;
const MOST_RELATIVES: usize = 32;
/// Of one process, and of all that are read in one round. Only the full search goes beyond these.
const MOST_DESCRIPTORS: usize = 1024;
const MOST_IN_A_ROUND: usize = 16 * 1024;
/// What nobody was found to hold is not searched for again within this.
const FRUITLESS_FOR: Duration = Duration::from_secs(10);
const MOST_FRUITLESS: usize = 256;

/// A process and its descriptor.
pub type Hold = (Pid, u32);

pub struct Suspects {
    search: Search,
    /// The holders that searches have found, the latest first.
    recent: VecDeque<Pid>,
    fruitless: HashMap<String, Instant>,
    /// These three are kept only for one round of samples.
    descriptors: HashMap<Pid, Vec<(u32, String)>>,
    read_in_this_round: usize,
    table: Option<Table>,
    /// The CPU time of all searches, which serve the whole node and are no one step's cost.
    pub search_time: Nanos,
}

impl Default for Suspects {
    fn default() -> Self {
        Self {
            search: Search::new(SEARCH_LIMIT),
            recent: VecDeque::new(),
            fruitless: HashMap::new(),
            descriptors: HashMap::new(),
            read_in_this_round: 0,
            table: None,
            search_time: 0,
        }
    }
}

impl Suspects {
    pub fn begin_round(&mut self) {
        self.search.begin_look();
        self.descriptors.clear();
        self.read_in_this_round = 0;
        self.table = None;
        self.fruitless.retain(|_, at| at.elapsed() < FRUITLESS_FOR);
    }

    /// The holds on `target` that `fit`. It gives those of the first group of suspects that has any.
    pub fn find(
        &mut self,
        waiter: Option<Pid>,
        target: &str,
        fits: &dyn Fn(&Hold) -> bool,
    ) -> Vec<Hold> {
        let mut holds = self.search.recent_descriptors_like(target).unwrap_or_default();
        holds.retain(fits);
        if let Some(waiter) = waiter.filter(|_| holds.is_empty()) {
            holds = self.among(family(waiter), target, fits);
            if holds.is_empty() {
                holds = self.among(self.recent.iter().copied().collect(), target, fits);
            }
            // The children of pid 1 have nothing in common.
            if holds.is_empty()
                && let Some(status) = Status::read(waiter).filter(|status| status.parent > 1)
            {
                holds = self.among(family(status.parent), target, fits);
            }
        }
        if holds.is_empty() && !self.fruitless.contains_key(target) {
            holds = self.search_for(waiter, target, fits);
        }
        holds
    }

    fn among(
        &mut self,
        suspects: Vec<Pid>,
        target: &str,
        fits: &dyn Fn(&Hold) -> bool,
    ) -> Vec<Hold> {
        let mut holds = Vec::new();
        for pid in suspects {
            let read = || {
                let room = MOST_DESCRIPTORS.min(MOST_IN_A_ROUND - self.read_in_this_round);
                let descriptors: Vec<_> = procfs::descriptors(pid).take(room).collect();
                self.read_in_this_round += descriptors.len();
                descriptors
            };
            for (number, own) in self.descriptors.entry(pid).or_insert_with(read) {
                if last_component(own) == last_component(target) && fits(&(pid, *number)) {
                    holds.push((pid, *number));
                }
            }
        }
        holds
    }

    /// Among the waiter's neighbours, and failing those among all processes.
    fn search_for(
        &mut self,
        waiter: Option<Pid>,
        target: &str,
        fits: &dyn Fn(&Hold) -> bool,
    ) -> Vec<Hold> {
        let before = clock::thread_cpu_time();
        let mut holds = self.among(waiter.map(neighbours).unwrap_or_default(), target, fits);
        if holds.is_empty() {
            let table = self.table.get_or_insert_with(Table::read);
            holds = self.search.descriptors_like(table, target);
            holds.retain(fits);
        }
        self.search_time += clock::thread_cpu_time() - before;
        // A search that was cut short goes on in the next round.
        if holds.is_empty() && self.search.gap().is_none() && self.fruitless.len() < MOST_FRUITLESS
        {
            self.fruitless.insert(target.into(), Instant::now());
        }
        for (pid, _) in &holds {
            self.recent.retain(|known| known != pid);
            self.recent.push_front(*pid);
        }
        self.recent.truncate(MOST_RECENT);
        holds
    }
}

/// The processes in the same network namespace, without the runtime's, which have most of a node's
/// descriptors. For a pod these are its other containers. For a plugin they are the node's
/// services and agents, as those run in the host's network even where they are pods.
fn neighbours(pid: Pid) -> Vec<Pid> {
    let Some(network) = procfs::namespace(pid, "net") else { return Vec::new() };
    let is_neighbour = |other: &Pid| {
        // A kernel thread has no executable.
        let Some(executable) = procfs::link(*other, "exe") else { return false };
        *other != std::process::id()
            && !runtimes::is_named_like_one(last_component(&executable))
            && procfs::namespace(*other, "net") == Some(network)
    };
    procfs::numbers_in("/proc").filter(is_neighbour).collect()
}

/// A process and its youngest children.
fn family(pid: Pid) -> Vec<Pid> {
    let children = procfs::child_pids(pid).into_iter().rev().take(MOST_RELATIVES);
    [pid].into_iter().chain(children).collect()
}
