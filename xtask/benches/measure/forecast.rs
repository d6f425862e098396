//! `forecast` beside `why`, in turn on one node of 110 pods. It fails if a hazard is missed or made up.

use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::agent::Agent;
use xtask::faults::{healthy, pod_running};
use xtask::lab::{Lab, VolumeKind};
use xtask::tracer::{hazards, json_lines, patience, termtrace};

use crate::usage::{children_cpu, mebibytes};
use crate::{median, median_with_interval, side_by_side};

const PODS: usize = 110;
/// One pod in so many ignores its stop signal.
const DEAF_EVERY: usize = 10;
const ROUNDS: usize = 41;
const RECORDED: usize = 330;
/// What the documentation suggests for the agent's gauge.
const GAUGE_INTERVAL_SECONDS: f64 = 900.0;

pub fn run() -> Result<()> {
    let lab = Lab::start()?;
    eprintln!("starting {PODS} pods");
    side_by_side(PODS, |at| {
        let mode = if at % DEAF_EVERY == 0 { "ignore" } else { "threads" };
        let spec = pod_running(&format!("app{at}-0"), &[mode]);
        lab.run_pod(&spec.volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs))
    })?;
    println!(
        "\n| Flight recorder | `why` | `forecast` | Ratio | CPU of `why` | CPU of `forecast` | Every 15 minutes |\n|---|---|---|---|---|---|---|"
    );
    compare(&lab, "empty")?;

    let agent = Agent::start(termtrace(&lab)?, &[])?;
    eprintln!("recording {RECORDED} teardowns");
    side_by_side(RECORDED, |at| {
        let pod = lab.run_pod(&healthy(&format!("app{}-1", at % PODS)))?;
        lab.delete_pod(&pod).wait(patience())?;
        lab.remove_sandbox(&pod.sandbox_id)
    })?;
    drop(agent);
    compare(&lab, &format!("{RECORDED} teardowns"))?;

    println!("\n| Agent | Memory after 20 s |\n|---|---|");
    for (name, flags) in [("No gauge", &[][..]), ("A forecast every 2 s", &["--forecast-every=2s"])]
    {
        let agent = Agent::start(termtrace(&lab)?, flags)?;
        std::thread::sleep(std::time::Duration::from_secs(20));
        println!("| {name} | {:.1} MiB |", mebibytes(agent.host_pid()?, "VmRSS:")?);
    }
    Ok(())
}

fn compare(lab: &Lab, recorder: &str) -> Result<()> {
    // The seconds that it takes and those of CPU time, and the number of its hazards.
    let measure = |command: &str| {
        let mut run = termtrace(lab)?;
        run.args([command, "-o", "json", "--no-api"]);
        let (began, before) = (Instant::now(), children_cpu()?);
        let output = run.output()?;
        let figures = [began.elapsed().as_secs_f64(), children_cpu()? - before];
        anyhow::Ok((figures, hazards(&json_lines(&output.stdout)?).len()))
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let ((why, _), (forecast, found)) = (measure("why")?, measure("forecast")?);
        ensure!(found == PODS.div_ceil(DEAF_EVERY), "it has found {found} hazards");
        rounds.push([why, forecast]);
    }
    let millis = |command: usize, figure: usize| {
        1000.0 * median(rounds.iter().map(|it| it[command][figure]))
    };
    println!(
        "| {recorder} | {:.0} ms | {:.0} ms | {} | {:.0} ms | {:.0} ms | {:.2} millicores |",
        millis(0, 0),
        millis(1, 0),
        median_with_interval(rounds.iter().map(|[why, forecast]| forecast[0] / why[0])),
        millis(0, 1),
        millis(1, 1),
        millis(1, 1) / GAUGE_INTERVAL_SECONDS
    );
    Ok(())
}
