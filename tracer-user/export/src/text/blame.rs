//! The explanation under a finding: the chain of waits, the quotes, the culprit and the fix.
//!
//! Each function gives rows with no indentation, which are printable.

use termtrace_core::model::answer::Link;
use termtrace_core::model::text::printable;
use termtrace_core::wire::{Blame, Runbook, words};

use super::{Ink, Style};

pub(super) const MORE: &str = "More: ";
/// A deeper chain goes straight down, and not off the screen.
const DEEPEST_INDENT: usize = 12;

impl Style {
    /// All that a finding says between its timeline and its pointer to the runbook.
    pub(super) fn explanation(
        self,
        summary: &str,
        evidence: &[String],
        remedy: &str,
        blame: &Blame,
    ) -> Vec<String> {
        let mut rows = vec![printable(summary)];
        rows.extend(tree(&blame.chain));
        rows.extend(quotes(blame));
        for item in evidence {
            if !words::repeats_a_quote(item, &blame.quotes) {
                rows.push(format!("- {}", printable(item)));
            }
        }
        rows.extend(self.culprit(blame));
        rows.extend(self.fix(remedy, blame));
        rows
    }

    /// The same for a pod that is within its time, and so has nobody to blame yet.
    pub(super) fn holdup(self, summary: &str, blame: &Blame) -> Vec<String> {
        let mut rows = vec![printable(summary)];
        rows.extend(tree(&blame.chain));
        if let Some(culprit) = &blame.culprit {
            let (label, name) = (self.paint(Ink::Bold, "Waiting for:"), words::culprit(culprit));
            rows.push(format!("{label} {}{}", printable(&name), doubt(blame)));
        }
        for command in &blame.commands {
            let label = self.paint(Ink::Bold, "Fix:");
            rows.push(format!("{label} {}", printable(&words::command(command))));
        }
        rows
    }

    pub(super) fn culprit(self, blame: &Blame) -> Option<String> {
        let culprit = printable(&words::culprit(blame.culprit.as_ref()?));
        let label = if blame.doubt().is_some() { "Suspect, not proven:" } else { "Culprit:" };
        Some(format!("{} {culprit}", self.paint(Ink::Bold, label)))
    }

    /// The remedy, and under it what each command loses.
    pub(super) fn fix(self, remedy: &str, blame: &Blame) -> Vec<String> {
        if remedy.is_empty() && blame.commands.is_empty() {
            return Vec::new();
        }
        let heading = format!("{} {}", self.paint(Ink::Bold, "Fix:"), printable(remedy));
        let mut rows = vec![heading.trim_end().to_owned()];
        for command in &blame.commands {
            let was_just_given = blame.commands.len() == 1 && remedy.ends_with(&command.run);
            let row = if was_just_given {
                format!("It {}.", words::loss(command))
            } else {
                words::command(command)
            };
            let is_harmless = command.loses.is_none();
            let row = if is_harmless { printable(&row) } else { self.paint(Ink::Yellow, &row) };
            rows.push(format!("     {row}"));
        }
        rows
    }

    pub fn more(self, cause: &str, runbook: &str) -> String {
        if Runbook::is_link(runbook) {
            return self.paint(Ink::Faint, &format!("{MORE}{runbook}"));
        }
        self.paint(Ink::Faint, &format!("{MORE}{} explain {cause}", self.program()))
    }
}

pub(super) fn quotes(blame: &Blame) -> Vec<String> {
    blame.quotes.iter().map(|quote| printable(&words::quote(quote))).collect()
}

/// What follows the cause of a finding that is not proven, such as ` (likely)`.
pub(super) fn doubt(blame: &Blame) -> String {
    blame.doubt().map_or(String::new(), |doubt| format!(" ({})", printable(doubt)))
}

fn tree(chain: &[Link]) -> Vec<String> {
    let mut rows = Vec::new();
    for (depth, link) in chain.iter().enumerate() {
        let branch = match depth {
            0 => String::new(),
            _ => "   ".repeat((depth - 1).min(DEEPEST_INDENT)) + "└─ ",
        };
        rows.push(branch + &printable(&words::link(link)));
    }
    rows
}
