//! Signals to a container's first process, and those that stop or kill its workers. The filter is
//! on the target, as the sender is a short-lived runtime on the host.

use aya_ebpf::helpers::bpf_get_current_comm;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_ebpf::config::{Fact, role};
use tracer_ebpf::record::{Signal, kind};

use crate::exit::child_signalled_parent;
use crate::kernel::{fact, field};
use crate::maps::{Then, emit, is_stop_signal, note_stop_signal, watched};
use crate::stopping::on_init_signalled;
use crate::task::{Task, current_pid};
use crate::workers::{on_worker_killed, on_worker_signalled};

pub const SIGINT: u64 = 2;
pub const SIGQUIT: u64 = 3;
pub const SIGKILL: u64 = 9;
pub const SIGTERM: u64 = 15;
const SIGCHLD: u64 = 17;
const TRACE_SIGNAL_DELIVERED: u8 = 0;

#[raw_tracepoint(tracepoint = "signal_generate")]
pub fn signal_generate(ctx: RawTracePointContext) -> u32 {
    let signal = ctx.arg::<u64>(0) & 0xff;
    let target = Task(ctx.arg(2));
    if signal == SIGCHLD {
        child_signalled_parent();
        return 0;
    }
    // Most signals on a node are those with which Go preempts its own threads. A runtime signals
    // the whole process; only `cgroup.kill` and a worker's `raise` go to a thread.
    let to_one_thread = ctx.arg::<u64>(3) as u32 == 0;
    let asks_to_stop = matches!(signal, SIGINT | SIGQUIT | SIGTERM);
    if to_one_thread && signal != SIGKILL && !asks_to_stop {
        return 0;
    }
    let (pid, result) = (target.pid(), ctx.arg::<u64>(4) as u8);
    let Some(watch) = watched(pid).filter(|watch| watch.role == role::INIT) else {
        // A pid namespace that ends signals each thread, and only the first SIGKILL is queued.
        if signal == SIGKILL && result == TRACE_SIGNAL_DELIVERED {
            on_worker_killed(target.0, pid, sent_by_a_process(ctx.arg(1)).into());
        } else if pid != 0 && (asks_to_stop || is_stop_signal(signal as u8)) {
            on_worker_signalled(target.0, signal);
        }
        return 0;
    };
    if to_one_thread && signal != SIGKILL {
        return 0;
    }
    let from_runtime = sent_by_a_process(ctx.arg(1)) && Task::current().is_on_node();
    if signal == SIGKILL {
        if watch.killed != 0 && !from_runtime {
            return 0;
        }
        watch.killed = 1;
    } else if from_runtime {
        watch.awaited_signal = signal as u8;
        note_stop_signal(signal as u8);
    } else {
        return 0;
    }
    diagnose!(&ctx, "signal {} sent to {}", signal, pid);
    if from_runtime {
        on_init_signalled(target.0, pid, signal);
    }

    emit(kind::SIGNAL_SENT, pid, |record: &mut Signal| {
        let index = signal.wrapping_sub(1) & 63;
        let actions = field::<u64>(target.0, Fact::TaskSighand) + fact(Fact::SighandActions);
        // `sigwait` unblocks the signal while it waits, and keeps the true mask aside.
        let blocked = field::<u64>(target.0, Fact::TaskBlocked)
            | field::<u64>(target.0, Fact::TaskRealBlocked);
        record.pending = field(target.signals(), Fact::SignalPending);
        record.sender = current_pid();
        record.signal = signal as u8;
        record.result = result;
        record.handler = handler(actions + index * fact(Fact::ActionSize));
        record.blocked = (blocked >> index) as u8 & 1;
        record.sender_name = bpf_get_current_comm().unwrap_or_default();
        Then::Queue
    });
    0
}

#[raw_tracepoint(tracepoint = "signal_deliver")]
pub fn signal_deliver(ctx: RawTracePointContext) -> u32 {
    let signal = ctx.arg::<u64>(0) as u8;
    if !is_stop_signal(signal) {
        return 0;
    }
    let pid = current_pid();
    let Some(watch) = watched(pid).filter(|watch| watch.awaited_signal == signal) else { return 0 };
    watch.awaited_signal = 0;
    let handler = handler(ctx.arg(2));
    emit(kind::SIGNAL_DELIVERED, pid, |record: &mut Signal| {
        record.signal = signal;
        record.handler = handler;
        Then::Queue
    });
    0
}

/// Timers and faults raise signals in the context of whichever task happens to run.
#[inline(always)]
fn sent_by_a_process(info: u64) -> bool {
    const SI_USER: i32 = 0;
    const SI_QUEUE: i32 = -1;
    const SI_TKILL: i32 = -6;
    match info {
        // The kernel's stand-ins for "from a process" and "from the kernel".
        0 => true,
        1 => false,
        _ => matches!(field(info, Fact::SiginfoCode), SI_USER | SI_QUEUE | SI_TKILL),
    }
}

#[inline(always)]
fn handler(action: u64) -> u8 {
    field::<u64>(action, Fact::ActionHandler).min(2) as u8
}
