//! The agent: its routes, its flight recorder, and what it survives.

use std::collections::BTreeSet;
use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::agent::Agent;
use xtask::faults::{self, healthy, pod_running, until};
use xtask::lab::{Lab, Pod, Signal, wait_for};
use xtask::tracer::{self, json_lines, patience, termtrace};

use crate::collector::{Collector, attribute};
use crate::{steps, verdict};

const STATE: &str = "/var/lib/termtrace";

fn exporting(lab: &Lab, endpoint: &str, args: &[&str]) -> Result<Agent> {
    let mut command = termtrace(lab)?;
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
    Agent::start(command, args)
}

fn delete(lab: &Lab, agent: &Agent, pod: &Pod) -> Result<Value> {
    lab.delete_pod(pod).wait(patience())?;
    agent.about("teardown", &pod.uid)
}

#[test]
fn it_serves_metrics_and_health_and_names_no_pod() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    let agent = exporting(&lab, &collector.endpoint, &[])?;
    let fault = faults::threaded_cgroup(&lab, "victim")?;
    let forced =
        delete(&lab, &agent, &lab.run_pod(&pod_running("victim-2", &["stubborn"]).grace(1))?)?;
    agent.about("stuck", &fault.pod.uid)?;

    for (path, status) in
        [("/healthz", "200"), ("/readyz", "200"), ("/metrics", "200"), ("/other", "404")]
    {
        assert_eq!(agent.get(path, "*/*")?.split(' ').nth(1), Some(status), "{path}");
    }
    for series in [
        &["steps_stuck{", r#"step="delete",cause="threaded-cgroup""#][..],
        &["teardowns_forced_total", r#"k8s_namespace_name="default""#, "shutdown-overrun"],
        &["teardown_duration_seconds_count", "forced"],
    ] {
        assert_eq!(agent.metric(series)?, 1.0, "{series:?}");
    }
    let page = agent.get("/metrics", "application/openmetrics-text")?;
    assert!(
        page.contains(&format!("# {{trace_id={}}}", forced["trace_id"]))
            && page.ends_with("# EOF\n"),
        "{page}"
    );
    assert!(!page.contains("victim") && !page.contains(&fault.pod.uid));
    Ok(())
}

#[test]
fn why_tells_the_whole_timeline_from_the_flight_recorder() -> Result<()> {
    let lab = Lab::start()?;
    let agent = Agent::start(termtrace(&lab)?, &[])?;
    // This one leaves nothing on the node to tell its cause by.
    let fault = faults::kill_misdirected(&lab, "hung")?;
    let gone = lab.run_pod(&pod_running("gone", &["stubborn"]).grace(1))?;
    let (teardown, finding) = (delete(&lab, &agent, &gone)?, agent.about("stuck", &fault.pod.uid)?);
    until(&lab, &format!("ls {STATE}/troubled/{}-*", gone.sandbox_id))?;

    let (code, found) = wait_for("the finding", patience(), || {
        Some(tracer::why(&lab, &["hung", "--record", "/run/hung.gz"])?)
            .filter(|(code, _)| *code == 1)
            .context("not yet")
    })?;
    fault.verify(&found[0])?;
    assert_eq!(
        (code, &found[0]["since"], steps(&found[0])),
        (1, &finding["since"], steps(&finding))
    );
    assert_eq!(
        tracer::why(&lab, &["default/gone", "--record", "/run/gone.gz"])?,
        (0, vec![teardown.clone()])
    );

    let replay =
        |file| json_lines(&termtrace(&lab)?.args(["replay", "-o", "json", file]).output()?.stdout);
    assert_eq!((replay("/run/gone.gz")?, &replay("/run/hung.gz")?[0]), (vec![teardown], &finding));
    assert!(
        !lab.sh("zcat /run/gone.gz")?.contains(&fault.pod.uid),
        "a recording holds another pod"
    );
    assert_eq!(lab.sh(&format!("find {STATE} /run/gone.gz -perm /077"))?, "");
    Ok(())
}

/// The network is gone by then, so only the recorder knows the sandbox that the trace is named by.
#[test]
fn after_kill_9_the_same_trace_goes_on_and_sigterm_flushes_it() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    let mut first = exporting(&lab, &collector.endpoint, &[])?;
    let fault = faults::volume_busy(&lab, "held")?;
    let finding = first.about("stuck", &fault.pod.uid)?;
    collector.wait("the marker", |received| {
        received.spans.iter().any(|span| span.name == "volumes stuck").then_some(())
    })?;
    until(&lab, &format!("zcat {STATE}/open/* | grep -q 'working directory'"))?;
    first.end_with(Signal::SIGKILL)?;

    let mut second = exporting(&lab, &collector.endpoint, &[])?;
    let again = second.about("stuck", &fault.pod.uid)?;
    fault.verify(&again)?;
    assert_eq!((&again["trace_id"], &again["since"]), (&finding["trace_id"], &finding["since"]));
    (fault.lift)(&lab)?;
    let teardown = second.about("teardown", &fault.pod.uid)?;
    assert_eq!(
        (verdict(&teardown), steps(&teardown).len()),
        ("recovered volume-busy partial".into(), 13),
        "{teardown:#}"
    );
    assert!(second.end_with(Signal::SIGTERM)?.success());

    let spans = &collector.received().spans;
    let ids: BTreeSet<_> = spans.iter().map(|span| &span.span_id).collect();
    let count = |name| spans.iter().filter(|span| span.name == name).count();
    assert_eq!((ids.len(), count("teardown"), count("grace")), (spans.len(), 1, 1));
    assert!(count("volumes stuck") >= 2);
    for span in spans {
        let is_root = span.name == "teardown" || span.name == "default/held stuck: volume-busy";
        assert!(is_root || ids.contains(&span.parent_span_id), "{} has no parent", span.name);
    }
    assert_eq!(lab.sh(&format!("ls {STATE}/open"))?, "");
    Ok(())
}

