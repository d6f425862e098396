//! Volumes that stay with no mount, or under mounts that are not theirs. The kubelet is a stand-in.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::faults::healthy;
use xtask::lab::{Lab, Pod, VolumeKind};
use xtask::tracer::{self, Tracer, patience};

use crate::{LONG_ENOUGH_TO_ALARM, verdict};

const EMPTY_DIR: &str = "kubernetes.io~empty-dir";

/// A traced pod with one volume, which is a plain folder.
struct Scene {
    tracer: Tracer,
    pod: Pod,
    volume: String,
    lab: Lab,
}

impl Scene {
    /// Runs `prepare` in the volume.
    fn new(plugin: &str, prepare: &str) -> Result<Self> {
        let lab = Lab::start()?;
        let tracer = Tracer::start(&lab)?;
        let pod = lab.run_pod(&healthy("victim").volume("data", plugin, VolumeKind::Dir))?;
        let volume = pod.volumes[0].display().to_string();
        lab.sh(&format!("cd {volume}; {prepare}"))?;
        Ok(Self { tracer, pod, volume, lab })
    }

    /// Leaves the pod as the kubelet has it when it comes to the claims and the volumes.
    fn stop_sandbox(&self) -> Result<()> {
        self.lab.stop_container(&self.pod.containers[0].id, 30)?;
        self.lab.stop_sandbox(&self.pod.sandbox_id)
    }

    /// The tracer and a late `why` must both prove this cause, with a culprit that has these
    /// fields. Gives the finding of `why`.
    fn proven(&self, cause: &str, culprit: Value) -> Result<Value> {
        let live = self.tracer.stuck(&self.pod)?;
        let (code, mut found) = tracer::why(&self.lab, &[])?;
        assert!(code == 1 && found.len() == 1, "why exited with {code}: {found:#?}");
        for finding in [&live, &found[0]] {
            let said = ["step", "cause", "certainty"].map(|field| finding[field].as_str());
            assert_eq!(said, ["volumes", cause, "proven"].map(Some), "{finding:#}");
            for (field, value) in culprit.as_object().unwrap() {
                assert_eq!(finding["culprit"][field], *value, "{finding:#}");
            }
        }
        Ok(found.remove(0))
    }

    /// Deletes the pod, which must hang, and must go once the finding's harmless command has run.
    fn hangs_until_fixed(&self, cause: &str, culprit: Value) -> Result<()> {
        self.lab.delete_pod(&self.pod);
        let finding = self.proven(cause, culprit)?;
        let command = &finding["commands"][0];
        assert!(command["loses"].is_null(), "{finding:#}");
        self.lab.sh(command["run"].as_str().context("it has no command")?)?;
        assert_eq!(verdict(&self.tracer.teardown(&self.pod)?), format!("recovered {cause}"));
        Ok(())
    }

    fn end(self, findings: usize) -> Result<()> {
        let trace = self.tracer.stop()?;
        assert_eq!(trace.of_type("stuck").count(), findings, "{:#?}", trace.objects);
        Ok(())
    }
}

