//! What keeps a dead container, or a pod's cgroup, from being removed.

use std::collections::BTreeSet;

use super::case::describe_thread;
use super::shell::{all_quoted, quoted};
use super::{Case, Diagnosis};
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::evidence::{Cgroup, Holder, Mount};
use crate::model::kernel_functions::Activity;
use crate::model::messages::Meaning;
use crate::model::names;
use crate::model::observation::{Method, Verb};

pub fn threaded_cgroup(case: &Case) -> Option<Diagnosis> {
    let cgroup = case.present.and_then(|present| present.cgroup.as_ref());
    let found = cgroup.and_then(|cgroup| cgroup.threaded_children.last()).map(String::as_str);
    let path = match case.error_text() {
        Some(error) => {
            let (before, _) = Meaning::ThreadedCgroup.split(error)?;
            let named = before.rsplit_once("read ").map_or(before, |(_, path)| path);
            found.unwrap_or(named)
        }
        // With no attempt missed there would be an error, and a runtime that hangs is another fault.
        None if case.coverage.is_whole() || case.slow_worker().is_some() => return None,
        // A runtime that copes with the child would have removed it.
        None => found?,
    };
    let to_remove = match cgroup {
        Some(cgroup) if !cgroup.children.is_empty() => all_quoted(&cgroup.children),
        _ => quoted(path),
    };
    let mut diagnosis = unreadable_cgroup(case.runtime(), path)
        .fixed_by("To free this pod now", format!("rmdir {to_remove}"));
    diagnosis.evidence.extend(case.error_evidence());
    if cgroup.is_some_and(|cgroup| cgroup.processes.is_empty()) {
        diagnosis.evidence.push(format!("no process is left in {}", case.title()));
    }
    Some(diagnosis)
}

pub fn unreadable_cgroup(runtime: &str, path: &str) -> Diagnosis {
    let summary =
        format!("{runtime} cannot read {path}/cgroup.procs: it is a threaded cgroup (EOPNOTSUPP).");
    Diagnosis::new(Cause::ThreadedCgroup, summary, "Upgrade runc to 1.2 or later.")
        .proven(Culprit::cgroup(path))
}

pub fn rootfs_busy(case: &Case) -> Option<Diagnosis> {
    let present = case.present?;
    let rootfs = present.rootfs.as_ref()?;
    let error_says_so = case.error_text().is_some_and(|error| Meaning::RootfsBusy.is_in(error));
    // The runtime removes the cgroup before the shim unmounts, so until then a holder is innocent.
    let is_in_the_way = present.cgroup.is_none() && rootfs.is_held();
    if !error_says_so && !is_in_the_way {
        return None;
    }
    let diagnosis =
        busy_mount(Cause::RootfsBusy, &format!("The rootfs of {}", case.title()), rootfs);
    Some(diagnosis.with(case.error_evidence()))
}

pub fn busy_mount(cause: Cause, what: &str, mount: &Mount) -> Diagnosis {
    let finding = |reason: &str| {
        Diagnosis::new(cause, format!("{what} cannot be unmounted (EBUSY): {reason}."), "")
    };
    let diagnosis = match (mount.holders.first(), mount.submounts.last()) {
        (Some(holder), _) => end_holders(finding(&format!("it is held by {holder}")), &mount.holders),
        (None, Some(inner)) => finding(&format!("{inner} is mounted inside it"))
            .proven(Culprit::mount(names::file_name(inner), inner))
            .fixed_by("Unmount that", format!("umount {}", quoted(inner))),
        (None, None) => finding("no process that holds it was found").advising(format!(
            "Look for a holder in the kernel, such as a loop device: `losetup --list | grep -F {}`.",
            quoted(&mount.path)
        )),
    };
    diagnosis.with([still_mounted(mount)]).with(held_by(&mount.holders))
}

pub fn still_mounted(mount: &Mount) -> String {
    format!("{} ({}) is still mounted", mount.path, mount.filesystem)
}

pub fn held_by(holders: &[Holder]) -> impl Iterator<Item = String> {
    holders.iter().map(|holder| format!("held by {holder}"))
}

/// A holder that is a part of the runtime may only be at work on the teardown.
fn end_holders(diagnosis: Diagnosis, holders: &[Holder]) -> Diagnosis {
    let Some(first) = holders.first() else { return diagnosis };
    let pids: Vec<String> = holders.iter().map(|holder| holder.pid.to_string()).collect();
    let names: BTreeSet<&str> = holders.iter().map(|holder| holder.name.as_str()).collect();
    let is_proven = holders.iter().all(|holder| !holder.is_of_the_runtime);
    let diagnosis = if is_proven {
        diagnosis
    } else {
        diagnosis.advising("A holder is a part of the runtime or the kubelet, so do not end it. If it does not let go, read its log.")
    };
    let signal = if holders.iter().any(|holder| holder.needs_sigkill) { "-KILL " } else { "" };
    diagnosis.proven_if(is_proven, Culprit::process(&first.name, first.pid)).forced_by(
        "Have the holder let go, or end it if that is safe",
        format!("kill {signal}{}", pids.join(" ")),
        &format!("the work of {}", Vec::from_iter(names).join(" and ")),
    )
}

