//! Builds what the benchmarks measure, and runs them as root.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xtask::tools::{self, apt_install, as_root};

use crate::test::executable;
use crate::{announce, build_binaries, cargo, show};

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// No observer, termtrace and bpftrace in turn, on 110 pods
    Cost,
    /// What the probes add to a bystander's system calls
    Hook,
    /// Pods that start and go, beside few and many others, and the idle agent
    Churn,
    /// 10, 40 and 100 pods stuck on one lock
    Stuck,
    /// A pod that keeps running a program named containerd
    Namesake,
    /// `why` among up to 5,000 processes with 200,000 descriptors
    Crowd,
    /// `forecast` beside `why` on 110 pods, and what its gauge costs an agent
    Forecast,
    /// `why -A` and `watch` among 20,000 API objects, of which 200 are held
    Cluster,
    /// 10,000 and 100,000 recorded teardowns
    Replay,
    /// The agent while steps are slow, and while none is
    Sampling,
    /// `profile` over 10,000 to 100,000 recorded teardowns
    Profile,
    /// 250 pods deleted at once
    Drain,
    /// 100 pods deleted at once, beside two busy loops
    Starved,
    /// 10,000 live teardowns of mixed kinds, with daemon restarts and CPU pressure
    Soak,
}

#[derive(clap::Args)]
pub struct Args {
    /// Only these parts
    parts: Vec<Part>,
    /// Another termtrace binary to compare with, in hook, churn, stuck, namesake, crowd and sampling
    #[arg(long, value_name = "BINARY")]
    baseline: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let resolve = |path: PathBuf| {
        path.canonicalize().with_context(|| format!("cannot find the baseline {}", path.display()))
    };
    let baseline = args.baseline.map(resolve).transpose()?;
    build_binaries()?;
    let binary = std::env::var_os("TERMTRACE_BINARY")
        .map_or_else(|| anyhow::Ok(xtask::dist::build(&[])?.binary), |path| Ok(path.into()))?;
    let mut measure = Command::new(executable("--bench", "measure")?);
    // Last, since the other builds replace it. Unoptimised, it would hide what an observer adds.
    let optimised = [
        "--config=profile.dev.package.xtask.opt-level=3",
        "--config=profile.dev.package.xtask.debug-assertions=false",
    ];
    show(cargo(&["build", "--locked", "--workspace", "--bin=bystander"]).args(optimised))?;
    xtask::lab::prepare()?;
    xtask::lab::api_server::prepare()?;
    if tools::which("bpftrace").is_err() {
        apt_install(&["bpftrace"])?;
    }
    announce("Measuring, as root. Keep the machine otherwise idle");
    let parts = if args.parts.is_empty() { Part::value_variants() } else { &args.parts };
    measure.args(
        parts.iter().filter_map(Part::to_possible_value).map(|part| part.get_name().to_owned()),
    );
    measure.env("TERMTRACE_BINARY", binary).envs(baseline.map(|path| ("TERMTRACE_BASELINE", path)));
    show(&mut as_root(measure))
}
