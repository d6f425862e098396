//! Runs the tests. Only those that run containers get root.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xtask::dist::{Platform, chart, toolchain};
use xtask::guest::{self, Cgroups, Guest, Kernel};
use xtask::lab::{Containerd, Runtime, crio};
use xtask::tools::{self, apt_install, as_root, is_root};
use xtask::tracer::json_lines;
use xtask::{backends, keep};

use crate::skips::Skips;
use crate::{announce, build_binaries, cargo, show};

/// A guest, and the modules of `tests/guest` that run in it.
struct Plan {
    guest: Guest,
    always: &'static [&'static str],
    with_all: &'static [&'static str],
}

/// Debian's 6.12 and later lack some v1 controllers, so the older kernels have those layouts.
const GUESTS: [Plan; 6] = [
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
        always: &[],
        with_all: &["hooks::", "with_runc::", "crio::"],
    },
    Plan {
        guest: Guest { kernel: Kernel::V7_2, cgroups: Cgroups::V2 },
        always: &["hooks::", "v2::"],
        with_all: &["with_crun::", "waits::"],
    },
    Plan {
        guest: Guest { kernel: Kernel::V6_1Arm64, cgroups: Cgroups::V2 },
        always: &[],
        with_all: &[
            "hooks::",
            "with_runc::clean_and_forced",
            "with_runc::stopped_shim",
            "chains::",
        ],
    },
    Plan {
        guest: Guest { kernel: Kernel::V6_12Arm64, cgroups: Cgroups::V2 },
        always: &[],
        with_all: &["hooks::every_hook"],
    },
];

/// Those that can be linked here.
const OTHER_PLATFORMS: [Platform; 2] = [Platform::LinuxArm64, Platform::WindowsAmd64];