pub fn rootfs_sync_slow(case: &Case) -> Option<Diagnosis> {
    let shim = &case.shim?.process;
    let thread = shim.threads.iter().find(|thread| thread.does(Activity::Unmounts))?;
    let diagnosis = Diagnosis::new(
        Cause::RootfsSyncSlow,
        format!(
            "The shim {shim} is unmounting the rootfs of {}, and waits for all dirty data on the disk behind it to be written.",
            case.title()
        ),
        "Wait: it ends when the writeback does. Lower the load on the disk that holds the snapshots. To follow it: grep -E 'Dirty|Writeback' /proc/meminfo",
    );
    // An unmount passes through these functions in any case, so only writeback shows the disk.
    let is_syncing = thread.stack.iter().any(|function| function.contains("sync"));
    let diagnosis = match case.present.and_then(|present| present.rootfs.as_ref()) {
        Some(rootfs) => {
            diagnosis.proven_if(is_syncing, Culprit::mount(&rootfs.source, &rootfs.path))
        }
        None => diagnosis.proven_if(is_syncing, Culprit::node("io")),
    };
    Some(diagnosis.with([describe_thread(shim, thread)]))
}

pub fn container_cgroup_busy(case: &Case) -> Option<Diagnosis> {
    let cgroup = case.present?.cgroup.as_ref()?;
    let has_processes = !cgroup.processes.is_empty();
    let delete_was_refused =
        case.refusal().is_some_and(|(last, _)| last.call.method != Method::Kill);
    let runtime_is_elsewhere = case.worker.is_some_and(|worker| {
        worker.command.as_ref().is_none_or(|command| command.verb != Verb::Delete)
    });
    let is_in_the_way = match case.error_text() {
        Some(error) if Meaning::CgroupInTheWay.is_in(error) => {
            has_processes || !cgroup.children.is_empty()
        }
        // If it is the Kill(all) that fails, the processes are its effect and not the cause.
        Some(_) if !delete_was_refused => false,
        _ => has_processes && !runtime_is_elsewhere,
    };
    if !is_in_the_way {
        return None;
    }
    Some(busy_cgroup(cgroup).with(case.error_evidence()))
}

pub fn pod_cgroup_busy(case: &Case) -> Option<Diagnosis> {
    let cgroup = case.state.cgroup.as_ref()?;
    let has_foreign_child = cgroup.children.iter().any(|child| !names::is_left_by_crio(child));
    if cgroup.processes.is_empty() && !has_foreign_child {
        return None;
    }
    Some(busy_cgroup(cgroup))
}

fn busy_cgroup(cgroup: &Cgroup) -> Diagnosis {
    let Cgroup { path, processes, children, .. } = cgroup;
    let names: Vec<String> = processes.iter().map(ToString::to_string).collect();
    let pids: Vec<String> = processes.iter().map(|process| process.pid.to_string()).collect();
    let finding = |left: String| {
        Diagnosis::new(
            Cause::CgroupBusy,
            format!("The cgroup {path} cannot be removed: it still holds {left}."),
            "",
        )
    };
    let diagnosis = match processes.first() {
        // The runtime or the kubelet removes an empty child by itself, once it comes to that.
        None => finding(format!("the child cgroup {}", children.join(", ")))
            .suspecting(Culprit::cgroup(children.first().unwrap_or(path)))
            .fixed_by("Remove the empty children", format!("rmdir {}", all_quoted(children))),
        Some(first) => finding(names.join(", ")).proven_if(!first.dying, first.into()).forced_by(
            "Move what is left to another cgroup, or end it if that is safe",
            format!("kill {}", pids.join(" ")),
            &format!("the work of {}", names.join(" and ")),
        ),
    };
    diagnosis
        .with(names.iter().map(|name| format!("{name} is in the cgroup")))
        .with(children.iter().map(|child| format!("child cgroup {child}")))
}

pub fn stdio_held_open(case: &Case) -> Option<Diagnosis> {
    let holders = &case.present?.stdio_holders;
    let holder = holders.first()?;
    // A Kill(all) comes before any waiting for the output, so if that fails it is the cause.
    if case.refusal().is_some_and(|(last, _)| last.call.all) {
        return None;
    }
    let diagnosis = Diagnosis::new(
        Cause::StdioHeldOpen,
        format!(
            "Delete waits for the output of {} to end, but its pipe is held open by {holder}.",
            case.title()
        ),
        "",
    );
    Some(end_holders(diagnosis, holders).with(held_by(holders)).with(case.error_evidence()))
}

/// Each Delete fails with an error of its own, and nothing on the node shows why.
pub fn refused(case: &Case) -> Option<Diagnosis> {
    let error = case.error_text().filter(|_| case.has_own_error())?;
    let line = error.lines().next().unwrap_or_default();
    let diagnosis = Diagnosis::new(
        Cause::RuntimeDeleteError,
        format!("The shim cannot delete {}: {line}", case.title()),
        "Mend what the error names. containerd tries again within 5 minutes.",
    );
    Some(diagnosis.with(case.error_evidence()).with(case.runtime_evidence()))
}
