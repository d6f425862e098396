//! Answers that must hold still, do no harm, and end with their pod.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use xtask::faults::{actor, healthy, pod_running, until};
use xtask::lab::{Lab, Pod, VolumeKind};
use xtask::tracer::{self, Trace, Tracer, is_about, patience};

use crate::verdict;

fn causes(trace: &Trace, pod: &Pod) -> Vec<Value> {
    let findings = trace.objects.iter().filter(|line| is_about(line, "stuck", pod));
    findings.map(|finding| finding["cause"].clone()).collect()
}

#[test]
fn a_del_that_waits_and_fails_settles_on_one_cause() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("patient"))?;
    let fail = r#"sleep 7; echo >> /run/attempts; echo '{"code":11,"msg":"no lease"}'; exit 1"#;
    lab.sabotage_cni(&pod.sandbox_id, fail)?;
    lab.delete_pod(&pod);
    until(&lab, "test -s /run/attempts")?;
    // Whatever the attempt's phase: just begun, or long enough to be late by itself.
    while lab.sh("wc -l < /run/attempts")?.parse::<u32>()? < 3 {
        sleep(Duration::from_secs(1));
        let (code, found) = tracer::why(&lab, &[])?;
        assert_eq!((code, &found[0]["cause"]), (1, &"cni-del-error".into()), "{found:#?}");
        assert!(found[0]["quotes"][0]["text"].as_str().unwrap().contains("no lease"), "{found:#?}");
    }
    lab.repair_cni(&pod.sandbox_id)?;
    let teardown = tracer.teardown(&pod)?;
    assert!(
        teardown["summary"].as_str().unwrap().contains("each attempt takes 7."),
        "{teardown:#}"
    );
    // Until the first attempt has ended, nothing shows that it will fail.
    assert_eq!(causes(&tracer.stop()?, &pod), ["cni-del-blocked", "cni-del-error"]);
    Ok(())
}

#[test]
fn a_del_that_is_only_slow_is_left_to_finish() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("slow"))?;
    lab.sabotage_cni(&pod.sandbox_id, "sleep 12")?;
    lab.delete_pod(&pod);
    let finding = tracer.stuck(&pod)?;
    assert_eq!(
        (&finding["cause"], &finding["commands"]),
        (&"cni-del-blocked".into(), &Value::Array(Vec::new()))
    );
    let remedy = finding["remedy"].as_str().unwrap();
    assert!(remedy.starts_with("Wait") && !remedy.contains("kill"), "{remedy}");
    assert_eq!(verdict(&tracer.teardown(&pod)?), "recovered cni-del-blocked");
    tracer.stop().map(drop)
}

/// The bus is a stand-in for a relay such as dbus-daemon: it has written to a service that sleeps.
#[test]
fn what_may_be_a_bystander_is_only_a_suspect_and_is_not_ended() -> Result<()> {
    let lab = Lab::start()?;
    let helper = xtask::tools::sibling("lab-helper")?.display().to_string();
    // The agent's request to the stopped collector is older than any teardown.
    actor(&lab, "listen-tcp:7001", "collector", "stop")?;
    actor(&lab, "listen-tcp:7002 idle-threads", "agent", "send-tcp:7001 take-request await:epoll")?;
    actor(&lab, "listen-unix:/run/bus", "bus", "greet take-request await:epoll")?;
    actor(&lab, "idle-connection:/run/bus", "service", "pause")?;
    actor(&lab, "lock:flock:/run/rules.lock", "proxy", "work")?;
    let tracer = Tracer::start(&lab)?;
    let cases = [
        (format!("{helper} act call-tcp:read:7002"), "collector", "likely"),
        (format!("{helper} act call-unix:read:/run/bus"), "bus", "likely"),
        ("until [ -e /run/lease ]; do sleep 1; done".into(), "lab-plugin", "likely"),
        ("flock /run/rules.lock true".into(), "proxy", "proven"),
    ];
    let mut pods = Vec::new();
    for (script, culprit, _) in &cases {
        let pod = lab.run_pod(&healthy(culprit))?;
        lab.sabotage_cni(&pod.sandbox_id, script)?;
        lab.delete_pod(&pod);
        pods.push(pod);
    }
    for ((_, culprit, certainty), pod) in cases.iter().zip(&pods) {
        let finding = tracer.stuck(pod)?;
        let blamed = [&finding["culprit"]["name"], &finding["certainty"]];
        assert_eq!(blamed, [culprit, certainty], "{finding:#}");
        let commands = finding["commands"].as_array().unwrap();
        assert!(commands.iter().all(|command| command["loses"].is_null()), "{finding:#}");
    }
    assert!(tracer.stuck(&pods[1])?["evidence"].to_string().contains("service (pid"));
    tracer.stop().map(drop)
}

