//! Runs the tests. Only those that run containers get root.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xtask::guest::{self, Cgroups, Guest, Kernel};
use xtask::tools::{self, apt_install, as_root, is_root};
use xtask::tracer::json_lines;

use crate::{announce, build_binaries, cargo, show};

/// Each guest, and the modules of `tests/guest` that run in it.
const GUESTS: [(Kernel, Cgroups, &[&str]); 4] = [
    (Kernel::V5_10, Cgroups::V2, &["hooks::"]),
    (Kernel::V6_1, Cgroups::V1, &["hooks::", "v1::"]),
    (Kernel::V6_12, Cgroups::Hybrid, &["hooks::"]),
    (Kernel::V7_2, Cgroups::V2, &["hooks::", "v2::"]),
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Needs no root
    Unit,
    /// Real probes, containerd and runc, on this kernel
    Live,
    /// The same in emulated machines, with the faults that wedge a whole one
    Guest,
}

#[derive(clap::Args)]
pub struct Args {
    /// Only this suite
    suite: Option<Suite>,
    /// Only tests whose name contains this; for guests, only this kernel, such as 6.1
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let wants = |suite| args.suite.is_none_or(|only| only == suite);
    build_binaries()?;
    if wants(Suite::Unit) {
        announce("Unit and replay tests");
        show(cargo(&["test", "--locked", "--workspace"]).args(&args.filter))?;
    }
    if wants(Suite::Live) {
        let mut tests = Command::new(executable("live")?);
        xtask::lab::prepare()?;
        xtask::otel_tui::prepare()?;
        announce(if is_root() {
            "Live tests"
        } else {
            "Live tests, as root: they make namespaces and load probes"
        });
        // They mostly wait, but more at once would make healthy pods slow enough to be stuck.
        tests.arg("--test-threads=4").args(&args.filter);
        show(&mut as_root(tests))?;
    }
    if wants(Suite::Guest) {
        let tests = executable("guest")?;
        if tools::which("mkfs.ext4").is_err() {
            apt_install(&["e2fsprogs"])?;
        }
        let chosen: Vec<_> = GUESTS
            .iter()
            .filter(|(kernel, ..)| args.filter.as_deref().is_none_or(|name| name == kernel.name()))
            .collect();
        anyhow::ensure!(!chosen.is_empty(), "no guest has that kernel");
        for &(kernel, cgroups, modules) in chosen {
            let guest = Guest { kernel, cgroups };
            announce(&format!("Guest tests on {guest}"));
            guest::prepare(&[kernel])?;
            guest.run_tests(&tests, &[&["--test-threads=1"], modules].concat())?;
        }
    }
    Ok(())
}

/// Builds one of xtask's test targets.
fn executable(name: &str) -> Result<PathBuf> {
    let mut build = cargo(&[
        "test",
        "--locked",
        "--workspace",
        "--no-run",
        "--message-format=json-render-diagnostics",
        "--test",
        name,
    ]);
    let messages = json_lines(tools::run(build.stderr(Stdio::inherit()))?.as_bytes())?;
    let artifact = messages
        .iter()
        .find(|message| message["target"]["name"] == name)
        .and_then(|message| message["executable"].as_str());
    Ok(artifact.with_context(|| format!("cargo built no test named {name}"))?.into())
}
