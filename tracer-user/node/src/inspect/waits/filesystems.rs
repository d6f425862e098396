//! Waits inside the kernel: for a file system's server, a disk or a driver.

use super::Reader;
use super::threads::{Call, Thread};
use crate::inspect::mounts::{Entry, Mounts};
use crate::inspect::procfs::{self, DescriptorInfo};
use termtrace_core::model::Pid;
use termtrace_core::model::kernel_functions::{self, Activity};
use termtrace_core::model::waits::{Manner, Wait, WaitKind, WaitedMount};

const FUSE_CONNECTIONS: &str = "/sys/fs/fuse/connections";
const MOST_OPEN_FILES: usize = 1024;

impl Reader<'_> {
    /// `None` unless the thread is held in a file system or a driver.
    pub(super) fn kernel_wait(&self, thread: &Thread) -> Option<Wait> {
        let server = kernel_functions::awaited_server(&thread.stack);
        if server.is_none() && thread.status.state != 'D' {
            return None;
        }
        let tid = thread.status.pid;
        // A thread that exits has given up its mount namespace by the time it closes its files.
        let own_mounts = Mounts::of(tid);
        let mounts = own_mounts.as_ref().or_else(|| self.mounts())?;
        let (file, named) = file_in_use(thread, mounts);
        let entry = match server {
            Some(kind) if !named.is_some_and(|entry| entry.filesystem.starts_with(kind)) => {
                self.only_mount_in_use(tid, mounts, kind)
            }
            _ => named,
        };

        let has_server =
            entry.is_some_and(|entry| Activity::of_clients(&entry.filesystem).is_some());
        let is_fuse =
            entry.map_or(server == Some("fuse"), |entry| entry.filesystem.starts_with("fuse"));
        let subsystem = kernel_functions::subsystem(&thread.stack);
        let (kind, on) = if is_fuse {
            (WaitKind::Fuse, file)
        } else if has_server || server.is_some() {
            (WaitKind::NetworkFilesystem, file)
        } else if entry.is_some_and(|entry| entry.source.starts_with("/dev/")) {
            (WaitKind::Disk, file)
        } else {
            let driver = thread.module.as_deref().or(subsystem)?;
            return Some(Wait { kind: WaitKind::Driver, on: driver.into(), ..self.held(thread) });
        };
        let holders =
            entry.filter(|_| is_fuse).map_or(Vec::new(), |entry| self.fuse_servers(entry));
        let mount = entry.map(|entry| self.describe_mount(entry));
        Some(Wait { kind, on, holders, mount, ..self.held(thread) })
    }

    /// A file system that is slow answers one request after another, so its client keeps waking.
    pub(super) fn held(&self, thread: &Thread) -> Wait {
        let manner = if self.stays_asleep(&thread.status, thread.read_at) {
            Manner::Blocked
        } else {
            Manner::Watching
        };
        Wait { manner, ..Wait::default() }
    }

    /// For a call that names no file, or one behind a symbolic link.
    fn only_mount_in_use<'a>(&self, tid: Pid, mounts: &'a Mounts, kind: &str) -> Option<&'a Entry> {
        let of_kind = || {
            mounts
                .all()
                .filter(|entry| entry.filesystem.starts_with(kind) && entry.filesystem != "fusectl")
        };
        let numbers = procfs::numbers_in(&format!("/proc/{tid}/fd")).take(MOST_OPEN_FILES);
        let open: Vec<u32> =
            numbers.filter_map(|number| DescriptorInfo::read(tid, number)?.mount_id()).collect();
        let has_requests = |entry: &&Entry| {
            let file = format!("{FUSE_CONNECTIONS}/{}/waiting", connection(entry).unwrap_or(0));
            self.node.root.text(&file).is_some_and(|count| count.trim() != "0")
        };
        only_one(of_kind())
            .or_else(|| only_one(of_kind().filter(has_requests)))
            .or_else(|| only_one(of_kind().filter(|entry| open.contains(&entry.id))))
    }

    fn describe_mount(&self, entry: &Entry) -> WaitedMount {
        let is_same = |other: &&Entry| other.device == entry.device;
        let all = || self.mounts().into_iter().flat_map(Mounts::all);
        let on_node = all().filter(is_same);
        let path =
            on_node.min_by_key(|other| other.path != entry.path).unwrap_or(entry).path.clone();
        WaitedMount {
            path,
            filesystem: entry.filesystem.clone(),
            source: entry.source.clone(),
            connection: connection(entry).filter(|_| entry.filesystem.starts_with("fuse")),
            has_fusectl: all().any(|other| other.path == FUSE_CONNECTIONS),
        }
    }

    /// Only Linux 6.16 and later say which connection a descriptor of `/dev/fuse` is for. Before
    /// that a server is named only if nothing else can be it.
    fn fuse_servers(&self, entry: &Entry) -> Vec<Pid> {
        let (mut certain, mut possible) = (Vec::new(), Vec::new());
        for (pid, number) in self.holds(None, "/dev/fuse", &|_| true) {
            let Some(info) = DescriptorInfo::read(pid, number) else { continue };
            match info.values("fuse_connection").next().and_then(|own| own.parse().ok()) {
                Some(own) if Some(own) == connection(entry) => certain.push(pid),
                Some(_) => {}
                None => possible.push(pid),
            }
        }
        certain.dedup();
        possible.dedup();
        if !certain.is_empty() || possible.len() <= 1 {
            return if certain.is_empty() { possible } else { certain };
        }
        let names_the_mount = |pid: &Pid| {
            let paths: Vec<String> = Mounts::of(*pid).map_or(Vec::new(), |mounts| {
                mounts
                    .all()
                    .filter(|own| own.device == entry.device)
                    .map(|own| own.path.clone())
                    .collect()
            });
            let arguments = procfs::risky_text(*pid, "cmdline").unwrap_or_default();
            arguments.split('\0').any(|word| paths.iter().any(|path| path == word))
        };
        possible.retain(names_the_mount);
        possible
    }
}

/// The path that a thread's call is about, and the mount that it is on.
fn file_in_use<'a>(thread: &Thread, mounts: &'a Mounts) -> (String, Option<&'a Entry>) {
    let tid = thread.status.pid;
    match &thread.call {
        Call::Read(number)
        | Call::Write(number)
        | Call::OnDescriptor(number)
        | Call::Lock(number) => {
            let id = DescriptorInfo::read(tid, *number).and_then(|info| info.mount_id());
            let path = procfs::link(tid, &format!("fd/{number}")).unwrap_or_default();
            (path, mounts.all().find(|entry| Some(entry.id) == id))
        }
        Call::OnPath(path) => (path.clone(), mounts.holding(path)),
        _ => (String::new(), None),
    }
}

/// The first, if all are the same file system.
fn only_one<'a>(mut entries: impl Iterator<Item = &'a Entry>) -> Option<&'a Entry> {
    let first = entries.next()?;
    entries.all(|other| other.device == first.device).then_some(first)
}

/// A FUSE connection is named after its device, in the kernel's own encoding.
fn connection(entry: &Entry) -> Option<u64> {
    let (major, minor) = entry.device.split_once(':')?;
    Some(major.parse::<u64>().ok()? << 20 | minor.parse::<u64>().ok()?)
}
