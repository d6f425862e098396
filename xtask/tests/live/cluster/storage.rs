//! Claims, volumes and attachments.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::lab::api_server::User;
use xtask::lab::{Lab, wait_for};
use xtask::objects::{held_by, node, object, pod};
use xtask::tracer::patience;

use super::{assert_no_patch, blame, cluster, finding, grant, run_command, why_until};

const ATTACHER: &str = "external-attacher/disk-lab-invalid";

pub fn volume(name: &str) -> Value {
    let spec = json!({
        "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "disk.lab.invalid", "volumeHandle": name},
    });
    object("v1", "PersistentVolume", name, json!({"spec": spec}))
}

pub fn claim(name: &str) -> Value {
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}},
        "volumeName": name,
    });
    object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

pub fn using(claim: &str, mut pod: Value) -> Value {
    pod["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    pod
}

/// On a node that is not in the cluster.
pub fn attachment(name: &str, volume: &str) -> Value {
    let source = json!({"persistentVolumeName": volume});
    let spec = json!({"attacher": "disk.lab.invalid", "nodeName": "gone", "source": source});
    object("storage.k8s.io/v1", "VolumeAttachment", name, json!({"spec": spec}))
}

pub fn device_claim(name: &str) -> Value {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu"}});
    let spec = json!({"devices": {"requests": [request]}});
    object("resource.k8s.io/v1", "ResourceClaim", name, json!({"spec": spec}))
}

fn wait_until_bound(lab: &Lab, volume: &str) -> Result<()> {
    wait_for("the volume to be bound", patience(), || {
        let phase = lab.kubectl(&format!("get pv {volume} -o jsonpath={{.status.phase}}"))?;
        ensure!(phase == "Bound", "{phase}");
        Ok(())
    })
}

#[test]
fn a_claim_in_use_and_its_volume_lead_to_the_pod_and_never_to_a_patch() -> Result<()> {
    let lab = cluster()?;
    lab.start_controllers("pvc-protection,pv-protection,persistentvolume-binder")?;
    let pods = [using("data", pod("web", "far")), using("data", pod("unplaced", ""))];
    lab.create_objects(&[node("far", "True", ""), volume("data"), claim("data")])?;
    lab.create_objects(&pods)?;
    wait_until_bound(&lab, "data")?;

    lab.begin_deletion("pv data")?;
    let bound = finding(&lab, "pv/data")?;
    assert_eq!(
        blame(&bound),
        "object-in-use proven data: PersistentVolume data -claim-> PersistentVolumeClaim data not-deleted"
    );
    assert_eq!(bound["evidence"], json!(["Pod default/web uses the claim"]));

    lab.begin_deletion("pvc data")?;
    let used = finding(&lab, "pv/data")?;
    assert_eq!(
        blame(&used),
        "object-in-use proven web: PersistentVolume data -claim-> PersistentVolumeClaim data -pod-> Pod web not-deleted"
    );
    let all = why_until(&lab, User::Admin, "-A", |answer| answer.code == 1)?;
    assert_eq!(all.subjects(), ["PersistentVolume data", "PersistentVolumeClaim data"]);
    for finding in all.lines.iter().chain([&bound, &used]) {
        assert_eq!(finding["commands"], json!([]), "{finding:#}");
        assert_no_patch(finding);
    }

    // One who cannot see the pod must not be told that there is none.
    grant(&lab, "role", "get,patch", "persistentvolumeclaims")?;
    let blind = why_until(&lab, User::Guest, "pvc/data -n default", |answer| answer.code == 1)?;
    assert!(blind.gap("pods").contains("list them in namespace default"));
    assert_eq!(blind.lines[0]["certainty"], "likely");
    assert_no_patch(&blind.lines[0]);

    // A pod that has finished still holds the claim, and the one that has no node never did.
    lab.set_status("pod web", json!({"phase": "Succeeded"}))?;
    run_command(&lab, &finding(&lab, "pvc/data")?)?;
    lab.wait_until_gone("pvc/data pv/data")
}

#[test]
fn kubernetes_other_protections_are_never_stripped() -> Result<()> {
    let lab = cluster()?;
    let class = json!({"driverName": "disk.lab.invalid", "parameters": {"speed": "high"}});
    lab.create_objects(&[
        node("far", "True", ""),
        pod("trainer", "far"),
        held_by("resource.kubernetes.io/delete-protection", device_claim("gpu")),
        held_by(
            "kubernetes.io/vac-protection",
            object("storage.k8s.io/v1", "VolumeAttributesClass", "fast", class),
        ),
        held_by("snapshot.storage.kubernetes.io/pvc-as-source-protection", claim("source")),
    ])?;
    let result =
        json!({"request": "gpu", "driver": "gpu.lab.invalid", "pool": "far", "device": "gpu-0"});
    let user = json!({"resource": "pods", "name": "trainer", "uid": lab.uid("pod trainer")?});
    lab.set_status(
        "resourceclaim gpu",
        json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}),
    )?;
    lab.begin_deletion("resourceclaim/gpu vac/fast pvc/source")?;

    let all = why_until(&lab, User::Admin, "-A", |answer| answer.lines.len() == 3)?;
    all.lines.iter().for_each(assert_no_patch);
    assert_eq!(
        blame(&all.lines[2]),
        "object-in-use proven trainer: ResourceClaim gpu -pod-> Pod trainer not-deleted"
    );
    assert_eq!([&all.lines[0]["certainty"], &all.lines[1]["certainty"]], ["likely"; 2]);
    Ok(())
}

