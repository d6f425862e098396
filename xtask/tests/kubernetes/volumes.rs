//! All that the real kubelet waits for once the sandbox has gone, whether or not it is a mount.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::node::{K0S, Node, Pod, shared, spec};
use crate::{assert_finding, verdict};

/// A pod with this volume, which must be named `data`, mounted at /data.
fn with_volume(volume: Value) -> Value {
    let app = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    spec(app, json!({"volumes": [volume]}))
}

fn with_empty_dir() -> Value {
    with_volume(json!({"name": "data", "emptyDir": {}}))
}

fn folder_of(pod: &Pod) -> String {
    format!("{}/pods/{}", K0S.paths.kubelet_root(), pod.uid)
}

fn empty_dir_of(pod: &Pod) -> String {
    format!("{}/volumes/kubernetes.io~empty-dir/data", folder_of(pod))
}

/// The agent and a late `why` must both prove this cause at `volumes`, with a culprit that has
/// these fields, and in words that hold all of `words`. Gives the finding of `why`.
#[track_caller]
fn proven(node: &Node, pod: &Pod, cause: &str, culprit: Value, words: &[&str]) -> Result<Value> {
    let findings = [pod.stuck()?, node.why_stuck(&pod.name)?];
    for finding in &findings {
        assert_finding(finding, "volumes", cause, words);
        assert_eq!(finding["certainty"], "proven", "{finding:#}");
        for (field, value) in culprit.as_object().unwrap() {
            assert_eq!(finding["culprit"][field], *value, "{finding:#}");
        }
    }
    let [live, late] = findings;
    assert_eq!(live["commands"], late["commands"]);
    Ok(late)
}

/// A busy guest may not give its journal in time for one run of `why`, which is then run again.
fn assert_quotes(node: &Node, pod: &Pod, finding: &Value, error: &str) -> Result<()> {
    let check = |finding: &Value| {
        let quote = &finding["quotes"][0];
        let is_right = quote["from"] == "kubelet" && quote["text"].to_string().contains(error);
        anyhow::ensure!(is_right, "it does not quote the kubelet's {error:?}: {finding:#}");
        Ok(())
    };
    check(finding).or_else(|_| node.patiently("the quote", || check(&node.why_stuck(&pod.name)?)))
}

/// Runs the finding's first command, which must be harmless and must free the pod.
fn fix(node: &Node, pod: &Pod, finding: &Value) -> Result<()> {
    let command = &finding["commands"][0];
    assert!(command["loses"].is_null(), "{finding:#}");
    node.sh(command["run"].as_str().context("it has no command")?)?;
    recovers(pod, finding)
}

fn recovers(pod: &Pod, finding: &Value) -> Result<()> {
    let (teardown, cause) = (pod.teardown()?, finding["cause"].as_str().unwrap());
    assert_eq!(verdict(&teardown), format!("recovered {cause} by api-delete"), "{teardown:#}");
    Ok(())
}

#[test]
fn an_immutable_file_holds_an_empty_dir() -> Result<()> {
    let (node, _turn) = shared()?;
    let pod = node.run("immutable", with_empty_dir())?;
    let volume = empty_dir_of(&pod);
    let file = format!("{volume}/db/audit log");
    node.sh(&format!("mkdir {volume}/db; touch {volume}/other '{file}'; chattr +i '{file}'"))?;
    pod.delete()?;
    let culprit = json!({"kind": "file", "path": file});
    let finding = proven(node, &pod, "volume-removal-error", culprit, &["is immutable"])?;
    assert_quotes(node, &pod, &finding, "audit log: operation not permitted")?;
    fix(node, &pod, &finding)
}

mod more {
    use super::*;
    use crate::drivers::StandIn;
    use crate::node::{NO_HISTORY, STUCK_AFTER, alone};

    fn with_claim(driver: &StandIn, mut spec: Value) -> Result<Value> {
        spec["resourceClaims"] = json!([driver.claim()?]);
        spec["containers"][0]["resources"] = json!({"claims": [{"name": "device"}]});
        Ok(spec)
    }

    /// The kubelet is held to a small share of a processor, so that its deletion outlasts the
    /// deadline on any machine.
    #[test]
    fn a_huge_empty_dir_is_slow_and_not_stuck() -> Result<()> {
        let (node, _turn) = alone()?;
        let pod = node.run("huge", with_empty_dir())?;
        let volume = empty_dir_of(&pod);
        let mark = format!("{}/plugins/kubernetes.io~empty-dir/data", folder_of(&pod));
        node.sh(&format!(
            "cd {volume}; printf '%s\\n' {{1..60}}{{,/{{1..1000}}}} | xargs mkdir
            systemctl set-property --runtime kubelet CPUQuota=400%"
        ))?;
        pod.delete()?;
        let limit = "/sys/fs/cgroup/system.slice/kubelet.service/cpu.max";
        let slowly = || {
            node.sh(&format!(
                "timeout 300 sh -c 'while [ -e {mark} ]; do sleep 0.2; done'
                echo 5000 100000 > {limit}; sleep {STUCK_AFTER} 10s"
            ))?;
            let answer = node.why(&format!("{NO_HISTORY} {}", pod.name))?;
            node.sh(&format!("test -e {volume}")).context("the volume was not huge enough")?;
            anyhow::Ok(answer)
        };
        let answer = slowly();
        node.sh(&format!(
            "systemctl set-property --runtime kubelet CPUQuota=; echo max > {limit}"
        ))?;
        let (code, found) = answer?;
        assert!(code == 0 && found[0]["type"] == "terminating", "{found:#?}");
        let open = found[0]["steps"].as_array().unwrap().last().unwrap();
        assert_eq!(open["name"], "volumes", "{found:#?}");
        assert_eq!(verdict(&pod.quiet_teardown()?), "clean by api-delete");
        Ok(())
    }

