//! The agent under loads that take too long for a test. Each fails if anything is lost.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::agent::Agent;
use xtask::faults::{self, healthy};
use xtask::lab::{Lab, Pod, Signal};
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

/// The collector is down for the first five minutes, and one pod is stuck throughout.
pub fn churn() -> Result<()> {
    const BATCH: usize = 250;
    const OUTAGE: Duration = Duration::from_secs(300);
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    collector.received().refuse_with = Some(503);
    let mut command = termtrace(&lab)?;
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    let mut agent = Agent::start(command, &["--stuck-after", "10s", "--state-size", "4"])?;
    let (pid, fault) = (agent.host_pid()?, faults::threaded_cgroup(&lab, "stuck")?);
    let began = Instant::now();

    println!(
        "\n| Live teardowns | After | Collector | Resident memory | BPF maps | Processes watched |\n|---|---|---|---|---|---|"
    );
    for batch in 1..=8 {
        side_by_side(BATCH, |number| {
            let pod = lab.run_pod(&healthy(&format!("pod-{batch}-{number}")))?;
            lab.delete_pod(&pod).wait(patience())?;
            lab.remove_sandbox(&pod.sandbox_id)?;
            if began.elapsed() > OUTAGE {
                collector.received().refuse_with = None;
            }
            require_whole(&agent, &pod)
        })?;
        let state = if collector.received().refuse_with.is_some() { "down" } else { "up" };
        let (memory, maps, watched) =
            (mebibytes(pid, "VmRSS:")?, map_mebibytes(pid)?, agent.metric(&["processes_watched"])?);
        println!(
            "| {} | {:.0?} | {state} | {memory:.1} MiB | {maps:.1} MiB | {watched} |",
            batch * BATCH,
            began.elapsed()
        );
    }
    std::thread::sleep(OUTAGE.saturating_sub(began.elapsed()));
    collector.received().refuse_with = None;
    let since = agent.about("stuck", &fault.pod.uid)?["since"]
        .as_str()
        .map(humantime::parse_rfc3339)
        .transpose()?;
    let since = since.unwrap_or(std::time::UNIX_EPOCH).duration_since(std::time::UNIX_EPOCH)?;
    collector.wait("the first marker, from the start of the outage", |received| {
        let mut markers = received
            .spans
            .iter()
            .filter(|span| attribute(&span.attributes, "error.type") == Some("threaded-cgroup"));
        markers
            .any(|span| {
                Duration::from_nanos(span.end_time_unix_nano) < since + Duration::from_secs(20)
            })
            .then_some(())
    })?;
    let stopping = Instant::now();
    ensure!(agent.end_with(Signal::SIGTERM)?.success(), "{}", agent.log());
    println!(
        "\nThe first finding arrived after an outage of {OUTAGE:?}. SIGTERM took {:.1?}.",
        stopping.elapsed()
    );
    Ok(())
}
