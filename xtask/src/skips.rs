//! The tests that cannot run for want of micromamba, which fetches the programs that Debian lacks.

use anyhow::{Context, Result};
use xtask::tools::which;

/// What was left out, to be said again at the end of the run.
pub struct Skips {
    are_allowed: bool,
    notes: Vec<String>,
}

impl Skips {
    pub fn new(are_allowed: bool) -> Self {
        Self { are_allowed, notes: Vec::new() }
    }

    /// Whether `tests` can run, given the result of fetching the `program` that they need. With
    /// micromamba at hand, a program that cannot be fetched is an error.
    pub fn can_run<T>(&mut self, tests: &str, program: &str, fetched: Result<T>) -> Result<bool> {
        if fetched.is_ok() || !self.are_allowed || which("micromamba").is_ok() {
            return fetched
                .map(|_| true)
                .with_context(|| format!("{tests} cannot run without {program}"));
        }
        let note = format!("SKIPPED {tests}: no {program}");
        eprintln!("warning: {note}");
        self.notes.push(note);
        Ok(false)
    }

    pub fn report(&self) {
        if self.notes.is_empty() {
            return;
        }
        let rule = "!".repeat(100);
        eprintln!("\n{rule}\nNOT EVERY TEST HAS RUN.\n\n  {}\n", self.notes.join("\n  "));
        eprintln!(
            "These programs come from conda-forge. To get them, put micromamba on PATH and run this again."
        );
        eprintln!(
            "It is one binary: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
        );
        eprintln!("{rule}");
    }
}