#[test]
fn sampling_drops_only_quick_clean_traces_and_no_metric() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    let mut agent =
        exporting(&lab, &collector.endpoint, &["--sample-clean", "0", "--slow-after", "6s"])?;
    let specs = [
        healthy("quick"),
        pod_running("slow", &["drain", "6"]),
        pod_running("forced", &["stubborn"]).grace(1),
    ];
    for spec in specs {
        delete(&lab, &agent, &lab.run_pod(&spec)?)?;
    }
    assert_eq!(agent.metric(&["teardown_duration_seconds_count"])?, 3.0);
    agent.end_with(Signal::SIGTERM)?;
    let received = collector.received();
    let exported: BTreeSet<_> = received
        .spans
        .iter()
        .filter_map(|span| attribute(&span.attributes, "k8s.pod.name"))
        .collect();
    assert_eq!(Vec::from_iter(exported), ["forced", "slow"]);
    Ok(())
}

#[test]
fn a_collector_that_never_answers_holds_nothing_up() -> Result<()> {
    let (lab, silent) = (Lab::start()?, TcpListener::bind("127.0.0.1:0")?);
    let mut command = termtrace(&lab)?;
    // Longer than this test's patience, so that waiting for an answer would fail it.
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr()?))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let mut agent = Agent::start(command, &[])?;
    for name in ["first", "second"] {
        assert_eq!(verdict(&delete(&lab, &agent, &lab.run_pod(&healthy(name))?)?), "clean");
    }
    assert!(
        agent.end_with(Signal::SIGTERM)?.success()
            && agent.log().contains("did not reach the collector"),
        "{}",
        agent.log()
    );
    Ok(())
}

#[test]
fn a_full_or_corrupt_state_folder_costs_only_the_history() -> Result<()> {
    let lab = Lab::start()?;
    lab.sh(&format!(
        "mkdir {STATE}; mount -t tmpfs -o size=16k tmpfs {STATE}; mkdir {STATE}/open; echo junk > {STATE}/open/a.jsonl.gz
        dd if=/dev/zero of={STATE}/filler bs=1k count=99 2> /dev/null || true"
    ))?;
    let agent = Agent::start(termtrace(&lab)?, &[])?;
    assert!(agent.log().contains("a.jsonl.gz is left out"), "{}", agent.log());
    assert_eq!(verdict(&delete(&lab, &agent, &lab.run_pod(&healthy("unrecorded"))?)?), "clean");
    wait_for("the loss to be told", patience(), || {
        ensure!(
            agent.log().contains("No space left")
                && agent.metric(&["dropped_total", "\"recordings\""])? > 0.0,
            "{}",
            agent.log()
        );
        Ok(())
    })?;

    lab.sh(&format!("rm {STATE}/filler"))?;
    let pod = lab.run_pod(&healthy("recorded"))?;
    delete(&lab, &agent, &pod)?;
    until(&lab, &format!("ls {STATE}/clean/{}-*", pod.sandbox_id))?;
    let second = termtrace(&lab)?.args(["agent", "--listen", "127.0.0.1:0"]).output()?;
    assert!(
        second.status.code() == Some(2)
            && String::from_utf8(second.stderr)?.contains("another agent uses it")
    );
    Ok(())
}
