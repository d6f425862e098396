//! Processes, from `/proc`. `status` and `wchan` never block; the files that take a lock of the
//! process are read through [`bounded`].

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use rustix::thread::LinkNameSpaceType;
use rustix::time::ClockId;

use super::bounded;
use crate::clock;
use termtrace_core::model::time::{Nanos, SECOND};
use termtrace_core::model::waits::Signals;
use termtrace_core::model::{Pid, SIGKILL};

/// With less room, a small file takes a system call for each doubling of the buffer.
pub const FIRST_READ: usize = 8 << 10;
const RISKY_READ: Duration = Duration::from_millis(250);

/// A process or a thread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub pid: Pid,
    /// For a thread, the pid of its process.
    pub process: Pid,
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
    pub is_dumping_core: bool,
    /// The thread that traces it, or 0.
    pub tracer: Pid,
    pub signals: Signals,
    /// How often it has left a CPU.
    pub switches: u64,
}

impl Status {
    pub fn read(pid: Pid) -> Option<Self> {
        Self::parse(&text(&format!("/proc/{pid}/status"))?)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut status = Self::default();
        // The kernel escapes a newline in the name, so a process cannot forge a line.
        for (key, value) in text.lines().filter_map(|line| line.split_once(":\t")) {
            let mask = || u64::from_str_radix(value, 16).ok();
            match key {
                "Name" => status.name = value.into(),
                "State" => status.state = value.chars().next()?,
                "Pid" => status.pid = value.parse().ok()?,
                "PPid" => status.parent = value.parse().ok()?,
                "Uid" => status.is_root = value.starts_with("0\t"),
                "NSpid" => status.nested_pids = value.split('\t').flat_map(str::parse).collect(),
                "VmSize" => status.has_memory = true,
                "Threads" => status.threads = value.parse().ok()?,
                "Tgid" => status.process = value.parse().ok()?,
                "TracerPid" => status.tracer = value.parse().ok()?,
                "CoreDumping" => status.is_dumping_core = value == "1",
                "SigPnd" | "ShdPnd" => status.signals.pending |= mask()?,
                "SigBlk" => status.signals.blocked = mask()?,
                "SigIgn" => status.signals.ignored = mask()?,
                "SigCgt" => status.signals.caught = mask()?,
                "voluntary_ctxt_switches" | "nonvoluntary_ctxt_switches" => {
                    status.switches += value.parse::<u64>().ok()?;
                }
                _ => {}
            }
        }
        status.kill_pending = status.signals.pending >> (SIGKILL - 1) & 1 == 1;
        status.signals.is_namespace_init = status.nested_pids.last() == Some(&1);
        (status.pid != 0).then_some(status)
    }

