//! Processes that cannot die.

use super::case::{describe_thread, describe_threads};
use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::model::cause::Cause;
use crate::model::evidence::{Process, Thread};
use crate::model::kernel_functions::{self, Activity};

pub fn frozen_cgroup(case: &Case) -> Option<Diagnosis> {
    let present = case.present?;
    let frozen = present.frozen.first()?;
    let held = match &present.init {
        Some(init) => init,
        None => present.cgroup.as_ref()?.processes.first()?,
    };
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
    let cgroup = match case.present {
        Some(present) => &present.cgroup,
        None => &case.state.cgroup,
    };
    let members = cgroup.iter().flat_map(|cgroup| &cgroup.processes);
    let mut dying = case.init().into_iter().chain(members).filter(|process| process.dying);
    let (process, thread) = dying.find_map(|process| Some((process, blocked_thread(process)?)))?;

    let place = thread.file.as_deref().or(kernel_functions::subsystem(&thread.stack));
    let within = place.map_or(String::new(), |place| format!(", on {place}"));
    let state = if thread.kill_pending { "has SIGKILL pending" } else { "is exiting" };
    let remedy = if thread.does(Activity::WaitsForThaw) {
        "The file system is frozen: thaw it with `fsfreeze --unfreeze` on its mount point.".into()
    } else if let Some(place) = place {
        format!("Restore what is behind {place}.")
    } else {
        "Restore the device or the server that the stack shows.".into()
    };
    let mut diagnosis = Diagnosis::new(
        Cause::UninterruptibleTask,
        format!(
            "Thread {} ({}) of {process} in {} {state}, but stays in the kernel{within}.",
            thread.tid,
            thread.name,
            case.title()
        ),
        format!("{remedy} No signal will move it; failing that, drain and reboot the node."),
    );
    diagnosis.evidence.push(describe_thread(process, thread));
    if let Some(worker) = case.worker {
        diagnosis.evidence.extend(case.describe_helper(worker));
    }
    Some(diagnosis)
}

/// A thread that should have gone, and sleeps in the kernel. One that only waits for the other
/// processes of its namespace to go is not itself the obstacle.
fn blocked_thread(process: &Process) -> Option<&Thread> {
    process.threads.iter().find(|thread| {
        let should_go = thread.kill_pending || thread.exiting;
        let sleeps = thread.state == 'D' || (thread.state == 'S' && !thread.stack.is_empty());
        should_go && sleeps && !thread.does(Activity::WaitsForChildren)
    })
}

pub fn unreaped_zombie(case: &Case) -> Option<Diagnosis> {
    let init = case.init()?;
    // An exec's zombie is the shim's to reap, and the shim's rules tell of that.
    let shim = case.shim.map(|shim| shim.process.pid);
    let zombie =
        case.present?.foreign_zombies.iter().find(|zombie| Some(zombie.parent.pid) != shim)?;
    let (child, parent) = (&zombie.process, &zombie.parent);
    let remedy = if parent.stopped {
        format!("Resume {parent}, which is stopped: kill -CONT {}", parent.pid)
    } else {
        format!("End {parent}, if nothing else needs it: kill {}", parent.pid)
    };
    let diagnosis = Diagnosis::new(
        Cause::UnreapedZombie,
        format!(
            "{init} in {} cannot finish its exit until the zombie {child} is reaped by {parent}, which is outside the container.",
            case.title()
        ),
        remedy,
    );
    Some(diagnosis.with(describe_threads(init)))
}
