//! The file system as the runtime sees it, reached through one of its processes. So termtrace
//! needs no mounts of its own, which would keep the pods' mounts busy.

mod walk;

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::hangs;
use super::procfs::FIRST_READ;
use termtrace_core::model::Pid;
use termtrace_core::model::node::{BadProgram, Flaw};

/// The largest file that is read. A `config.json` holds the environment, of up to 2 MiB or so.
const LARGEST_FILE: u64 = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Root {
    pub pid: Pid,
}

impl Root {
    /// Links such as `/var/run` must resolve inside this root, not the tracer's.
    fn open(self, path: &str, flags: OFlags) -> Option<OwnedFd> {
        let root = rustix::fs::open(
            format!("/proc/{}/root", self.pid),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .ok()?;
        // EAGAIN means that a mount or a rename anywhere raced with the look-up.
        let attempt = || {
            rustix::fs::openat2(
                &root,
                path,
                flags | OFlags::CLOEXEC,
                Mode::empty(),
                ResolveFlags::IN_ROOT,
            )
        };
        let mut attempts = std::iter::repeat_with(attempt).take(32);
        match attempts.find(|result| !matches!(result, Err(Errno::AGAIN)))? {
            // Linux has the call from 5.6, and an old seccomp profile refuses what it does not know.
            Err(Errno::NOSYS | Errno::PERM) => walk::open_in_root(&root, path, flags).ok(),
            result => result.ok(),
        }
    }

    /// Every read goes through here, since any of them can hang.
    fn with_handle<T>(
        self,
        path: &str,
        flags: OFlags,
        action: impl FnOnce(OwnedFd) -> Option<T>,
    ) -> Option<T> {
        hangs::guard(self.pid, path, || action(self.open(path, flags)?))
    }

    /// Calls `action` with a path by which this process can reach `path`.
    pub fn with_path<T>(self, path: &str, action: impl FnOnce(&str) -> T) -> Option<T> {
        self.with_handle(path, OFlags::PATH, |handle| {
            Some(action(&format!("/proc/self/fd/{}", handle.as_raw_fd())))
        })
    }

    pub fn exists(self, path: &str) -> bool {
        self.with_handle(path, OFlags::PATH, |_| Some(())).is_some()
    }

    pub fn text(self, path: &str) -> Option<String> {
        let mut bytes = Vec::with_capacity(FIRST_READ);
        self.with_handle(path, OFlags::RDONLY | OFlags::NONBLOCK, |handle| {
            File::from(handle).take(LARGEST_FILE).read_to_end(&mut bytes).ok()
        })?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn modified(self, path: &str) -> Option<SystemTime> {
        self.with_path(path, |path| fs::metadata(path)?.modified())?.ok()
    }

    /// What keeps a file that is there from being started, as far as its metadata shows that.
    pub fn flaw_of_program(self, path: String) -> Option<BadProgram> {
        let file = self.with_path(&path, |path| fs::metadata(path))?.ok()?;
        let flaw = match (file.len(), file.permissions().mode() & 0o111) {
            (0, _) => Flaw::Empty,
            (_, 0) => Flaw::NotExecutable,
            _ => return None,
        };
        Some(BadProgram { path, flaw })
    }

    /// `None` on a kernel that cannot tell. It asks for nothing that a server would have to answer.
    pub fn is_mount_point(self, path: &str) -> Option<bool> {
        let ask = |handle| {
            let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
            rustix::fs::statx(handle, "", flags, StatxFlags::empty()).ok()
        };
        let Some(file) = self.with_handle(path, OFlags::PATH, |handle| Some(ask(handle))) else {
            return Some(false);
        };
        let file =
            file.filter(|it| it.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT))?;
        Some(file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    pub fn is_cgroup2(self, path: &str) -> bool {
        const CGROUP2_SUPER_MAGIC: u64 = 0x6367_7270;
        let status =
            self.with_handle(path, OFlags::PATH, |handle| rustix::fs::fstatfs(handle).ok());
        status.is_some_and(|status| status.f_type as u64 == CGROUP2_SUPER_MAGIC)
    }

    pub fn folders_in(self, path: &str) -> Vec<String> {
        self.list(path, true)
    }

    pub fn files_in(self, path: &str) -> Vec<String> {
        self.list(path, false)
    }

    fn list(self, path: &str, folders: bool) -> Vec<String> {
        const MOST_ENTRIES: usize = 65_536;
        let list = |path: &str| {
            let entries = fs::read_dir(path).into_iter().flatten().flatten().take(MOST_ENTRIES);
            let wanted = entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir() == folders));
            wanted.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
        };
        let mut names: Vec<String> = self.with_path(path, list).unwrap_or_default();
        names.sort();
        names
    }
}
