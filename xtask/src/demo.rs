//! The demo: four real pods, traced live.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::faults::{self, healthy};
use xtask::lab::{self, ContainerSpec, Lab, Pod, PodSpec, Signal, wait_for};
use xtask::tools::{as_root, is_root};
use xtask::tracer::{self, is_about, json_lines, patience};

use crate::{announce, build_binaries, show};

#[derive(clap::Args)]
pub struct Args {
    /// Everything is built and fetched: this is the part that runs as root
    #[arg(long, hide = true)]
    prepared: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.prepared {
        return perform();
    }
    // Before the build, which replaces this executable's file.
    let xtask = std::env::current_exe()?;
    build_binaries()?;
    announce("Fetching containerd, runc and the CNI plugins");
    lab::prepare()?;
    if !is_root() {
        announce("Asking for root, to make the lab's namespaces and to load the probes");
    }
    let mut again = Command::new(xtask);
    again
        .args(["demo", "--prepared"])
        .envs(std::env::vars().filter(|(name, _)| name.starts_with("OTEL_")));
    show(&mut as_root(again))
}

fn perform() -> Result<()> {
    announce("Starting containerd in private namespaces");
    let lab = Lab::start()?;
    let folder = tempfile::tempdir()?;
    let recording = folder.path().join("demo.jsonl");
    let mut tracer = tracer::termtrace(&lab)?
        .args(["trace", "--stuck-after", "3s", "--record"])
        .arg(&recording)
        .spawn()?;
    let said = |kind, pod: &Pod| {
        wait_until(&recording, kind, |object| {
            is_about(object, kind, pod) && object["outcome"] != "unfinished"
        })
    };
    wait_until(&recording, "ready", |object| object["type"] == "ready")?;

    announce("A pod that stops cleanly");
    let clean = lab.run_pod(&healthy("web"))?;
    lab.delete_pod(&clean);
    let teardown = said("teardown", &clean)?;
    ensure!(teardown["outcome"] == "clean", "expected a clean teardown: {teardown:#}");

    announce("A pod whose first process has no handler for SIGTERM");
    let deaf = lab.run_pod(
        &PodSpec::new("batch").grace(2).container(ContainerSpec::new("app", &["sleep", "9999"])),
    )?;
    lab.delete_pod(&deaf);
    let teardown = said("teardown", &deaf)?;
    ensure!(
        teardown["outcome"] == "forced" && teardown["cause"] == "stop-signal-unhandled",
        "expected a forced teardown: {teardown:#}"
    );

    announce("A pod with a threaded child cgroup, under runc 1.1: the KubeVirt hang");
    let fault = faults::threaded_cgroup(&lab, "virt-launcher")?;
    fault.verify(&said("stuck", &fault.pod)?)?;

    announce(
        "A pod whose sandbox's Kill is answered but not acted on: the gVisor hang, by a stand-in",
    );
    let fault = faults::kill_misdirected(&lab, "sandboxed")?;
    fault.verify(&said("stuck", &fault.pod)?)?;

    announce("Stopping the tracer, with those two still stuck");
    lab::signal(&tracer, Signal::SIGINT)?;
    ensure!(tracer.wait()?.success(), "termtrace failed");
    Ok(())
}

/// The tracer's own output is for the terminal, so its recording is what is checked.
fn wait_until(recording: &Path, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    let found = wait_for(what, patience(), || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        let replay = Command::new(tracer::binary()?)
            .args(["replay", "-o", "json"])
            .arg(recording)
            .env_clear()
            .output()?;
        json_lines(&replay.stdout)?.into_iter().find(&wanted).context("not yet")
    })?;
    // Let the tracer print it before the next announcement.
    std::thread::sleep(std::time::Duration::from_millis(100));
    Ok(found)
}
