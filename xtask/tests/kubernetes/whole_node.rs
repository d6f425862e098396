//! Tests that stop a daemon or need the whole guest, and so run alone. The name puts them last.

use anyhow::{Result, bail};
use serde_json::json;

use crate::node::{Node, Pod, alone, spec, unique};
use crate::{assert_finding, has_step, verdict};

/// Debian's runsc fails one of its own assertions in some pods, with no tracer on the node too.
/// Such a pod has crashed, so it is no case of a clean deletion, and another takes its place.
fn gvisor_pod_that_lasted_until_its_deletion(node: &Node) -> Result<Pod<'_>> {
    const PANIC_LOG: &str = "/run/runsc-panic.log";
    for attempt in 1..=4 {
        node.sh(&format!("rm -f {PANIC_LOG}"))?;
        let spec = spec(json!({}), json!({"runtimeClassName": "gvisor"}));
        let pod = node.run(&format!("gvisor-{attempt}"), spec)?;
        pod.expect_no_hazard()?;
        pod.delete()?;
        pod.teardown()?;
        if !node.sh(&format!("cat {PANIC_LOG}"))?.contains("assertTaskGoroutine") {
            return Ok(pod);
        }
        eprintln!("gVisor has panicked in {}", pod.name);
    }
    bail!("gVisor has panicked in every pod")
}

/// Alone, since gVisor under emulation takes both cores.
#[test]
fn a_gvisor_pod_is_clean() -> Result<()> {
    let (node, _turn) = alone()?;
    let teardown = gvisor_pod_that_lasted_until_its_deletion(node)?.quiet_teardown()?;
    assert_eq!(
        (verdict(&teardown), &teardown["partial"]),
        ("clean by api-delete".into(), &false.into()),
        "{teardown:#}"
    );
    assert!(
        has_step(&teardown, "grace", Some("app")) && has_step(&teardown, "delete", Some("sandbox")),
        "{teardown:#}"
    );
    Ok(())
}

/// One restart serves three cases: a pod that no longer fits, one in mid-drain, and one that was
/// deleted while the kubelet was away.
#[test]
fn a_restarted_kubelet_kills_a_pod_whose_selector_no_longer_matches() -> Result<()> {
    let (node, _turn) = alone()?;
    let label = unique("pool");
    let relabel = |value| {
        node.kubectl(&[
            "label",
            "node",
            node.node_name(),
            "--overwrite",
            &format!("{label}={value}"),
        ])
    };
    relabel("vms")?;
    let slow = json!({"command": ["sh", "-c", "trap 'until [ -e /done ]; do sleep 1; done; exit 0' TERM; sleep 9999 & wait"]});
    let pods = [
        node.create("vm", json!({}), spec(json!({}), json!({"nodeSelector": {&label: "vms"}})))?,
        node.create(
            "draining",
            json!({}),
            spec(slow, json!({"terminationGracePeriodSeconds": 600})),
        )?,
        node.create("ignored", json!({}), spec(json!({}), json!({})))?,
    ];
    let [vm, draining, ignored] = pods.map(|pod| pod.ready().unwrap());
    let rootfs = format!(
        "{}/io.containerd.runtime.v2.task/k8s.io/{}/rootfs",
        crate::node::K0S.paths.containerd_state(),
        draining.container_id()?
    );
    let vm_container = vm.container_id()?;
    draining.delete()?;
    node.until(&format!("ctr tasks ps {} | grep -c . | grep -x 4", draining.container_id()?))?;
    vm.expect_no_hazard()?;
    relabel("general")?;
    assert_eq!(vm.expect("killed node-selector-unmatched")?["culprit"]["name"], *label);

    node.sh("systemctl stop kubelet")?;
    let while_away = (|| {
        ignored.delete()?;
        anyhow::Ok([ignored.stuck()?, node.why_stuck(&ignored.name)?])
    })();
    node.sh("systemctl start kubelet")?;
    for finding in while_away? {
        assert_finding(&finding, "pickup", "daemon-stalled", &["No kubelet is running"]);
    }
    assert_eq!(verdict(&ignored.teardown()?), "recovered daemon-stalled by api-delete");

    let teardown = vm.quiet_teardown()?;
    let told = teardown["trigger_detail"].as_str().unwrap_or_default();
    let mismatch = format!("it wants {label}=vms, and the node has {label}=general");
    let facts = ["Nobody deleted", "the kubelet restarted", &mismatch];
    assert!(
        teardown["trigger"] == "kubelet-admission" && facts.iter().all(|fact| told.contains(fact)),
        "{teardown:#}"
    );
    // The kubelet mostly cuts the grace, and now and then gives all of it. containerd logs which.
    let stop = node.sh(&format!(
        "journalctl -u containerd -o cat | grep 'StopContainer.*{vm_container}.*with timeout'"
    ))?;
    let was_cut = stop.lines().next().is_some_and(|first| first.contains("with timeout 2 (s)"));
    assert_eq!(told.contains("grace of 30 s was cut to 2 s"), was_cut, "{told}\n{stop}");
    vm.delete()?;

    node.sh(&format!("touch {rootfs}/done"))?;
    assert_eq!(verdict(&draining.quiet_teardown()?), "clean by api-delete");
    Ok(())
}

mod more {
    use xtask::cluster::{Driver, Options, Paths};

    use super::*;

    use crate::node::{K0S, launcher};

    #[test]
    fn the_watch_survives_an_outage_of_the_api() -> Result<()> {
        let (node, _turn) = alone()?;
        let pod = node.run("outage", spec(json!({}), json!({})))?;
        node.sh("systemctl stop kube-apiserver")?;
        let warned = node.patiently("the warning", || {
            Ok(anyhow::ensure!(node.agent.log().contains("until that passes"), "none yet"))
        });
        // With no API, `why` works as before.
        let during = node.why(&pod.name);
        node.sh("systemctl start kube-apiserver")?;
        warned?;
        assert_eq!(during?.1[0]["type"], "running");
        node.patiently("the watch", || {
            Ok(anyhow::ensure!(node.agent.log().contains("watching the API again"), "not yet"))
        })?;
        node.patiently("the deletion", || pod.delete())?;
        let teardown = pod.quiet_teardown()?;
        assert!(
            verdict(&teardown) == "clean by api-delete" && has_step(&teardown, "api-delete", None),
            "{teardown:#}"
        );
        Ok(())
    }

    /// As on RKE2. The agent runs on through the change of containerd's folders.
    #[test]
    fn with_the_systemd_driver_the_kubevirt_launcher_is_clean() -> Result<()> {
        let (node, _turn) = alone()?;
        node.kubectl(&["delete", "pods", "--all", "--timeout=300s"])?;
        node.reconfigure(Options { driver: Driver::Systemd, paths: Paths::Default })?;
        let outcome = (|| {
            let pod = node.run("launcher-systemd", launcher(Some("runc-old")))?;
            assert!(pod.isolate_a_thread()?.contains(".scope/"));
            pod.expect_no_hazard()?;
            pod.delete()?;
            pod.quiet_teardown()
        })();
        node.reconfigure(K0S)?;
        let teardown = outcome?;
        assert!(
            verdict(&teardown) == "clean by api-delete" && has_step(&teardown, "pod-cgroup", None),
            "{teardown:#}"
        );
        Ok(())
    }
}