    /// How many pid namespaces lie between the tracer's and its own. It indexes `nested_pids`.
    pub fn namespace_depth(&self) -> usize {
        self.nested_pids.len().saturating_sub(1)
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
pub struct Table {
    by_pid: BTreeMap<Pid, Status>,
    /// When the last of them had been read.
    pub read_at: Instant,
}

impl Table {
    pub fn read() -> Self {
        let all = numbers_in("/proc").filter_map(Status::read);
        Self { by_pid: all.map(|status| (status.pid, status)).collect(), read_at: Instant::now() }
    }

    pub fn get(&self, pid: Pid) -> Option<&Status> {
        self.by_pid.get(&pid)
    }

    pub fn all(&self) -> impl Iterator<Item = &Status> {
        self.by_pid.values()
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = &Status> {
        self.all().filter(move |status| status.parent == parent)
    }
}

/// What `fdinfo` says of a descriptor.
pub struct DescriptorInfo(String);

impl DescriptorInfo {
    const ACCESS_MODE: u32 = 3;

    pub fn read(pid: Pid, descriptor: u32) -> Option<Self> {
        text(&format!("/proc/{pid}/fdinfo/{descriptor}")).map(Self)
    }

    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0
            .lines()
            .filter_map(move |line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    }

    pub fn mentions(&self, words: &str) -> bool {
        self.0.contains(words)
    }

    pub fn is_readable(&self) -> bool {
        self.access() != Some(libc::O_WRONLY as u32)
    }

    pub fn is_writable(&self) -> bool {
        self.access().is_some_and(|access| access != libc::O_RDONLY as u32)
    }

    pub fn mount_id(&self) -> Option<u32> {
        self.values("mnt_id").next()?.parse().ok()
    }

    /// The process behind a pidfd.
    pub fn pid(&self) -> Option<Pid> {
        self.values("Pid").next()?.parse().ok()
    }

    /// The descriptors in an epoll.
    pub fn watched(&self) -> Vec<u32> {
        self.values("tfd").filter_map(|entry| entry.split(' ').next()?.parse().ok()).collect()
    }

    fn access(&self) -> Option<u32> {
        Some(u32::from_str_radix(self.values("flags").next()?, 8).ok()? & Self::ACCESS_MODE)
    }
}

/// What makes two descriptors the same file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    device: (u32, u32),
    pub inode: u64,
    pub is_pipe: bool,
}

impl FileId {
    /// It asks for nothing that a file system would have to fetch from its server.
    pub fn of(pid: Pid, descriptor: u32) -> Option<Self> {
        let (path, flags) = (format!("/proc/{pid}/fd/{descriptor}"), AtFlags::STATX_DONT_SYNC);
        let file = rustix::fs::statx(CWD, path, flags, StatxFlags::TYPE | StatxFlags::INO).ok()?;
        Some(Self {
            device: (file.stx_dev_major, file.stx_dev_minor),
            inode: file.stx_ino,
            is_pipe: FileType::from_raw_mode(file.stx_mode.into()) == FileType::Fifo,
        })
    }
}

/// A process's children as they are now, those of each thread from the oldest to the youngest.
pub fn children(pid: Pid) -> Vec<Status> {
    child_pids(pid).into_iter().filter_map(Status::read).collect()
}

pub fn child_pids(pid: Pid) -> Vec<Pid> {
    let lists = numbers_in(&format!("/proc/{pid}/task"))
        .filter_map(|tid| text(&format!("/proc/{pid}/task/{tid}/children")));
    let pids = lists.collect::<String>();
    pids.split(' ').flat_map(str::parse).collect()
}

/// The node's threads that run or want to, and all of them.
pub fn runnable_and_all_threads() -> Option<(u32, u32)> {
    let load = text("/proc/loadavg")?;
    let (runnable, all) = load.split(' ').nth(3)?.split_once('/')?;
    Some((runnable.parse().ok()?, all.parse().ok()?))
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
    let mut bytes = Vec::with_capacity(FIRST_READ);
    // `take` keeps it from asking for the file's size first, which is always 0 here.
    fs::File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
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

/// Does `work` in the network or the cgroup namespace of `pid`, on a short-lived thread unless
/// that is this process's own.
pub fn in_namespace<T: Send>(
    pid: Pid,
    kind: LinkNameSpaceType,
    work: impl FnOnce() -> Option<T> + Send,
) -> Option<T> {
    let name = if kind == LinkNameSpaceType::Network { "net" } else { "cgroup" };
    if namespace(pid, name) == namespace(std::process::id(), name) {
        return work();
    }
    let visit = || {
        let namespace = fs::File::open(format!("/proc/{pid}/ns/{name}")).ok()?;
        rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(kind)).ok()?;
        Some((work(), clock::thread_cpu_time()))
    };
    let (result, cpu_time) = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, visit).ok()?.join().ok()?
    })?;
    clock::charge_for_helper(cpu_time);
    result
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

/// The word after the first of these flags in a process's arguments.
pub fn flag(pid: Pid, names: &[&str]) -> Option<String> {
    let arguments = risky_text(pid, "cmdline")?;
    arguments.split('\0').skip_while(|word| !names.contains(word)).nth(1).map(str::to_owned)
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
    functions(tid, &risky_text(tid, "stack").unwrap_or_default())
}

/// The same with the innermost module in it, for a caller that may hang.
pub fn stack_with_module(tid: Pid) -> (Vec<String>, Option<String>) {
    let frames = text(&format!("/proc/{tid}/stack")).unwrap_or_default();
    let module = frames.lines().find_map(|line| line.strip_suffix(']')?.rsplit_once(" ["));
    (functions(tid, &frames), module.map(|(_, name)| name.to_owned()))
}

fn functions(tid: Pid, frames: &str) -> Vec<String> {
    const MOST_FRAMES: usize = 24;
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
