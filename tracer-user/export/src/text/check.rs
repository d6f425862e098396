//! What `check` has found, as a list.

use std::fmt::Write;

use termtrace_core::model::text::printable;
use termtrace_core::wire::{Check, CheckStatus};

use super::{Ink, Style};

pub fn text(check: &Check, style: Style) -> String {
    let mut text = String::new();
    for item in &check.items {
        let status = match item.status {
            CheckStatus::Ok => style.paint(Ink::Green, "ok     "),
            CheckStatus::Warning => style.paint(Ink::Yellow, "warning"),
            CheckStatus::Missing => style.paint(Ink::Red, "missing"),
        };
        let _ = writeln!(text, "{status}  {:10}  {}", item.name, printable(&item.detail));
        if let Some(fix) = &item.fix {
            let _ = writeln!(text, "{:21}Fix: {fix}.", "");
        }
    }
    text + if check.ok {
        "\nThis node can be traced."
    } else {
        "\nThis node cannot be traced as it is."
    }
}
