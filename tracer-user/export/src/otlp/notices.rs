//! Decides what is logged about one signal's requests, so that a lasting fault fills no log.

use std::time::{Duration, Instant};

use log::Level;
use termtrace_core::model::text::printable;

use super::config::{Destination, Signal};
use super::transport::{Failure, Receipt};

const LEAST_BETWEEN_REJECTIONS: Duration = Duration::from_secs(600);
/// Past this many different warnings, a collector's are no longer logged.
const MOST_WARNINGS: usize = 8;

pub struct Notices {
    collector: String,
    signal: Signal,
    /// While requests fail, whether they are worth another try.
    failing: Option<bool>,
    told_of_rejection: Option<Instant>,
    /// Rejected since then.
    untold: u64,
    warnings: Vec<String>,
}

impl Notices {
    pub fn new(destination: &Destination) -> Self {
        Self::of(destination.to_string(), destination.signal)
    }

    fn of(collector: String, signal: Signal) -> Self {
        let warnings = Vec::new();
        Self { collector, signal, failing: None, told_of_rejection: None, untold: 0, warnings }
    }

    /// The lines to log for one attempt.
    pub fn about(
        &mut self,
        result: &Result<Receipt, Failure>,
        now: Instant,
    ) -> Vec<(Level, String)> {
        let mut lines = Vec::from_iter(self.outage(result.as_ref().err()));
        let warning = match result {
            Ok(receipt) if receipt.rejected > 0 => self.rejection(receipt, now),
            Ok(receipt) => self.warning(&receipt.message),
            Err(_) => None,
        };
        lines.extend(warning.map(|line| (Level::Warn, line)));
        lines
    }

    /// An outage is told when it begins and ends, and once more if it turns into a refusal.
    fn outage(&mut self, failure: Option<&Failure>) -> Option<(Level, String)> {
        let (what, collector) = (self.name(), &self.collector);
        let Some(failure) = failure else {
            self.failing.take()?;
            return Some((Level::Info, format!("sending {what} to {collector} again")));
        };
        let is_passing = failure.retry_after.is_some();
        if self.failing.is_some_and(|was_passing| is_passing || !was_passing) {
            return None;
        }
        self.failing = Some(is_passing);
        let reason = printable(&failure.reason);
        Some((Level::Warn, format!("cannot send {what} to {collector}: {reason}")))
    }

    fn rejection(&mut self, receipt: &Receipt, now: Instant) -> Option<String> {
        self.untold += receipt.rejected;
        if self.told_of_rejection.is_some_and(|at| now < at + LEAST_BETWEEN_REJECTIONS) {
            return None;
        }
        self.told_of_rejection = Some(now);
        let count = std::mem::take(&mut self.untold);
        let items = if self.signal == Signal::Traces { "spans" } else { "data points" };
        let reason =
            if receipt.message.is_empty() { "it gave no reason" } else { &receipt.message };
        Some(format!("the collector at {} rejected {count} {items}: {reason}", self.collector))
    }

    fn warning(&mut self, message: &str) -> Option<String> {
        let is_known = self.warnings.iter().any(|known| known == message);
        if message.is_empty() || is_known || self.warnings.len() == MOST_WARNINGS {
            return None;
        }
        self.warnings.push(message.into());
        let (what, collector) = (self.name(), &self.collector);
        Some(format!("the collector at {collector} took the {what}, but warns: {message}"))
    }

    fn name(&self) -> &'static str {
        if self.signal == Signal::Traces { "spans" } else { "metrics" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(results: impl IntoIterator<Item = Result<Receipt, Failure>>) -> Vec<String> {
        let (mut notices, mut now) = (Notices::of("c".into(), Signal::Traces), Instant::now());
        let mut lines = Vec::new();
        for result in results {
            lines.extend(notices.about(&result, now).into_iter().map(|(_, line)| line));
            now += Duration::from_secs(60);
        }
        lines
    }

    #[test]
    fn rejections_are_summed_up_every_ten_minutes() {
        let lines = logged((0..15).map(|_| Ok(Receipt { rejected: 2, message: "old".into() })));
        let line = |count| format!("the collector at c rejected {count} spans: old");
        assert_eq!(lines, [line(2), line(20)]);
    }

    #[test]
    fn a_warning_is_said_once_and_only_so_many_are() {
        let warning = |message: String| Ok(Receipt { rejected: 0, message });
        assert_eq!(logged(["a", "", "b", "a", "b"].map(|text| warning(text.into()))).len(), 2);
        assert_eq!(logged((0..100).map(|n| warning(n.to_string()))).len(), MOST_WARNINGS);
    }

    #[test]
    fn a_refusal_after_an_outage_is_news_once() {
        let down = || Err(Failure { reason: "down".into(), retry_after: Some(Duration::ZERO) });
        let refused = || Err(Failure { reason: "401".into(), retry_after: None });
        let taken = Ok(Receipt { rejected: 0, message: String::new() });
        assert_eq!(
            logged([down(), down(), refused(), down(), refused(), taken]),
            [
                "cannot send spans to c: down",
                "cannot send spans to c: 401",
                "sending spans to c again"
            ]
        );
    }
}
