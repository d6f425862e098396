//! A drain that the node has too little CPU for. It fails if a healthy pod gets harmful advice.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::faults::healthy;
use xtask::lab::Lab;
use xtask::tracer::{self, Tracer, is_about, patience};

use crate::pods;

const PODS: usize = 100;
const LOOPS: usize = 2;
const FAULTY: &str = "faulty";

pub fn drain() -> Result<()> {
    let lab = Lab::start()?;
    let pods = pods(&lab, 0..PODS - 1)?;
    let faulty = lab.run_pod(&healthy(FAULTY).grace(1))?;
    let tracer = Tracer::start(&lab)?;
    for _ in 0..LOOPS {
        lab.spawn("until [ -e /run/relief ]; do :; done")?;
    }
    lab.sh(&format!("kill -STOP {}", faulty.shim_pid))?;

    let began = Instant::now();
    lab.delete_pod(&faulty);
    let deletions: Vec<_> = pods.iter().map(|pod| lab.delete_pod(pod)).collect();
    let (mut asked, mut runs, mut failed_runs) = (Vec::new(), 0, 0);
    while !deletions.iter().all(|deletion| deletion.is_done()) {
        ensure!(began.elapsed() < 5 * patience(), "the drain does not end");
        let (code, found) = tracer::why(&lab, &[])?;
        asked.extend(found);
        runs += 1;
        failed_runs += usize::from(code == 2);
    }
    let took = began.elapsed();
    tracer.wait("the stopped shim", |line| {
        is_about(line, "stuck", &faulty) && line["culprit"]["pid"] == faulty.shim_pid
    })?;
    lab.sh(&format!("touch /run/relief; kill -CONT {}", faulty.shim_pid))?;
    let last_cause = tracer.teardown(&faulty)?["cause"].clone();
    pods.iter().try_for_each(|pod| tracer.teardown(pod).map(drop))?;
    let traced = tracer.stop()?.objects;

    println!("\n{PODS} pods beside {LOOPS} busy loops, one with a stopped shim, took {took:.0?}.");
    println!("`why` ran {runs} times meanwhile, and failed {failed_runs} times.");
    println!("\n| From | Line | About | Cause | Certainty | Count |\n|---|---|---|---|---|---|");
    print_counts("`trace`", &traced);
    print_counts("`why`", &asked);

    let is_healthy = |line: &&Value| line["pod"]["name"] != FAULTY;
    let harmful: Vec<_> = traced.iter().chain(&asked).filter(is_healthy).filter(harms).collect();
    ensure!(harmful.is_empty(), "healthy pods got harmful advice: {harmful:#?}");
    ensure!(last_cause == "shim-unresponsive", "the real fault ended as {last_cause}");
    ensure!(failed_runs == 0, "`why` gave up");
    Ok(())
}

fn harms(line: &&Value) -> bool {
    let mut commands = line["commands"].as_array().into_iter().flatten();
    commands.any(|command| !command["loses"].is_null())
        || line["remedy"].as_str().is_some_and(|remedy| remedy.contains("kill "))
}

fn print_counts(from: &str, lines: &[Value]) {
    let mut counts = BTreeMap::new();
    for line in lines.iter().filter(|line| line["type"] == "stuck" || line["type"] == "teardown") {
        let [kind, cause, certainty] =
            ["type", "cause", "certainty"].map(|field| line[field].as_str().unwrap_or_default());
        let about = if line["pod"]["name"] == FAULTY { "the fault" } else { "a healthy pod" };
        *counts.entry([kind, about, cause, certainty]).or_insert(0) += 1;
    }
    for (cells, count) in counts {
        println!("| {from} | {} | {count} |", cells.join(" | "));
    }
}
