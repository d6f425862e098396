//! Turns the time of a log's line into a monotonic one.

use std::time::SystemTime;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::model::time::{Nanos, SECOND, WallClock};

/// How far a line's own time may be from that of its arrival, before a clock must have been set.
const MOST_SKEW: Nanos = 60 * SECOND;

/// A time as a line gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stamp {
    Missing,
    Exact(Timestamp),
    /// With no fraction.
    WholeSecond(Timestamp),
    /// klog's, which is local. It names no year, and has a leap year in its place.
    Yearless(DateTime),
}

impl Stamp {
    pub fn of_text(text: &str) -> Self {
        match text.parse() {
            Ok(time) if text.contains('.') => Self::Exact(time),
            Ok(time) => Self::WholeSecond(time),
            Err(_) => Self::Missing,
        }
    }

    /// The kubelet's JSON counts milliseconds since 1970, and some releases count seconds.
    pub fn of_number(text: &str) -> Self {
        let Ok(number) = text.parse::<f64>() else { return Self::Missing };
        let micros = if number > 1e11 { number * 1e3 } else { number * 1e6 };
        Timestamp::from_microsecond(micros as i64).map_or(Self::Missing, Self::Exact)
    }

    /// From such as `1227 07:05:09.123456`.
    pub fn of_klog(text: &str) -> Option<Self> {
        let (month, day, time) = (text.get(..2)?, text.get(2..4)?, text.get(4..)?);
        format!("2000-{month}-{day}{time}").parse().ok().map(Self::Yearless)
    }
}

/// The node's clocks at the moment when a log is read.
#[derive(Clone, Debug)]
pub struct Clock {
    pub now: Nanos,
    pub wall: WallClock,
    /// That of the daemon.
    pub zone: TimeZone,
}

impl Clock {
    /// `received` is when the journal got the line, which no step of the wall clock changes but
    /// which a busy journal makes late. `None` for a line from before this boot, or from the future.
    pub(super) fn date(&self, stamp: Stamp, received: Option<Nanos>) -> Option<Nanos> {
        let written = match stamp {
            Stamp::Missing => None,
            Stamp::Exact(time) => self.monotonic(time),
            // The end of that second, so that nothing seems to have been waiting for longer than it has.
            Stamp::WholeSecond(time) => {
                self.monotonic(time).map(|at| at.saturating_add(SECOND - 1))
            }
            Stamp::Yearless(time) => self.latest_year(time),
        };
        match (written, received) {
            (Some(at), Some(received)) if at <= received && received - at < MOST_SKEW => Some(at),
            (_, Some(received)) => Some(received),
            (Some(at), None) if at < self.now + MOST_SKEW => Some(at.min(self.now)),
            _ => None,
        }
    }

    fn monotonic(&self, time: Timestamp) -> Option<Nanos> {
        Some(self.wall.monotonic(SystemTime::from(time))).filter(|at| *at > 0)
    }

    /// The last time that the node's calendar showed this. An hour comes twice when summer time ends.
    fn latest_year(&self, time: DateTime) -> Option<Nanos> {
        let now = Timestamp::try_from(self.wall.time(self.now)).ok()?;
        let limit = now.checked_add(SignedDuration::from_nanos(MOST_SKEW as i64)).ok()?;
        let this_year = self.zone.to_datetime(limit).year();
        for year in [this_year, this_year - 1] {
            let Ok(local) = time.with().year(year).build() else { continue };
            let readings = self.zone.to_ambiguous_timestamp(local);
            let mut candidates = [readings.later(), readings.earlier()].into_iter().flatten();
            if let Some(time) = candidates.find(|time| *time <= limit) {
                return self.monotonic(time);
            }
        }
        None
    }
}
