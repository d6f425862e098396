//! termtrace's probes. `cargo xtask build-ebpf` compiles them to `tracer-user/probes.o`.
//!
//! All are raw or BTF tracepoints, fexit programs or kprobes: none needs tracefs, and none depends
//! on the layout of a formatted record, which differs between kernels. Registers too are read at
//! offsets that the loader gives, so the one object serves both architectures.
//!
//! A function that is not inlined is exported, and takes only numbers. The verifier checks such a
//! function once, and any other on each path to each call, which Linux 5.10 does not finish in
//! useful time. An exported name also has no hash in it, which would differ between machines.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(internal_features, reason = "the BPF target has an atomic addition only as an intrinsic")]
#![allow(unsafe_code, reason = "BPF helpers and map values are raw pointers")]

/// Logs through aya-log when the tracer runs at debug level.
macro_rules! diagnose {
    ($ctx:expr, $($message:tt)*) => {
        if $crate::kernel::fact(tracer_ebpf::config::Fact::Debug) != 0 {
            aya_log_ebpf::debug!($ctx, $($message)*);
        }
    };
}

mod capture;
mod cgroup;
mod exec;
mod exit;
mod kernel;
mod maps;
mod reset;
mod signal;
mod socket;
mod stopping;
mod task;
mod workers;

// SAFETY: the loader reads this section, and nothing else has the name.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
