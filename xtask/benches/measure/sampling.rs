//! What the samples of slow steps cost the agent: when there are none, for each step, and at the cap.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::faults::{self, healthy, pod_running};
use xtask::lab::{Lab, Pod, PodSpec};

use crate::trouble::{Agents, lab_with_api, print_head, print_row};
use crate::usage::mebibytes;
use crate::{pods, side_by_side};

/// The first sample reads each process afresh, and may search all processes for a holder.
const FIRST_WINDOW: Duration = Duration::from_secs(1);
/// The steps last longer, so that no window has a step's end in it, and none gets stuck.
const LATER_WINDOW: Duration = Duration::from_secs(6);
const DRAIN: &str = "sleep:9";
const IDLE_WINDOW: Duration = Duration::from_secs(60);
const RESIDENTS: usize = 40;

pub fn run() -> Result<()> {
    let lab = lab_with_api()?;
    let _residents = pods(&lab, 0..RESIDENTS)?;
    let agents = Agents::start(&lab)?;
    print_head("Idle, beside 40 pods");
    let idle = agents.millicores_over(IDLE_WINDOW)?;
    print_row("CPU", "millicores", &idle);
    print_row("Resident memory", "MiB", &agents.each(|pid| mebibytes(pid, "VmRSS:"))?);

    print_head("For each slow step, above idle");
    let report = |name: &str, pods: &[Pod], step: &str, lift: &dyn Fn() -> Result<()>| {
        let (first, took) = agents.cpu_during(|| {
            pods.iter().for_each(|pod| drop(lab.delete_pod(pod)));
            thread::sleep(FIRST_WINDOW);
            Ok(())
        })?;
        let later = agents.millicores_over(LATER_WINDOW)?;
        lift()?;
        let for_each = |figures: &[f64], seconds: f64| -> Vec<f64> {
            let above_idle = figures.iter().zip(&idle).map(|(it, idle)| it - idle * seconds);
            above_idle.map(|it| it / pods.len() as f64).collect()
        };
        print_row(&format!("{name}: the first second"), "ms", &for_each(&first, took));
        print_row(&format!("{name}: from then on"), "millicores", &for_each(&later, 1.0));
        agents.wait_for_all("teardown", pods)?;
        pods.iter().try_for_each(|pod| was_sampled(&agents, pod, step))
    };
    let nothing = || Ok(());
    let stopping = |name: &str, actions: &[&str]| pod_running(name, &[&["act"], actions].concat());

    let pod = lab.run_pod(&stopping("asleep", &["on-term", DRAIN]))?;
    report("A drain that sleeps", &[pod], "grace", &nothing)?;
    let pod = lab.run_pod(&stopping("busy", &["on-term", "spin:9"]))?;
    report("A drain that is busy", &[pod], "grace", &nothing)?;
    faults::actor(&lab, "listen-tcp:7001", "registry", &format!("take-request {DRAIN}"))?;
    let client = stopping("client", &["idle-threads", "on-term", "call-tcp:epoll:7001"]);
    report(
        "Threads that wait for a server",
        &[lab.run_pod(&client.host_network())?],
        "grace",
        &nothing,
    )?;
    for (name, holders_network, row) in [
        ("locked", "", "`bridge` and `host-local` on a lock"),
        ("afar", "unshare --net", "The same, held from another network namespace"),
    ] {
        let pod = lab.run_pod(&healthy(name))?;
        let lock = "exec 7< /var/lib/cni/networks/lab/lock && flock 7";
        let holder = faults::idler(&lab, &format!("{lock} && exec {holders_network} sleep 9999"))?;
        let release = || lab.sh(&format!("kill {holder}")).map(drop);
        report(row, &[pod], "network", &release)?;
    }
    let many = start(&lab, 20, |name| stopping(name, &["on-term", DRAIN]))?;
    report("20 drains that sleep, at once", &many, "grace", &nothing)?;

    // Each has so many threads to read, and wakes so often, that the node's share runs out.
    let restless = [&["idle-threads"; 100][..], &["on-term", "work"]].concat();
    let many = start(&lab, 60, |name| stopping(name, &restless).grace(60))?;
    many.iter().for_each(|pod| drop(lab.delete_pod(pod)));
    print_head("60 drains of 200 threads each, in all");
    print_row("The first 10 s", "millicores", &agents.millicores_over(Duration::from_secs(10))?);
    print_row("The next 30 s", "millicores", &agents.millicores_over(Duration::from_secs(30))?);
    let http = &agents.own()?.http;
    let dropped = lab.in_its_network(|| http.metric(&["dropped_total", "\"samples\""]))?;
    println!("\n{dropped} samples were left out at the cap.");
    Ok(())
}

fn start(lab: &Lab, count: usize, spec: impl Fn(&str) -> PodSpec + Sync) -> Result<Vec<Pod>> {
    side_by_side(count, |number| lab.run_pod(&spec(&format!("slow-{count}-{number}"))))
}

/// A sampler that did nothing would be cheap too.
fn was_sampled(agents: &Agents, pod: &Pod, step: &str) -> Result<()> {
    let teardown = agents.own()?.about("teardown", &pod.uid)?;
    let mut steps = teardown["steps"].as_array().into_iter().flatten();
    let is_explained = |it: &serde_json::Value| {
        let time = |of: &serde_json::Value| of["duration_ms"].as_f64().unwrap_or(0.0);
        let longest = &it["waits"][0];
        it["name"] == step && longest["culprit"].is_object() && time(longest) >= 0.8 * time(it)
    };
    ensure!(steps.any(is_explained), "{teardown:#}");
    Ok(())
}
