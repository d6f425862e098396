//! Reads one process for a sample. It never pauses, and reads again only what can have changed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::task::READ_LIMIT;
use super::threads::{self, Call, Thread};
use super::{Reader, limits};
use crate::clock::{self, CpuTime};
use crate::inspect::bounded;
use crate::inspect::cgroups::Membership;
use crate::inspect::procfs::{self, Status};
use termtrace_core::model::Pid;
use termtrace_core::model::kernel_functions::Activity;
use termtrace_core::model::time::Nanos;
use termtrace_core::model::waits::{Condition, Manner, Role, Signals, Task, Wait, WaitKind};

/// A process that does not fit is read afresh each time.
const MOST_KEPT: usize = 2048;
const KEPT_FOR: Duration = Duration::from_secs(30);
const MOST_AWAITED_CHILDREN: usize = 8;

/// What the earlier samples have read.
#[derive(Default)]
pub struct History {
    by_pid: HashMap<Pid, Known>,
    /// A process has been seen running for the first time. Only a second reading tells how it fares.
    pub wants_second_reading: bool,
}

struct Known {
    task: Task,
    cgroups: Membership,
    /// While this stays the same, none of its threads has run, so each is in the same wait.
    cpu_time: Option<Nanos>,
    /// Only if it was running.
    progress: Option<Progress>,
    read_at: Instant,
}

/// Counters whose growth between two samples tells how a running process fares.
struct Progress {
    tid: Pid,
    /// The thread's time on a CPU, and in the queue for one.
    ran: Nanos,
    queued: Nanos,
    user_time: Nanos,
    user_and_kernel_time: Nanos,
    quotas: Vec<limits::Quota>,
}

impl History {
    pub fn forget_the_old(&mut self) {
        self.by_pid.retain(|_, known| known.read_at.elapsed() < KEPT_FOR);
    }
}

