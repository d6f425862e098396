//! The agent's CPU time when pods come, go and hang, with a real API server to watch. With
//! `TERMTRACE_BASELINE`, that binary runs beside it on the same node at the same time.

use std::ffi::OsString;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use xtask::agent::Agent;
use xtask::faults::{self, healthy};
use xtask::lab::api_server::User;
use xtask::lab::{Lab, Pod, PodSpec, VolumeKind};
use xtask::tracer::{binary, patience};

use crate::usage::{cpu_seconds, mebibytes};
use crate::{pods, side_by_side};

const NODE: &str = "lab";
const WINDOW: Duration = Duration::from_secs(60);
const SETTLE: Duration = Duration::from_secs(3);

/// This build, and then the baseline if there is one.
pub fn binaries() -> Result<Vec<OsString>> {
    Ok([binary()?.into()].into_iter().chain(std::env::var_os("TERMTRACE_BASELINE")).collect())
}

pub fn print_head(title: &str) {
    println!("\n| {title} | termtrace | Baseline | Baseline / termtrace |\n|---|---|---|---|");
}

pub fn print_row(name: &str, unit: &str, figures: &[f64]) {
    let others = match figures {
        [own, baseline] => format!("{baseline:.2} {unit} | {:.1}", baseline / own),
        _ => "| ".into(),
    };
    println!("| {name} | {:.2} {unit} | {others} |", figures[0]);
}

pub struct Agents(Vec<Agent>);

impl Agents {
    /// Only one can post a pod's Events first, so neither does.
    pub fn start(lab: &Lab) -> Result<Self> {
        let mut agents = Vec::new();
        for (number, binary) in binaries()?.iter().enumerate() {
            let mut command = lab.command(binary);
            command.env("KUBECONFIG", User::Admin.kubeconfig()).env("NODE_NAME", NODE);
            let state = format!("/var/lib/termtrace-{number}");
            lab.sh(&format!("rm -rf {state}"))?;
            let args = ["--stuck-after", "10s", "--no-events", "--state-dir", &state];
            let agent = Agent::start(command, &args)?;
            ensure!(agent.objects()[0]["api"] == true, "{}", agent.log());
            agents.push(agent);
        }
        thread::sleep(SETTLE);
        Ok(Self(agents))
    }

    /// The one of this build.
    pub fn own(&self) -> Result<&Agent> {
        self.0.first().context("no agent")
    }

    pub fn each(&self, measure: impl Fn(u32) -> Result<f64>) -> Result<Vec<f64>> {
        self.0.iter().map(|agent| measure(agent.host_pid()?)).collect()
    }

    /// The milliseconds of CPU that each used during `work`, and the seconds that it took.
    pub fn cpu_during(&self, work: impl FnOnce() -> Result<()>) -> Result<(Vec<f64>, f64)> {
        let (before, began) = (self.each(cpu_seconds)?, Instant::now());
        work()?;
        let (after, took) = (self.each(cpu_seconds)?, began.elapsed().as_secs_f64());
        let used = before.iter().zip(after).map(|(before, after)| 1000.0 * (after - before));
        Ok((used.collect(), took))
    }

    pub fn millicores_over(&self, window: Duration) -> Result<Vec<f64>> {
        let (used, took) = self.cpu_during(|| {
            thread::sleep(window);
            Ok(())
        })?;
        Ok(divided(used, took))
    }

    pub fn wait_for_all(&self, kind: &str, pods: &[Pod]) -> Result<()> {
        for agent in &self.0 {
            pods.iter().try_for_each(|pod| agent.about(kind, &pod.uid).map(drop))?;
        }
        Ok(())
    }
}

fn divided(figures: Vec<f64>, by: f64) -> Vec<f64> {
    figures.into_iter().map(|figure| figure / by).collect()
}

pub fn lab_with_api() -> Result<Lab> {
    let lab = Lab::start()?;
    lab.start_api_server()?;
    lab.create_objects(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})])?;
    Ok(lab)
}

/// Makes the pod's object, and gives a spec with its UID and the volume that every real pod has.
fn create_in_api(lab: &Lab, name: &str) -> Result<PodSpec> {
    let overrides = json!({"spec": {"nodeName": NODE}});
    let uid = lab.kubectl(&format!(
        "run {name} --image=app --overrides='{overrides}' -o jsonpath={{.metadata.uid}}"
    ))?;
    Ok(healthy(name).uid(&uid).volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs))
}

