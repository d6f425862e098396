//! Findings link to `docs/runbook.md#<cause>`, so those anchors must exist.

use termtrace_core::model::cause::{Cause, StepName};

const RUNBOOK: &str = include_str!("../../../docs/runbook.md");

#[test]
fn every_cause_has_one_complete_section() {
    for cause in Cause::ALL {
        let heading = format!("{cause}\n");
        let sections: Vec<&str> =
            RUNBOOK.split("\n## ").filter(|section| section.starts_with(&heading)).collect();
        assert_eq!(sections.len(), 1, "docs/runbook.md needs one `## {cause}`");
        for part in ["Step", "Meaning", "Confirm", "Fix", "Prevent"] {
            assert!(sections[0].contains(&format!("**{part}:**")), "`## {cause}` lacks {part}");
        }
    }
}

#[test]
fn every_step_is_in_the_table() {
    for step in StepName::ALL {
        assert!(RUNBOOK.contains(&format!("\n| `{step}` |")), "docs/runbook.md lacks `{step}`");
    }
}
