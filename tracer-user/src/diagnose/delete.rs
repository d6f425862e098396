//! What keeps a dead container, or a pod's cgroup, from being removed.

use super::case::describe_thread;
use super::{Case, Diagnosis, all_quoted, quoted};
use crate::model::cause::{Cause, StepName::*};
use crate::model::evidence::{Holder, Mount};
use crate::model::observation::{Method, Verb};
use crate::node::crio;

pub fn threaded_cgroup(case: &Case) -> Option<Diagnosis> {
    case.at(&[Delete])?;
    let cgroup = case.present.and_then(|present| present.cgroup.as_ref());
    let threaded = cgroup.and_then(|cgroup| cgroup.threaded_children.last());
    let path = match case.error_text() {
        Some(error) => {
            let (before, _) = error.split_once("/cgroup.procs: operation not supported")?;
            threaded.map_or(
                before.rsplit_once("read ").map_or(before, |(_, path)| path),
                String::as_str,
            )
        }
        // No attempt was seen. A runtime that copes with the child would have removed it.
        None => threaded.filter(|_| {
            !case.events_complete
                && case.worker.is_none_or(|worker| !case.has_waited(worker.started))
        })?,
    };
    let children = cgroup
        .map(|cgroup| all_quoted(&cgroup.children))
        .filter(|children| !children.is_empty())
        .unwrap_or_else(|| quoted(path));
    let is_empty = cgroup.is_some_and(|cgroup| cgroup.processes.is_empty());
    let diagnosis = Diagnosis::new(
        Cause::ThreadedCgroup,
        format!(
            "{} cannot read {path}/cgroup.procs: it is a threaded cgroup (EOPNOTSUPP).",
            case.runtime()
        ),
        format!("Upgrade runc to 1.2 or later. To free this pod now: rmdir {children}"),
    );
    Some(
        diagnosis
            .with(case.error_evidence())
            .with(is_empty.then(|| format!("no process is left in {}", case.title()))),
    )
}

pub fn rootfs_busy(case: &Case) -> Option<Diagnosis> {
    case.at(&[Delete])?;
    let rootfs = case.present?.rootfs.as_ref()?;
    let says_so =
        case.error_text().is_some_and(|error| error.contains("rootfs") && error.contains("busy"));
    // The runtime removes the cgroup before the shim unmounts, so until then a holder is innocent.
    let is_next = case.present?.cgroup.is_none()
        && !(rootfs.holders.is_empty() && rootfs.submounts.is_empty());
    (says_so || is_next).then_some(())?;
    Some(
        busy_mount(Cause::RootfsBusy, &format!("The rootfs of {}", case.title()), rootfs)
            .with(case.error_evidence()),
    )
}

pub fn busy_mount(cause: Cause, what: &str, mount: &Mount) -> Diagnosis {
    let (culprit, remedy) = match (mount.holders.first(), mount.submounts.last()) {
        (Some(holder), _) => (format!("it is held by {holder}"), end_holders(&mount.holders)),
        (None, Some(inner)) => (
            format!("{inner} is mounted inside it"),
            format!("Unmount that: umount {}", quoted(inner)),
        ),
        (None, None) => (
            "no process that holds it was found".into(),
            format!(
                "Look for a holder in the kernel, such as a loop device: losetup --list | grep -F {}",
                quoted(&mount.path)
            ),
        ),
    };
    let diagnosis =
        Diagnosis::new(cause, format!("{what} cannot be unmounted (EBUSY): {culprit}."), remedy);
    let mounted = format!("{} ({}) is still mounted", mount.path, mount.filesystem);
    diagnosis.with([mounted]).with(mount.holders.iter().map(|holder| format!("held by {holder}")))
}

fn end_holders(holders: &[Holder]) -> String {
    let pids: Vec<String> = holders.iter().map(|holder| holder.pid.to_string()).collect();
    format!("Have the holder let go, or end it if that is safe: kill {}", pids.join(" "))
}

