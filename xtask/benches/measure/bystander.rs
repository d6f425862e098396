//! Drives the `bystander` program.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use xtask::tools::sibling;

/// Nanoseconds, by operation.
pub type Times = BTreeMap<String, f64>;

pub struct Bystander {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Bystander {
    pub fn start() -> Result<Self> {
        // On one core, or a round trip would measure the other core's waking up.
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", "0"]).arg(sibling("bystander")?);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { output: BufReader::new(child.stdout.take().context("no output")?), child })
    }

    /// The better of two passes, so that a busy moment spoils no operation's time.
    pub fn times(&mut self) -> Result<Times> {
        const PASSES: usize = 2;
        let mut best = Times::new();
        for _ in 0..PASSES {
            writeln!(self.child.stdin.as_ref().context("no input")?)?;
            let mut line = String::new();
            self.output.read_line(&mut line)?;
            for (name, time) in serde_json::from_str::<Times>(&line)? {
                best.entry(name).and_modify(|best| *best = best.min(time)).or_insert(time);
            }
        }
        Ok(best)
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        // This closes its input, at the end of which it exits.
        let _ = self.child.wait();
    }
}
