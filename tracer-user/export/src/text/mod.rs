//! The output for people: with bars and colour on a terminal, and plain in a pipe.
//!
//! It is made from the same lines as the JSON, so a finding reads the same whether it is this
//! process's own or has come from an agent.

mod blame;
mod check;
mod forecast;
mod group;
mod profile;
mod runbook;
#[cfg(test)]
mod tests;
mod timeline;
mod told;

use std::fmt::Write;

pub(crate) use profile::casualties;
use termtrace_core::model::answer::Casualties;
use termtrace_core::model::cause::{Outcome, StepState, Trigger};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{human, timestamp};
use termtrace_core::wire::{Line, Name, Ready, Runbook, Status, Stuck, Teardown};
use timeline::Timeline;
pub use told::Told;

/// The terminal's own codes.
#[derive(Clone, Copy)]
pub enum Ink {
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub bars: bool,
    pub colour: bool,
    /// The reader has `kubectl termtrace`, and perhaps no `termtrace`.
    pub is_plugin: bool,
}

impl Style {
    /// The text is made printable first, as a pod or another termtrace may have chosen it.
    pub fn paint(self, ink: Ink, text: &str) -> String {
        let text = printable(text);
        if self.colour && !text.is_empty() {
            format!("\x1b[{}m{text}\x1b[0m", ink as u8)
        } else {
            text
        }
    }

