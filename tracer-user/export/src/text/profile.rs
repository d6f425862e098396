//! Where each workload's teardown time goes.

use std::cmp::Reverse;

use termtrace_core::model::cause::Outcome;
use termtrace_core::model::text::{counted, printable};
use termtrace_core::model::time::{Nanos, human};
use termtrace_core::profile::BETWEEN;
use termtrace_core::wire::profile::{Profile, StepTime};

use super::{Ink, Style, indented};

const MOST_WORKLOADS: usize = 20;
const MOST_ROWS: usize = 6;

/// A wait, or what is left of a step without its waits.
struct Row<'a> {
    time: Nanos,
    step: &'a StepTime,
    summary: Option<&'a str>,
}

impl Style {
    /// `profiles` has the workload with the most time first.
    pub fn profiles(self, profiles: &[Profile]) -> String {
        let (shown, rest) = profiles.split_at(profiles.len().min(MOST_WORKLOADS));
        let mut parts: Vec<String> = shown.iter().map(|profile| self.profile(profile)).collect();
        if !rest.is_empty() {
            let more = counted(rest.len() as u64, "more workload");
            parts.push(format!("And {more} with less time, which `profile -o json` lists.\n"));
        }
        parts.join("\n").trim_end().into()
    }

    pub(super) fn profile(self, profile: &Profile) -> String {
        let mut heading = vec![self.paint(Ink::Bold, &profile.title())];
        heading.push(counted(profile.teardowns, "teardown"));
        for (name, time) in [("p50", profile.p50_ms), ("p99", profile.p99_ms)] {
            heading.extend(time.map(|time| format!("{name} {}", human(time.nanos))));
        }
        for (outcome, count) in &profile.outcomes {
            if outcome != Outcome::Clean.name() {
                heading.push(self.paint(Ink::Yellow, &format!("{count} {outcome}")));
            }
        }
        let mut rows = shares(profile);
        if profile.outcomes.keys().all(|outcome| outcome == Outcome::Unfinished.name()) {
            rows.push("None has ended, so there is no time to divide up.".into());
        }
        let mut add = |label: &str, text: String| {
            rows.push(format!("{} {}", self.paint(Ink::Bold, label), printable(&text)));
        };
        if let Some(grace) = &profile.grace {
            let [allowed, usual, most] =
                [grace.allowed_ms, grace.used_p50_ms, grace.used_max_ms].map(|it| human(it.nanos));
            add(
                "Grace:",
                format!("of {allowed}, the median teardown uses {usual}, and the longest {most}."),
            );
        }
        let lost = &profile.casualties;
        if let Some(words) =
            casualties(counted(lost.processes, "worker"), lost.processes, lost.connections_reset)
        {
            add("Casualties:", format!("{words}, in {}.", counted(lost.teardowns, "teardown")));
        }
        if let Some(saving) = &profile.saving {
            let label = format!("To save up to {} each:", human(saving.duration_ms.nanos));
            add(&label, saving.summary.clone());
        }
        format!("{}\n{}", heading.join("   "), indented(1, rows))
    }
}

/// `workers` are the words for the `killed` processes. `None` if there is nothing to tell.
pub fn casualties(workers: String, killed: u64, resets: u64) -> Option<String> {
    let mut parts = Vec::new();
    if killed > 0 {
        parts.push(format!("{workers} killed with no stop signal"));
    }
    if resets > 0 {
        parts.push(format!("{} reset", counted(resets, "connection")));
    }
    (!parts.is_empty()).then(|| parts.join(", and "))
}

/// The largest parts of the critical path, each with its share.
fn shares(profile: &Profile) -> Vec<String> {
    let mut rows = Vec::new();
    for step in &profile.steps {
        for (time, wait) in step.parts() {
            rows.push(Row { time, step, summary: wait.map(|wait| wait.summary.as_str()) });
        }
    }
    let percent = |time: Nanos| 100.0 * time as f64 / profile.total_ms.nanos.max(1) as f64;
    rows.sort_by_key(|row| Reverse(row.time));
    rows.retain(|row| percent(row.time) >= 0.5);
    rows.truncate(MOST_ROWS);

    let width = rows.iter().map(|row| row.step.name.len()).max().unwrap_or(0);
    let text = |Row { time, step, summary }: &Row| {
        let summary = summary.or((step.name == BETWEEN).then_some("no step was running"));
        let words: Vec<&str> = step.container.as_deref().into_iter().chain(summary).collect();
        let row = format!("{:3.0}%  {:width$}  {}", percent(*time), step.name, words.join(": "));
        printable(row.trim_end())
    };
    rows.iter().map(text).collect()
}
