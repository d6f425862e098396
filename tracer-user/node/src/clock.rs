//! The machine's clocks.

use std::time::SystemTime;

use rustix::time::{ClockId, clock_gettime};

use termtrace_core::model::time::{Nanos, SECOND, WallClock, nanos};

pub fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The clock that the probes stamp their records with.
pub fn now() -> Nanos {
    read(ClockId::Monotonic)
}

pub fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)
}

pub fn monotonic(time: SystemTime) -> Nanos {
    WallClock::anchored(now(), unix_nanos()).monotonic(time)
}