/// The live tests that render the chart, if only for its list of capabilities.
const NEED_HELM: [&str; 4] = [
    "dist::chart::",
    "dist::capabilities::",
    "dist::image::gives_the_cause",
    "dist::image::resolves_",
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
pub struct Selection {
    /// Only this suite
    suite: Option<Suite>,
    /// Only tests whose name contains this; for guests, only this kernel, such as 6.1 or 6.1-arm64
    filter: Option<String>,
    /// For that kernel's guest, the tests to run in place of its usual ones
    guest_tests: Vec<String>,
    /// Run the live tests of CRI-O against this binary, in place of the stand-in. pinns must be
    /// beside it, and conmonrs may be
    #[arg(long, value_name = "FILE")]
    crio: Option<PathBuf>,
}

impl Selection {
    pub fn takes_whole_suites(&self) -> bool {
        self.filter.is_none()
    }

    fn has(&self, suite: Suite) -> bool {
        self.suite.is_none_or(|only| only == suite)
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    tests: Selection,
    /// The whole matrix: every runtime, hook, cgroup layout, architecture and operating system too
    #[arg(long)]
    all: bool,
    /// Fail if a test cannot run for want of micromamba, and do not skip it
    #[arg(long)]
    no_skips: bool,
}

pub fn run(args: Args) -> Result<()> {
    build_binaries()?;
    if args.tests.has(Suite::Unit) {
        announce("Unit and replay tests");
        show(cargo(&["test", "--locked", "--workspace"]).args(&args.tests.filter))?;
    }
    let keep = keep::folder();
    let skips = Skips::new(!args.no_skips);
    let mut run = Run { tests: &args.tests, all: args.all, keep: keep.as_deref(), skips };
    let result = run.scenarios();
    run.skips.report();
    result
}

/// Runs the whole matrix of the chosen suites, each of which leaves its recordings in `keep`.
pub fn run_scenarios(tests: &Selection, keep: &Path) -> Result<()> {
    build_binaries()?;
    Run { tests, all: true, keep: Some(keep), skips: Skips::new(false) }.scenarios()
}

/// One run of the suites that need a lab.
struct Run<'a> {
    tests: &'a Selection,
    all: bool,
    /// Each suite leaves its recordings in a folder of its own in this one.
    keep: Option<&'a Path>,
    skips: Skips,
}

impl Run<'_> {
    fn scenarios(&mut self) -> Result<()> {
        if self.tests.has(Suite::Live) || self.tests.has(Suite::Kubernetes) {
            announce("Building the packages");
            xtask::dist::prepare()?;
            xtask::dist::build(if self.has_other_platforms() { &OTHER_PLATFORMS } else { &[] })?;
        }
        if self.tests.has(Suite::Live) {
            self.live()?;
        }
        if self.tests.has(Suite::Guest) {
            run_guests(self.tests, self.all, self.keep)?;
        }
        if self.tests.has(Suite::Kubernetes) {
            self.kubernetes()?;
        }
        Ok(())
    }

    /// Each takes minutes to compile, so a filter gets them only if it names their tests.
    fn has_other_platforms(&self) -> bool {
        let is_wanted =
            self.tests.filter.as_ref().map_or(self.all, |it| it.starts_with("platforms"));
        is_wanted && self.tests.has(Suite::Live)
    }

    fn live(&mut self) -> Result<()> {
        let only_with_all = ["runtimes::", "chains::hundred::", "profile::large::", "crio::slow::"];
        let mut tests = self.command("live", &only_with_all)?;
        self.supply_crio(&mut tests)?;
        xtask::lab::prepare()?;
        for containerd in Containerd::ALL {
            containerd.prepare()?;
        }
        Runtime::Runc1_3.prepare()?;
        xtask::lab::programs::prepare()?;
        xtask::lab::journal::prepare()?;
        for debugger in ["gdb", "strace"] {
            if tools::which(debugger).is_err() {
                apt_install(&[debugger])?;
            }
        }
        backends::chromium::prepare()?;
        tools::pprof()?;
        backends::prometheus::prepare()?;
        backends::traceql::prepare()?;
        // They are fetched here, so that the tests need not do it as root.
        self.need(&mut tests, "helm", chart::helm(), &NEED_HELM)?;
        self.need(&mut tests, "actionlint", xtask::dist::actionlint(), &["dist::the_release_"])?;
        if self.has_other_platforms() {
            apt_install(&["qemu-user-static", "wine", "wine64"])?;
            self.need(&mut tests, "Zig", toolchain::zig(), &["platforms::the_code_"])?;
        } else {
            tests.arg("--skip=platforms::");
        }
        self.need(&mut tests, "otel-tui", xtask::otel_tui::prepare(), &["otlp::otel_tui_"])?;
        self.need(
            &mut tests,
            "kube-apiserver",
            xtask::lab::api_server::prepare(),
            &[
                "backends::the_watchers_",
                "cluster::",
                "complaints::",
                "dist::chart::rights::",
                "kubeconfigs::",
                "late::what_the_api_",
                "platforms::windows::why_",
                "targets::through_the_api_",
            ],
        )?;
        self.need(&mut tests, "Jaeger", backends::jaeger::prepare(), &["backends::jaeger_"])?;
        self.need(
            &mut tests,
            "Compose",
            backends::docker_compose(),
            &["backends::the_compose_file_"],
        )?;
        announce(if is_root() {
            "Live tests"
        } else {
            "Live tests, as root: they make namespaces and load probes"
        });
        show(&mut as_root(tests))
    }

    /// No package has CRI-O, so its own tests are no part of a run that has not been given one.
    fn supply_crio(&self, tests: &mut Command) -> Result<()> {
        let Some(path) = &self.tests.crio else {
            eprintln!(
                "note: CRI-O is a stand-in, and crio::real::* is left out; --crio supplies the real one"
            );
            tests.arg("--skip=crio::real::");
            return Ok(());
        };
        let path = path.canonicalize().with_context(|| format!("finding {}", path.display()))?;
        anyhow::ensure!(
            path.with_file_name("pinns").exists(),
            "there is no pinns beside {}",
            path.display()
        );
        if !path.with_file_name("conmonrs").exists() {
            eprintln!(
                "warning: SKIPPED crio::real::conmon_rs::*: there is no conmonrs beside CRI-O"
            );
            tests.arg("--skip=crio::real::conmon_rs::");
        }
        tests.env(crio::VARIABLE, path);
        Ok(())
    }

    fn kubernetes(&mut self) -> Result<()> {
        announce("Kubernetes tests");
        let programs = xtask::cluster::fetch_kubernetes();
        if !self.skips.can_run("the whole Kubernetes suite", "Kubernetes programs", programs)? {
            return Ok(());
        }
        let mut tests = self.command("kubernetes", &["more::", "lab::"])?;
        self.need(&mut tests, "helm", chart::helm(), &["fleet::a_hung_pod_"])?;
        xtask::cluster::prepare()?;
        // The release build, which is far quicker under emulation.
        tests.env("TERMTRACE_BINARY", xtask::dist::find()?.binary);
        show(&mut tests)
    }

    /// A suite's test program. The modules `only_with_all` are its part of the whole matrix.
    fn command(&self, suite: &str, only_with_all: &[&str]) -> Result<Command> {
        let mut tests = Command::new(executable("--test", suite)?);
        // They mostly wait, but more at once would make healthy pods slow enough to be stuck.
        tests.arg("--test-threads=4").args(&self.tests.filter);
        if !self.all && self.tests.filter.is_none() {
            tests.args(only_with_all.iter().map(|module| format!("--skip={module}")));
        }
        if let Some(folder) = self.keep {
            // The real CRI-O's recordings must not replace the stand-in's, whose tests have the same names.
            let name = if self.tests.crio.is_some() { "real-crio" } else { suite };
            tests.env(keep::VARIABLE, folder.join(name));
        }
        Ok(tests)
    }

    /// Leaves out the tests whose names begin with `names`, if their program could not be fetched.
    fn need<T>(
        &mut self,
        tests: &mut Command,
        program: &str,
        fetched: Result<T>,
        names: &[&str],
    ) -> Result<()> {
        let listed: Vec<String> = names.iter().map(|name| format!("{name}*")).collect();
        if !self.skips.can_run(&listed.join(", "), program, fetched)? {
            tests.args(names.iter().map(|name| format!("--skip={name}")));
        }
        Ok(())
    }
}

fn run_guests(args: &Selection, all: bool, keep: Option<&Path>) -> Result<()> {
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
            [] if all || (always.is_empty() && args.filter.is_some()) => {
                [*always, *with_all].concat()
            }
            [] if always.is_empty() => continue,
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