#[test]
fn an_immutable_file_is_found_though_the_pods_logs_have_gone() -> Result<()> {
    let scene = Scene::new(EMPTY_DIR, r#"mkdir db; touch other "db/it's"; chattr +i db/*"#)?;
    // The kubelet removes them within a minute, and leaves no name for the pod on the node.
    scene.lab.sh(&format!(
        "mkdir {}/../../../containers; rm -r {}",
        scene.volume,
        scene.pod.log_dir.display()
    ))?;
    let file = format!("{}/db/it's", scene.volume);
    scene.hangs_until_fixed("volume-removal-error", json!({"kind": "file", "path": file}))?;
    scene.end(1)
}

#[test]
fn one_command_clears_more_flags_than_are_listed() -> Result<()> {
    let prepare = "mkdir logs; touch $(seq -f logs/%g 30); ln -s 1 logs/link
        chattr +i logs/1*; chattr +a logs/2* logs ..";
    let scene = Scene::new(EMPTY_DIR, prepare)?;
    scene.hangs_until_fixed("volume-removal-error", json!({"kind": "file"}))?;
    scene.end(1)
}

#[test]
fn a_read_only_file_system_keeps_a_volume() -> Result<()> {
    let root = "/var/lib/kubelet";
    let prepare = format!("mount --bind {root} {root}; mount -o remount,bind,ro {root}");
    let scene = Scene::new(EMPTY_DIR, &prepare)?;
    scene.hangs_until_fixed("volume-removal-error", json!({"kind": "mount", "path": root}))?;
    scene.end(1)
}

#[test]
fn files_under_a_mount_point_are_moved_aside_and_not_lost() -> Result<()> {
    let prepare = "echo precious > orders; mount -t tmpfs server $PWD";
    let scene = Scene::new("kubernetes.io~nfs", prepare)?;
    let culprit = json!({"kind": "file", "path": scene.volume});
    scene.hangs_until_fixed("volume-removal-error", culprit)?;
    assert_eq!(scene.lab.sh("cat /var/lib/kubelet/kept-*/orders")?.trim(), "precious");
    scene.end(1)
}

#[test]
fn one_command_removes_stacked_nested_and_held_mounts() -> Result<()> {
    let prepare = "mkdir a b; for _ in $(seq 70); do mount -t tmpfs stacked a; done
        mount -t tmpfs outer b; mkdir b/c; mount -t tmpfs inner b/c";
    let scene = Scene::new(EMPTY_DIR, prepare)?;
    let inner = format!("{}/b/c", scene.volume);
    scene.lab.spawn(&format!("cd {inner} && exec sleep 9999"))?;
    scene.hangs_until_fixed("leftover-mount", json!({"kind": "mount", "path": inner}))?;
    scene.end(1)
}

#[test]
fn a_deletion_that_progresses_is_slow_and_not_stuck() -> Result<()> {
    let scene = Scene::new(EMPTY_DIR, "mkdir -p a/b; touch $(seq -f a/b/%g 1000)")?;
    scene.stop_sandbox()?;
    let deleter = scene
        .lab
        .spawn(&format!("for file in {}/a/b/*; do rm $file; sleep 0.2; done", scene.volume))?;
    std::thread::sleep(LONG_ENOUGH_TO_ALARM);
    let (code, found) = tracer::why(&scene.lab, &["default/victim"])?;
    assert!(code == 0 && found[0]["type"] == "terminating", "{found:#?}");
    scene.lab.sh(&format!("kill {deleter}"))?;
    scene.lab.delete_pod(&scene.pod).wait(patience())?;
    assert_eq!(verdict(&scene.tracer.teardown(&scene.pod)?), "clean");
    scene.end(0)
}

/// The kubelet's files are written here as it writes them, and neither driver exists.
#[test]
fn a_claim_that_is_still_prepared_comes_before_any_volume() -> Result<()> {
    let prepare = r#"echo '{"driverName":"disk.csi.lab"}' > vol_data.json"#;
    let scene = Scene::new("kubernetes.io~csi", prepare)?;
    let claim = json!({
        "Namespace": "default",
        "ClaimName": "gpu",
        "PodUIDs": {&scene.pod.uid: {}},
        "DriverState": {"gpu.dra.lab": {}},
    });
    let checkpoint = scene.lab.path("/var/lib/kubelet/dra_manager_state");
    let data = json!({"ClaimInfoStateList": [claim]}).to_string();
    std::fs::write(&checkpoint, json!({"Data": data}).to_string())?;
    scene.stop_sandbox()?;
    scene.proven("dra-driver-error", json!({"kind": "driver", "name": "gpu.dra.lab"}))?;
    scene.lab.delete_pod(&scene.pod).wait(patience())?;
    // The claim is still listed, but the kubelet has gone on, and so no longer waits for it.
    assert_eq!(verdict(&scene.tracer.teardown(&scene.pod)?), "recovered dra-driver-error");
    scene.end(1)
}
