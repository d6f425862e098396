//! The runbook, which is in the binary so that a node with no network and no checkout has it.

use termtrace_core::model::cause::Cause;
use termtrace_core::wire::{Explanation, Name};

const RUNBOOK: &str = include_str!("../../../docs/runbook.md");

#[derive(Debug, thiserror::Error)]
#[error("the runbook has no section on {0}")]
pub struct NoSection(Cause);

pub fn explain(cause: Cause) -> Result<Explanation, NoSection> {
    let (_, rest) = RUNBOOK.split_once(&format!("\n## {cause}\n")).ok_or(NoSection(cause))?;
    let section = rest.split("\n## ").next().unwrap_or(rest).trim();
    Ok(Explanation {
        cause: Name::Known(cause),
        step: part(section, "Step"),
        meaning: part(section, "Meaning"),
        confirm: part(section, "Confirm"),
        fix: part(section, "Fix"),
        prevent: part(section, "Prevent"),
        text: section.into(),
        runbook: cause.runbook(),
    })
}

pub fn explain_all() -> Vec<Explanation> {
    Cause::ALL.iter().flat_map(|cause| explain(*cause)).collect()
}

/// The paragraph that says what `$PID` and its like stand for in the sections' commands.
pub(crate) fn legend() -> Option<&'static str> {
    let introduction = RUNBOOK.split("\n## ").next()?;
    introduction.split("\n\n").find(|paragraph| paragraph.contains("`$PID`"))
}

/// One item of a section's list, on one line.
fn part(section: &str, label: &str) -> String {
    let Some((_, rest)) = section.split_once(&format!("- **{label}:**")) else {
        return String::new();
    };
    let item = rest.split("\n- **").next().unwrap_or(rest);
    item.lines().map(str::trim).collect::<Vec<_>>().join(" ").trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_is_explained() {
        for cause in Cause::ALL {
            let Explanation { step, meaning, confirm, fix, prevent, .. } = explain(*cause).unwrap();
            assert!(![step, meaning, confirm, fix, prevent].contains(&String::new()), "{cause}");
        }
    }

    #[test]
    fn a_part_is_its_own_lines_joined() {
        let section = "- **Step:** `exit`.\n- **Fix:** One\n  two.\n- **Prevent:** Three.";
        let parts = ["Step", "Fix", "Prevent", "Confirm"].map(|label| part(section, label));
        assert_eq!(parts, ["`exit`.", "One two.", "Three.", ""]);
    }
}
