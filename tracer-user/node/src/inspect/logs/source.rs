//! Finds where a daemon's output really goes.

use std::fs;

use super::Unreadable;
use super::file::Place;
use crate::clock;
use crate::inspect::procfs::{self, Status};
use crate::inspect::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::daemon_log::Writer;
use termtrace_core::model::names::file_name;

const STDOUT: u32 = 1;
const STDERR: u32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    File(Place),
    /// Matches for `journalctl`, on fields that only journald can set.
    Journal(Vec<String>),
}

/// Where distributions put a daemon's log.
struct Habits {
    flags: &'static [&'static str],
    files: &'static [&'static str],
    units: &'static [&'static str],
}

const OF_RUNTIME: Habits = Habits {
    flags: &["--log", "--log-file"],
    files: &[
        "/var/lib/rancher/k3s/agent/containerd/containerd.log",
        "/var/lib/rancher/rke2/agent/containerd/containerd.log",
        "/var/log/cri.log",
        "/var/log/containerd.log",
        "/var/log/crio/crio.log",
    ],
    units: &["containerd", "crio", "k0scontroller", "k0sworker", "snap.microk8s.daemon-containerd"],
};

const OF_KUBELET: Habits = Habits {
    flags: &["--log-file", "--log_file", "--log"],
    files: &["/var/lib/rancher/rke2/agent/logs/kubelet.log", "/var/log/kubelet.log"],
    units: &[
        "k0scontroller",
        "k0sworker",
        "k3s",
        "k3s-agent",
        "kubelet",
        "microshift",
        "snap.microk8s.daemon-kubelite",
    ],
};

fn habits(writer: Writer) -> &'static Habits {
    match writer {
        Writer::Runtime => &OF_RUNTIME,
        Writer::Kubelet => &OF_KUBELET,
    }
}

/// The log of a daemon that runs.
pub fn of_process(root: Root, pid: Pid, writer: Writer) -> Result<Source, Unreadable> {
    let habits = habits(writer);
    if let Some(path) = flag_value(pid, habits.flags).filter(|path| is_file(root, path)) {
        return Ok(Source::File(Place { path, descriptor: None }));
    }
    if let Some(source) = of_descriptor(root, pid, STDERR) {
        return Ok(source);
    }
    let target = procfs::link(pid, &format!("fd/{STDERR}")).unwrap_or_else(|| "nothing".into());
    let is_pipe = procfs::inode_in(&target, "pipe").is_some();
    let readers = if is_pipe { readers_of(pid, &target) } else { Vec::new() };
    if let Some(source) = readers.iter().find_map(|reader| file_written_by(reader, habits)) {
        return Ok(source);
    }
    // A file that has not been written since the daemon started is another installation's.
    let started = procfs::started(pid).unwrap_or_default();
    if let Some(source) = newest_file(root, habits, started) {
        return Ok(source);
    }
    for reader in readers {
        for number in [STDOUT, STDERR] {
            if let Some(source) = of_descriptor(root, reader.pid, number) {
                return Ok(source);
            }
        }
    }
    Err(Unreadable::Elsewhere(if is_pipe { "a pipe".into() } else { target }))
}

/// The log of a daemon that is absent.
pub fn usual(root: Root, writer: Writer) -> Option<Source> {
    let habits = habits(writer);
    if let Some(source) = newest_file(root, habits, 0) {
        return Some(source);
    }
    let units = habits.units.iter().map(|unit| format!("_SYSTEMD_UNIT={unit}.service"));
    has_journal(root).then(|| Source::Journal(units.collect()))
}

fn has_journal(root: Root) -> bool {
    root.exists("/run/systemd/journal/stdout")
}

fn is_file(root: Root, path: &str) -> bool {
    root.with_path(path, is_regular) == Some(true)
}

fn is_regular(path: &str) -> bool {
    fs::metadata(path).is_ok_and(|status| status.is_file())
}

fn flag_value(pid: Pid, flags: &[&str]) -> Option<String> {
    let line = procfs::risky_text(pid, "cmdline")?;
    let mut arguments = line.split('\0');
    while let Some(argument) = arguments.next() {
        let value = match argument.split_once('=') {
            Some((flag, value)) if flags.contains(&flag) => value,
            None if flags.contains(&argument) => arguments.next()?,
            _ => continue,
        };
        if value.starts_with('/') {
            return Some(value.to_owned());
        }
        return Some(format!("{}/{value}", procfs::link(pid, "cwd")?));
    }
    None
}

fn of_descriptor(root: Root, pid: Pid, number: u32) -> Option<Source> {
    let target = procfs::link(pid, &format!("fd/{number}"))?;
    if procfs::inode_in(&target, "socket").is_some() {
        return has_journal(root).then(|| Source::Journal(vec![journal_match(pid)]));
    }
    if !is_regular(&format!("/proc/{pid}/fd/{number}")) {
        return None;
    }
    let path = target.trim_end_matches(" (deleted)").to_owned();
    Some(Source::File(Place { path, descriptor: Some((pid, number)) }))
}

/// By its unit if it has one, which also finds what it logged before a restart.
fn journal_match(pid: Pid) -> String {
    let cgroups = procfs::cgroups(pid);
    let mut units = cgroups.iter().map(|path| file_name(path));
    if let Some(unit) = units.rfind(|name| name.ends_with(".service")) {
        return format!("_SYSTEMD_UNIT={unit}");
    }
    // The node's journald knows it by its pid in the node's own namespace.
    let inner = Status::read(pid).and_then(|status| status.nested_pids.last().copied());
    format!("_PID={}", inner.unwrap_or(pid))
}

/// A process that reads a daemon's output from a pipe.
struct Reader {
    pid: Pid,
    /// It supervises the daemon, and may write the logs of others too.
    is_parent: bool,
}

fn readers_of(daemon: Pid, pipe: &str) -> Vec<Reader> {
    const MOST_READERS: usize = 4;
    let has_as_input = |pid: &Pid| procfs::link(*pid, "fd/0").as_deref() == Some(pipe);
    let filters = procfs::numbers_in("/proc").filter(has_as_input).take(MOST_READERS);
    let mut readers: Vec<Reader> = filters.map(|pid| Reader { pid, is_parent: false }).collect();
    if let Some(Status { parent, .. }) = Status::read(daemon)
        && procfs::descriptors(parent).any(|(_, target)| target == pipe)
    {
        readers.push(Reader { pid: parent, is_parent: true });
    }
    readers
}

/// It is followed by its name, since the reader opens another when it rotates the log.
fn file_written_by(reader: &Reader, habits: &Habits) -> Option<Source> {
    let is_usual =
        |path: &str| habits.files.iter().any(|usual| file_name(usual) == file_name(path));
    for (number, path) in procfs::descriptors(reader.pid) {
        let is_candidate = match reader.is_parent {
            true => is_usual(&path),
            false => number != STDERR && path.starts_with('/') && !path.ends_with("lock"),
        };
        if is_candidate && is_regular(&format!("/proc/{}/fd/{number}", reader.pid)) {
            return Some(Source::File(Place { path, descriptor: None }));
        }
    }
    None
}

fn newest_file(root: Root, habits: &Habits, written_after: u64) -> Option<Source> {
    let dated = habits.files.iter().filter_map(|path| Some((root.modified(path)?, path)));
    let (modified, path) = dated.max()?;
    let place = Place { path: (*path).to_owned(), descriptor: None };
    (clock::monotonic(modified) > written_after).then_some(Source::File(place))
}
