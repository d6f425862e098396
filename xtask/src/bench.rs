//! Builds what the benchmarks measure, and runs them as root.

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use xtask::tools::{self, apt_install, as_root};

use crate::test::executable;
use crate::{announce, build_binaries, cargo, show};

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// No observer, termtrace and bpftrace in turn, on 110 pods
    Cost,
    /// 10,000 and 100,000 recorded teardowns
    Replay,
    /// 250 pods deleted at once
    Drain,
    /// 100 pods deleted at once, beside two busy loops
    Starved,
    /// 2,000 live teardowns, with the collector down for five minutes
    Soak,
}

#[derive(clap::Args)]
pub struct Args {
    /// Only these parts
    parts: Vec<Part>,
}

pub fn run(args: Args) -> Result<()> {
    build_binaries()?;
    let binary = std::env::var_os("TERMTRACE_BINARY")
        .map_or_else(|| anyhow::Ok(xtask::dist::build()?.binary), |path| Ok(path.into()))?;
    let mut measure = Command::new(executable("--bench", "measure")?);
    // Last, since the other builds replace it. Unoptimised, it would hide what an observer adds.
    let optimised = [
        "--config=profile.dev.package.xtask.opt-level=3",
        "--config=profile.dev.package.xtask.debug-assertions=false",
    ];
    show(cargo(&["build", "--locked", "--workspace", "--bin=bystander"]).args(optimised))?;
    xtask::lab::prepare()?;
    if tools::which("bpftrace").is_err() {
        apt_install(&["bpftrace"])?;
    }
    announce("Measuring, as root. Keep the machine otherwise idle");
    let parts = if args.parts.is_empty() { Part::value_variants() } else { &args.parts };
    measure.args(
        parts.iter().filter_map(Part::to_possible_value).map(|part| part.get_name().to_owned()),
    );
    measure.env("TERMTRACE_BINARY", binary);
    show(&mut as_root(measure))
}
