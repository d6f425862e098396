//! Nodes as distributions and other runtimes make them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::agent::Http;
use xtask::faults::{self, check, healthy, pod_running, until};
use xtask::feed::Feed;
use xtask::lab::{ContainerSpec, Lab, PodSpec, StandInShim, wait_for};
use xtask::tools::write_script;
use xtask::tracer::{self, Tracer, binary, json_lines, patience};

use crate::{delete, steps, verdict};

/// A real containerd with no CRI plugin, as Docker, Talos and Bottlerocket have. It gets the lower pid.
fn lab_with_two_containerds() -> Result<Lab> {
    let lab = Lab::start()?;
    let config = "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']";
    fs::write(lab.path("/run/lab/system.toml"), config)?;
    let idle = lab.spawn(
        "exec containerd --config /run/lab/system.toml --address /run/system/containerd.sock \
         --state /run/system --root /var/lib/system",
    )?;
    until(&lab, "test -S /run/system/containerd.sock")?;
    lab.restart_containerd()?;
    ensure!(idle < lab.containerd_pid(), "the pids have wrapped");
    Ok(lab)
}

#[test]
fn of_two_containerds_the_pods_own_is_examined() -> Result<()> {
    check(&lab_with_two_containerds()?, faults::cni_del_blocked)
}

#[test]
fn another_containerd_does_not_hide_that_the_pods_own_is_down() -> Result<()> {
    let lab = lab_with_two_containerds()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("orphan"))?;
    lab.kill_containerd()?;
    lab.sh(&format!("kill {}", pod.containers[0].pid))?;
    let finding = tracer.stuck(&pod)?;
    assert_eq!(finding["summary"], "containerd is not running.", "{finding:#}");
    Ok(())
}

/// strace makes the call fail as Linux before 5.6 does, and as an old seccomp profile does.
#[test]
fn why_works_without_openat2() -> Result<()> {
    let lab = Lab::start()?;
    let fault = faults::cni_del_blocked(&lab, "victim")?;
    for error in ["ENOSYS", "EPERM"] {
        let found = wait_for("why to name the cause", patience(), || {
            let mut strace = lab.observer("strace");
            strace.args(["-f", "--seccomp-bpf", "-o", "/run/calls", "-e", "trace=openat2", "-e"]);
            strace.arg(format!("inject=openat2:error={error}")).arg(binary()?);
            let output =
                strace.args(["why", "--no-api", "--stuck-after=1s", "-o", "json"]).output()?;
            ensure!(output.status.code() == Some(1), "{output:?}");
            json_lines(&output.stdout)
        })?;
        fault.verify(&found[0])?;
        assert!(lab.sh("cat /run/calls")?.contains("(INJECTED)"));
    }
    Ok(())
}

#[test]
fn calls_are_seen_whichever_folder_has_the_shims_sockets() -> Result<()> {
    let lab = Lab::builder().stand_in_shim(StandInShim::WithSocketDir).start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("web"))?;
    lab.sh(&format!("test -S /run/sockets/{}; test ! -e /run/containerd/s", pod.sandbox_id))?;
    let teardown = delete(&lab, &tracer, &pod)?;
    assert_eq!(verdict(&teardown), "clean");
    assert!(steps(&teardown).contains(&"app/grace".into()), "{teardown:#}");
    Ok(())
}

/// runtime-rs writes `shim.pid`, and then moves itself into the sandbox's cgroup.
#[test]
fn a_shim_in_its_sandboxs_cgroup_is_no_workload() -> Result<()> {
    let lab = Lab::builder().stand_in_shim(StandInShim::Kata).start()?;
    let pod = lab.run_pod(&healthy("vm"))?;
    let (shim, cgroup) = (pod.shim_pid, pod.cgroup.join(&pod.sandbox_id));
    lab.sh(&format!(
        "printf {shim} > /proc/{shim}/cwd/shim.pid; echo {shim} > {}/cgroup.procs; kill -STOP {shim}",
        cgroup.display()
    ))?;
    let tracer = Tracer::start(&lab)?;
    lab.delete_pod(&pod);
    let live = tracer.stuck(&pod)?;
    let (_, late) = tracer::why(&lab, &[])?;
    for finding in [&live, &late[0]] {
        let said = [&finding["cause"], &finding["culprit"]["pid"]];
        assert_eq!(said, [&json!("shim-unresponsive"), &json!(shim)], "{finding:#}");
    }
    // runc would kill all that is in the cgroup, which Kata does not.
    lab.sh(&format!("echo {shim} > /sys/fs/cgroup/node/cgroup.procs; kill -CONT {shim}"))?;
    assert_eq!(tracer.teardown(&pod)?["outcome"], "recovered");
    tracer.stop().map(drop)
}