    #[test]
    fn a_block_volume_waits_for_its_driver() -> Result<()> {
        let (node, _turn) = shared()?;
        let mut driver = StandIn::csi(node, "block")?;
        let app = json!({"volumeDevices": [{"name": "data", "devicePath": "/dev/data"}]});
        let pod = node.run("block", spec(app, json!({"volumes": [driver.block_volume()?]})))?;
        driver.remove()?;
        pod.delete()?;
        let culprit = json!({"kind": "driver", "name": driver.name});
        let words = ["volumeDevices", "is not running"];
        let finding = proven(node, &pod, "node-plugin-error", culprit, &words)?;
        driver.start()?;
        recovers(&pod, &finding)
    }

    #[test]
    fn a_volume_that_was_unmounted_by_hand_still_waits_for_its_stopped_driver() -> Result<()> {
        let (node, _turn) = shared()?;
        let driver = StandIn::csi(node, "stopped")?;
        let pod = node.run("unmounted", with_volume(driver.inline_volume()))?;
        let mount = format!("{}/volumes/kubernetes.io~csi/data/mount", folder_of(&pod));
        node.sh(&format!("kill -STOP {}; umount {mount}", driver.pid))?;
        pod.delete()?;
        let culprit = json!({"kind": "process", "pid": driver.pid.parse::<u32>()?});
        let finding = proven(node, &pod, "node-plugin-error", culprit, &[&driver.name])?;
        fix(node, &pod, &finding)
    }

    #[test]
    fn an_absent_dra_driver_is_blamed_and_not_the_csi_driver_behind_it() -> Result<()> {
        let (node, _turn) = shared()?;
        let (healthy, mut driver) = (StandIn::csi(node, "healthy")?, StandIn::dra(node, "absent")?);
        let pod =
            node.run("claimant", with_claim(&driver, with_volume(healthy.inline_volume()))?)?;
        driver.remove()?;
        pod.delete()?;
        let culprit = json!({"kind": "driver", "name": driver.name});
        let claim = format!("claim default/{}", driver.name);
        let finding = proven(node, &pod, "dra-driver-error", culprit, &[&claim, "is not running"])?;
        driver.start()?;
        recovers(&pod, &finding)
    }

    /// A driver that listens looks healthy, so only the kubelet's log can prove that it fails.
    /// The test runs alone, since a busy guest does not give its journal in time.
    #[test]
    fn drivers_that_refuse_are_proven_by_the_kubelets_errors() -> Result<()> {
        let (node, _turn) = alone()?;
        let (csi, dra) = (StandIn::csi(node, "refusing")?, StandIn::dra(node, "refusing")?);
        let cases = [
            (&csi, "node-plugin-error", node.run("unpublish", with_volume(csi.inline_volume()))?),
            (&dra, "dra-driver-error", node.run("unprepare", with_claim(&dra, with_empty_dir())?)?),
        ];
        for (driver, _, pod) in &cases {
            node.sh(&format!("echo the device is in use > {}", driver.refusal()))?;
            pod.delete()?;
        }
        for (driver, cause, pod) in &cases {
            let culprit = json!({"kind": "driver", "name": driver.name});
            let finding = proven(node, pod, cause, culprit, &["fails to"])?;
            assert_quotes(node, pod, &finding, "the device is in use")?;
            node.sh(&format!("rm {}", driver.refusal()))?;
            recovers(pod, &finding)?;
        }
        Ok(())
    }

    /// This too is proven by the journal.
    #[test]
    fn files_under_a_csi_mount_are_blamed_and_not_its_driver() -> Result<()> {
        let (node, _turn) = alone()?;
        let driver = StandIn::csi(node, "filled")?;
        let pod = node.run("filled", with_volume(driver.inline_volume()))?;
        let mount = format!("{}/volumes/kubernetes.io~csi/data/mount", folder_of(&pod));
        node.sh(&format!(
            "umount {mount}; echo precious > {mount}/orders; mount -t tmpfs new {mount}"
        ))?;
        pod.delete()?;
        let culprit = json!({"kind": "file", "path": mount});
        let finding = proven(node, &pod, "volume-removal-error", culprit, &["has files in it"])?;
        fix(node, &pod, &finding)?;
        let kept = format!("cat {}/kept-{}-data/orders", K0S.paths.kubelet_root(), pod.uid);
        assert_eq!(node.sh(&kept)?, "precious");
        Ok(())
    }

    #[test]
    fn a_held_image_volume_is_blamed_and_not_the_csi_driver_behind_it() -> Result<()> {
        let (node, _turn) = shared()?;
        let healthy = StandIn::csi(node, "behind")?;
        let image = json!({"name": "image", "image": {"reference": xtask::cluster::IMAGE, "pullPolicy": "Never"}});
        let mounts =
            ["data", "image"].map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
        let volumes = json!({"volumes": [healthy.inline_volume(), image]});
        let pod = node.run("image", spec(json!({"volumeMounts": mounts}), volumes))?;
        let state = K0S.paths.containerd_state();
        let holder = node.sh(&format!(
            "cd {state}/io.containerd.grpc.v1.cri/image-volumes/{}/*
            setsid sleep 9999 < /dev/null > /dev/null 2>&1 & echo $!",
            pod.sandbox_id()?
        ))?;
        pod.delete()?;
        let culprit = json!({"kind": "process", "pid": holder.parse::<u32>()?});
        let finding = proven(node, &pod, "volume-busy", culprit, &["image volume"])?;
        node.sh(finding["commands"][0]["run"].as_str().context("it has no command")?)?;
        recovers(&pod, &finding)
    }
}
