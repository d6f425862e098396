//! What `explain` prints: one section of the runbook, or the list of causes.

use std::fmt::Write;

use termtrace_core::model::text::printable;
use termtrace_core::wire::{Explanation, Runbook};

use super::{Ink, Style};

impl Style {
    pub(super) fn section(self, section: &Explanation) -> String {
        let mut text = self.paint(Ink::Bold, section.cause.as_str()) + "\n";
        for line in section.text.lines() {
            let item = line.strip_prefix("- **").and_then(|rest| rest.split_once("**"));
            let row = match item {
                Some((label, rest)) => self.paint(Ink::Bold, label) + &printable(rest),
                None => printable(line),
            };
            let _ = writeln!(text, "{}", format!("  {row}").trim_end());
        }
        if Runbook::is_link(&section.runbook) {
            let _ = writeln!(text, "  {}", self.more(section.cause.as_str(), &section.runbook));
        }
        if section.text.contains('$')
            && let Some(legend) = crate::runbook::legend()
        {
            for line in legend.lines() {
                let _ = write!(text, "\n{}", self.paint(Ink::Faint, line));
            }
        }
        text.trim_end().into()
    }

    /// Each cause with the first sentence of its meaning.
    pub fn causes(self, sections: &[Explanation]) -> String {
        let width = sections.iter().map(|section| section.cause.as_str().len()).max().unwrap_or(0);
        let mut text = String::new();
        for Explanation { cause, meaning, .. } in sections {
            let sentence = meaning.split_inclusive(". ").next().unwrap_or_default().trim_end();
            let name = self.paint(Ink::Bold, &format!("{cause:width$}"));
            let _ = writeln!(text, "{name}  {}", printable(sentence));
        }
        let hint = format!("`{} explain CAUSE` says how to confirm and fix one.", self.program());
        format!("{text}\n{}", self.paint(Ink::Faint, &hint))
    }
}