pub fn rootfs_sync_slow(case: &Case) -> Option<Diagnosis> {
    case.at(&[Report, Delete])?;
    let shim = &case.shim?.process;
    let is_unmounting = |frame| {
        ["cleanup_mnt", "deactivate_locked_super", "generic_shutdown_super", "ovl_sync_fs"]
            .contains(&frame)
    };
    let thread = shim
        .threads
        .iter()
        .find(|thread| thread.stack.iter().map(String::as_str).any(is_unmounting))?;
    let diagnosis = Diagnosis::new(
        Cause::RootfsSyncSlow,
        format!("The shim {shim} is unmounting the rootfs of {}, and waits for all dirty data on the disk behind it to be written.", case.title()),
        "Wait: it ends when the writeback does. Lower the load on the disk that holds the snapshots. To follow it: grep -E 'Dirty|Writeback' /proc/meminfo".into(),
    );
    Some(diagnosis.with([describe_thread(shim, thread)]))
}

pub fn cgroup_busy(case: &Case) -> Option<Diagnosis> {
    let cgroup = match case.step {
        PodCgroup => case.state.cgroup.as_ref()?,
        Delete => case.present?.cgroup.as_ref()?,
        _ => return None,
    };
    let is_about_it = |error: &str| {
        error.contains("busy") || error.contains("remove paths") || error.contains("cgroup")
    };
    let runtime_tries = case
        .worker
        .and_then(|worker| worker.command.as_ref())
        .is_some_and(|command| command.verb == Verb::Delete);
    let blamed = match (case.step, case.error_text()) {
        (PodCgroup, _) => {
            !(cgroup.processes.is_empty()
                && cgroup.children.iter().all(|child| crio::is_own_cgroup(child)))
        }
        (_, Some(error)) if is_about_it(error) => {
            !(cgroup.processes.is_empty() && cgroup.children.is_empty())
        }
        // If it is the Kill(all) that fails, the processes are its effect.
        (_, Some(_))
            if case.refusal().is_none_or(|(exchange, _)| exchange.call.method == Method::Kill) =>
        {
            false
        }
        _ => !cgroup.processes.is_empty() && (runtime_tries || case.worker.is_none()),
    };
    blamed.then_some(())?;

    let names: Vec<String> = cgroup.processes.iter().map(ToString::to_string).collect();
    let pids: Vec<String> =
        cgroup.processes.iter().map(|process| process.pid.to_string()).collect();
    let (left, remedy) = match pids.is_empty() {
        false => (
            names.join(", "),
            format!(
                "Move what is left to another cgroup, or end it if that is safe: kill {}",
                pids.join(" ")
            ),
        ),
        true => (
            format!("the child cgroup {}", cgroup.children.join(", ")),
            format!("Remove the empty children: rmdir {}", all_quoted(&cgroup.children)),
        ),
    };
    let diagnosis = Diagnosis::new(
        Cause::CgroupBusy,
        format!("The cgroup {} cannot be removed: it still holds {left}.", cgroup.path),
        remedy,
    );
    let members = names.iter().map(|name| format!("{name} is in the cgroup"));
    Some(
        diagnosis
            .with(members)
            .with(cgroup.children.iter().map(|child| format!("child cgroup {child}")))
            .with(case.error_evidence()),
    )
}

pub fn stdio_held_open(case: &Case) -> Option<Diagnosis> {
    case.at(&[Delete])?;
    let holders = &case.present?.stdio_holders;
    let holder = holders.first()?;
    // A refused Kill(all) comes before any waiting for the output.
    case.refusal().is_none_or(|(exchange, _)| !exchange.call.all).then_some(())?;
    let diagnosis = Diagnosis::new(
        Cause::StdioHeldOpen,
        format!(
            "Delete waits for the output of {} to end, but its pipe is held open by {holder}.",
            case.title()
        ),
        end_holders(holders),
    );
    Some(
        diagnosis
            .with(holders.iter().map(|holder| format!("held by {holder}")))
            .with(case.error_evidence()),
    )
}
