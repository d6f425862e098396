//! Time. The core runs on the monotonic clock, so a step of the wall clock changes no duration.

use std::time::{Duration, SystemTime};

/// A `CLOCK_MONOTONIC` reading, or the distance between two, in nanoseconds.
pub type Nanos = u64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1000 * MILLISECOND;

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// Turns monotonic readings into wall time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WallClock {
    offset: i128,
}

impl WallClock {
    pub fn anchored(at: Nanos, unix_nanos: u64) -> Self {
        Self { offset: i128::from(unix_nanos) - i128::from(at) }
    }

    pub fn time(self, at: Nanos) -> SystemTime {
        let unix = (i128::from(at) + self.offset).clamp(0, u64::MAX.into());
        SystemTime::UNIX_EPOCH + Duration::from_nanos(unix as u64)
    }

    pub fn monotonic_of_unix(self, seconds: u64) -> Nanos {
        self.monotonic(
            SystemTime::UNIX_EPOCH + Duration::from_nanos(seconds.saturating_mul(SECOND)),
        )
    }

    pub fn monotonic(self, time: SystemTime) -> Nanos {
        let unix = time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, nanos);
        (i128::from(unix) - self.offset).clamp(0, u64::MAX.into()) as Nanos
    }
}

/// RFC 3339 in UTC, to the microsecond.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

/// A duration as people read it: `412 ms`, `3.2 s`, `4m12s`, `2h05m`.
pub fn human(duration: Nanos) -> String {
    let seconds = duration / SECOND;
    match seconds {
        0 if duration < MILLISECOND => format!("{} µs", duration / 1000),
        0 => format!("{} ms", duration / MILLISECOND),
        1..60 => format!("{seconds}.{} s", duration % SECOND / (SECOND / 10)),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_the_unit_that_fits() {
        let shown = [999_999, 412 * MILLISECOND, 3290 * MILLISECOND, 252 * SECOND, 7500 * SECOND]
            .map(human);
        assert_eq!(shown, ["999 µs", "412 ms", "3.2 s", "4m12s", "2h05m"]);
    }
}
