//! What keeps a container within its grace: as `why` tells it meanwhile, and once it has been killed.

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::faults::{actor, let_it_age, pod_running, until};
use xtask::lab::{ContainerSpec, Lab, Pod, PodSpec, wait_for};
use xtask::tracer::{self, Tracer, patience};

use crate::{delete, verdict};

/// A pod that runs a script, once a `sleep` runs in it.
fn with_script(lab: &Lab, name: &str, grace: u32, argv: &[&str]) -> Result<(Pod, u32)> {
    let pod =
        lab.run_pod(&PodSpec::new(name).grace(grace).container(ContainerSpec::new("app", argv)))?;
    let procs = pod.containers[0].cgroup.join("cgroup.procs");
    let find = format!(
        "for pid in $(cat {}); do if grep -qx sleep /proc/$pid/comm; then echo $pid; fi; done | grep .",
        procs.display()
    );
    let child = until(lab, &find)?.parse()?;
    let_it_age();
    Ok((pod, child))
}

/// What a `why` with no agent and no API says of a pod that is being deleted.
fn why_during_the_grace(lab: &Lab, pod: &Pod) -> Result<Value> {
    lab.delete_pod(pod);
    wait_for("the grace to begin", patience(), || {
        let (code, mut found) = tracer::why(lab, &[&pod.name])?;
        ensure!(
            code == 0 && found[0]["type"] == "terminating" && found[0]["culprit"].is_object(),
            "{found:#?}"
        );
        Ok(found.remove(0))
    })
}

#[track_caller]
fn assert_blames(line: &Value, pid: u32, state: &str) {
    let last = line["chain"].as_array().unwrap().last().unwrap_or(&Value::Null);
    let is_right = line["culprit"]["pid"] == pid && last["pid"] == pid && last["state"] == state;
    assert!(is_right && line["certainty"] == "proven", "not pid {pid}, {state}: {line:#}");
}

/// `make` gives a pod with this name and grace, and the pid of its culprit.
fn check(
    make: impl Fn(&Lab, &str, u32) -> Result<(Pod, u32)>,
    cause: &str,
    state: &str,
) -> Result<(Lab, Pod, Value)> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let (killed, culprit) = make(&lab, "killed", 4)?;
    let teardown = delete(&lab, &tracer, &killed)?;
    assert_eq!(verdict(&teardown), format!("forced {cause}"), "{teardown:#}");
    assert_blames(&teardown, culprit, state);
    assert_eq!(teardown["commands"], Value::Array(Vec::new()));
    tracer.stop()?;

    let (draining, culprit) = make(&lab, "draining", 600)?;
    let status = why_during_the_grace(&lab, &draining)?;
    assert_blames(&status, culprit, state);
    Ok((lab, draining, status))
}

fn run_its_command(lab: &Lab, pod: &Pod, status: &Value) -> Result<()> {
    lab.sh(status["commands"][0]["run"].as_str().unwrap())?;
    until(lab, &format!("test ! -e {}", pod.cgroup.display())).map(drop)
}

const TRAP_BEHIND_A_CHILD: [&str; 3] = ["sh", "-c", "trap exit TERM; sleep 1000; true"];

#[test]
fn a_trap_waits_for_a_child_that_got_no_signal() -> Result<()> {
    let make = |lab: &Lab, name: &str, grace| with_script(lab, name, grace, &TRAP_BEHIND_A_CHILD);
    check(make, "stop-signal-not-forwarded", "not-signalled").map(drop)
}

#[test]
fn tini_passes_the_signal_to_a_child_that_ignores_it() -> Result<()> {
    let make = |lab: &Lab, name: &str, grace| {
        with_script(lab, name, grace, &["tini", "--", "lab-helper", "ignore"])
    };
    check(make, "stop-signal-unhandled", "ignores-signal").map(drop)
}

/// A stand-in for Node, whose own handler puts the default back. `exec` does that too.
#[test]
fn a_handler_that_puts_the_default_back_is_as_good_as_none() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let script = "trap 'exec lab-helper act pause' TERM; sleep 1000 & wait";
    let (pod, _) = with_script(&lab, "node", 4, &["sh", "-c", script])?;
    let teardown = delete(&lab, &tracer, &pod)?;
    assert_eq!(verdict(&teardown), "forced stop-signal-unhandled", "{teardown:#}");
    assert_eq!(teardown["certainty"], "likely");
    tracer.stop().map(drop)
}

#[test]
fn nothing_is_ended_for_a_pod_that_is_within_its_grace() -> Result<()> {
    let lab = Lab::start()?;
    let pod = lab
        .run_pod(&pod_running("polite", &["act", "on-term", "lock:flock:/tmp/lock"]).grace(600))?;
    let lock = format!("lock:flock:/proc/{}/root/tmp/lock", pod.containers[0].pid);
    let holder = actor(&lab, &lock, "database", "pause")?;
    let status = why_during_the_grace(&lab, &pod)?;
    assert_blames(&status, holder, "idle");
    assert_eq!(status["commands"], Value::Array(Vec::new()));
    Ok(())
}

#[test]
fn a_paused_container_is_frozen() -> Result<()> {
    let make = |lab: &Lab, name: &str, grace| {
        let pod = lab.run_pod(&pod_running(name, &["clean"]).grace(grace))?;
        let (app, socket) = (&pod.containers[0], lab.containerd_socket().display());
        lab.sh(&format!("ctr --address {socket} -n k8s.io task pause {}", app.id))?;
        let pid = app.pid;
        Ok((pod, pid))
    };
    let (lab, pod, status) = check(make, "frozen-cgroup", "frozen")?;
    run_its_command(&lab, &pod, &status)
}

#[test]
fn a_shutdown_waits_for_a_server_that_is_stopped() -> Result<()> {
    let make = |lab: &Lab, name: &str, grace| {
        let server = actor(lab, &format!("listen-tcp:7{grace:03}"), name, "stop")?;
        let spec = pod_running(name, &["act", "on-term", &format!("call-tcp:epoll:7{grace:03}")]);
        Ok((lab.run_pod(&spec.host_network().grace(grace))?, server))
    };
    let (lab, pod, status) = check(make, "shutdown-overrun", "stopped")?;
    run_its_command(&lab, &pod, &status)
}

#[test]
fn why_that_waits_through_the_end_of_a_grace_gives_its_cause() -> Result<()> {
    let lab = Lab::start()?;
    let (pod, child) = with_script(&lab, "late", 15, &TRAP_BEHIND_A_CHILD)?;
    why_during_the_grace(&lab, &pod)?;
    let (code, found) = tracer::why(&lab, &["late", "--wait"])?;
    assert_eq!(
        (code, verdict(&found[0]).as_str()),
        (0, "forced stop-signal-not-forwarded partial"),
        "{found:#?}"
    );
    assert_blames(&found[0], child, "not-signalled");
    assert!(found[0]["duration_ms"].as_f64() >= Some(15_000.0), "{found:#?}");
    Ok(())
}

#[test]
fn a_shim_that_dies_cuts_the_grace_short() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&pod_running("orphan", &["stubborn"]).grace(600))?;
    why_during_the_grace(&lab, &pod)?;
    lab.sh(&format!("kill -KILL {}", pod.shim_pid))?;
    let teardown = tracer.teardown(&pod)?;
    assert_eq!([&teardown["outcome"], &teardown["cause"]], ["forced", "shim-died"], "{teardown:#}");
    assert_eq!(teardown["culprit"]["pid"], pod.shim_pid);
    tracer.stop().map(drop)
}
