//! The demo, on real pods: why one hangs, where the time goes, and what will hang.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::agent::Agent;
use xtask::faults::{self, healthy, pod_running};
use xtask::lab::{self, ContainerSpec, Lab, Pod, PodSpec, Signal, VolumeKind};
use xtask::tools::{as_root, is_root};
use xtask::tracer::{self, patience};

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
    announce("Starting containerd and termtrace's agent in private namespaces");
    let lab = Lab::start()?;
    let mut agent = Agent::start(tracer::termtrace(&lab)?, &["--stuck-after", "3s"])?;

    announce("1. Why it hangs. A pod is deleted, and its CNI plugin does not return");
    let fault = faults::stopped_network_agent(&lab, "checkout")?;
    let finding = agent.about("stuck", &fault.pod.uid)?;
    fault.verify(&finding)?;
    termtrace(&lab, "why --stuck-after 3s", 1, "kill -CONT")?;
    lab.sh(finding["commands"][0]["run"].as_str().context("the finding has no command")?)?;
    agent.about("teardown", &fault.pod.uid)?;

    announce("2. Where the time goes. Two workloads are rolled out");
    let old = [web("web-0"), web("web-1"), api("api-0"), api("api-1")];
    let old = old.iter().map(|spec| lab.run_pod(spec)).collect::<Result<Vec<Pod>>>()?;
    for deletion in old.iter().map(|pod| lab.delete_pod(pod)).collect::<Vec<_>>() {
        deletion.wait(patience())?;
    }
    old.iter().try_for_each(|pod| agent.about("teardown", &pod.uid).map(drop))?;
    // It writes its last recordings as it ends.
    ensure!(agent.end_with(Signal::SIGTERM)?.success(), "the agent has failed: {}", agent.log());
    termtrace(&lab, "profile -n shop", 0, "sh is PID 1 and has no handler")?;

    announce("3. What will hang. Five pods run, and none has been deleted");
    for spec in [web("web-2"), web("web-3"), api("api-2")] {
        lab.run_pod(&spec)?;
    }
    let machine = lab.run_pod(&pod_running("virt-launcher", &["threads"]).namespace("vms"))?;
    faults::isolate_a_thread(&lab, &machine)?;
    let db = healthy("db").namespace("shop").volume(
        "data",
        "kubernetes.io~empty-dir",
        VolumeKind::Tmpfs,
    );
    faults::idler(&lab, &format!("cd {}", lab.run_pod(&db)?.volumes[0].display()))?;
    termtrace(&lab, "forecast", 1, "2 of 5 pods would stay")
}

/// A shell as the entrypoint.
fn web(name: &str) -> PodSpec {
    let app = ContainerSpec::new("app", &["sh", "-c", "sleep 9999; true"]);
    PodSpec::new(name).namespace("shop").grace(3).container(app)
}

/// It takes a second to drain.
fn api(name: &str) -> PodSpec {
    pod_running(name, &["drain", "1"]).namespace("shop")
}

/// Shows a command and its output, which must end with this exit code and have these words.
fn termtrace(lab: &Lab, arguments: &str, code: i32, words: &str) -> Result<()> {
    let output =
        tracer::termtrace(lab)?.env("NODE_NAME", "lab").args(arguments.split(' ')).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    println!("\n$ termtrace {arguments}\n{}\n", text.trim_end());
    ensure!(
        output.status.code() == Some(code) && text.contains(words),
        "expected exit code {code} and \"{words}\", got {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
