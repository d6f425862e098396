//! Processes that cannot die.

use super::case::{describe_thread, describe_threads};
use super::chain::Chain;
use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::model::answer::Culprit;
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::{Process, Thread};
use crate::model::kernel_functions::{self, Activity};
use crate::model::waits::WaitKind;

/// A tracer hears of a death before the parent does, and the exit goes no further until it has listened.
pub fn debugger(case: &Case) -> Option<Diagnosis> {
    let members = case.present?.cgroup.iter().flat_map(|cgroup| &cgroup.processes);
    let zombies = case.present?.foreign_zombies.iter().map(|zombie| &zombie.process);
    let is_dying = |process: &&Process| process.dying || case.step != StepName::Signal;
    let mut processes = case.init().into_iter().chain(members).chain(zombies).filter(is_dying);
    let traced = processes.find(|process| {
        case.state.waits.task(process.pid).is_some_and(|it| it.tracer().is_some())
    })?;
    let chain = case.chain_from(traced.pid)?;
    let summary =
        format!("{traced} in {} cannot finish its exit: it {}.", case.title(), chain.story());
    Some(chain.diagnosis(Cause::DebuggerAttached, summary, Vec::new()))
}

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
        "",
    )
    .proven(Culprit::cgroup(frozen))
    .fixed_by("Find out who froze it (a checkpoint, a backup, a pause), then thaw it", thaw.join("; "));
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

    let state = if thread.kill_pending { "has SIGKILL pending" } else { "is exiting" };
    let lead = format!(
        "Thread {} ({}) of {process} in {} {state}, but stays in the kernel",
        thread.tid,
        thread.name,
        case.title()
    );
    let mut diagnosis = held_in_kernel(process, thread, case.chain_from(process.pid), &lead);
    if let Some(worker) = case.worker {
        diagnosis.evidence.extend(case.describe_helper(worker));
    }
    Some(diagnosis)
}

/// A finding whose summary is `lead`, and then what the thread waits for.
pub fn held_in_kernel(
    process: &Process,
    thread: &Thread,
    chain: Option<Chain>,
    lead: &str,
) -> Diagnosis {
    let is_in_kernel = |kind| {
        !matches!(kind, WaitKind::Child | WaitKind::Pipe | WaitKind::UnixSocket | WaitKind::Tcp)
    };
    let chain =
        chain.filter(|chain| chain.hops()[0].wait.is_some_and(|wait| is_in_kernel(wait.kind)));
    let mut diagnosis = match &chain {
        Some(chain) => chain.diagnosis(
            Cause::UninterruptibleTask,
            format!("{lead}: it {}.", chain.story()),
            Vec::new(),
        ),
        None => {
            let place = thread.file.as_deref().or(kernel_functions::subsystem(&thread.stack));
            let within = place.map_or(String::new(), |place| format!(", on {place}"));
            let behind = place.unwrap_or("the device or the server that the stack shows");
            let advice = format!("No signal will move it. Restore what is behind {behind}.");
            Diagnosis::new(Cause::UninterruptibleTask, format!("{lead}{within}."), advice)
        }
    };
    if thread.does(Activity::WaitsForThaw) {
        diagnosis = diagnosis.advising(
            "The file system is frozen: thaw it with `fsfreeze --unfreeze` on its mount point.",
        );
        if let Some(mount) = chain.and_then(|chain| chain.last().wait?.mount.as_ref()) {
            let run = format!("fsfreeze --unfreeze {}", quoted(&mount.path));
            diagnosis = diagnosis
                .advising("")
                .fixed_by("The file system is frozen. Find out who froze it, then thaw it", run);
        }
    }
    diagnosis.with([describe_thread(process, thread)])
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
    let diagnosis = Diagnosis::new(
        Cause::UnreapedZombie,
        format!(
            "{init} in {} cannot finish its exit until the zombie {child} is reaped by {parent}, which is outside the container.",
            case.title()
        ),
        "",
    )
    .proven(parent.into());
    let diagnosis = if parent.stopped {
        diagnosis.fixed_by(
            format!("Resume {parent}, which is stopped"),
            format!("kill -CONT {}", parent.pid),
        )
    } else {
        let lead = format!("End {parent}, if nothing else needs it");
        diagnosis.forced_by(lead, format!("kill {}", parent.pid), &format!("the work of {parent}"))
    };
    Some(diagnosis.with(describe_threads(init)))
}
