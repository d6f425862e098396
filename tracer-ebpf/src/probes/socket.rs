//! The four hooks on the send side of a unix socket, cheapest first. The loader attaches one.
//! Each fires only once it is known how many bytes go, since a full socket takes a part or none.

use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_skc_to_unix_sock, bpf_task_pt_regs,
};
use aya_ebpf::macros::{btf_tracepoint, fexit, kprobe, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, FExitContext, ProbeContext, RawTracePointContext};
use tracer_ebpf::config::{Fact, role};

use crate::capture::{End, IOVEC, Sent, capture};
use crate::kernel::{fact, field, read, read_user, typed_field};
use crate::maps::role_of;
use crate::task::{Task, current_pid};

const AF_UNIX: u16 = 1;
/// ttrpc libraries send at most a header and a body at once.
const MOST_SEGMENTS: u32 = 4;

#[fexit(function = "unix_stream_sendmsg")]
pub fn unix_stream_sendmsg(ctx: FExitContext) -> u32 {
    let len = ctx.arg::<u64>(3) as i32;
    if len > 0
        && let Some(end) = End::of(field(ctx.arg(0), Fact::SocketSock))
        && let Some(sent) =
            locate(ctx.arg::<u64>(1) + fact(Fact::MessageIter), len as u32, len as u32)
    {
        capture(&end, &sent);
    }
    0
}

/// This runs for every send on the node. The verifier knows the socket's type here, so most of
/// the calls that read memory become plain loads.
#[btf_tracepoint(function = "sock_send_length")]
pub fn typed_sock_send_length(ctx: BtfTracePointContext) -> u32 {
    // SAFETY: the verifier checks that this is a socket. The helper gives 0 unless it is a unix one.
    let sock = unsafe { bpf_skc_to_unix_sock(ctx.arg::<u64>(0) as _) } as u64;
    if sock == 0 {
        return 0;
    }
    let own = typed_field(sock, Fact::UnixAddress);
    let address =
        if own != 0 { own } else { field(typed_field(sock, Fact::UnixPeer), Fact::UnixAddress) };
    let len = ctx.arg::<u64>(1) as i32;
    if len > 0
        && let Some(end) = End::at(sock, address, own != 0)
    {
        capture_from_syscall(&end, len as u32);
    }
    0
}

/// For a kernel whose verifier refuses the typed one.
#[raw_tracepoint(tracepoint = "sock_send_length")]
pub fn sock_send_length(ctx: RawTracePointContext) -> u32 {
    let (sock, len) = (ctx.arg(0), ctx.arg::<u64>(1) as i32);
    if len > 0
        && field::<u16>(sock, Fact::SockFamily) == AF_UNIX
        && let Some(end) = End::of(sock)
    {
        capture_from_syscall(&end, len as u32);
    }
    0
}

/// The tracepoint does not have the bytes, but the system call's registers do.
#[inline(always)]
fn capture_from_syscall(end: &End, len: u32) {
    // SAFETY: the second helper takes exactly what the first returns.
    let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64;
    if let Some(sent) = syscall_buffer(registers, len) {
        capture(end, &sent);
    }
}

/// `unix_stream_sendmsg` calls this for each buffer that the socket has found room for. A probe on
/// that function's own return would miss sends without a trace whenever a few senders are blocked,
/// as the kernel keeps only so many return addresses.
#[kprobe]
pub fn skb_copy_datagram_from_iter(ctx: ProbeContext) -> u32 {
    let registers = ctx.regs as u64;
    let sock = field(field(registers, Fact::CallFirst), Fact::BufferSock);
    if field::<u16>(sock, Fact::SockFamily) == AF_UNIX
        && let Some(end) = End::of(sock)
        && let len @ 1.. = field::<u32>(registers, Fact::CallFourth)
        && let Some(sent) = locate(field(registers, Fact::CallThird), 0, len)
    {
        capture(&end, &sent);
    }
    0
}

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn sys_exit(ctx: RawTracePointContext) -> u32 {
    let (registers, len) = (ctx.arg(0), ctx.arg::<u64>(1) as i64);
    if len > 0
        && matches!(role_of(current_pid()), role::DAEMON | role::SHIM)
        && let Some(sent) = syscall_buffer(registers, len as u32)
        && let Some(sock) = unix_sock(field(registers, Fact::RegsFirst))
        && let Some(end) = End::of(sock)
    {
        capture(&end, &sent);
    }
    0
}

/// Finds the `len` bytes of a send, given that the iterator has moved past `passed` of them.
#[inline(always)]
fn locate(iter: u64, passed: u32, len: u32) -> Option<Sent> {
    let kind = u64::from(field::<u8>(iter, Fact::IterType)) & fact(Fact::IterTypeMask);
    let mut buffer: u64 = field(iter, Fact::IterBuffer);
    let mut behind: u64 = field(iter, Fact::IterOffset);
    if kind == fact(Fact::IterUbuf) {
        return Some(Sent::flat(buffer + behind - u64::from(passed), len));
    }
    if kind != fact(Fact::IterIovec) {
        return None;
    }
    for _ in 0..=MOST_SEGMENTS {
        if let Some(skip) = behind.checked_sub(passed.into()) {
            let [base, size]: [u64; 2] = read(buffer);
            return Some(Sent {
                address: base + skip,
                segment: (size - skip) as u32,
                len,
                next: buffer + IOVEC,
                next_in_kernel: true,
            });
        }
        buffer -= IOVEC;
        behind += read::<[u64; 2]>(buffer)[1];
    }
    None
}

#[inline(always)]
fn syscall_buffer(registers: u64, len: u32) -> Option<Sent> {
    /// Offset of `msg_iov` in user space's `struct msghdr`.
    const MESSAGE_IOV: u64 = 16;
    let syscall = u64::from(field::<u32>(registers, Fact::RegsSyscall));
    let argument: u64 = field(registers, Fact::RegsSecond);
    let vector = if syscall == fact(Fact::SysWrite) || syscall == fact(Fact::SysSendto) {
        return Some(Sent::flat(argument, len));
    } else if syscall == fact(Fact::SysWritev) {
        argument
    } else if syscall == fact(Fact::SysSendmsg) {
        read_user(argument + MESSAGE_IOV)
    } else {
        return None;
    };
    Some(Sent { address: 0, segment: 0, len, next: vector, next_in_kernel: false })
}

#[inline(always)]
fn unix_sock(descriptor: u32) -> Option<u64> {
    const FILE_TYPE: u16 = 0o170000;
    const SOCKET: u16 = 0o140000;
    let table = field(field(Task::current().0, Fact::TaskFiles), Fact::FilesTable);
    let file: u64 = read(field::<u64>(table, Fact::TableFiles) + u64::from(descriptor) * 8);
    if field::<u16>(field(file, Fact::FileInode), Fact::InodeMode) & FILE_TYPE != SOCKET {
        return None;
    }
    let sock = field(field(file, Fact::FilePrivate), Fact::SocketSock);
    (field::<u16>(sock, Fact::SockFamily) == AF_UNIX).then_some(sock)
}
