//! A histogram of durations.

use std::time::{Duration, SystemTime};

use termtrace_core::model::time::Nanos;

use super::exponential::Exponential;

/// Upper bounds in seconds, from 1 ms to an hour.
pub const BOUNDS: [f64; 21] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 35.0, 60.0,
    120.0, 300.0, 600.0, 1800.0, 3600.0,
];

/// A trace that was exported, and one of whose durations fell in the bucket.
#[derive(Clone, Copy, Debug)]
pub struct Exemplar {
    pub trace_id: [u8; 16],
    pub seconds: f64,
    pub time: SystemTime,
}

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// One more than [`BOUNDS`], for what is above the last.
    pub buckets: [u64; BOUNDS.len() + 1],
    pub exemplars: [Option<Exemplar>; BOUNDS.len() + 1],
    pub sum: f64,
    /// The same durations, since OTLP may be asked for this kind while `/metrics` has the other.
    pub exponential: Exponential,
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub(super) fn record(&mut self, duration: Nanos) {
        let seconds = duration as f64 / 1e9;
        self.buckets[bucket(seconds)] += 1;
        self.sum += seconds;
        self.exponential.record(seconds);
    }

    pub(super) fn illustrate(&mut self, trace_id: [u8; 16], start: SystemTime, duration: Nanos) {
        let (seconds, time) = (duration as f64 / 1e9, start + Duration::from_nanos(duration));
        self.exemplars[bucket(seconds)] = Some(Exemplar { trace_id, seconds, time });
    }
}

fn bucket(seconds: f64) -> usize {
    BOUNDS.partition_point(|bound| *bound < seconds)
}
