//! Describes a process for the evidence: which threads are held up, and in what.

use super::mounts::Mounts;
use super::procfs::{self, DescriptorInfo, Status};
use crate::clock;
use termtrace_core::model::evidence::{Helper, Process, Thread};
use termtrace_core::model::{Pid, names};

/// Every thread's state is read; this many are kept, with their stacks.
const MOST_THREADS: usize = 4;

/// From the first thread alone.
pub fn outline(status: &Status) -> Process {
    Process {
        pid: status.pid,
        name: status.name.clone(),
        threads: Vec::new(),
        zombie: status.is_zombie(),
        stopped: status.is_stopped(),
        dying: status.kill_pending
            || status.is_zombie()
            || (!status.has_memory && !status.has_exited()),
    }
}

/// Looks at every thread: the one that blocks an exit is seldom the first.
pub fn describe(status: &Status) -> Process {
    let threads =
        procfs::numbers_in(&format!("/proc/{}/task", status.pid)).filter_map(Status::read);
    let mut living: Vec<Status> = threads.filter(|thread| !thread.has_exited()).collect();
    let mut process = outline(status);
    process.dying |=
        !living.is_empty() && living.iter().all(|thread| thread.kill_pending || !thread.has_memory);
    living.retain(|thread| thread.state == 'D' || (process.dying && !thread.is_stopped()));
    living.sort_by_key(|thread| thread.state != 'D');
    process.threads = living.iter().take(MOST_THREADS).map(thread).collect();
    process
}

/// [`describe`], unless the first thread shows that nothing is amiss.
pub fn describe_if_dying(status: &Status) -> Process {
    if status.kill_pending || !status.has_memory { describe(status) } else { outline(status) }
}

pub fn thread(status: &Status) -> Thread {
    Thread {
        tid: status.pid,
        name: status.name.clone(),
        state: status.state,
        kill_pending: status.kill_pending,
        exiting: !status.has_memory,
        stack: procfs::kernel_stack(status.pid),
        file: (status.state == 'D').then(|| filesystem_in_use(status.pid)).flatten(),
    }
}

/// The mount behind the first argument of the thread's system call, if that is a descriptor.
fn filesystem_in_use(tid: Pid) -> Option<String> {
    let call = procfs::risky_text(tid, "syscall")?;
    let descriptor = u32::from_str_radix(call.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()?;
    let id = DescriptorInfo::read(tid, descriptor)?.mount_id()?;
    let mounts = Mounts::of(tid)?;
    let mount = mounts.all().find(|mount| mount.id == id)?;
    Some(format!("{} on {}, mounted at {}", mount.filesystem, mount.source, mount.path))
}

pub fn helper(status: &Status) -> Helper {
    Helper {
        process: describe(status),
        started: procfs::started(status.pid).unwrap_or_else(clock::now),
        command: procfs::risky_text(status.pid, "cmdline")
            .and_then(|arguments| names::runtime_command(&arguments)),
        ..Helper::default()
    }
}
