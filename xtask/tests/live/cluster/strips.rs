//! When the command that removes an object's finalizers is offered, and on what condition.

use anyhow::Result;
use serde_json::json;
use xtask::lab::Lab;
use xtask::objects::{FINALIZER, held_by, namespace, node, pod};

use super::storage::{attachment, claim, device_claim, using, volume};
use super::{assert_no_patch, blame, cluster, finding, run_command};

/// Leaves the operator's finalizer alone on an object, to which admission has added its own.
fn unprotect(lab: &Lab, target: &str) -> Result<()> {
    let patch = json!({"metadata": {"finalizers": [FINALIZER]}});
    lab.kubectl(&format!("patch {target} --type=merge -p '{patch}'")).map(drop)
}

#[test]
fn what_is_in_use_is_not_stripped_whatever_its_finalizers_are_called() -> Result<()> {
    let lab = cluster()?;
    lab.create_objects(&[
        node("silent", "Unknown", "Kubelet stopped posting node status."),
        held_by(FINALIZER, pod("lost", "silent")),
        volume("attached"),
        held_by(FINALIZER, attachment("csi-1", "attached")),
        held_by(FINALIZER, claim("used")),
        using("used", pod("web", "silent")),
        held_by(FINALIZER, device_claim("gpu")),
    ])?;
    unprotect(&lab, "pvc/used")?;
    // This is what the pod garbage collector leaves of a pod whose kubelet is silent.
    let mut app = json!({
        "name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0,
        "state": {"running": {}},
    });
    lab.set_status("pod lost", json!({"phase": "Failed", "containerStatuses": [app]}))?;
    lab.begin_deletion("pod/lost pv/attached pvc/used resourceclaim/gpu")?;

    let objects_to = |target: &str, words: &str| -> Result<()> {
        let held = finding(&lab, target)?;
        assert!(held["evidence"].to_string().contains(words), "{held:#}");
        assert_eq!(held["certainty"], "likely", "{held:#}");
        assert_no_patch(&held);
        Ok(())
    };
    objects_to("pod/lost", "has not said that its containers have ended")?;
    objects_to("pv/attached", "VolumeAttachment csi-1 still uses it")?;
    objects_to("pvc/used", "Pod default/web still uses it")?;
    objects_to("resourceclaim/gpu", "may still be allocated")?;
    lab.begin_deletion("volumeattachment/csi-1")?;
    objects_to("volumeattachment/csi-1", "may still be attached")?;

    // Once they are no longer in use, the command is offered, and works.
    app["state"] = json!({"terminated": {"exitCode": 137}});
    lab.set_status("pod lost", json!({"containerStatuses": [app]}))?;
    lab.begin_deletion("pod/web --force --grace-period=0")?;
    lab.kubectl(
        r#"patch volumeattachment/csi-1 --type=merge -p '{"metadata":{"finalizers":null}}'"#,
    )?;
    for target in ["pod/lost", "pv/attached", "pvc/used"] {
        run_command(&lab, &finding(&lab, target)?)?;
        lab.wait_until_gone(target)?;
    }
    Ok(())
}

/// No controller runs, so Kubernetes' own finalizers stay too.
#[test]
fn an_operator_is_not_blamed_for_the_finalizers_beside_its_own() -> Result<()> {
    let lab = cluster()?;
    let mut provisioned = volume("provisioned");
    provisioned["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    provisioned["metadata"]["finalizers"] =
        json!([FINALIZER, "external-provisioner.volume.kubernetes.io/finalizer"]);
    lab.create_objects(&[
        held_by(FINALIZER, namespace("full")),
        provisioned,
        held_by(FINALIZER, claim("unused")),
    ])?;
    lab.begin_deletion("namespace/full pv/provisioned pvc/unused")?;

    for (target, expected) in [
        ("namespace/full", "likely kubernetes: Namespace full"),
        ("pv/provisioned", "likely disk.lab.invalid: PersistentVolume provisioned"),
    ] {
        let held = finding(&lab, target)?;
        assert_eq!(blame(&held), format!("finalizer-held {expected} -finalizer->"));
        assert_no_patch(&held);
    }

    // One command removes both, so its condition must be about both controllers.
    let unused = finding(&lab, "pvc/unused")?;
    let remedy = unused["remedy"].as_str().unwrap();
    for words in ["kube-controller-manager", &format!("owns {FINALIZER}."), "all of those are gone"]
    {
        assert!(remedy.contains(words), "{remedy}");
    }
    let loses = unused["commands"][0]["loses"].as_str().unwrap();
    assert_eq!(
        ["reclaim policy", "clean-up"].map(|it| loses.matches(it).count()),
        [1, 1],
        "{loses}"
    );
    run_command(&lab, &unused)?;
    lab.wait_until_gone("pvc/unused")
}