impl Reader<'_> {
    pub(super) fn sample_task(&self, pid: Pid, history: &mut History) -> Option<Task> {
        // It is read first, so that whatever happens during the reading counts as a change.
        let cpu_time = clock::cpu_time(pid, CpuTime::Exact);
        let status = Status::read(pid)?;
        let is_the_same =
            |it: &Known| it.task.name == status.name && it.task.parent == status.parent;
        let mut known = match history.by_pid.remove(&pid).filter(is_the_same) {
            Some(known) => known,
            None => {
                let cgroups = Membership::of(pid, self.node.cgroups);
                let task = self.identify(&status, &cgroups);
                Known { task, cgroups, cpu_time: None, progress: None, read_at: Instant::now() }
            }
        };
        let has_stood_still = cpu_time.is_some()
            && cpu_time == known.cpu_time
            && known.progress.is_none()
            && status.state != 'R';
        if !has_stood_still {
            history.wants_second_reading |= self.read_again(&mut known, &status);
            // The holder of a wait may still be found, and a process that was not read may answer.
            let is_unfinished = |wait: &Wait| wait.holders.is_empty() && wait.kind != WaitKind::Tcp;
            let is_whole = known.task.condition != Condition::Unread
                && !known.task.waits.iter().any(is_unfinished);
            known.cpu_time = cpu_time.filter(|_| is_whole);
        }
        // A signal can be sent to a process that does not run.
        known.task.signals =
            Signals { are_awaited: known.task.signals.are_awaited, ..status.signals };
        known.read_at = Instant::now();
        let task = known.task.clone();
        if history.by_pid.len() < MOST_KEPT {
            history.by_pid.insert(pid, known);
        }
        Some(task)
    }

    /// True if it runs, and there is no earlier reading to compare with.
    fn read_again(&self, known: &mut Known, status: &Status) -> bool {
        let Known { task, cgroups, progress, .. } = known;
        let (pid, earlier) = (task.pid, progress.take());
        (task.threads, task.waits, task.condition) =
            (status.threads, Vec::new(), Condition::Unread);
        if self.is_held_from_outside(task, status, cgroups) {
            return false;
        }
        // A daemon has too many threads to read, and they work for all pods.
        if task.role == Role::Daemon {
            task.condition = Condition::Idle;
            return false;
        }
        let subject = format!("a sample of {task}");
        let Some(threads) = bounded::within(READ_LIMIT, subject, move || threads::read_once(pid))
        else {
            return false;
        };
        task.signals.are_awaited =
            threads.iter().any(|thread| matches!(thread.call, Call::SigWait(_)));
        task.is_exiting = threads.iter().all(|thread| !thread.status.has_memory);
        task.waits = if task.is_exiting || task.role == Role::Shim {
            self.waits_in_the_kernel(pid, &threads)
        } else {
            self.waits_of(task, status, &threads)
        };

        let Some(running) = threads.iter().find(|thread| thread.call == Call::Running) else {
            task.condition = match self.condition_of(&threads, cgroups) {
                _ if threads.is_empty() => Condition::Zombie,
                _ if threads.iter().any(waits_for_writeback) => Condition::Writeback,
                // What is left of a sleep would make each sample a wait of its own.
                Condition::Asleep(_) => Condition::Asleep(None),
                condition => condition,
            };
            return false;
        };
        let now = self.progress(running, cgroups);
        task.condition = match earlier.as_ref().and_then(|earlier| now.fate_since(earlier)) {
            Some(Condition::BusyInKernel) | None if !running.status.has_memory => {
                Condition::FreeingMemory
            }
            Some(condition) => condition,
            None => Condition::Busy,
        };
        *progress = Some(now);
        earlier.is_none()
    }

    /// A shim's sockets lead only to its daemon, and a process that exits has closed its own.
    fn waits_in_the_kernel(&self, pid: Pid, threads: &[Thread]) -> Vec<Wait> {
        let mut waits: Vec<Wait> = threads.iter().filter_map(|it| self.kernel_wait(it)).collect();
        let ends_its_namespace =
            |thread: &Thread| !thread.status.has_memory && does(thread, Activity::WaitsForChildren);
        if threads.iter().any(ends_its_namespace) {
            let living = procfs::children(pid).into_iter().filter(|child| !child.is_zombie());
            let holders: Vec<Pid> = living.map(|it| it.pid).take(MOST_AWAITED_CHILDREN).collect();
            let (kind, manner) = (WaitKind::Child, Manner::Blocked);
            waits.push(Wait { kind, manner, holders, ..Wait::default() });
        }
        waits.dedup();
        waits
    }

    fn progress(&self, running: &Thread, cgroups: &Membership) -> Progress {
        let (tid, pid) = (running.status.pid, running.status.process);
        let (ran, queued) = limits::time_ran_and_queued(tid);
        Progress {
            tid,
            ran,
            queued,
            user_time: clock::cpu_time(pid, CpuTime::User).unwrap_or(0),
            user_and_kernel_time: clock::cpu_time(pid, CpuTime::UserAndKernel).unwrap_or(0),
            quotas: limits::quotas(self.node.root, cgroups),
        }
    }
}

impl Progress {
    /// `None` if it was simply busy.
    fn fate_since(&self, earlier: &Self) -> Option<Condition> {
        for (quota, before) in self.quotas.iter().zip(&earlier.quotas) {
            let throttled = quota.throttled.saturating_sub(before.throttled);
            if throttled > 0 && 2 * throttled >= quota.periods.saturating_sub(before.periods) {
                return Some(Condition::Throttled(quota.file.clone()));
            }
        }
        // The time in the queue is counted only once the thread gets a CPU, so neither may have grown.
        let (ran, queued) =
            (self.ran.saturating_sub(earlier.ran), self.queued.saturating_sub(earlier.queued));
        if self.tid == earlier.tid && self.ran > 0 && queued >= 2 * ran {
            return Some(Condition::Starved);
        }
        let user = self.user_time.saturating_sub(earlier.user_time);
        let all = self.user_and_kernel_time.saturating_sub(earlier.user_and_kernel_time);
        (all > 4 * user).then_some(Condition::BusyInKernel)
    }
}

fn does(thread: &Thread, activity: Activity) -> bool {
    thread.stack.iter().any(|function| activity.is_in(function))
}

fn waits_for_writeback(thread: &Thread) -> bool {
    thread.status.state == 'D' && does(thread, Activity::WaitsForWriteback)
}
