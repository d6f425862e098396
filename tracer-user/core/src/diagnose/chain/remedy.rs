//! What to do about the end of a chain: the advice, and the commands that move it.

use super::{Chain, End, Hop, START_SLACK};
use crate::diagnose::shell::quoted;
use crate::facts::REQUEST_TIMEOUT;
use crate::model::SIGTERM;
use crate::model::diagnosis::Diagnosis;
use crate::model::identity::short;
use crate::model::time::{Nanos, SECOND};
use crate::model::waits::{Condition, Effect, Limit, Manner, Role, Task, Wait, WaitKind};

/// A sleep between these is work that will end by itself. A shorter one is a turn of a loop, and
/// a longer one outlasts the kubelet's patience.
const PASSING_SLEEP: std::ops::RangeInclusive<Nanos> = 3 * SECOND..=REQUEST_TIMEOUT;

impl Chain<'_> {
    pub(super) fn advice(&self) -> String {
        let Hop { task, wait } = self.last();
        if let Some(mount) = self.silent_fuse_server() {
            return format!("Find out why {task}, the server of {}, does not answer.", mount.path);
        }
        match (self.end, wait, &task.condition) {
            (End::Wait, Some(Wait { mount: Some(mount), .. }), _) => {
                format!("Restore {}, which is behind {}.", mount.source, mount.path)
            }
            (End::Wait, Some(wait), _)
                if wait.kind == WaitKind::FileLock && !wait.on.is_empty() =>
            {
                format!("Find the holder of the lock on {} with `lslocks`.", wait.on)
            }
            (End::Wait, Some(wait), _) if !wait.on.is_empty() => {
                format!("Restore what should answer on {}.", wait.on)
            }
            (End::Deadlock, ..) => {
                "These processes wait for each other, so one of them has to be mended.".into()
            }
            (End::AtLimit | End::Debugger, ..) => String::new(),
            (_, _, Condition::Stopped | Condition::Frozen(_) | Condition::Throttled(_)) => {
                String::new()
            }
            (_, _, Condition::DumpingCore) => {
                "Wait for the dump to end, and mend the crash.".into()
            }
            (_, _, Condition::Busy | Condition::Starved) => {
                format!("Let {task} finish, as it is at work.")
            }
            (End::Condition, _, Condition::Asleep(Some(time))) if PASSING_SLEEP.contains(time) => {
                format!(
                    "Wait, as {task} goes on when its timer runs out, and find out why it sleeps."
                )
            }
            _ => format!("Find out why {task} does not go on."),
        }
    }

    pub(super) fn add_commands(&self, diagnosis: Diagnosis) -> Diagnosis {
        let task = self.last().task;
        let is_tracer = self.last_link().is_some_and(|link| link.kind == WaitKind::Tracer);
        let diagnosis = match (self.end, &task.condition, &task.limit) {
            (End::AtLimit, _, Some(limit)) => raise_limit(diagnosis, task, limit),
            (End::Condition, Condition::Stopped, _) => diagnosis.fixed_by(
                format!("Find out who stopped {task}, then resume it"),
                format!("kill -CONT {}", task.pid),
            ),
            (End::Condition, Condition::Frozen(files), _) => {
                let thaw = |file: &String| {
                    let value = if file.ends_with("freezer.state") { "THAWED" } else { "0" };
                    format!("echo {value} > {}", quoted(file))
                };
                let run = files.iter().map(thaw).collect::<Vec<_>>().join("; ");
                diagnosis.fixed_by(
                    "Find out who froze it (a checkpoint, a backup, a pause), then resume it",
                    run,
                )
            }
            (End::Condition, Condition::Throttled(file), _) => {
                let unlimited = if file.ends_with("cpu.max") { "max" } else { "-1" };
                let run = format!("echo {unlimited} > {}", quoted(file));
                diagnosis.fixed_by("Raise its CPU limit, or lift it for now", run)
            }
            _ => diagnosis,
        };
        if is_tracer {
            let lead = format!("Have {task} detach, or end it");
            return end(diagnosis, &lead, &[task], "the debugging session");
        }
        let Some(holders) = self.lasting_holders() else { return diagnosis };
        let holder = holders[0];
        let loses = match &holder.role {
            Role::Workload(id) => format!("the work of {holder}, in container {}", short(id)),
            _ => format!("the work of {holder}"),
        };
        end(
            diagnosis,
            &format!("Have {holder} let go, or end it if that is safe"),
            &holders,
            &loses,
        )
    }

    /// Whether ending the last task would interrupt no progress.
    pub fn ends_at_rest(&self) -> bool {
        // Short turns are how a program works as much as how it idles, so they get their time.
        let has_had_its_time = self.read_at.saturating_sub(self.since) > REQUEST_TIMEOUT;
        match (self.end, &self.last().task.condition) {
            (End::Loop, _) | (End::Condition, Condition::Idle | Condition::Asleep(None)) => true,
            (End::Series, _) | (End::Condition, Condition::Asleep(Some(0))) => has_had_its_time,
            (End::Condition, Condition::Asleep(Some(time))) => !PASSING_SLEEP.contains(time),
            _ => false,
        }
    }

    /// Adds the commands that end every task of the chain.
    pub fn add_ending(&self, diagnosis: Diagnosis, lead: &str, loses: &str) -> Diagnosis {
        let tasks: Vec<&Task> = self.hops.iter().map(|hop| hop.task).collect();
        end(diagnosis, lead, &tasks, loses)
    }

    /// The holder of what is waited for, and the children that it waits for in turn, if ending them
    /// frees that. One that was started for the step would only be started again by the retry.
    fn lasting_holders(&self) -> Option<Vec<&Task>> {
        let is_link = |hop: &Hop| hop.wait.is_some_and(|wait| wait.kind != WaitKind::Child);
        let waiter = self.hops.iter().rposition(is_link)?;
        // A server that is ended fails its client, and the retry needs the server too.
        let frees_it = matches!(
            self.hops[waiter].wait?.kind,
            WaitKind::FileLock | WaitKind::Pipe | WaitKind::Fanotify
        );
        let holders: Vec<&Task> = self.hops[waiter + 1..].iter().map(|hop| hop.task).collect();
        let is_older = holders.first()?.started + START_SLACK < self.since;
        let is_of_the_runtime =
            |task: &&Task| !matches!(task.role, Role::Other | Role::Workload(_));
        let may_end = frees_it && is_older && !holders.iter().any(is_of_the_runtime);
        (may_end && self.ends_at_rest()).then_some(holders)
    }

    /// Not even SIGKILL frees a FUSE client whose request the server has read.
    pub(super) fn add_abort(&self, diagnosis: Diagnosis) -> Diagnosis {
        let mut held = self
            .hops
            .iter()
            .rev()
            .filter_map(|hop| hop.wait)
            .filter(|wait| wait.manner == Manner::Blocked);
        let Some((mount, connection)) =
            held.find_map(|wait| Some((wait.mount.as_ref()?, wait.mount.as_ref()?.connection?)))
        else {
            return diagnosis;
        };
        let folder = "/sys/fs/fuse/connections";
        let mut run = format!("echo 1 > {folder}/{connection}/abort");
        if !mount.has_fusectl {
            run = format!("mount -t fusectl fusectl {folder}; {run}");
        }
        let loses = format!(
            "unwritten data on {}, which then fails for all its users until it is mounted again",
            mount.path
        );
        diagnosis.forced_by("If the server cannot be revived, abort its connection", run, &loses)
    }
}

