//! Who keeps a mount or a pipe open. Only links and lists in `/proc` are read, so this never
//! touches the thing that is held.

use std::time::{Duration, Instant};

use super::procfs::{self, Table};
use super::{bounded, mounts};
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::Holder;

const MOST_HOLDERS: usize = 8;

struct Hold {
    holder: Holder,
    descriptor: Option<u32>,
    target: String,
}

pub struct Holds {
    holds: Vec<Hold>,
    pub complete: bool,
}

fn may_be_a_pods(target: &str) -> bool {
    target.starts_with("pipe:")
        || ["/rootfs", "/pods/", "/volumeDevices/", "/image-volumes/", "-stdout", "-stderr"]
            .iter()
            .any(|part| target.contains(part))
}

impl Holds {
    /// Working directories, roots, executables and descriptors.
    pub fn open(table: &Table, limit: Duration) -> Self {
        let deadline = Instant::now() + limit;
        let mut holds = Vec::new();
        for status in
            table.all().filter(|status| status.has_memory && status.pid != std::process::id())
        {
            if Instant::now() > deadline {
                return Self { holds, complete: false };
            }
            let named =
                [("cwd", "working directory"), ("root", "root directory"), ("exe", "executable")];
            let named = named.into_iter().filter_map(|(link, through)| {
                Some((None, through, procfs::link(status.pid, link)?))
            });
            let numbered =
                procfs::descriptors(status.pid).map(|(number, target)| (Some(number), "", target));
            for (descriptor, through, target) in
                named.chain(numbered).filter(|(_, _, target)| may_be_a_pods(target))
            {
                let through =
                    descriptor.map_or(through.into(), |number| format!("descriptor {number}"));
                holds.push(Hold {
                    holder: Holder { pid: status.pid, name: status.name.clone(), through },
                    descriptor,
                    target,
                });
            }
        }
        Self { holds, complete: true }
    }

    /// Mapped files. These cost more to list, and one blocked process ends the search.
    pub fn mapped(table: &Table, limit: Duration) -> Self {
        let processes: Vec<(Pid, String)> =
            table.all().map(|status| (status.pid, status.name.clone())).collect();
        let deadline = Instant::now() + limit;
        let scan = move || {
            let mut holds = Vec::new();
            for (pid, name) in processes.into_iter().take_while(|_| Instant::now() < deadline) {
                let maps = procfs::text(&format!("/proc/{pid}/maps")).unwrap_or_default();
                for target in maps
                    .lines()
                    .filter_map(|line| Some(&line[line.find('/')?..]))
                    .filter(|path| may_be_a_pods(path))
                {
                    let holder =
                        Holder { pid, name: name.clone(), through: "memory mapping".into() };
                    holds.push(Hold { holder, descriptor: None, target: target.into() });
                }
            }
            holds
        };
        let holds = bounded::within(limit, "the list of mapped files".into(), scan);
        Self { complete: holds.is_some(), holds: holds.unwrap_or_default() }
    }

    /// `tail` is the end of the mount's path, which is the same from any mount namespace.
    pub fn of_mount(&self, tail: &str) -> Vec<Holder> {
        self.matching(|hold| {
            let target = hold.target.trim_end_matches(" (deleted)");
            target.find(tail).is_some_and(|at| mounts::is_within(&target[at..], tail))
        })
    }

    /// Those that can write to one of these pipes, or to the container's log FIFOs: the reader
    /// waits until the last writer has gone.
    pub fn of_output(
        &self,
        pipes: &[u64],
        container: &str,
        counts: impl Fn(Pid) -> bool,
    ) -> Vec<Holder> {
        let fifo = format!("/{container}-std");
        self.matching(|hold| {
            let is_output = procfs::inode_in(&hold.target, "pipe")
                .map_or(hold.target.contains(&fifo), |pipe| pipes.contains(&pipe));
            is_output
                && hold.descriptor.is_some_and(|number| is_writable(hold.holder.pid, number))
                && counts(hold.holder.pid)
        })
    }

    fn matching(&self, wanted: impl Fn(&Hold) -> bool) -> Vec<Holder> {
        let mut holders: Vec<Holder> =
            self.holds.iter().filter(|hold| wanted(hold)).map(|hold| hold.holder.clone()).collect();
        holders.dedup_by_key(|holder| holder.pid);
        holders.truncate(MOST_HOLDERS);
        holders
    }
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
    const ACCESS_MODE: u32 = 3;
    let info = procfs::text(&format!("/proc/{pid}/fdinfo/{descriptor}")).unwrap_or_default();
    let flags = info
        .lines()
        .find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & ACCESS_MODE != 0)
}
