//! Exits and OOM kills of watched processes.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_ebpf::config::{Fact, role};
use tracer_ebpf::record::{Exit, kind};

use crate::kernel::{fact, field};
use crate::maps::{Then, emit, role_of, unwatch, watched};
use crate::stopping::{on_init_exiting, report_casualties};
use crate::task::{Task, current_pid};

/// Fires for each thread, and early: it shows that an exit has begun, never that it is complete.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn sched_process_exit(ctx: RawTracePointContext) -> u32 {
    let pid = current_pid();
    let Some(watch) = watched(pid) else { return 0 };
    let (task, role) = (Task::current(), watch.role);
    if role == role::INIT {
        if watch.exiting == 0 && (task.group_exiting() || task.all_threads_exiting()) {
            watch.exiting = 1;
            on_init_exiting(pid);
            diagnose!(&ctx, "container process {} is exiting", pid);
            report(kind::EXITING, pid, role, task.exit_status());
        }
    } else if task.all_threads_exiting() && unwatch(pid) {
        report(kind::EXITED, pid, role, task.exit_status());
    }
    0
}

/// The SIGCHLD that a dying process raises is the mark that it can be reaped.
#[inline(always)]
pub fn child_signalled_parent() {
    let pid = current_pid();
    if role_of(pid) != role::INIT {
        return;
    }
    // It also raises one when it stops, and when it hands zombies to a new parent.
    let task = Task::current();
    let dead = field::<u32>(task.leader().0, Fact::TaskExitState) != 0;
    if dead && task.all_threads_exiting() && unwatch(pid) {
        report_casualties(task.cgroup());
        report(kind::REAPABLE, pid, role::INIT, task.exit_status());
    }
}

#[raw_tracepoint(tracepoint = "mark_victim")]
pub fn mark_victim(ctx: RawTracePointContext) -> u32 {
    // Older kernels pass the host's pid, newer ones the task. Backports rule out a version check.
    let victim: u64 = ctx.arg(0);
    let pid = match u32::try_from(victim) {
        Ok(pid) if fact(Fact::TracerPidNs) == 0 => pid,
        Ok(_) => return 0,
        Err(_) => Task(victim).pid(),
    };
    if role_of(pid) == role::INIT {
        report(kind::OOM_KILLED, pid, role::INIT, 0);
    }
    0
}

#[inline(always)]
fn report(kind: u32, pid: u32, role: u8, status: u32) {
    emit(kind, pid, |record: &mut Exit| {
        record.status = status;
        record.role = role.into();
        Then::Queue
    });
}
