//! The agent under loads that take too long for a test. Each fails if a teardown is lost or wrong.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::agent::Agent;
use xtask::faults::{self, healthy, pod_running};
use xtask::lab::{ContainerSpec, Lab, Pod, PodSpec, Signal, VolumeKind};
use xtask::tracer::{patience, termtrace};

use crate::collector::{Collector, attribute};
use crate::usage::{map_mebibytes, mebibytes};
use crate::{pods, side_by_side};

fn require_whole(agent: &Agent, pod: &Pod) -> Result<()> {
    let teardown = agent.about("teardown", &pod.uid)?;
    let steps = teardown["steps"].as_array().map_or(0, Vec::len);
    ensure!(
        teardown["outcome"] == "clean" && teardown["partial"] == false && steps == 12,
        "{teardown:#}"
    );
    Ok(())
}

pub fn drain() -> Result<()> {
    const PODS: usize = 250;
    let lab = Lab::start()?;
    let pods = pods(&lab, 0..PODS)?;
    // On a small machine, so many at once are truly slow.
    let agent = Agent::start(termtrace(&lab)?, &["--stuck-after", "120s"])?;
    let began = Instant::now();
    let deletions: Vec<_> = pods.iter().map(|pod| lab.delete_pod(pod)).collect();
    deletions.iter().try_for_each(|deletion| deletion.wait(2 * patience()))?;
    let took = began.elapsed();
    pods.iter().try_for_each(|pod| require_whole(&agent, pod))?;
    // The agent counts its losses every five seconds.
    std::thread::sleep(Duration::from_secs(6));
    let dropped = agent.metric(&["dropped_total"])?;
    ensure!(dropped == 0.0, "{}", agent.get("/metrics", "*/*")?);
    let peak = mebibytes(agent.host_pid()?, "VmHWM:")?;
    println!(
        "\n{PODS} pods drained at once in {took:.0?}: all whole, {dropped} dropped, peak memory {peak:.1} MiB."
    );
    Ok(())
}

const TEARDOWNS: usize = 10_000;
/// These many are started, and then deleted at once.
const ROUND: usize = 20;
const ROUNDS_A_ROW: usize = 50;
const OUTAGE: Duration = Duration::from_secs(300);

fn mixed(number: usize) -> PodSpec {
    let name = format!("pod-{number}");
    let second = ContainerSpec::new("more", &["lab-helper", "clean"]);
    match number % 10 {
        0 => healthy(&name).volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs),
        1 => healthy(&name).volume("cache", "kubernetes.io~empty-dir", VolumeKind::Dir),
        2 => healthy(&name).container(second),
        3 => healthy(&name).share_process_namespace(),
        4 => healthy(&name).host_pid().host_network(),
        5 => PodSpec::new(&name).container(ContainerSpec::new("job", &["true"])),
        6 => pod_running(&name, &["drain", "0"]).host_network(),
        7 | 8 => healthy(&name).host_network(),
        _ => healthy(&name),
    }
}

/// Every 25th round has containerd killed and restarted in its middle, and every 25th has busy loops.
fn round(lab: &Lab, round: usize) -> Result<Vec<Pod>> {
    const LOOPS: usize = 8;
    let pods = side_by_side(ROUND, |number| lab.run_pod(&mixed(round * ROUND + number)))?;
    if round % 25 == 20 {
        lab.sh("touch /run/pressure")?;
        (0..LOOPS)
            .try_for_each(|_| lab.spawn("while [ -e /run/pressure ]; do :; done").map(drop))?;
    }
    let deletions: Vec<_> = pods.iter().map(|pod| lab.delete_pod(pod)).collect();
    if round % 25 == 10 {
        std::thread::sleep(Duration::from_millis(50 * (round / 25) as u64));
        lab.restart_containerd()?;
    }
    deletions.iter().try_for_each(|deletion| deletion.wait(2 * patience()))?;
    lab.sh("rm -rf /run/pressure /var/log/pods/*_pod-*")?;
    side_by_side(ROUND, |number| lab.remove_sandbox(&pods[number].sandbox_id))?;
    Ok(pods)
}

/// One pod is really stuck throughout, and the collector is down for the first five minutes.
pub fn soak() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    collector.received().refuse_with = Some(503);
    let mut command = termtrace(&lab)?;
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    let mut agent = Agent::start(command, &["--stuck-after", "10s", "--state-size", "4"])?;
    let (pid, fault) = (agent.host_pid()?, faults::volume_busy(&lab, "stuck")?);
    let (began, mut has_first_marker) = (Instant::now(), false);

    println!(
        "\n| Live teardowns | After | Collector | Resident memory | BPF maps | Processes watched |\n|---|---|---|---|---|---|"
    );
    for number in 0..TEARDOWNS / ROUND {
        for pod in round(&lab, number)? {
            agent.about("teardown", &pod.uid)?;
        }
        let mut received = collector.received();
        received.refuse_with.take_if(|_| began.elapsed() > OUTAGE);
        // The steps before the stuck one were sent with its first marker, and never again.
        has_first_marker |= received.spans.drain(..).any(|span| {
            span.name == "grace" && attribute(&span.attributes, "k8s.pod.name") == Some("stuck")
        });
        let state = if received.refuse_with.is_some() { "down" } else { "up" };
        drop(received);
        if (number + 1) % ROUNDS_A_ROW == 0 {
            let (memory, maps) = (mebibytes(pid, "VmRSS:")?, map_mebibytes(pid)?);
            let (watched, took) = (agent.metric(&["processes_watched"])?, began.elapsed());
            let count = (number + 1) * ROUND;
            println!(
                "| {count} | {took:.0?} | {state} | {memory:.1} MiB | {maps:.1} MiB | {watched} |"
            );
        }
    }
    let metrics = agent.get("/metrics", "*/*")?;
    let stopping = Instant::now();
    ensure!(agent.end_with(Signal::SIGTERM)?.success(), "{}", agent.log());
    println!("\nSIGTERM took {:.1?}. Dropped:", stopping.elapsed());
    for line in
        metrics.lines().filter(|it| it.starts_with("termtrace_dropped") && !it.ends_with(" 0"))
    {
        println!("    {line}");
    }

    let mut lines = agent.objects();
    lines.retain(|line| line["pod"].is_object() && line["pod"]["uid"] != *fault.pod.uid);
    print_verdicts(&lines);
    lines.retain(|line| line["culprit"].is_object() && line["culprit"]["kind"] != "node");
    ensure!(lines.is_empty(), "something healthy was accused: {}", Value::from(lines));
    ensure!(has_first_marker, "the stuck pod's first spans did not outlast the outage");
    Ok(())
}

fn print_verdicts(lines: &[Value]) {
    let mut counts = BTreeMap::new();
    for line in lines {
        let cells = ["type", "outcome", "cause", "partial"].map(|field| line[field].to_string());
        *counts.entry(cells.join(" | ").replace('"', "").replace("null", "")).or_insert(0) += 1;
    }
    println!("\n| Line | Outcome | Cause | Partial | Count |\n|---|---|---|---|---|");
    for (cells, count) in counts {
        println!("| {cells} | {count} |");
    }
}
