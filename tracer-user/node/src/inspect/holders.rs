//! Who has a mount, a pipe, a socket or a file open. Only links and lists in `/proc` are read, so
//! this never touches the thing that is held.
//!
//! One search serves all pods. It takes a bounded time in each look, and the next look goes on
//! where it stopped. What it has found is read again before it is used, so it is never stale.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::procfs::{self, Status, Table};
use super::{bounded, mounts, runtimes};
use termtrace_core::model::evidence::Holder;
use termtrace_core::model::waits::Effect;
use termtrace_core::model::{Pid, SIGTERM, names};

const MOST_HOLDERS: usize = 8;
/// At 16 bytes each. A pass that would hold more counts as cut short.
const MOST_DESCRIPTORS: usize = 1 << 20;
const MOST_PATHS: usize = 1 << 16;
/// For this long, a finished pass vouches that there is no other holder.
const FRESH_FOR: Duration = Duration::from_secs(15);
const RECENT_FOR: Duration = Duration::from_secs(60);
/// A path in a pod's mounts, or that of a container's output, has one of these in it.
const IN_A_POD: [&str; 8] = [
    "/rootfs",
    "/pods/",
    "/volumes/kubernetes.io~",
    "/volume-subpaths/",
    "/volumeDevices/",
    "/image-volumes/",
    "-stdout",
    "-stderr",
];

/// How a process holds something.
#[derive(Clone, Copy)]
enum Through {
    /// The name of its link in `/proc/PID`, and the words for it.
    Link(&'static str, &'static str),
    Descriptor(u32),
    Mapping,
}

const LINKS: [Through; 3] = [
    Through::Link("cwd", "working directory"),
    Through::Link("root", "root directory"),
    Through::Link("exe", "executable"),
];

/// One walk through all processes, in the order of their pids.
#[derive(Default)]
struct Pass {
    /// The process and the descriptor to go on with.
    next: (Pid, u32),
    finished: Option<Instant>,
    has_overflowed: bool,
    /// A hash of each target's last component, which is the same from any mount namespace.
    descriptors: Vec<(u64, Pid, u32)>,
    /// The paths that may be in a pod's mounts.
    paths: Vec<(Pid, Through, String)>,
}

impl Pass {
    fn add(&mut self, pid: Pid, through: Through, target: String) {
        if self.descriptors.len() == MOST_DESCRIPTORS || self.paths.len() == MOST_PATHS {
            self.has_overflowed = true;
            return;
        }
        if let Through::Descriptor(number) = through
            && target != "/dev/null"
            && (!target.starts_with("anon_inode:") || target == super::waits::FANOTIFY)
        {
            self.descriptors.push((key(&target), pid, number));
        }
        if IN_A_POD.iter().any(|part| target.contains(part)) {
            self.paths.push((pid, through, target));
        }
    }
}

pub fn last_component(target: &str) -> &str {
    names::file_name(target.trim_end_matches(" (deleted)"))
}

fn key(target: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    last_component(target).hash(&mut hasher);
    hasher.finish()
}

/// The pass that is under way, and the one before it.
#[derive(Default)]
struct Passes {
    current: Pass,
    previous: Pass,
    has_run_in_this_look: bool,
}

impl Passes {
    /// True if this look has yet to do its share, which the caller must then do.
    fn take_turn(&mut self) -> bool {
        if std::mem::replace(&mut self.has_run_in_this_look, true) {
            return false;
        }
        if self.current.finished.is_some() {
            self.previous = std::mem::take(&mut self.current);
        }
        true
    }

    fn both(&self) -> impl Iterator<Item = &Pass> {
        let previous = Some(&self.previous).filter(|_| self.current.finished.is_none());
        [&self.current].into_iter().chain(previous)
    }

    fn is_cut(&self) -> bool {
        let is_whole = self.current.finished.is_some()
            || self.previous.finished.is_some_and(|at| at.elapsed() < FRESH_FOR);
        self.has_run_in_this_look && (!is_whole || self.current.has_overflowed)
    }
}

pub struct Search {
    limit: Duration,
    open: Passes,
    /// Shared with the thread that reads them, which a blocked process can hold for good.
    mapped: Arc<Mutex<Passes>>,
}

