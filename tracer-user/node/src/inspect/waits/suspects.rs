//! Finds holders for a sample, which cannot afford a search of all processes each time.
//!
//! The other end of a pipe is mostly a relative's, and a server or a lock's holder is mostly the
//! one that an earlier sample found. So those are tried first.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::clock;
use crate::inspect::holders::{Search, last_component};
use crate::inspect::procfs::{self, Status, Table};
use termtrace_core::model::Pid;
use termtrace_core::model::time::Nanos;

const SEARCH_LIMIT: Duration = Duration::from_millis(300);
const MOST_RECENT: usize = 16;
const MOST_RELATIVES: usize = 32;
const MOST_DESCRIPTORS: usize = 1024;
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
    /// These two are kept only for one round of samples.
    descriptors: HashMap<Pid, Vec<(u32, String)>>,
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
            table: None,
            search_time: 0,
        }
    }
}

impl Suspects {
    pub fn begin_round(&mut self) {
        self.search.begin_look();
        self.descriptors.clear();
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
            holds = self.among_all(target, fits);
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
            let read = || procfs::descriptors(pid).take(MOST_DESCRIPTORS).collect();
            for (number, own) in self.descriptors.entry(pid).or_insert_with(read) {
                if last_component(own) == last_component(target) && fits(&(pid, *number)) {
                    holds.push((pid, *number));
                }
            }
        }
        holds
    }

    fn among_all(&mut self, target: &str, fits: &dyn Fn(&Hold) -> bool) -> Vec<Hold> {
        let before = clock::own_cpu_time();
        let mut holds =
            self.search.descriptors_like(self.table.get_or_insert_with(Table::read), target);
        self.search_time += clock::own_cpu_time() - before;
        holds.retain(fits);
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

/// A process and its youngest children.
fn family(pid: Pid) -> Vec<Pid> {
    let children = procfs::child_pids(pid).into_iter().rev().take(MOST_RELATIVES);
    [pid].into_iter().chain(children).collect()
}