#[test]
fn with_no_controller_only_what_protects_nothing_may_be_stripped() -> Result<()> {
    let lab = cluster()?;
    let provisioner = "external-provisioner.volume.kubernetes.io/finalizer";
    let mut provisioned = volume("provisioned");
    provisioned["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    lab.create_objects(&[
        claim("unused"),
        held_by(ATTACHER, volume("disk")),
        held_by(ATTACHER, attachment("csi-1", "disk")),
        held_by(provisioner, provisioned),
        held_by(provisioner, volume("retained")),
    ])?;
    lab.begin_deletion("pvc/unused pv/disk pv/provisioned pv/retained")?;

    let attached = finding(&lab, "pv/disk")?;
    assert_eq!(
        blame(&attached),
        "object-in-use proven csi-1: PersistentVolume disk -attachment-> VolumeAttachment csi-1 not-deleted"
    );
    lab.begin_deletion("volumeattachment csi-1")?;
    let error = "rpc error: the instance is not found, token=";
    lab.set_status(
        "volumeattachment csi-1",
        json!({"detachError": {"message": format!("{error}hunter2")}}),
    )?;
    let detaching = finding(&lab, "pv/disk")?;
    assert_eq!(
        blame(&detaching),
        "finalizer-held proven disk.lab.invalid: PersistentVolume disk -attachment-> VolumeAttachment csi-1 -finalizer->"
    );
    assert_eq!(
        detaching["quotes"],
        json!([{"from": "disk.lab.invalid", "text": format!("{error}(withheld)")}])
    );
    assert!(detaching["evidence"].to_string().contains("node gone is no longer in the cluster"));
    let (provisioned, retained) = (finding(&lab, "pv/provisioned")?, finding(&lab, "pv/retained")?);
    for (finding, words) in
        [(&provisioned, "deleted the storage"), (&retained, "keeps its storage")]
    {
        assert!(finding["remedy"].as_str().unwrap().contains(words), "{finding:#}");
    }
    for finding in [&attached, &detaching, &provisioned, &retained] {
        assert_no_patch(finding);
    }

    let unused = finding(&lab, "pvc/unused")?;
    run_command(&lab, &unused)?;
    lab.wait_until_gone("pvc/unused")?;
    lab.create_objects(&[claim("unused")])?;
    assert!(run_command(&lab, &unused).is_err(), "the command has stripped a namesake");
    Ok(())
}