    fn program(self) -> &'static str {
        if self.is_plugin { "kubectl termtrace" } else { "termtrace" }
    }

    /// A row that termtrace on a node has printed, with this reader's way to the runbook.
    pub fn passed_on(self, row: &str, runbook: &Runbook) -> String {
        let Some(pointer) = row.strip_prefix("  ").and_then(|row| row.strip_prefix(blame::MORE))
        else {
            return printable(row);
        };
        let cause = pointer.rsplit(['#', ' ']).next().unwrap_or(pointer);
        format!("  {}", self.more(cause, runbook.link(cause).as_deref().unwrap_or(pointer)))
    }

    /// A teardown in a trace, which comes as it ends and after the lines that led up to it.
    fn live_teardown(self, teardown: &Teardown) -> String {
        // A stuck step has been explained already, when it became stuck.
        let was_explained = teardown.outcome == Outcome::Recovered
            || teardown.steps.iter().any(|step| step.state == StepState::Stuck);
        let explanation = if was_explained { String::new() } else { self.why_not_clean(teardown) };
        format!("{}\n{}{explanation}", self.live_verdict(teardown), self.timeline(teardown))
    }

    fn live_verdict(self, teardown: &Teardown) -> String {
        let time_of_day = &timestamp(teardown.start.0)[11..19];
        self.verdict(teardown, time_of_day)
    }

    /// A line that stands alone, and may be days old.
    pub fn alone(self, line: &Line) -> Option<String> {
        Some(match line {
            Line::Ready(Ready { kinds: Some(kinds), .. }) => {
                format!("Watching the deletions of: {}.\n", printable(&kinds.join(", ")))
            }
            Line::Ready(Ready { pods, ttrpc_hook, api, .. }) => format!(
                "Tracing teardowns. Pods now: {pods}. ttrpc hook: {}. Kubernetes API: {}.\n",
                printable(ttrpc_hook),
                if *api { "watched" } else { "not seen" }
            ),
            Line::Stuck(stuck) => self.stuck(stuck),
            Line::Teardown(teardown) => {
                let date_and_time = &timestamp(teardown.start.0)[..19];
                let verdict = self.verdict(teardown, date_and_time);
                format!("{verdict}\n{}{}", self.timeline(teardown), self.why_not_clean(teardown))
            }
            Line::Running(status) => self.status(status, "running"),
            Line::Terminating(status) => self.status(status, "terminating"),
            Line::Finished(status) => self.status(status, "finished"),
            Line::Check(check) => check::text(check, self),
            Line::Explanation(section) => self.section(section),
            Line::Gap(gap) => self.gaps(&[gap]),
            Line::Profile(profile) => self.profile(profile),
            Line::Forecast(hazard) => self.hazards(&[hazard]),
            Line::Drain(drain) => self.drain(drain),
            Line::Lost { .. } | Line::Newer(_) => return None,
        })
    }

    /// A finding's first line. Scripts match it, so it may grow only at its end.
    fn headline(self, stuck: &Stuck) -> String {
        let verdict = format!("STUCK{} at {}: {}", age(stuck), stuck.place(), stuck.cause);
        format!(
            "{}  {}{}",
            self.paint(Ink::Bold, &stuck.title()),
            self.paint(Ink::Red, &verdict),
            self.paint(Ink::Yellow, &blame::doubt(&stuck.blame))
        )
    }

    fn stuck(self, stuck: &Stuck) -> String {
        let timeline = Timeline::new(&stuck.steps, &stuck.waiting, stuck.trigger_detail.as_deref());
        let mut rows =
            self.explanation(&stuck.summary, &stuck.evidence, &stuck.remedy, &stuck.blame);
        if let Some(node) = stuck.node_name() {
            rows.push(format!("{} {}", self.paint(Ink::Bold, "Node:"), printable(node)));
        }
        rows.push(self.more(stuck.cause.as_str(), &stuck.runbook));
        format!("{}\n{}\n{}", self.headline(stuck), timeline.text(self), indented(1, rows))
    }

    fn verdict(self, teardown: &Teardown, began: &str) -> String {
        let (ink, link) = match teardown.outcome {
            Name::Known(Outcome::Clean) => (Ink::Green, "in"),
            Name::Known(Outcome::Unfinished) => (Ink::Red, "after"),
            _ => (Ink::Yellow, "after"),
        };
        let mut verdict =
            format!("{} {link} {}", teardown.outcome, human(teardown.duration_ms.nanos));
        if let Some(cause) = &teardown.cause {
            let _ = write!(verdict, ": {cause}");
        }
        let mut origin = format!("began {began}Z");
        if teardown.trigger != Trigger::Unknown {
            let _ = write!(origin, " by {}", teardown.trigger);
        }
        if teardown.partial {
            origin += ", seen in part";
        }
        if let Some(doubt) = teardown.blame.doubt() {
            let _ = write!(origin, ", cause {doubt}");
        }
        format!(
            "{}  {}  {}",
            self.paint(Ink::Bold, &teardown.title()),
            self.paint(ink, &verdict),
            self.paint(Ink::Faint, &format!("({origin})"))
        )
    }

    fn timeline(self, teardown: &Teardown) -> String {
        let steps =
            Timeline::new(&teardown.steps, &teardown.waiting, teardown.trigger_detail.as_deref());
        steps.text(self) + &indented(1, Vec::from_iter(self.casualties(&teardown.casualties)))
    }

    fn casualties(self, lost: &Casualties) -> Option<String> {
        const MOST_NAMED: usize = 3;
        let killed = lost.killed_processes();
        let named = lost.processes.iter().take(MOST_NAMED);
        let mut workers: Vec<String> =
            named.map(|worker| format!("{} (pid {})", worker.name, worker.pid)).collect();
        if killed > workers.len() as u64 {
            workers.push(format!("{} more", killed - workers.len() as u64));
        }
        let words = profile::casualties(workers.join(", "), killed, lost.connections_reset)?;
        Some(format!("{} {}", self.paint(Ink::Yellow, "Casualties:"), printable(&words)))
    }

    fn status(self, status: &Status, phase: &str) -> String {
        let timeline =
            Timeline::new(&status.steps, &status.waiting, status.trigger_detail.as_deref());
        format!(
            "{}  {}\n{}{}",
            self.paint(Ink::Bold, &status.title()),
            self.paint(Ink::Green, phase),
            timeline.text(self),
            indented(1, self.holdup(&status.summary, &status.blame))
        )
    }

    fn why_not_clean(self, teardown: &Teardown) -> String {
        let Teardown { cause: Some(cause), summary: Some(summary), remedy: Some(remedy), .. } =
            teardown
        else {
            return String::new();
        };
        // The timeline has shown the trigger's detail already.
        let mut evidence = teardown.evidence.clone();
        evidence.retain(|item| Some(item) != teardown.trigger_detail.as_ref());
        let mut rows = self.explanation(summary, &evidence, remedy, &teardown.blame);
        rows.push(self.more(cause.as_str(), teardown.runbook.as_deref().unwrap_or_default()));
        format!("\n{}", indented(1, rows))
    }
}

/// Such as ` for 4m12s`, or nothing for a step with no date.
fn age(stuck: &Stuck) -> String {
    match stuck.stuck_step() {
        Some(step) if step.start.is_some() => format!(" for {}", human(step.duration_ms.nanos)),
        _ => String::new(),
    }
}

fn indented(levels: usize, rows: Vec<String>) -> String {
    let margin = "  ".repeat(levels);
    rows.iter().map(|row| format!("{margin}{row}\n")).collect()
}