/// runwasi writes no `init.pid`, and its runtime is a part of its shim.
#[test]
fn a_container_with_no_pid_file_is_traced_like_any_other() -> Result<()> {
    let lab = Lab::builder().stand_in_shim(StandInShim::Runwasi).start()?;
    let deaf = ContainerSpec::new("app", &["sleep", "9999"]);
    let draining = lab.run_pod(&pod_running("draining", &["act", "on-term", "sleep:7"]))?;
    let forced = lab.run_pod(&PodSpec::new("forced").grace(2).container(deaf))?;
    let hung = lab.run_pod(&healthy("hung").grace(1))?;
    lab.sh("rm /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/init.pid")?;
    let tracer = Tracer::start(&lab)?;
    lab.sabotage_runtime(&hung.containers[0].id, "[ $verb != kill ] || exit 0")?;
    for pod in [&draining, &forced, &hung] {
        lab.delete_pod(pod);
    }
    let teardown = tracer.teardown(&draining)?;
    assert_eq!(verdict(&teardown), "clean", "{teardown:#}");
    assert_eq!(verdict(&tracer.teardown(&forced)?), "forced stop-signal-unhandled");
    // It is not that there is no program named wasmtime.
    let finding = tracer.stuck(&hung)?;
    let said = [&finding["cause"], &finding["culprit"]["pid"]];
    assert_eq!(said, [&json!("kill-misdirected"), &json!(hung.containers[0].pid)], "{finding:#}");
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 1);
    Ok(())
}

/// Scripts stand in for the kubelets. Talos runs its own in a container of the pods' containerd,
/// and MicroK8s has it in kubelite.
#[test]
fn a_kubelet_that_starts_in_a_container_or_in_kubelite_is_seen() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    for name in ["kubelet", "kubelite"] {
        write_script(&lab.path(format!("/run/{name}")), "#!/bin/sh\nsleep 9999 & wait\n")?;
    }
    let is_recorded = |pid: &str| {
        wait_for("the kubelet's start", patience(), || {
            // A report has the recording written out.
            delete(&lab, &tracer, &lab.run_pod(&healthy("web"))?)?;
            let event = format!(r#""kubelet_started":{{"pid":{pid}}}"#);
            ensure!(tracer.recording()?.contains(&event), "there is no {event}");
            Ok(())
        })
    };
    let ctr = "ctr --namespace k8s.io";
    lab.sh(&format!(
        "{ctr} run --detach --cpu-shares=0 --runc-binary=/run/lab/lab-runtime --cgroup=/podruntime/kubelet \
         --with-ns=pid:/proc/1/ns/pid --mount=type=bind,src=/run/kubelet,dst=/kubelet,options=bind \
         lab.invalid/app:1 kubelet /kubelet"
    ))?;
    is_recorded(&lab.sh(&format!("{ctr} tasks list | awk '$1 == \"kubelet\" {{print $2}}'"))?)?;
    is_recorded(&lab.spawn("exec /run/kubelite")?.to_string())
}

/// The agent gets what the chart gives it on an IPv6 node.
#[test]
fn on_ipv6_an_agent_is_probed_and_reaches_its_nodes_collector() -> Result<()> {
    let lab = Lab::start()?;
    let collector = lab.in_its_network(|| Ok(TcpListener::bind("[::1]:4318")?))?;
    let mut agent = lab.command(binary()?);
    agent.envs([("NODE_IP", "::1"), ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://::1:4318")]);
    agent.args(["agent", "--no-api", "-o", "json", "--listen=:9464"]);
    let _agent = Feed::start(&mut agent, patience())?;
    for address in ["[::1]:9464", "127.0.0.1:9464"] {
        let answer =
            lab.in_its_network(|| Http { address: address.into() }.get("/healthz", "*/*"))?;
        assert!(
            answer.starts_with("HTTP/1.1 200") || answer.starts_with("HTTP/1.0 200"),
            "{answer}"
        );
    }
    lab.delete_pod(&lab.run_pod(&healthy("web"))?);
    collector.set_nonblocking(true)?;
    let (stream, _) = wait_for("the export", patience(), || Ok(collector.accept()?))?;
    let request = BufReader::new(stream).lines().next().unwrap()?;
    assert_eq!(request, "POST /v1/traces HTTP/1.1");
    Ok(())
}
