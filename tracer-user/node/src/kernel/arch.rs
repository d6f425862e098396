//! All that depends on the CPU architecture. The probes take it as facts, like any offset.

use tracer_ebpf::config::Fact;

use crate::inspect::Syscall;

/// Where a register is saved: a field of `pt_regs` and, if that is an array, the index.
type Register = (Fact, &'static str, u32);

#[cfg(target_arch = "x86_64")]
pub const REGISTERS: [Register; 6] = [
    (Fact::RegsSyscall, "pt_regs.orig_ax", 0),
    (Fact::RegsFirst, "pt_regs.di", 0),
    (Fact::RegsSecond, "pt_regs.si", 0),
    (Fact::CallFirst, "pt_regs.di", 0),
    (Fact::CallThird, "pt_regs.dx", 0),
    (Fact::CallFourth, "pt_regs.cx", 0),
];

/// A system call's result replaces its first argument in x0, so the kernel keeps a copy.
#[cfg(target_arch = "aarch64")]
pub const REGISTERS: [Register; 6] = [
    (Fact::RegsSyscall, "pt_regs.syscallno", 0),
    (Fact::RegsFirst, "pt_regs.orig_x0", 0),
    (Fact::RegsSecond, "pt_regs.regs", 1),
    (Fact::CallFirst, "pt_regs.regs", 0),
    (Fact::CallThird, "pt_regs.regs", 2),
    (Fact::CallFourth, "pt_regs.regs", 3),
];

/// The calls that a thread can sleep in, and that newer architectures have done away with.
#[cfg(target_arch = "x86_64")]
pub fn own_syscall(number: i64) -> Option<Syscall> {
    Some(match number {
        libc::SYS_poll => Syscall::Poll { timeout_is_pointer: false },
        libc::SYS_select => Syscall::Select,
        libc::SYS_epoll_wait => Syscall::Epoll,
        libc::SYS_pause => Syscall::Suspend,
        libc::SYS_access
        | libc::SYS_lstat
        | libc::SYS_mkdir
        | libc::SYS_open
        | libc::SYS_readlink
        | libc::SYS_rename
        | libc::SYS_rmdir
        | libc::SYS_stat
        | libc::SYS_unlink => Syscall::OnPath,
        _ => return None,
    })
}

#[cfg(target_arch = "aarch64")]
pub fn own_syscall(_: i64) -> Option<Syscall> {
    None
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("on Linux, termtrace supports x86-64 and arm64");
