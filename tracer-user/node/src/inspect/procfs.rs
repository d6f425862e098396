//! Processes, from `/proc`. `status` and `wchan` never block; the files that take a lock of the
//! process are read through [`bounded`].

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use rustix::time::ClockId;

use super::bounded;
use crate::clock;
use termtrace_core::model::time::{Nanos, SECOND};
use termtrace_core::model::{Pid, SIGKILL};

const RISKY_READ: Duration = Duration::from_millis(250);

/// A process or a thread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub pid: Pid,
    pub parent: Pid,
    pub name: String,
    pub state: char,
    pub is_root: bool,
    pub threads: u32,
    /// Its pid in each namespace, from the tracer's inwards.
    pub nested_pids: Vec<Pid>,
    pub kill_pending: bool,
    /// False once it has begun to exit, and for a kernel thread.
    pub has_memory: bool,
}

impl Status {
    pub fn read(pid: Pid) -> Option<Self> {
        Self::parse(&text(&format!("/proc/{pid}/status"))?)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut status = Self::default();
        // The kernel escapes a newline in the name, so a process cannot forge a line.
        for (key, value) in text.lines().filter_map(|line| line.split_once(":\t")) {
            match key {
                "Name" => status.name = value.into(),
                "State" => status.state = value.chars().next()?,
                "Pid" => status.pid = value.parse().ok()?,
                "PPid" => status.parent = value.parse().ok()?,
                "Uid" => status.is_root = value.starts_with("0\t"),
                "NSpid" => status.nested_pids = value.split('\t').flat_map(str::parse).collect(),
                "VmSize" => status.has_memory = true,
                "Threads" => status.threads = value.parse().ok()?,
                "SigPnd" | "ShdPnd" => {
                    status.kill_pending |=
                        u64::from_str_radix(value, 16).ok()? >> (SIGKILL - 1) & 1 == 1
                }
                _ => {}
            }
        }
        (status.pid != 0).then_some(status)
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    /// A first thread that exits alone also shows as a zombie, while the others run on.
    pub fn is_zombie(&self) -> bool {
        self.has_exited() && self.threads <= 1
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.state, 'T' | 't')
    }
}

/// Every process, as of one moment.
pub struct Table(BTreeMap<Pid, Status>);

impl Table {
    pub fn read() -> Self {
        Self(
            numbers_in("/proc")
                .filter_map(Status::read)
                .map(|status| (status.pid, status))
                .collect(),
        )
    }

    pub fn get(&self, pid: Pid) -> Option<&Status> {
        self.0.get(&pid)
    }

    pub fn all(&self) -> impl Iterator<Item = &Status> {
        self.0.values()
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = &Status> {
        self.all().filter(move |status| status.parent == parent)
    }
}

/// The numeric entries of a folder: pids, thread ids or descriptors.
pub fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn exists(pid: Pid) -> bool {
    fs::exists(format!("/proc/{pid}")).unwrap_or(true)
}

pub fn text(path: &str) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Reading a link names its target without touching the target's file system.
pub fn link(pid: Pid, name: &str) -> Option<String> {
    Some(fs::read_link(format!("/proc/{pid}/{name}")).ok()?.to_string_lossy().into_owned())
}

/// The number in `kind:[number]`, which is how links name pipes, sockets and namespaces.
pub fn inode_in(link: &str, kind: &str) -> Option<u64> {
    link.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
}

pub fn namespace(pid: Pid, kind: &str) -> Option<u64> {
    inode_in(&link(pid, &format!("ns/{kind}"))?, kind)
}

pub fn descriptors(pid: Pid) -> impl Iterator<Item = (u32, String)> {
    numbers_in(&format!("/proc/{pid}/fd"))
        .filter_map(move |number| Some((number, link(pid, &format!("fd/{number}"))?)))
}

/// Its cgroup in each hierarchy.
pub fn cgroups(pid: Pid) -> Vec<String> {
    let lines = text(&format!("/proc/{pid}/cgroup")).unwrap_or_default();
    lines.lines().filter_map(|line| line.splitn(3, ':').nth(2)).map(str::to_owned).collect()
}

pub fn is_in_cgroup_of(pid: Pid, container: &str) -> bool {
    cgroups(pid).iter().any(|path| path.contains(container))
}

/// A file that waits for the process's memory or exec lock, which a blocked process may hold.
pub fn risky_text(pid: Pid, name: &str) -> Option<String> {
    let path = format!("/proc/{pid}/{name}");
    bounded::within(RISKY_READ, path.clone(), move || text(&path))?
}

/// When it started, on the monotonic clock.
pub fn started(pid: Pid) -> Option<Nanos> {
    let stat = risky_text(pid, "stat")?;
    let ticks: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    let age = clock::read(ClockId::Boottime)
        .saturating_sub(ticks * (SECOND / rustix::param::clock_ticks_per_second()));
    Some(clock::now().saturating_sub(age))
}

/// The kernel function in which a thread sleeps.
pub fn sleeps_in(tid: Pid) -> Option<String> {
    text(&format!("/proc/{tid}/wchan")).filter(|name| !name.is_empty() && name != "0")
}

/// Innermost first. Without `CAP_SYS_ADMIN`, only the innermost function.
pub fn kernel_stack(tid: Pid) -> Vec<String> {
    const MOST_FRAMES: usize = 24;
    let frames = risky_text(tid, "stack").unwrap_or_default();
    let function = |line: &str| Some(line.split(' ').nth(1)?.split(['+', '.']).next()?.to_owned());
    let stack: Vec<String> = frames.lines().filter_map(function).take(MOST_FRAMES).collect();
    if stack.is_empty() { sleeps_in(tid).into_iter().collect() } else { stack }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_its_own_status() {
        let own = Status::read(std::process::id()).unwrap();
        assert_eq!(
            (own.parent, own.has_memory, own.kill_pending),
            (std::os::unix::process::parent_id(), true, false)
        );
        assert!(started(own.pid).unwrap() <= clock::now());
    }

    #[test]
    fn a_pending_sigkill_is_bit_eight_of_either_mask() {
        let pending =
            |masks| Status::parse(&format!("Name:\tx\nPid:\t7\n{masks}")).unwrap().kill_pending;
        assert!(pending("SigPnd:\t0000000000000100\nShdPnd:\t0\n"));
        assert!(pending("SigPnd:\t0\nShdPnd:\t0000000000004100\n"));
        assert!(!pending("SigPnd:\t0\nShdPnd:\t0000000000004000\n"));
    }
}
