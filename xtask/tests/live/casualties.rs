//! What an exit costs: workers that are killed with no stop signal, and connections that are reset.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns};
use serde_json::{Value, json};
use xtask::faults::{pod_running, until};
use xtask::lab::{ContainerSpec, Containerd, Lab, Pod, PodSpec, Runtime};
use xtask::tracer::{Tracer, patience, termtrace};

use crate::delete;

/// Starts `lab-helper` under a name of its own, and waits until it is ready.
const START: &str = r#"start() {
    ln -s /bin/lab-helper /tmp/$1; $3 /tmp/$1 $2 > /tmp/$1.log &
    until grep -qs ready /tmp/$1.log; do sleep 0.02; done
}"#;

/// Only `worker`, which has four threads, and `daemon` never get a signal and have work to lose.
const FAMILY: &str = r#"
start worker threads
(start daemon stubborn setsid)
start told stubborn; told=$!
start grouped stubborn setsid; grouped=$!
start doomed stubborn; doomed=$!
start hooked stubborn; echo $! > /tmp/hooked.pid
start raiser raise
start pause pause
sleep 9999 &
tail -f /dev/null &
sh -c 'until grep -qx sleep /proc/$$/comm; do sleep 0.02; done & echo $! > /tmp/zombie.pid; exec sleep 9999' &
until grep -qs '^State:.Z' /proc/$(cat /tmp/zombie.pid)/status; do sleep 0.02; done
trap 'kill $told; kill -INT -$grouped; kill -KILL $doomed; $THEN' TERM
echo set up
while :; do wait; done"#;

fn shell(name: &str, script: &str) -> ContainerSpec {
    ContainerSpec::new(name, &["sh", "-c", &format!("{START}\n{script}")])
}

fn until_logged(lab: &Lab, pod: &Pod, words: &str) -> Result<()> {
    for container in &pod.containers {
        until(lab, &format!("grep -q '{words}' {}", container.log.display()))?;
    }
    Ok(())
}

/// The names of the workers that are listed, sorted.
fn killed(teardown: &Value) -> Vec<&str> {
    let processes = teardown["casualties"]["processes"].as_array().unwrap();
    let mut names: Vec<_> = processes.iter().map(|it| it["name"].as_str().unwrap()).collect();
    names.sort();
    names
}

/// Deletes the pods side by side, and gives their `teardown` objects.
fn delete_all(lab: &Lab, tracer: &Tracer, pods: &[Pod]) -> Result<Vec<Value>> {
    let deletions: Vec<_> = pods.iter().map(|pod| lab.delete_pod(pod)).collect();
    deletions.iter().try_for_each(|deletion| deletion.wait(patience()))?;
    pods.iter().map(|pod| tracer.teardown(pod)).collect()
}

fn only_unwarned_workers_count(lab: &Lab) -> Result<()> {
    let tracer = Tracer::start(lab)?;
    let leaves = |spec: PodSpec| spec.container(shell("app", FAMILY).env("THEN", "exit 0"));
    let stays = |spec: PodSpec| spec.grace(2).container(shell("app", FAMILY).env("THEN", ":"));
    let both = &["daemon", "worker"][..];
    let cases = [
        (leaves(PodSpec::new("own")), "clean", both),
        (stays(PodSpec::new("own-forced")), "forced", both),
        (leaves(PodSpec::new("shared").share_process_namespace()), "clean", both),
        (stays(PodSpec::new("shared-forced").share_process_namespace()), "forced", both),
        // The shim adopts the daemon, which then looks like an exec.
        (leaves(PodSpec::new("host").host_pid()), "clean", &["worker"]),
    ];
    let pods: Vec<Pod> = cases.iter().map(|(spec, ..)| lab.run_pod(spec)).collect::<Result<_>>()?;

    pods.iter().try_for_each(|pod| until_logged(lab, pod, "set up"))?;

    let mut pids = Vec::new();
    let teardowns = thread::scope(|scope| {
        for pod in &pods {
            let app = &pod.containers[0];
            // This exec and its child are still running when the pod goes.
            let probe = format!("{START}\nstart probe stubborn; wait");
            scope.spawn(move || lab.exec_sync(&app.id, &["sh", "-c", &probe], 120));
            let hook = "until grep -qs ready /tmp/probe.log; do sleep 0.02; done; kill $(cat /tmp/hooked.pid)";
            lab.exec_sync(&app.id, &["sh", "-c", hook], 60)?;
            let find = "if grep -qsx worker /proc/$pid/comm; then echo $pid; fi";
            let procs = app.cgroup.join("cgroup.procs");
            let pid = lab.sh(&format!("for pid in $(cat {}); do {find}; done", procs.display()))?;
            pids.push(pid.parse::<u32>()?);
        }
        delete_all(lab, &tracer, &pods)
    })?;

    for ((teardown, (_, outcome, workers)), pid) in teardowns.iter().zip(cases).zip(pids) {
        let casualties = &teardown["casualties"];
        assert_eq!(
            (teardown["outcome"].as_str(), &killed(teardown)[..], &casualties["more_processes"]),
            (Some(outcome), workers, &Value::Null),
            "{teardown:#}"
        );
        let worker = json!({"name": "worker", "pid": pid});
        assert!(casualties["processes"].as_array().unwrap().contains(&worker), "{casualties:#}");
    }
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(())
}

