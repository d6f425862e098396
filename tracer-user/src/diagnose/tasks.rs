//! Processes that cannot die.

use super::case::describe_thread;
use super::{Case, Diagnosis, quoted};
use crate::model::cause::{Cause, StepName::*};
use crate::model::evidence::{Process, Thread};

const ZAP: &str = "zap_pid_ns_processes";

pub fn frozen_cgroup(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal, Exit, Delete])?;
    let present = case.present?;
    let frozen = present.frozen.first()?;
    let held = case.init().or_else(|| present.cgroup.as_ref()?.processes.first())?;
    let thaw: Vec<String> = present
        .frozen
        .iter()
        .map(|path| format!("echo THAWED > {}", quoted(&format!("{path}/freezer.state"))))
        .collect();
    let diagnosis = Diagnosis::new(
        Cause::FrozenCgroup,
        format!(
            "The freezer cgroup {frozen} is FROZEN, so {held} in {} cannot act on a signal, not even SIGKILL.",
            case.title()
        ),
        format!(
            "Find out who froze it (a checkpoint, a backup, a pause), then thaw it: {}",
            thaw.join("; ")
        ),
    );
    Some(
        diagnosis
            .with(present.frozen.iter().map(|path| format!("{path}/freezer.state is FROZEN")))
            .with(case.error_evidence()),
    )
}

pub fn uninterruptible_task(case: &Case) -> Option<Diagnosis> {
    case.at(&[Signal, Exit, Delete, PodCgroup])?;
    let cgroup = case.present.map_or(case.state.cgroup.as_ref(), |present| present.cgroup.as_ref());
    let processes =
        case.init().into_iter().chain(cgroup.into_iter().flat_map(|cgroup| &cgroup.processes));
    let (process, thread) = processes
        .filter(|process| process.dying)
        .find_map(|process| Some((process, blocked_thread(process)?)))?;
    let place = thread.file.clone().or_else(|| subsystem(thread).map(Into::into));
    let within = place.as_ref().map_or(String::new(), |place| format!(", on {place}"));
    let state = if thread.kill_pending { "has SIGKILL pending" } else { "is exiting" };
    let remedy = match (thread.is_in("percpu_rwsem_wait") || thread.is_in("sb_start"), place) {
        (true, _) => {
            "The file system is frozen: thaw it with `fsfreeze --unfreeze` on its mount point."
                .into()
        }
        (false, Some(place)) => format!("Restore what is behind {place}."),
        (false, None) => "Restore the device or the server that the stack shows.".into(),
    };
    let diagnosis = Diagnosis::new(
        Cause::UninterruptibleTask,
        format!(
            "Thread {} ({}) of {process} in {} {state}, but stays in the kernel{within}.",
            thread.tid,
            thread.name,
            case.title()
        ),
        format!("{remedy} No signal will move it; failing that, drain and reboot the node."),
    );
    Some(
        diagnosis
            .with([describe_thread(process, thread)])
            .with(case.worker.into_iter().flat_map(|worker| case.describe_helper(worker))),
    )
}

/// A namespace's init that waits for the others to go is not itself the obstacle.
fn blocked_thread(process: &Process) -> Option<&Thread> {
    let waits_for_others = |thread: &Thread| thread.is_in(ZAP) || thread.is_in("do_wait");
    let is_blocked =
        |thread: &&Thread| thread.state == 'D' || (thread.state == 'S' && !thread.stack.is_empty());
    process
        .threads
        .iter()
        .filter(|thread| thread.kill_pending || thread.exiting)
        .filter(is_blocked)
        .find(|thread| !waits_for_others(thread))
}

fn subsystem(thread: &Thread) -> Option<&'static str> {
    const PREFIXES: [(&str, &str); 11] = [
        ("fuse_", "a FUSE file system"),
        ("nfs", "NFS"),
        ("cifs", "CIFS"),
        ("ceph", "Ceph"),
        ("ext4_", "ext4"),
        ("xfs_", "XFS"),
        ("btrfs_", "Btrfs"),
        ("nv", "the NVIDIA or NVMe driver"),
        ("amdgpu", "the amdgpu driver"),
        ("vfio", "VFIO"),
        ("io_schedule", "block I/O"),
    ];
    PREFIXES
        .into_iter()
        .find(|(prefix, _)| thread.stack.iter().any(|frame| frame.starts_with(prefix)))
        .map(|(_, name)| name)
}

pub fn unreaped_zombie(case: &Case) -> Option<Diagnosis> {
    case.at(&[Exit])?;
    let init = case.init()?;
    // An exec's zombie is the shim's to reap, and the shim's rules tell of that.
    let is_shims = |parent: &Process| case.shim.is_some_and(|shim| shim.process.pid == parent.pid);
    let zombie = case.present?.foreign_zombies.iter().find(|zombie| !is_shims(&zombie.parent))?;
    let (child, parent) = (&zombie.process, &zombie.parent);
    let remedy = match parent.stopped {
        true => format!("Resume {parent}, which is stopped: kill -CONT {}", parent.pid),
        false => format!("End {parent}, if nothing else needs it: kill {}", parent.pid),
    };
    let diagnosis = Diagnosis::new(
        Cause::UnreapedZombie,
        format!(
            "{init} in {} cannot finish its exit until the zombie {child} is reaped by {parent}, which is outside the container.",
            case.title()
        ),
        remedy,
    );
    Some(diagnosis.with(init.threads.iter().map(|thread| describe_thread(init, thread))))
}
