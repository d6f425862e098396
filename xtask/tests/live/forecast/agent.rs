//! What an agent adds: the history of each workload, and the gauge.

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::agent::Agent;
use xtask::faults::{healthy, pod_running};
use xtask::lab::{Lab, Pod, PodSpec, wait_for};
use xtask::tracer::{self, patience, termtrace};

use super::{SHORT_GRACE, come_true, foretold};

/// Runs the pod, deletes it, and waits until the flight recorder has its end.
fn record(lab: &Lab, spec: &PodSpec) -> Result<()> {
    let pod = lab.run_pod(spec)?;
    lab.delete_pod(&pod).wait(patience())?;
    wait_for("its recording", patience(), || {
        let (_, found) = tracer::why(lab, &[&pod.uid])?;
        ensure!(found.iter().any(|it| it["type"] == "teardown" && it["outcome"] != "unfinished"));
        Ok(())
    })
}

fn drain(lines: &[Value]) -> &Value {
    lines.iter().find(|line| line["type"] == "drain").unwrap()
}

#[test]
fn a_workload_that_was_forced_is_forecast_so_until_it_is_seen_mended() -> Result<()> {
    let lab = Lab::start()?;
    let _agent = Agent::start(termtrace(&lab)?, &[])?;
    let slow = |name, seconds, grace| pod_running(name, &["drain", seconds]).grace(grace);
    record(&lab, &slow("slow-0", "60", SHORT_GRACE))?;
    record(&lab, &pod_running("deaf-0", &["ignore"]).grace(1))?;
    record(&lab, &slow("mended-0", "60", 2))?;
    record(&lab, &slow("mended-1", "0", 2))?;
    record(&lab, &slow("hurried-0", "6", 2))?;

    let run = |spec: PodSpec| -> Result<Pod> { lab.run_pod(&spec) };
    let pods = [
        (run(slow("slow-1", "60", SHORT_GRACE))?, "forced shutdown-overrun likely"),
        (run(slow("slow-2", "0", SHORT_GRACE).namespace("other"))?, "clean"),
        (run(slow("mended-2", "0", 2))?, "clean"),
        // These two have not been stopped since they were mended.
        (run(healthy("deaf-1").grace(1))?, "clean"),
        (run(slow("hurried-1", "6", 60))?, "clean"),
    ];
    come_true(&lab, &pods).map(drop)
}

#[test]
fn a_drain_is_estimated_by_the_history_and_else_by_the_grace() -> Result<()> {
    let lab = Lab::start()?;
    let web = |name| pod_running(name, &["drain", "1"]).grace(600);
    lab.run_pod(&web("web-0"))?;
    let (_, found) = tracer::forecast(&lab, &[])?;
    let by_grace = drain(&found);
    assert!(by_grace["basis"] == "grace" && by_grace["duration_ms"] == 600_000.0, "{by_grace:#}");

    let agent = Agent::start(termtrace(&lab)?, &[])?;
    record(&lab, &web("web-1"))?;
    let (_, found) = tracer::forecast(&lab, &[])?;
    tracer::keep_forecast(&lab);
    let recorded = agent.wait("its teardown", |line| line["type"] == "teardown")?;
    let by_history = drain(&found);
    assert_eq!(
        [&by_history["basis"], &by_history["duration_ms"], &by_history["slowest"]["name"]],
        [&"history".into(), &recorded["duration_ms"], &"web-0".into()],
    );
    Ok(())
}

#[test]
fn the_gauge_follows_the_hazards_and_is_there_only_by_option() -> Result<()> {
    let lab = Lab::start()?;
    let pod = lab.run_pod(&pod_running("deaf", &["ignore"]).grace(1).namespace("shop"))?;
    let plain = Agent::start(termtrace(&lab)?, &["--state-size", "0"])?;
    let agent = Agent::start(termtrace(&lab)?, &["--forecast-every", "500ms"])?;
    let series = ["termtrace_hazards{", "\"forced\"", "\"stop-signal-unhandled\"", "\"shop\""];
    let reaches = |wanted: f64| {
        wait_for("the gauge", patience(), || {
            let page = agent.get("/metrics", "*/*")?;
            ensure!(page.contains(series[2]) && agent.metric(&series)? == wanted, "{page}");
            Ok(())
        })
    };
    reaches(1.0)?;
    assert_eq!(agent.metric(&["termtrace_forecast_gaps"])?, 0.0);
    assert_eq!(
        foretold(&tracer::forecast(&lab, &[])?.1, &pod),
        "forced stop-signal-unhandled proven"
    );
    lab.delete_pod(&pod).wait(patience())?;
    reaches(0.0)?;
    assert!(!plain.get("/metrics", "*/*")?.contains("termtrace_hazards"));
    Ok(())
}
