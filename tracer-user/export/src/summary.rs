//! What `trace` and `replay` end with: latencies by step, the steps that never completed, and the
//! profile.

use std::collections::BTreeMap;
use std::fmt::Write;

use hdrhistogram::Histogram;

use crate::text::{Ink, Style};
use termtrace_core::model::cause::{Outcome, StepName};
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{Nanos, human};
use termtrace_core::profile::Profiler;

const MOST_LISTED: usize = 1000;

#[derive(Default)]
pub struct Summary {
    /// `None` is the whole teardown.
    latencies: BTreeMap<Option<StepName>, Latencies>,
    outcomes: BTreeMap<Outcome, u64>,
    never_completed: Vec<String>,
    unlisted: u64,
    pub profiler: Profiler,
}

/// In microseconds. The histogram rounds, so the true maximum is kept beside it.
struct Latencies {
    histogram: Histogram<u64>,
    longest: Nanos,
}

impl Summary {
    pub fn add(&mut self, report: &Report) {
        match report {
            Report::StepEnded { step, duration, .. } => self.record(Some(*step), *duration),
            Report::Finished(teardown) => self.add_teardown(teardown),
            _ => {}
        }
    }

    fn add_teardown(&mut self, teardown: &Teardown) {
        self.profiler.add(teardown);
        *self.outcomes.entry(teardown.outcome).or_default() += 1;
        if teardown.is_measured() {
            self.record(None, teardown.duration);
        }
        for step in teardown.steps.iter().filter(|step| !step.ended()) {
            if self.never_completed.len() == MOST_LISTED {
                self.unlisted += 1;
                continue;
            }
            let finding = teardown.findings.iter().find(|finding| finding.step == *step);
            let cause = finding.map_or("not yet late", |finding| finding.diagnosis.cause.name());
            let at_least = if step.dated { "" } else { "at least " };
            let pod = printable(&teardown.pod.to_string());
            self.never_completed.push(format!(
                "{pod}  {}, {at_least}{}: {cause}",
                step.place(),
                human(step.duration)
            ));
        }
    }

    fn record(&mut self, step: Option<StepName>, duration: Nanos) {
        const SIGNIFICANT_DIGITS: u8 = 3;
        const A_YEAR: u64 = 365 * 86_400 * 1_000_000;
        let latencies = self.latencies.entry(step).or_insert_with(|| Latencies {
            histogram: Histogram::new(SIGNIFICANT_DIGITS)
                .expect("hdrhistogram takes up to five digits"),
            longest: 0,
        });
        // It grows as needed, and this is far within its range.
        let _ = latencies.histogram.record((duration / 1000).min(A_YEAR));
        latencies.longest = latencies.longest.max(duration);
    }

    pub fn text(&self, style: Style) -> String {
        if self.outcomes.is_empty() {
            return "No teardown was seen.\n".into();
        }
        let outcomes: Vec<String> =
            self.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
        let heading = format!(
            "{:10} {:>6} {:>8} {:>8} {:>8} {:>8}",
            "step", "count", "p50", "p90", "p99", "max"
        );
        let mut text =
            format!("Teardowns: {}\n\n{}\n", outcomes.join(", "), style.paint(Ink::Bold, &heading));
        for step in StepName::ALL.iter().copied().map(Some).chain([None]) {
            let Some(Latencies { histogram, longest }) = self.latencies.get(&step) else {
                continue;
            };
            let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|quantile| {
                human((histogram.value_at_quantile(quantile) * 1000).min(*longest))
            });
            let name = step.map_or("teardown", StepName::name);
            let _ = writeln!(
                text,
                "{name:10} {:>6} {p50:>8} {p90:>8} {p99:>8} {:>8}",
                histogram.len(),
                human(*longest)
            );
        }
        if !self.never_completed.is_empty() {
            let _ = writeln!(
                text,
                "\n{}\n  {}",
                style.paint(Ink::Red, "Steps that never completed:"),
                self.never_completed.join("\n  ")
            );
        }
        if self.unlisted > 0 {
            let _ = writeln!(text, "  and {} more", self.unlisted);
        }
        text
    }
}