/// In a shared pid namespace, this runc sends SIGKILL to each process.
#[test]
fn only_unwarned_workers_count_under_runc_1_1() -> Result<()> {
    only_unwarned_workers_count(
        &Lab::builder().runtimes(Containerd::V1_6, Runtime::Runc1_1).start()?,
    )
}

/// This one writes to `cgroup.kill`.
#[test]
fn only_unwarned_workers_count_under_runc_1_3() -> Result<()> {
    only_unwarned_workers_count(
        &Lab::builder().runtimes(Containerd::V1_6, Runtime::Runc1_3).start()?,
    )
}

/// Connects from within the pod's network. Each byte of `accepted` is one client's wish to
/// `lab-helper serve`, and `queued` more clients are never accepted.
fn connect(lab: &Lab, pod: &Pod, accepted: &str, queued: usize) -> Result<Vec<TcpStream>> {
    let network = File::open(lab.path(format!("/proc/{}/ns/net", pod.sandbox_pid)))?;
    let send = |wish: u8| -> Result<TcpStream> {
        let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, 8080))?;
        client.set_read_timeout(Some(patience()))?;
        client.write_all(&[wish])?;
        Ok(client)
    };
    let inside = || {
        setns(network, CloneFlags::CLONE_NEWNET)?;
        let mut clients = Vec::new();
        for wish in accepted.bytes().chain([b'q']) {
            let mut client = send(wish)?;
            client.read_exact(&mut [0]).context("the server did not answer")?;
            clients.push(client);
        }
        for _ in 0..queued {
            clients.push(send(b'u')?);
        }
        Ok(clients)
    };
    thread::scope(|scope| scope.spawn(inside).join()).map_err(|_| anyhow!("it has panicked"))?
}

/// Reads each to its end.
fn resets_seen(clients: impl IntoIterator<Item = TcpStream>) -> u64 {
    let mut resets = 0;
    for mut client in clients {
        match client.read(&mut [0]) {
            Ok(0) => {}
            Err(error) if error.kind() == ErrorKind::ConnectionReset => resets += 1,
            other => panic!("a client read {other:?}"),
        }
    }
    resets
}

