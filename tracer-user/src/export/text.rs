//! Timelines for people: with bars and colour on a terminal, plain in a pipe.

use std::fmt::Write;

use super::timestamp;
use crate::model::cause::{Outcome, StepName, StepState, Trigger};
use crate::model::report::{Diagnosis, Finding, Report, Step, Teardown};
use crate::model::time::{Nanos, human, nanos};

const BAR_WIDTH: u64 = 24;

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

/// Makes a pod's text harmless: a terminal acts on control characters and on direction overrides.
pub fn printable(text: &str) -> String {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

impl Style {
    pub fn paint(self, ink: Ink, text: &str) -> String {
        if self.colour && !text.is_empty() {
            format!("\x1b[{}m{text}\x1b[0m", ink as u8)
        } else {
            text.into()
        }
    }

    pub fn report(self, report: &Report) -> Option<String> {
        match report {
            Report::Ready { pods, ttrpc_hook, api } => Some(format!(
                "Tracing teardowns. Pods now: {pods}. ttrpc hook: {}. Kubernetes API: {}.\n",
                printable(ttrpc_hook),
                if *api { "watched" } else { "not seen" }
            )),
            Report::Stuck { finding, teardown } => Some(self.stuck(finding, teardown)),
            // A stuck step has been explained already, when it became stuck.
            Report::Finished(teardown) => Some(self.finished(
                teardown,
                11,
                teardown.outcome != Outcome::Recovered && teardown.findings.is_empty(),
            )),
            Report::Lost { .. } | Report::Progress(_) | Report::StepEnded { .. } => None,
        }
    }

    pub fn stuck(self, finding: &Finding, teardown: &Teardown) -> String {
        let step = &finding.step;
        let age = if step.dated { format!(" for {}", human(step.duration)) } else { String::new() };
        let verdict = format!("STUCK{age} at {}: {}", place(step), finding.diagnosis.cause);
        format!(
            "{}  {}\n{}{}",
            self.name(teardown),
            self.paint(Ink::Red, &verdict),
            self.timeline(teardown),
            self.explanation(&finding.diagnosis)
        )
    }

    /// One from the flight recorder, which may be days old.
    pub fn past(self, teardown: &Teardown) -> String {
        self.finished(teardown, 0, true)
    }

    /// `date_from` is where in an RFC 3339 time to begin.
    fn finished(self, teardown: &Teardown, date_from: usize, explain: bool) -> String {
        let (ink, link) = match teardown.outcome {
            Outcome::Clean => (Ink::Green, "in"),
            Outcome::Forced | Outcome::Recovered => (Ink::Yellow, "after"),
            Outcome::Unfinished => (Ink::Red, "after"),
        };
        let cause = teardown
            .diagnosis
            .as_ref()
            .map_or(String::new(), |diagnosis| format!(": {}", diagnosis.cause));
        let verdict = format!("{} {link} {}{cause}", teardown.outcome, human(teardown.duration));
        let partial = if teardown.partial { ", seen in part" } else { "" };
        let trigger = if teardown.trigger == Trigger::Unknown {
            String::new()
        } else {
            format!(" by {}", teardown.trigger)
        };
        let began = self.paint(
            Ink::Faint,
            &format!("(began {}Z{trigger}{partial})", &timestamp(teardown.start)[date_from..19]),
        );

        let explanation = teardown
            .diagnosis
            .as_ref()
            .filter(|_| explain)
            .map_or(String::new(), |diagnosis| self.explanation(diagnosis));
        format!(
            "{}  {}  {began}\n{}{explanation}",
            self.name(teardown),
            self.paint(ink, &verdict),
            self.timeline(teardown)
        )
    }

    fn name(self, teardown: &Teardown) -> String {
        self.paint(Ink::Bold, &printable(&teardown.title()))
    }

    pub fn timeline(self, teardown: &Teardown) -> String {
        let owner = |step: &Step| {
            step.container.as_ref().map_or(String::new(), |container| printable(&container.name))
        };
        let width = |column: &dyn Fn(&Step) -> String| {
            teardown.steps.iter().map(|step| column(step).chars().count()).max().unwrap_or(0)
        };
        let (owners, details) = (width(&owner), width(&|step| printable(&step.detail)));
        // Each container's steps stay together, though containers stop side by side.
        let first_of = |step: &Step| {
            teardown
                .steps
                .iter()
                .position(|other| step.container.is_some() && other.container == step.container)
        };
        let mut steps: Vec<&Step> = teardown.steps.iter().collect();
        steps.sort_by_key(|step| {
            (step.name != StepName::Pickup, first_of(step).unwrap_or(usize::MAX), step.name)
        });

        let mut text = String::new();
        for step in steps {
            let duration = if step.dated { human(step.duration) } else { "?".into() };
            let row = format!(
                "  {:owners$}  {:10}  {:details$}  {duration:>7}",
                owner(step),
                step.name,
                printable(&step.detail)
            );
            let note = match step.state {
                StepState::Done => String::new(),
                StepState::Running => "  <- under way".into(),
                StepState::Recovered => self.paint(Ink::Yellow, "  <- was stuck"),
                StepState::Stuck => self.paint(Ink::Red, "  <- never completed"),
            };
            let _ =
                writeln!(text, "{}", format!("{row}{}{note}", self.bar(step, teardown)).trim_end());
        }
        if !teardown.waiting.is_empty() {
            let _ = writeln!(
                text,
                "  {}",
                self.paint(Ink::Faint, &format!("waiting: {}", teardown.waiting.join(", ")))
            );
        }
        if let Some(detail) = &teardown.trigger_detail {
            let _ = writeln!(text, "\n  {}", printable(detail));
        }
        text
    }

    fn bar(self, step: &Step, teardown: &Teardown) -> String {
        if !self.bars || !step.dated {
            return String::new();
        }
        let cells = |time: Nanos| {
            (u128::from(time) * u128::from(BAR_WIDTH) / u128::from(teardown.duration.max(1)))
                .min(BAR_WIDTH.into()) as usize
        };
        let offset = step.start.duration_since(teardown.start).map_or(0, nanos);
        let from = cells(offset).min(BAR_WIDTH as usize - 1);
        let len = cells(offset.saturating_add(step.duration)).saturating_sub(from);
        let ink = match step.state {
            StepState::Stuck => Ink::Red,
            StepState::Recovered => Ink::Yellow,
            _ if step.ran_out => Ink::Yellow,
            _ => Ink::Cyan,
        };
        let bar = if len == 0 { "▏".into() } else { "█".repeat(len) };
        format!(
            "  {}{}{}",
            " ".repeat(from),
            self.paint(ink, &bar),
            " ".repeat(BAR_WIDTH as usize - from - len.max(1))
        )
    }

    fn explanation(self, diagnosis: &Diagnosis) -> String {
        let mut text = format!("\n  {}\n", printable(&diagnosis.summary));
        for item in &diagnosis.evidence {
            let _ = writeln!(text, "  - {}", printable(item));
        }
        let _ =
            writeln!(text, "  {} {}", self.paint(Ink::Bold, "Fix:"), printable(&diagnosis.remedy));
        let _ = writeln!(
            text,
            "  {}",
            self.paint(Ink::Faint, &format!("More: {}", diagnosis.cause.runbook()))
        );
        text
    }
}

/// Such as `delete (container compute)`.
pub fn place(step: &Step) -> String {
    match &step.container {
        Some(container) if container.is_sandbox => format!("{} (sandbox)", step.name),
        Some(container) => format!("{} (container {})", step.name, printable(&container.name)),
        None => step.name.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_text_cannot_drive_the_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é");
    }
}
