//! The output for people: with bars and colour on a terminal, and plain in a pipe.
//!
//! It is made from the same lines as the JSON, so a finding reads the same whether it is this
//! process's own or has come from an agent.

mod check;
#[cfg(test)]
mod tests;
mod timeline;

use std::fmt::Write;

use termtrace_core::model::cause::{Outcome, StepState, Trigger};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{human, timestamp};
use termtrace_core::wire::{Line, Name, Ready, Status, Stuck, Teardown};
use timeline::Timeline;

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

    /// A line of a trace, which comes as it happens and after the lines that led up to it.
    pub fn live(self, line: &Line) -> Option<String> {
        let Line::Teardown(teardown) = line else { return self.alone(line) };
        // A stuck step has been explained already, when it became stuck.
        let was_explained = teardown.outcome == Outcome::Recovered
            || teardown.steps.iter().any(|step| step.state == StepState::Stuck);
        let time_of_day = &timestamp(teardown.start.0)[11..19];
        let explanation = if was_explained { String::new() } else { self.why_not_clean(teardown) };
        Some(self.teardown(teardown, time_of_day) + &explanation)
    }

    /// A line that stands alone, and may be days old.
    pub fn alone(self, line: &Line) -> Option<String> {
        Some(match line {
            Line::Ready(Ready { pods, ttrpc_hook, api, .. }) => format!(
                "Tracing teardowns. Pods now: {pods}. ttrpc hook: {}. Kubernetes API: {}.\n",
                printable(ttrpc_hook),
                if *api { "watched" } else { "not seen" }
            ),
            Line::Stuck(stuck) => self.stuck(stuck),
            Line::Teardown(teardown) => {
                let date_and_time = &timestamp(teardown.start.0)[..19];
                self.teardown(teardown, date_and_time) + &self.why_not_clean(teardown)
            }
            Line::Running(status) => self.status(status, "running"),
            Line::Terminating(status) => self.status(status, "terminating"),
            Line::Finished(status) => self.status(status, "finished"),
            Line::Check(check) => check::text(check, self),
            Line::Lost { .. } | Line::Newer(_) => return None,
        })
    }

    /// Findings with one cause, in a few lines each.
    pub fn group(self, findings: &[&Stuck]) -> String {
        let Some(first) = findings.first() else { return String::new() };
        let mut text =
            self.paint(Ink::Red, &format!("{} ({})", first.cause, findings.len())) + "\n";
        for finding in findings {
            let node = match &finding.node {
                Some(Some(node)) => format!(", on {}", printable(node)),
                _ => String::new(),
            };
            let _ = writeln!(
                text,
                "  {}  at {}{node}\n    {}\n    Fix: {}",
                self.paint(Ink::Bold, &finding.title()),
                finding.place(),
                printable(&finding.summary),
                printable(&finding.remedy)
            );
        }
        text + &self.paint(Ink::Faint, &format!("  More: {}", first.runbook)) + "\n"
    }

    fn stuck(self, stuck: &Stuck) -> String {
        let age = match stuck.stuck_step() {
            Some(step) if step.start.is_some() => format!(" for {}", human(step.duration_ms.nanos)),
            _ => String::new(),
        };
        let verdict = format!("STUCK{age} at {}: {}", stuck.place(), stuck.cause);
        let timeline = Timeline::new(&stuck.steps, &stuck.waiting, stuck.trigger_detail.as_deref());
        format!(
            "{}  {}\n{}{}",
            self.paint(Ink::Bold, &stuck.title()),
            self.paint(Ink::Red, &verdict),
            timeline.text(self),
            self.explanation(&stuck.summary, &stuck.evidence, &stuck.remedy, &stuck.runbook)
        )
    }

    fn teardown(self, teardown: &Teardown, began: &str) -> String {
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
        let timeline =
            Timeline::new(&teardown.steps, &teardown.waiting, teardown.trigger_detail.as_deref());
        format!(
            "{}  {}  {}\n{}",
            self.paint(Ink::Bold, &teardown.pod.to_string()),
            self.paint(ink, &verdict),
            self.paint(Ink::Faint, &format!("({origin})")),
            timeline.text(self)
        )
    }

    fn status(self, status: &Status, phase: &str) -> String {
        let timeline =
            Timeline::new(&status.steps, &status.waiting, status.trigger_detail.as_deref());
        format!(
            "{}  {}\n{}  {}\n",
            self.paint(Ink::Bold, &status.title()),
            self.paint(Ink::Green, phase),
            timeline.text(self),
            printable(&status.summary)
        )
    }

    fn why_not_clean(self, teardown: &Teardown) -> String {
        let Teardown {
            summary: Some(summary), remedy: Some(remedy), runbook: Some(runbook), ..
        } = teardown
        else {
            return String::new();
        };
        // The timeline has shown the trigger's detail already.
        let mut evidence = teardown.evidence.clone();
        evidence.retain(|item| Some(item) != teardown.trigger_detail.as_ref());
        self.explanation(summary, &evidence, remedy, runbook)
    }

    fn explanation(
        self,
        summary: &str,
        evidence: &[String],
        remedy: &str,
        runbook: &str,
    ) -> String {
        let mut text = format!("\n  {}\n", printable(summary));
        for item in evidence {
            let _ = writeln!(text, "  - {}", printable(item));
        }
        let _ = writeln!(text, "  {} {}", self.paint(Ink::Bold, "Fix:"), printable(remedy));
        let _ = writeln!(text, "  {}", self.paint(Ink::Faint, &format!("More: {runbook}")));
        text
    }
}