fn lock(passes: &Mutex<Passes>) -> MutexGuard<'_, Passes> {
    passes.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Search {
    /// In each look, descriptors are searched for `limit`, and mapped files for half of that.
    pub fn new(limit: Duration) -> Self {
        Self { limit, open: Passes::default(), mapped: Arc::default() }
    }

    pub fn begin_look(&mut self) {
        self.open.has_run_in_this_look = false;
        lock(&self.mapped).has_run_in_this_look = false;
    }

    /// Goes on between two looks with a search that the last has cut short. False once there is
    /// nothing more to do.
    pub fn go_on(&mut self) -> bool {
        if self.open.is_cut() && self.open.current.finished.is_none() {
            self.open.has_run_in_this_look = false;
            self.search_descriptors(&Table::read());
            return true;
        }
        false
    }

    /// Frees what it has found.
    pub fn forget(&mut self) {
        *self = Self::new(self.limit);
    }

    /// What this look has not come through, as a sentence.
    pub fn gap(&self) -> Option<&'static str> {
        if self.open.is_cut() {
            Some("not every process's descriptors could be read in time")
        } else if lock(&self.mapped).is_cut() {
            Some("not every process's mapped files could be read in time")
        } else {
            None
        }
    }

    /// The descriptors whose target has the same last component as this one: `socket:[7]`,
    /// `pipe:[7]` or a file's name.
    pub fn descriptors_like(&mut self, table: &Table, target: &str) -> Vec<(Pid, u32)> {
        self.search_descriptors(table);
        self.found_like(target)
    }

    /// The same from a search of the last minute, with no new one. `None` if there was none.
    pub fn recent_descriptors_like(&self, target: &str) -> Option<Vec<(Pid, u32)>> {
        let finished = self.open.current.finished?;
        (finished.elapsed() < RECENT_FOR).then(|| self.found_like(target))
    }

    fn found_like(&self, target: &str) -> Vec<(Pid, u32)> {
        let wanted = key(target);
        let all = self.open.both().flat_map(|pass| &pass.descriptors);
        let mut found: Vec<(Pid, u32)> =
            all.filter(|(key, ..)| *key == wanted).map(|&(_, pid, number)| (pid, number)).collect();
        found.sort_unstable();
        found.dedup();
        found.retain(|&(pid, number)| {
            let now = target_of(pid, Through::Descriptor(number));
            now.is_some_and(|now| last_component(&now) == last_component(target))
        });
        found
    }

    /// `tail` is the end of the mount's path, which is the same from any mount namespace.
    /// `counts` gets each holder, with its descriptor if it holds through one, and may rule it out.
    pub fn of_mount(
        &mut self,
        table: &Table,
        tail: &str,
        counts: impl Fn(Pid, Option<u32>) -> bool,
    ) -> Vec<Holder> {
        let is_inside = |target: &str| {
            let target = target.trim_end_matches(" (deleted)");
            target.find(tail).is_some_and(|at| mounts::is_within(&target[at..], tail))
        };
        self.search_descriptors(table);
        let counted = |mut holds: Vec<(Pid, Through)>| {
            holds.retain(|&(pid, through)| match through {
                Through::Descriptor(number) => counts(pid, Some(number)),
                _ => counts(pid, None),
            });
            holders(holds)
        };
        let holders = counted(with_path(&self.open, is_inside));
        if !holders.is_empty() || self.open.is_cut() {
            return holders;
        }
        self.search_mappings(table);
        counted(with_path(&lock(&self.mapped), is_inside))
    }

    /// Those that can write to one of these pipes, or to the container's log FIFOs: the reader
    /// waits until the last writer has gone.
    pub fn of_output(
        &mut self,
        table: &Table,
        pipes: &[u64],
        container: &str,
        counts: impl Fn(Pid) -> bool,
    ) -> Vec<Holder> {
        self.search_descriptors(table);
        let fifo = format!("/{container}-std");
        let mut found = with_path(&self.open, |target| target.contains(&fifo));
        for pipe in pipes {
            let ends = self.descriptors_like(table, &format!("pipe:[{pipe}]"));
            found.extend(ends.into_iter().map(|(pid, number)| (pid, Through::Descriptor(number))));
        }
        found.retain(|&(pid, through)| match through {
            Through::Descriptor(number) => is_writable(pid, number) && counts(pid),
            _ => false,
        });
        holders(found)
    }

    fn search_descriptors(&mut self, table: &Table) {
        if !self.open.take_turn() {
            return;
        }
        let (pass, deadline) = (&mut self.open.current, Instant::now() + self.limit);
        let (first_pid, first_number) = pass.next;
        let is_wanted = |status: &&Status| {
            status.pid >= first_pid && status.has_memory && status.pid != std::process::id()
        };
        for Status { pid, .. } in table.all().filter(is_wanted) {
            let from = if *pid == first_pid { first_number } else { 0 };
            let numbers = procfs::numbers_in(&format!("/proc/{pid}/fd")).filter(|it| *it >= from);
            for through in LINKS.into_iter().chain(numbers.map(Through::Descriptor)) {
                if let Some(target) = target_of(*pid, through) {
                    pass.add(*pid, through, target);
                }
                if let Through::Descriptor(number) = through
                    && Instant::now() > deadline
                {
                    pass.next = (*pid, number + 1);
                    return;
                }
            }
        }
        pass.finished = Some(Instant::now());
    }

    fn search_mappings(&mut self, table: &Table) {
        if !lock(&self.mapped).take_turn() {
            return;
        }
        let (first, _) = lock(&self.mapped).current.next;
        let living = table.all().filter(|status| status.has_memory && status.pid >= first);
        let pids: Vec<Pid> = living.map(|status| status.pid).collect();
        let (passes, limit) = (Arc::clone(&self.mapped), self.limit / 2);
        let deadline = Instant::now() + limit;
        let search = move || {
            for pid in pids {
                // Set first, so that the next look skips a process that never answers.
                lock(&passes).current.next = (pid + 1, 0);
                let maps = procfs::text(&format!("/proc/{pid}/maps")).unwrap_or_default();
                let mut files: Vec<&str> =
                    maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
                files.dedup();
                for file in files {
                    lock(&passes).current.add(pid, Through::Mapping, file.into());
                }
                if Instant::now() > deadline {
                    return;
                }
            }
            lock(&passes).current.finished = Some(Instant::now());
        };
        bounded::within(2 * limit, format!("the list of mapped files from pid {first} on"), search);
    }
}

