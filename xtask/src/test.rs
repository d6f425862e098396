//! Runs the tests. Only those that run containers get root.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xtask::guest::{self, Cgroups, Guest, Kernel};
use xtask::keep;
use xtask::lab::{Containerd, Runtime};
use xtask::tools::{self, apt_install, as_root, is_root};
use xtask::tracer::json_lines;

use crate::{announce, build_binaries, cargo, show};

/// A guest, and the modules of `tests/guest` that run in it.
struct Plan {
    guest: Guest,
    always: &'static [&'static str],
    with_all: &'static [&'static str],
}

/// Debian's 6.12 and later lack some v1 controllers, so the older kernels have those layouts.
const GUESTS: [Plan; 4] = [
    Plan {
        guest: Guest { kernel: Kernel::V5_10, cgroups: Cgroups::Hybrid },
        always: &["hooks::"],
        with_all: &["with_runc::"],
    },
    Plan {
        guest: Guest { kernel: Kernel::V6_1, cgroups: Cgroups::V1 },
        always: &["hooks::", "v1::"],
        with_all: &["with_runc::"],
    },
    Plan {
        guest: Guest { kernel: Kernel::V6_12, cgroups: Cgroups::V2 },
        always: &["hooks::", "crio::clean_and_forced_teardowns", "crio::failing_kill"],
        with_all: &["with_runc::", "crio::"],
    },
    Plan {
        guest: Guest { kernel: Kernel::V7_2, cgroups: Cgroups::V2 },
        always: &["hooks::", "v2::"],
        with_all: &["with_crun::"],
    },
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Needs no root
    Unit,
    /// Real probes, containerd and runc, on this kernel
    Live,
    /// The same in emulated machines, with the faults that wedge a whole one
    Guest,
    /// A real kubelet and API server, the chart and the plugin, in an emulated machine
    Kubernetes,
}

#[derive(clap::Args)]
pub struct Args {
    /// Only this suite
    suite: Option<Suite>,
    /// Only tests whose name contains this; for guests, only this kernel, such as 6.1
    filter: Option<String>,
    /// For that kernel's guest, the tests to run in place of its usual ones
    guest_tests: Vec<String>,
    /// The whole matrix: the core scenarios on every runtime, hook and cgroup layout too
    #[arg(long)]
    all: bool,
}

/// With `keep`, each suite leaves its recordings in a folder of its own there.
pub fn run(args: &Args, keep: Option<&Path>) -> Result<()> {
    let wants = |suite| args.suite.is_none_or(|only| only == suite);
    build_binaries()?;
    if wants(Suite::Unit) {
        announce("Unit and replay tests");
        show(cargo(&["test", "--locked", "--workspace"]).args(&args.filter))?;
    }
    if wants(Suite::Live) || wants(Suite::Kubernetes) {
        announce("Building the packages");
        xtask::dist::prepare()?;
        xtask::dist::build()?;
    }
    if wants(Suite::Live) {
        let mut tests = Command::new(executable("--test", "live")?);
        xtask::lab::prepare()?;
        for containerd in Containerd::ALL {
            containerd.prepare()?;
        }
        Runtime::Runc1_3.prepare()?;
        xtask::otel_tui::prepare()?;
        xtask::backends::prepare()?;
        announce(if is_root() {
            "Live tests"
        } else {
            "Live tests, as root: they make namespaces and load probes"
        });
        // They mostly wait, but more at once would make healthy pods slow enough to be stuck.
        tests.arg("--test-threads=4").args(&args.filter);
        if !args.all && args.filter.is_none() {
            tests.args(["--skip", "runtimes::"]);
        }
        tests.envs(keep.map(|folder| (keep::VARIABLE, folder.join("live"))));
        show(&mut as_root(tests))?;
    }
    if wants(Suite::Guest) {
        run_guests(args, keep)?;
    }
    if wants(Suite::Kubernetes) {
        let mut tests = Command::new(executable("--test", "kubernetes")?);
        announce("Kubernetes tests");
        xtask::cluster::prepare()?;
        // The release build, which is far quicker under emulation.
        tests.env("TERMTRACE_BINARY", xtask::dist::find()?.binary);
        tests.arg("--test-threads=4").args(&args.filter);
        if !args.all && args.filter.is_none() {
            tests.args(["--skip", "more::", "--skip", "lab::"]);
        }
        tests.envs(keep.map(|folder| (keep::VARIABLE, folder.join("kubernetes"))));
        show(&mut tests)?;
    }
    Ok(())
}

fn run_guests(args: &Args, keep: Option<&Path>) -> Result<()> {
    let is_chosen =
        |plan: &&Plan| args.filter.as_deref().is_none_or(|name| name == plan.guest.kernel.name());
    let chosen: Vec<&Plan> = GUESTS.iter().filter(is_chosen).collect();
    anyhow::ensure!(!chosen.is_empty(), "no guest has that kernel");
    let tests = executable("--test", "guest")?;
    if tools::which("mkfs.ext4").is_err() {
        apt_install(&["e2fsprogs"])?;
    }
    let mut failures = Vec::new();
    for Plan { guest, always, with_all } in chosen {
        let names = match args.guest_tests.as_slice() {
            [] if args.all => [*always, *with_all].concat(),
            [] => always.to_vec(),
            names => names.iter().map(String::as_str).collect(),
        };
        announce(&format!("Guest tests on {guest}"));
        guest::prepare(&[guest.kernel])?;
        // Uncaptured, since a test that wedges the guest never gets to print what it held back.
        let args = [&["--test-threads=1", "--nocapture"], &names[..]].concat();
        let keep = keep.map(|folder| folder.join(format!("guest-{}", guest.kernel.name())));
        if let Err(error) = guest.run_tests(&tests, &args, keep.as_deref()) {
            failures.push(format!("{error:#}"));
        }
    }
    anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Builds one of xtask's targets. `kind` is `--test` or `--bench`.
pub fn executable(kind: &str, name: &str) -> Result<PathBuf> {
    let mut build = cargo(&[
        "test",
        "--locked",
        "--workspace",
        "--no-run",
        "--message-format=json-render-diagnostics",
        kind,
        name,
    ]);
    let messages = json_lines(tools::run(build.stderr(Stdio::inherit()))?.as_bytes())?;
    let artifact = messages
        .iter()
        .find(|message| message["target"]["name"] == name)
        .and_then(|message| message["executable"].as_str());
    Ok(artifact.with_context(|| format!("cargo built no test named {name}"))?.into())
}