#[test]
fn resets_are_those_that_clients_saw() -> Result<()> {
    const BEHIND_A_SHELL: &str = "trap 'exit 0' TERM; lab-helper serve stay & wait";
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let server = |name, ending| pod_running(name, &["serve", ending]);
    let behind_a_shell = |name| PodSpec::new(name).container(shell("app", BEHIND_A_SHELL));
    let cases = [
        (server("exits", "exit"), "uuurr", 0, 3),
        (server("closes", "close"), "uulllr", 4, 9),
        (server("forced", "stay").grace(2), "ur", 5, 6),
        (server("drains", "drain"), "uuu", 4, 0),
        (behind_a_shell("own"), "uur", 2, 4),
        (behind_a_shell("shared").share_process_namespace(), "uuur", 2, 5),
    ];
    let (mut pods, mut clients) = (Vec::new(), Vec::new());
    for (spec, accepted, queued, _) in &cases {
        let pod = lab.run_pod(spec)?;
        until_logged(&lab, &pod, "ready")?;
        // The first is reset before the stop, and the second leaves with its request unread.
        let mut own = connect(&lab, &pod, &format!("nu{accepted}"), *queued)?;
        assert_eq!(resets_seen([own.remove(0)]), 1);
        drop(own.remove(0));
        clients.push(own);
        pods.push(pod);
    }
    let teardowns = delete_all(&lab, &tracer, &pods)?;
    for ((teardown, clients), (.., expected)) in teardowns.iter().zip(clients).zip(cases) {
        let counted = teardown["casualties"]["connections_reset"].as_u64();
        assert_eq!((counted, resets_seen(clients)), (Some(expected), expected), "{teardown:#}");
    }
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(())
}

/// The server outlives a SIGTERM from the node, so the probes count from then on.
#[test]
fn resets_after_an_earlier_signal_are_not_the_stops() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&pod_running("early", &["serve", "stay"]).grace(1))?;
    until_logged(&lab, &pod, "ready")?;
    lab.sh(&format!("kill {}", pod.containers[0].pid))?;
    let mut clients = connect(&lab, &pod, "n", 0)?;
    assert_eq!(resets_seen([clients.remove(0)]), 1);
    thread::sleep(Duration::from_secs(3));

    let teardown = delete(&lab, &tracer, &pod)?;
    assert_eq!(resets_seen(clients), 0);
    assert_eq!(teardown["casualties"]["connections_reset"], 0, "{teardown:#}");
    assert!(tracer.stop()?.recording.contains(r#""resets":1"#));
    Ok(())
}

#[test]
fn floods_are_counted_exactly_in_few_observations() -> Result<()> {
    const CROWD: &str = "mkfifo /tmp/never; exec 3<> /tmp/never; trap 'exit 0' TERM
        for i in $(seq 2500); do read line <&3 & done; echo set up; wait";
    let lab = Lab::start()?;
    // A record for each casualty would fill this ring several times.
    let tracer = Tracer::start_with(termtrace(&lab)?, &["--ring-size", "256"])?;
    let flood = lab.run_pod(&pod_running("flood", &["serve", "flood", "20000"]).grace(120))?;
    connect(&lab, &flood, "", 0)?;
    let crowd = PodSpec::new("crowd").container(shell("a", CROWD)).container(shell("b", CROWD));
    let crowd = lab.run_pod(&crowd)?;
    until_logged(&lab, &crowd, "set up")?;

    let resets = &delete(&lab, &tracer, &flood)?["casualties"]["connections_reset"];
    until_logged(&lab, &flood, "saw 20000 resets")?;
    assert_eq!(resets, 20_000);
    let teardown = delete(&lab, &tracer, &crowd)?;
    assert_eq!(
        (killed(&teardown), teardown["casualties"]["more_processes"].as_u64()),
        (vec!["sh"; 16], Some(5000 - 16))
    );
    let trace = tracer.stop()?;
    assert_eq!(trace.recording.matches(r#"{"casualties":"#).count(), 3);
    assert!(!trace.log.contains("ring-full"), "{}", trace.log);
    Ok(())
}

#[test]
fn a_restarts_casualties_are_not_the_teardowns() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let app = |worker| {
        shell("app", &format!("start {worker} stubborn; trap 'exit 0' TERM; echo set up; wait"))
    };
    let mut pod = lab.run_pod(&PodSpec::new("restarted").container(app("earlier")))?;
    until_logged(&lab, &pod, "set up")?;
    lab.stop_container(&pod.containers[0].id, 30)?;
    pod.containers[0] = lab.create_container(&pod, &app("later"))?;
    lab.start_container(&mut pod.containers[0])?;
    until_logged(&lab, &pod, "set up")?;

    let teardown = delete(&lab, &tracer, &pod)?;
    assert_eq!(killed(&teardown), ["later"], "{teardown:#}");
    assert!(tracer.stop()?.recording.contains(r#""name":"earlier""#));
    Ok(())
}
