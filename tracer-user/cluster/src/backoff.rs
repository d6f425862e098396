//! Pauses between tries, with a jitter that keeps a fleet from returning all at once.

use std::time::Duration;

/// Each pause is twice the last, up to the longest.
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.next = (2 * self.next).min(self.longest);
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}