/// One after the other, as the API and a kubelet would do it.
fn come_and_go(lab: &Lab, name: &str) -> Result<Pod> {
    let pod = lab.run_pod(&create_in_api(lab, name)?)?;
    lab.kubectl(&format!("delete pod {name} --wait=false"))?;
    lab.delete_pod(&pod).wait(patience())?;
    lab.kubectl(&format!("delete pod {name} --wait=false --force --grace-period=0"))?;
    lab.remove_sandbox(&pod.sandbox_id)?;
    Ok(pod)
}

pub fn churn() -> Result<()> {
    const CYCLES: usize = 30;
    let lab = lab_with_api()?;
    print_head("A pod's start and teardown");
    let (mut residents, mut mounts) = (Vec::new(), 0);
    for (wanted, wanted_mounts) in [(0, 0), (60, 0), (60, 2000)] {
        residents.extend(pods(&lab, residents.len()..wanted)?);
        lab.sh(&format!(
            "for n in $(seq {} {wanted_mounts}); do mkdir /run/m$n; busybox mount -t tmpfs none /run/m$n; done",
            mounts + 1
        ))?;
        mounts = wanted_mounts;
        let agents = Agents::start(&lab)?;
        let (used, _) = agents.cpu_during(|| {
            let gone = (0..CYCLES).map(|number| come_and_go(&lab, &format!("brief-{number}")));
            agents.wait_for_all("teardown", &gone.collect::<Result<Vec<_>>>()?)
        })?;
        let name = format!("Beside {wanted} pods and {mounts} more mounts");
        print_row(&name, "ms", &divided(used, CYCLES as f64));
    }

    let agents = Agents::start(&lab)?;
    print_head("Idle, on that last node");
    print_row("CPU", "millicores", &agents.millicores_over(WINDOW)?);
    print_row("Resident memory", "MiB", &agents.each(|pid| mebibytes(pid, "VmRSS:"))?);
    Ok(())
}

/// The node always has the same pods, so that only the number of those that are stuck differs.
pub fn stuck() -> Result<()> {
    const PODS: usize = 100;
    let lab = lab_with_api()?;
    let holder = faults::actor(&lab, "lock:flock:/run/shared.lock", "holder", "sleep")?;
    eprintln!("starting {PODS} pods");
    let pods =
        side_by_side(PODS, |number| lab.run_pod(&create_in_api(&lab, &format!("pod-{number}"))?))?;
    let agents = Agents::start(&lab)?;

    print_head("Pods stuck on one lock");
    let mut stuck = 0;
    for count in [10, 40, PODS] {
        let more = &pods[std::mem::replace(&mut stuck, count)..count];
        let (used, _) = agents.cpu_during(|| {
            for pod in more {
                lab.sabotage_cni(&pod.sandbox_id, "flock /run/shared.lock true")?;
                lab.kubectl(&format!("delete pod {} --wait=false", pod.name))?;
                lab.delete_pod(pod);
            }
            agents.wait_for_all("stuck", more)
        })?;
        let name = format!("Each of {} more, from its deletion to its finding", more.len());
        print_row(&name, "ms", &divided(used, more.len() as f64));
        let name = format!("{count} pods, in the minute after that");
        print_row(&name, "millicores", &agents.millicores_over(WINDOW)?);
    }
    print_row("Resident memory", "MiB", &agents.each(|pid| mebibytes(pid, "VmRSS:"))?);
    let own = agents.own()?;
    for pod in &pods {
        let finding = own.about("stuck", &pod.uid)?;
        ensure!(finding["culprit"]["pid"] == holder, "{finding:#}");
    }
    Ok(())
}

/// A pod that runs a file with the daemon's name once a second, among 3,000 processes.
pub fn namesake() -> Result<()> {
    let lab = lab_with_api()?;
    faults::crowd(&lab, 3000, 0)?;
    let agents = Agents::start(&lab)?;
    print_head("Among 3,000 processes");
    print_row("Idle", "millicores", &agents.millicores_over(WINDOW / 3)?);
    lab.run_pod(&faults::namesake("namesake", "1"))?;
    thread::sleep(SETTLE);
    print_row(
        "A pod runs `containerd` each second",
        "millicores",
        &agents.millicores_over(WINDOW / 3)?,
    );
    Ok(())
}
