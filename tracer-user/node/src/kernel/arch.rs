//! All that depends on the CPU architecture. The probes take it as facts, like any offset.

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

#[cfg(not(target_arch = "x86_64"))]
compile_error!("termtrace supports only x86-64 so far");