#[test]
fn a_process_with_a_private_copy_of_a_mount_is_no_holder() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let spec = healthy("shared").volume("data", "kubernetes.io~empty-dir", VolumeKind::Tmpfs);
    let pod = lab.run_pod(&spec)?;
    let stay = format!("sh -c 'cd {}; exec sleep 9999'", pod.volumes[0].display());
    let [bystander, follower] = ["private", "slave"].map(|propagation| {
        let pid = lab.spawn(&format!("exec unshare -m --propagation {propagation} {stay}"))?;
        until(&lab, &format!("grep -qx sleep /proc/{pid}/comm")).map(|_| pid)
    });
    bystander?;
    let holder = lab.spawn(&format!("exec {stay}"))?;
    until(&lab, &format!("grep -qx sleep /proc/{holder}/comm"))?;
    lab.delete_pod(&pod);
    let command = format!("kill {} {holder}", follower?);
    assert_eq!(tracer.stuck(&pod)?["commands"][0]["run"], *command);
    lab.sh(&command)?;
    assert_eq!(verdict(&tracer.teardown(&pod)?), "recovered volume-busy");
    tracer.stop().map(drop)
}

/// The caller has given up, so containerd sends no SIGKILL. That is no call that hangs.
#[test]
fn a_stop_that_was_called_off_is_no_stuck_pod() -> Result<()> {
    let lab = Lab::start()?;
    let pod = lab.run_pod(&pod_running("spared", &["stubborn"]).grace(3))?;
    let deletion = lab.delete_pod(&pod);
    until(&lab, "grep -q 'with signal terminated' /var/log/daemon.log && sleep 0.5")?;
    deletion.abandon();
    sleep(Duration::from_secs(3) + crate::LONG_ENOUGH_TO_ALARM);
    assert_eq!(tracer::why(&lab, &[])?, (0, vec![]));
    Ok(())
}

#[test]
fn the_final_cause_is_the_containerd_that_was_down() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&pod_running("drainer", &["drain", "2"]))?;
    let signal_then_die = format!(
        r#"[ $verb != kill ] || {{ "$RUNC" "$@"; (sleep 0.5; kill -KILL {}) > /dev/null 2>&1 & exit; }}"#,
        lab.containerd_pid()
    );
    lab.sabotage_runtime(&pod.containers[0].id, &signal_then_die)?;
    lab.delete_pod(&pod);
    assert_eq!(tracer.stuck(&pod)?["cause"], "daemon-stalled");
    lab.repair_runtime(&pod.containers[0].id)?;
    sleep(Duration::from_secs(8));
    lab.restart_containerd()?;
    assert_eq!(tracer.teardown(&pod)?["cause"], "daemon-stalled");
    assert_eq!(causes(&tracer.stop()?, &pod), ["daemon-stalled"]);
    Ok(())
}

#[test]
fn a_leaked_shim_is_no_stuck_pod() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("leaky"))?;
    // The shim's first unmount outlasts the 10 s that containerd gives a delete.
    let delay = "-e trace=umount2 -e inject=umount2:delay_enter=12s:when=1";
    lab.stop_container(&pod.containers[0].id, 30)?;
    lab.spawn(&format!("exec strace -f -o /dev/null {delay} -p {}", pod.shim_pid))?;
    until(&lab, "grep -q attached /var/log/spawned.log")?;
    lab.delete_pod(&pod).wait(patience())?;

    assert!(lab.path(format!("/proc/{}", pod.shim_pid)).exists(), "the shim has not leaked");
    assert_eq!(tracer::why(&lab, &[])?, (0, vec![]));
    assert_eq!(tracer.teardown(&pod)?["outcome"], "recovered");
    tracer.stop().map(drop)
}

/// The loops run beside the runtime, whose every move then waits for a CPU.
#[test]
fn a_starved_node_is_one_finding_and_a_real_fault_keeps_its_cause() -> Result<()> {
    let lab = Lab::start()?;
    let pods = (0..4).map(|number| lab.run_pod(&healthy(&format!("slow-{number}"))));
    let pods = pods.collect::<Result<Vec<_>>>()?;
    let tracer = Tracer::start(&lab)?;
    // All on one CPU, so that the tests beside this one keep the others.
    let spin = "taskset -c 0 sh -c 'until [ -e /run/relief ]; do :; done'";
    let loops = 3 * std::thread::available_parallelism()?.get();
    for pod in &pods {
        lab.sabotage_cni(
            &pod.sandbox_id,
            &format!("for _ in $(seq {}); do {spin} & done; wait", loops.div_ceil(4)),
        )?;
        lab.delete_pod(pod);
    }
    let first = tracer.wait("a finding", |line| line["type"] == "stuck")?;
    assert_eq!(
        (&first["cause"], &first["culprit"]["kind"]),
        (&"node-starved".into(), &"node".into()),
        "{first:#}"
    );
    let fault = xtask::faults::stopped_shim(&lab, "faulty")?;
    fault.verify(&tracer.stuck(&fault.pod)?)?;
    lab.sh("touch /run/relief")?;
    for pod in &pods {
        assert_eq!(verdict(&tracer.teardown(pod)?), "recovered node-starved");
    }
    let trace = tracer.stop()?;
    assert_eq!(trace.of_type("stuck").count(), 2, "{:#?}", trace.objects);
    Ok(())
}
