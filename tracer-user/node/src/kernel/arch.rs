//! All that depends on the CPU architecture. The probes take it as facts, like any offset.

use crate::inspect::Syscall;

/// How a system call looks from inside the kernel.
pub struct Syscalls {
    /// Fields of `pt_regs`.
    pub number: &'static str,
    pub first_argument: &'static str,
    pub second_argument: &'static str,
    pub write: u32,
    pub writev: u32,
    pub sendto: u32,
    pub sendmsg: u32,
}

#[cfg(target_arch = "x86_64")]
pub const SYSCALLS: Syscalls = Syscalls {
    number: "pt_regs.orig_ax",
    first_argument: "pt_regs.di",
    second_argument: "pt_regs.si",
    write: 1,
    writev: 20,
    sendto: 44,
    sendmsg: 46,
};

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

#[cfg(not(target_arch = "x86_64"))]
compile_error!("termtrace supports only x86-64 so far");
