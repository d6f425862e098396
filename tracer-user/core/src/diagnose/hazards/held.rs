//! Processes that cannot act now: a daemon or a shim that is stopped, and a task that is blocked.

use super::{Hazard, Prospect};
use crate::diagnose::chain::Chain;
use crate::diagnose::tasks::held_in_kernel;
use crate::model::answer::Culprit;
use crate::model::cause::{Cause, Expect};
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::evidence::Process;
use crate::model::kernel_functions::Activity;
use crate::model::outlook::ContainerOutlook;
use crate::model::waits::Condition;

pub fn daemons(pod: &Prospect) -> Vec<Hazard> {
    let outlook = pod.outlook;
    let shims = outlook.held_shims.iter().map(|pid| (*pid, Cause::ShimUnresponsive));
    let daemons = outlook.held_daemons.iter().map(|pid| (*pid, Cause::DaemonStalled));
    let judge = |(pid, cause)| pod.follow(pid, |chain| held_daemon(&chain, cause));
    let mut found: Vec<Diagnosis> = shims.chain(daemons).filter_map(judge).collect();
    if outlook.has_no_daemon {
        let name = if outlook.is_under_crio { "crio" } else { "containerd" };
        let summary = format!("{name} is not running, so no container can be stopped.");
        let advice = "Find out why it stopped, and start it.";
        let diagnosis = Diagnosis::new(Cause::DaemonStalled, summary, advice);
        found.push(diagnosis.proven(Culprit::absent_process(name)));
    }
    found.into_iter().map(Hazard::stuck).collect()
}

fn held_daemon(chain: &Chain, cause: Cause) -> Option<Diagnosis> {
    let task = chain.hops()[0].task;
    if !matches!(task.condition, Condition::Stopped | Condition::Frozen(_)) {
        return None;
    }
    let cause = if task.tracer().is_some() { Cause::DebuggerAttached } else { cause };
    let summary = format!("A teardown needs {task}, which {}.", chain.story());
    Some(chain.diagnosis(cause, summary, Vec::new()))
}

/// The worst that follows from any of a container's processes.
pub fn process(pod: &Prospect, container: &ContainerOutlook) -> Option<Hazard> {
    let judge = |process: &Process| {
        pod.follow(process.pid, |chain| held_process(container, process, chain))
    };
    container.held_processes.iter().filter_map(judge).min_by_key(|hazard| hazard.expect)
}

fn held_process(container: &ContainerOutlook, process: &Process, chain: Chain) -> Option<Hazard> {
    let (task, title) = (chain.hops()[0].task, container.title());
    let finding = |cause, effect: &str| {
        let summary = format!("In {title}, {task} {}, so {effect}.", chain.story());
        chain.diagnosis(cause, summary, Vec::new())
    };
    let is_first = container.first_process.as_ref().is_some_and(|first| first.pid == task.pid);
    match &task.condition {
        // A runtime thaws the container's own cgroup for its SIGKILL, but none above that.
        Condition::Frozen(files)
            if let Some(cgroup) = files.iter().find_map(|it| it.strip_suffix("/freezer.state")) =>
        {
            let diagnosis = finding(Cause::FrozenCgroup, "not even SIGKILL would move it");
            Some(Hazard::stuck(diagnosis.suspecting(Culprit::cgroup(cgroup))))
        }
        Condition::Frozen(_) if is_first => {
            let diagnosis = finding(Cause::FrozenCgroup, "it cannot take its stop signal");
            Some(Hazard::new(Expect::Forced, diagnosis))
        }
        // A debugger whose user is at work on it lets the exit through.
        Condition::Stopped if task.tracer().is_some() => {
            let diagnosis = finding(Cause::DebuggerAttached, "its exit would wait for that");
            Some(Hazard::stuck(diagnosis.resting_on(Basis::Symptom)))
        }
        Condition::Stopped if is_first => {
            let diagnosis = finding(Cause::StopSignalUnhandled, "it cannot take its stop signal");
            Some(Hazard::new(Expect::Forced, diagnosis))
        }
        Condition::Frozen(_) | Condition::Stopped => None,
        _ => blocked(&title, process, chain),
    }
}

/// Some of these waits end on SIGKILL, and nothing shows which. That for a thaw never does.
fn blocked(title: &str, process: &Process, chain: Chain) -> Option<Hazard> {
    let mut threads = process.threads.iter();
    // The parent of a vfork sleeps as deeply, and any signal ends it.
    let thread = threads.find(|thread| !thread.does(Activity::WaitsForExec))?;
    let lead = format!(
        "Thread {} ({}) of {process} in {title} is already blocked in the kernel",
        thread.tid, thread.name
    );
    let diagnosis = held_in_kernel(process, thread, Some(chain), &lead);
    if thread.does(Activity::WaitsForThaw) {
        return Some(Hazard::stuck(diagnosis));
    }
    Some(Hazard::stuck(diagnosis.resting_on(Basis::Symptom)))
}
