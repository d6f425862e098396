//! The node itself is short of something: CPU, I/O, memory, disk space, descriptors or pids.

use super::chain::{limit_words, raise_limit};
use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::model::answer::{Culprit, Link};
use crate::model::cause::{Cause, StepName};
use crate::model::diagnosis::Basis;
use crate::model::messages::Meaning;
use crate::model::node::{Disk, DiskTrouble, Pressure, Shortage};

/// An error says that a write failed, or containerd has not recorded an exit, and a disk shows why.
pub fn disk_unwritable(case: &Case) -> Option<Diagnosis> {
    let disks = &case.state.full_disks;
    let quotes = case.quotes();
    let error =
        quotes.iter().map(|quote| &quote.text).find(|text| Meaning::CannotWrite.is_in(text));
    if error.is_none() && !case.is_unrecorded() {
        return None;
    }
    let is_named = |disk: &&Disk| error.is_some_and(|text| text.contains(&disk.folder));
    // The node lists containerd's root first, which is where it records an exit.
    let disk = disks.iter().find(is_named).or(disks.first())?;
    let effect = if case.is_unrecorded() {
        format!("containerd cannot record the exit of {}", case.title())
    } else {
        format!("The {} step of {} cannot write", case.step, case.title())
    };
    let diagnosis = unwritable(disk, &effect, " The next retry then goes on, within 5 minutes.");
    Some(diagnosis.with(disks.iter().map(describe_disk)))
}

/// `effect` begins the summary, and `afterwards` ends the advice.
pub fn unwritable(disk: &Disk, effect: &str, afterwards: &str) -> Diagnosis {
    let Disk { folder, mount, trouble } = disk;
    let (state, advice) = match trouble {
        DiskTrouble::Full => (
            "is full",
            format!(
                "Free some space on {mount}. To see what takes it: `du -xh --max-depth=2 {} | sort -h | tail`.",
                quoted(mount)
            ),
        ),
        DiskTrouble::NoInodes => ("is out of inodes", format!("Delete some files on {mount}.")),
        DiskTrouble::ReadOnly => (
            "is read-only",
            format!(
                "Read the kernel's log for errors of {mount}, and repair it before it is made writable."
            ),
        ),
    };
    let summary = format!("{effect}: the file system of {folder} {state}.");
    Diagnosis::new(Cause::DiskUnwritable, summary, advice + afterwards)
        .proven(Culprit::mount(mount, folder))
}

pub fn describe_disk(Disk { folder, mount, trouble }: &Disk) -> String {
    let trouble = match trouble {
        DiskTrouble::Full => "has no free space",
        DiskTrouble::NoInodes => "has no free inode",
        DiskTrouble::ReadOnly => "is read-only",
    };
    format!("{folder} is on {mount}, which {trouble}")
}

/// The shim or the daemon whose move it is may open no more files, or start no more processes.
pub fn limit_reached(case: &Case) -> Option<Diagnosis> {
    let state = case.state;
    let owners = match case.step {
        StepName::Signal | StepName::Report | StepName::Delete | StepName::Network => {
            [case.shim.map(|shim| &shim.process), state.daemon.as_ref()]
        }
        _ => [state.kubelet.as_ref(), None],
    };
    let error_says_so = case.quotes().iter().any(|quote| Meaning::AtLimit.is_in(&quote.text));
    let mut tasks = owners.into_iter().flatten().filter_map(|owner| state.waits.task(owner.pid));
    let (task, limit) = tasks.find_map(|task| Some((task, task.limit.as_ref()?)))?;
    let has_other_trouble = case.slow_worker().is_some() || case.has_own_error();
    if !error_says_so && (!limit.is_used_up() || has_other_trouble) {
        return None;
    }
    let summary = format!(
        "{task} {}, so the {} step of {} fails.",
        limit_words(limit),
        case.step,
        case.title()
    );
    let mut diagnosis = Diagnosis::new(Cause::LimitReached, summary, "");
    diagnosis.chain =
        vec![Link { state: Some("at-limit".into()), ..Link::of(&task.name, task.pid) }];
    Some(
        raise_limit(diagnosis.proven(Culprit::process(&task.name, task.pid)), task, limit)
            .with(case.error_evidence()),
    )
}

/// On a starved node every step is late, and every shim and daemon looks as if it did nothing. So
/// only a finding that slowness cannot produce keeps its cause.
pub fn starved(case: &Case, found: &Diagnosis) -> Option<Diagnosis> {
    let (pressure, shortage) = case.pressure.and_then(|it| Some((it, it.shortage()?)))?;
    let last_state = found.chain.last().and_then(|link| link.state.as_deref());
    let wants_to_run = matches!(last_state, Some("busy" | "starved"));
    let is_held = matches!(last_state, Some("stopped" | "frozen" | "at-limit" | "throttled"));
    if case.has_own_error() || is_held || (found.basis == Basis::Proof && !wants_to_run) {
        return None;
    }
    if !wants_to_run && !case.state.unreadable && !pressure.has_backlog() {
        return None;
    }
    let (name, words, advice) = match shortage {
        Shortage::Cpu => (
            "cpu",
            "CPU",
            "Take load off the node, stop fewer pods at once, and reserve CPU for the runtime and the kubelet.",
        ),
        Shortage::Io => {
            ("io", "I/O", "Slow down the heaviest writers, or give the runtime a disk of its own.")
        }
        Shortage::Memory => (
            "memory",
            "memory",
            "Take load off the node, and reserve memory for the runtime and the kubelet.",
        ),
    };
    let mut diagnosis = Diagnosis::new(
        Cause::NodeStarved,
        format!("The node is starved of {words}, so teardowns on it are slow."),
        format!("Wait, as nothing shows a fault of this pod's own. {advice}"),
    );
    diagnosis.chain.clone_from(&found.chain);
    let otherwise = format!(
        "if the step stays late once the node has recovered, the likely cause is {}",
        found.cause
    );
    let diagnosis = diagnosis
        .with(describe_pressure(pressure))
        .with((found.cause != Cause::Unknown).then_some(otherwise));
    Some(diagnosis.proven_if(wants_to_run && shortage == Shortage::Cpu, Culprit::node(name)))
}

fn describe_pressure(Pressure { cpu, io, memory, runnable, cpus, .. }: Pressure) -> Vec<String> {
    let mut lines = vec![format!("{runnable} threads want to run on {cpus} CPUs")];
    for (percent, what) in [(cpu, "a CPU"), (io, "I/O"), (memory, "memory")] {
        if let Some(percent @ 1..) = percent {
            lines.push(format!("the runtime's processes wait for {what} {percent}% of the time"));
        }
    }
    lines
}