/// SIGTERM first, unless that would do nothing, and SIGKILL wherever SIGTERM may not be enough.
fn end(diagnosis: Diagnosis, lead: &str, tasks: &[&Task], loses: &str) -> Diagnosis {
    let pids = tasks.iter().map(|task| task.pid.to_string()).collect::<Vec<_>>().join(" ");
    let effect = |task: &&Task| match task.condition {
        Condition::Stopped => Effect::Pending,
        _ => task.signals.effect_of(SIGTERM),
    };
    if !tasks.iter().all(|task| matches!(effect(task), Effect::Fatal | Effect::Handled)) {
        return diagnosis.forced_by(lead, format!("kill -KILL {pids}"), loses);
    }
    let diagnosis = diagnosis.forced_by(lead, format!("kill {pids}"), loses);
    if tasks.iter().all(|task| effect(task) == Effect::Fatal) {
        return diagnosis;
    }
    diagnosis.forced_by("If it stays", format!("kill -KILL {pids}"), loses)
}

pub fn raise_limit(diagnosis: Diagnosis, task: &Task, limit: &Limit) -> Diagnosis {
    /// The kernel's default ceiling, `fs.nr_open`.
    const MOST_DESCRIPTORS: u64 = 1 << 20;
    let run = match limit {
        Limit::Descriptors { soft, hard, .. } => {
            let raised = (soft * 2).clamp(4096, MOST_DESCRIPTORS);
            // Only raising the hard limit takes a capability.
            let (soft, hard) =
                if hard > soft { (raised.min(*hard), *hard) } else { (raised, raised) };
            format!("prlimit --pid {} --nofile={soft}:{hard}", task.pid)
        }
        Limit::Pids { most, file, .. } => {
            format!("echo {} > {}", most + (most / 4).max(256), quoted(file))
        }
    };
    diagnosis.fixed_by("Find out what uses them up, and raise the limit for now", run)
}
