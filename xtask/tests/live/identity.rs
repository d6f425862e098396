//! Pods are named with no API server and no flags, wherever the distribution puts things.

use std::process::Command;

use anyhow::Result;
use serde_json::json;
use xtask::faults::{self, healthy};
use xtask::lab::{CgroupNaming, Lab, Qos};
use xtask::tracer::{self, Tracer};

use crate::{delete, steps, verdict};

const STATIC_UID: &str = "5f1e0c7a9b3d4e2f8a6c1b0d9e8f7a6b";

#[test]
fn every_layout_gives_the_pods_names() -> Result<()> {
    for (state, socket, prefix, naming, qos) in [
        (
            "/run/k0s/containerd",
            "/run/k0s/containerd.sock",
            "",
            CgroupNaming::Cgroupfs,
            Qos::Guaranteed,
        ),
        (
            "/run/k3s/containerd",
            "/run/k3s/containerd/containerd.sock",
            "",
            CgroupNaming::Systemd,
            Qos::Burstable,
        ),
        (
            "/run/snap/microk8s/common/run/containerd",
            "/run/snap/containerd.sock",
            "/kubelet",
            CgroupNaming::Cgroupfs,
            Qos::Burstable,
        ),
        (
            "/run/containerd",
            "/run/containerd/containerd.sock",
            "",
            CgroupNaming::Systemd,
            Qos::Guaranteed,
        ),
    ] {
        let lab = Lab::builder().state_dir(state).socket(socket).cgroup_prefix(prefix).start()?;
        let spec = |name| healthy(name).namespace("kube-system").cgroup_naming(naming).qos(qos);
        let old = lab.run_pod(&spec("etcd-node1").uid(STATIC_UID))?;
        let tracer = Tracer::start(&lab)?;
        for pod in [lab.run_pod(&spec("dns-7d9f"))?, old] {
            let teardown = delete(&lab, &tracer, &pod)?;
            assert_eq!(
                teardown["pod"],
                json!({"namespace": "kube-system", "name": pod.name, "uid": pod.uid})
            );
            assert_eq!(
                (verdict(&teardown), steps(&teardown).len()),
                ("clean".into(), 12),
                "{state}: {teardown:#}"
            );
        }
        tracer.stop()?;
    }
    Ok(())
}

/// As on the host of a kind cluster: the node has its own pid, mount, network and cgroup namespaces.
#[test]
fn a_nested_node_is_traced_from_its_host() -> Result<()> {
    let lab = Lab::start()?;
    // From here, the other tests' labs can be seen too.
    let namespace = format!("nested-{}", std::process::id());
    let old = lab.run_pod(&healthy("old").namespace(&namespace))?;
    let tracer = Tracer::start_with(Command::new(tracer::binary()?), &["-n", &namespace])?;
    for pod in [lab.run_pod(&healthy("new").namespace(&namespace))?, old] {
        let teardown = delete(&lab, &tracer, &pod)?;
        assert_eq!(
            (verdict(&teardown), steps(&teardown).len()),
            ("clean".into(), 12),
            "{teardown:#}"
        );
    }
    tracer.stop().map(drop)
}

#[test]
fn a_pod_cannot_pass_for_the_runtime_by_its_names() -> Result<()> {
    let lab = Lab::start()?;
    let script = r#"for name in containerd containerd-shim-runc-v2 kubelet "$(printf 'a\033[2J\nb')"; do
        cp /bin/lab-helper "/tmp/$name"; "/tmp/$name" stubborn & done; exec lab-helper clean"#;
    let spec = xtask::lab::PodSpec::new("impostor").container(xtask::lab::ContainerSpec::new(
        "app",
        &["sh", "-c", &format!("mkdir -p /tmp; {script}")],
    ));
    let impostor = lab.run_pod(&spec)?;
    faults::until(
        &lab,
        &format!("[ $(grep -c ready {}) = 5 ]", impostor.containers[0].log.display()),
    )?;

    let check = tracer::termtrace(&lab)?.args(["check", "-o", "json"]).output()?;
    let items = tracer::json_lines(&check.stdout)?[0]["items"].clone();
    let detail = |name: &str| {
        items.as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()["detail"]
            .clone()
    };
    assert_eq!(
        (detail("runtime"), detail("kubelet")),
        (json!(format!("containerd (pid {})", lab.containerd_pid())), json!("none is running"))
    );
    let tracer = Tracer::start(&lab)?;
    assert_eq!(verdict(&delete(&lab, &tracer, &impostor)?), "clean");
    Ok(())
}
