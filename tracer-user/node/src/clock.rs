//! The machine's clocks.

use std::cell::Cell;
use std::time::SystemTime;

use rustix::time::{ClockId, clock_gettime};

use termtrace_core::model::Pid;
use termtrace_core::model::time::{Nanos, SECOND, WallClock, nanos};

pub fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The clock that the probes stamp their records with.
pub fn now() -> Nanos {
    read(ClockId::Monotonic)
}

/// That of all this process's threads.
pub fn own_cpu_time() -> Nanos {
    read(ClockId::ProcessCPUTime)
}

thread_local! {
    static HELPERS_CPU_TIME: Cell<Nanos> = const { Cell::new(0) };
}

/// That of this thread, and of the short-lived ones that have read something for it.
pub fn thread_cpu_time() -> Nanos {
    read(ClockId::ThreadCPUTime) + HELPERS_CPU_TIME.get()
}

/// Counts a helper's [`thread_cpu_time`] as this thread's.
pub fn charge_for_helper(time: Nanos) {
    HELPERS_CPU_TIME.set(HELPERS_CPU_TIME.get() + time);
}

/// The kernel's clocks for the CPU time of a process, by their numbers.
#[derive(Clone, Copy)]
pub enum CpuTime {
    /// This and the next may be counted only in the kernel's ticks.
    UserAndKernel = 0,
    User = 1,
    Exact = 2,
}

/// That of all the threads of any process, in one system call that takes none of its locks.
#[allow(unsafe_code, reason = "rustix has no way to name another process's clock")]
pub fn cpu_time(pid: Pid, kind: CpuTime) -> Option<Nanos> {
    let clock = (!libc::clockid_t::try_from(pid).ok()? << 3) | kind as libc::clockid_t;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`, which is valid for that.
    let failed = unsafe { libc::clock_gettime(clock, &raw mut time) };
    (failed == 0).then(|| time.tv_sec as u64 * SECOND + time.tv_nsec as u64)
}

pub fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)
}

pub fn monotonic(time: SystemTime) -> Nanos {
    WallClock::anchored(now(), unix_nanos()).monotonic(time)
}