fn target_of(pid: Pid, through: Through) -> Option<String> {
    match through {
        Through::Link(name, _) => procfs::link(pid, name),
        Through::Descriptor(number) => procfs::link(pid, &format!("fd/{number}")),
        Through::Mapping => None,
    }
}

/// The holds on a path that fits, as far as they still exist.
fn with_path(passes: &Passes, fits: impl Fn(&str) -> bool) -> Vec<(Pid, Through)> {
    let still_fits = |pid: Pid, through: Through| match through {
        Through::Mapping => {
            let maps = procfs::risky_text(pid, "maps").unwrap_or_default();
            maps.lines().any(&fits)
        }
        _ => target_of(pid, through).is_some_and(|target| fits(&target)),
    };
    let mut found: Vec<(Pid, Through)> = Vec::new();
    for (pid, through, target) in passes.both().flat_map(|pass| &pass.paths) {
        let is_known = matches!(through, Through::Mapping) && found.iter().any(|it| it.0 == *pid);
        if fits(target) && !is_known && still_fits(*pid, *through) {
            found.push((*pid, *through));
        }
    }
    found
}

/// Each process once.
fn holders(mut holds: Vec<(Pid, Through)>) -> Vec<Holder> {
    holds.sort_by_key(|(pid, _)| *pid);
    holds.dedup_by_key(|(pid, _)| *pid);
    let holder = |(pid, through)| {
        let through = match through {
            Through::Link(_, words) => words.into(),
            Through::Descriptor(number) => format!("descriptor {number}"),
            Through::Mapping => "memory mapping".into(),
        };
        let status = Status::read(pid)?;
        let takes_sigterm =
            matches!(status.signals.effect_of(SIGTERM), Effect::Fatal | Effect::Handled);
        Some(Holder {
            pid,
            through,
            is_of_the_runtime: runtimes::is_at_work_for_one(&status, |child| {
                Status::read(child.parent)
            }),
            needs_sigkill: status.is_stopped() || !takes_sigterm,
            name: status.name,
        })
    };
    holds.into_iter().filter_map(holder).take(MOST_HOLDERS).collect()
}

/// Standard input is left out: it comes from whatever started the process.
pub fn pipes_read_by(pid: Pid) -> Vec<u64> {
    let pipes = procfs::descriptors(pid)
        .filter_map(|(number, link)| Some((number, procfs::inode_in(&link, "pipe")?)));
    pipes
        .filter(|(number, _)| *number > 2 && !is_writable(pid, *number))
        .map(|(_, pipe)| pipe)
        .collect()
}

fn is_writable(pid: Pid, descriptor: u32) -> bool {
    procfs::DescriptorInfo::read(pid, descriptor).is_some_and(|info| info.is_writable())
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_search_with_no_time_at_all_still_ends_as_each_look_goes_on_from_the_last() {
        let mut cat = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pipe = procfs::link(cat.id(), "fd/0").unwrap();
        let (table, mut search) = (Table::read(), Search::new(Duration::ZERO));
        let mut looks = 0;
        while looks == 0 || search.gap().is_some() {
            search.begin_look();
            search.search_descriptors(&table);
            looks += 1;
        }
        assert!(looks > 1 && search.descriptors_like(&table, &pipe).contains(&(cat.id(), 0)));

        drop(cat.stdin.take());
        cat.wait().unwrap();
        assert_eq!(search.descriptors_like(&table, &pipe), []);
    }
}
