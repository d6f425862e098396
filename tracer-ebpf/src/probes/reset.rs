//! TCP connections that a stopping container resets as it closes them.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_ebpf::config::Fact;

use crate::kernel::field;
use crate::stopping::{increment, stopping};
use crate::task::Task;

/// No process has the socket any more.
const SOCK_DEAD: u64 = 1 << 0;
/// The peer's FIN has come.
const SOCK_DONE: u64 = 1 << 1;

#[raw_tracepoint(tracepoint = "tcp_send_reset")]
pub fn tcp_send_reset(ctx: RawTracePointContext) -> u32 {
    // Most resets answer a stray packet, which is then the second argument.
    let (sock, packet): (u64, u64) = (ctx.arg(0), ctx.arg(1));
    if packet != 0 {
        return 0;
    }
    let Some(container) = stopping(Task::current().cgroup()) else { return 0 };
    // Timers reset sockets too, on whichever task happens to run, but never one that a process
    // has locked. A listener that closes takes no such lock on the connections in its queue.
    let flags: u64 = field(sock, Fact::SockFlags);
    let is_locked = field::<u32>(sock, Fact::SockOwned) != 0;
    let is_unaccepted = field::<u64>(sock, Fact::SockSocket) == 0 && flags & SOCK_DEAD == 0;
    let peer_has_left = flags & SOCK_DONE != 0;
    if (is_locked || is_unaccepted) && !peer_has_left {
        increment(&mut container.tally.resets);
    }
    0
}
