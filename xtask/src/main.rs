//! `cargo xtask`: everything that a contributor runs.

mod bench;
#[path = "cluster/task.rs"]
mod cluster_task;
mod demo;
#[path = "dist/task.rs"]
mod dist_task;
mod ebpf;
mod record;
mod skips;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::dist::workspace;
use xtask::tools::{cargo, show};

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask",
    about = "Builds termtrace's probes, and runs its demo and tests"
)]
enum Task {
    /// Trace four real pods, three of them in trouble, on a private containerd
    Demo(demo::Args),
    /// Boot a real Kubernetes node in an emulated machine, and open a shell on it
    Lab(cluster_task::Args),
    /// Run every test: unit, on real containerd, and in guests on other kernels
    Test(test::Args),
    /// Run the scenarios, and refresh their recordings and expected output in the core's tests
    Record(record::Args),
    /// Measure what termtrace costs, and put it under long loads
    Bench(bench::Args),
    /// Compile the probes to tracer-user/probes.o, setting up the tools for that
    BuildEbpf(ebpf::Args),
    /// Build the static binaries, the tarballs, the image and the chart, in target/dist
    Dist(dist_task::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(args) => demo::run(args),
        Task::Lab(args) => cluster_task::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Test(args) => test::run(args),
        Task::Record(args) => record::run(args),
        Task::BuildEbpf(args) => ebpf::run(args),
        Task::Dist(args) => dist_task::run(args),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn announce(step: &str) {
    eprintln!("==> {step}");
}

fn build_binaries() -> Result<()> {
    announce("Building termtrace");
    show(&mut cargo(&["build", "--locked", "--workspace"]))
}
