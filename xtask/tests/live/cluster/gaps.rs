//! No all-clear without a look.

use anyhow::Result;
use serde_json::json;
use xtask::lab::api_server::{FOLDER, User};
use xtask::objects::{FINALIZER, custom, held_by, object};

use super::{Answer, assert_no_patch, cluster, finding, grant, plugin, subject, why_as, why_until};

#[test]
fn every_kind_is_listed_or_said_to_be_unseen() -> Result<()> {
    let lab = cluster()?;
    lab.define("v1", "Widget")?;
    lab.define("v1alpha1", "Gadget")?;
    let clear = why_as(&lab, User::Admin, "-A")?;
    assert!(clear.code == 0 && clear.lines.is_empty(), "{clear:?}");

    let size = json!({"storage": "1Mi"});
    let claim =
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}});
    let volume = json!({"spec": {"accessModes": ["ReadWriteOnce"], "capacity": size, "hostPath": {"path": "/data"}}});
    let mut secret = held_by(
        FINALIZER,
        object("v1", "Secret", "key", json!({"stringData": {"key": "hunter2"}})),
    );
    secret["metadata"]["annotations"] = json!({"copy": "hunter2"});
    secret["metadata"]["labels"] = json!({"copy": "hunter2"});
    lab.create_objects(&[
        object("v1", "PersistentVolumeClaim", "data", claim),
        object("v1", "PersistentVolume", "disk", volume),
        custom("v1", "Widget", "one"),
        custom("v1alpha1", "Gadget", "old"),
        secret,
    ])?;
    lab.begin_deletion("pvc/data pv/disk gadget/old secret/key crd/widgets.lab.invalid")?;
    let held = [
        "CustomResourceDefinition widgets.lab.invalid",
        "Gadget old",
        "PersistentVolume disk",
        "PersistentVolumeClaim data",
        "Secret key",
        "Widget one",
    ];
    let all = why_until(&lab, User::Admin, "-A", |answer| answer.subjects() == held)?;
    assert!(all.code == 1 && all.of_type("gap").is_empty(), "{all:?}");
    assert!(!String::from_utf8_lossy(&all.recording).contains("hunter2"));
    assert_eq!(subject(&finding(&lab, "gadget/old")?), "Gadget old");
    assert!(why_as(&lab, User::Admin, "pvc")?.log.contains("pvc is a kind"));
    let (unread, output) = std::io::pipe()?;
    drop(unread);
    let status = plugin(&lab, User::Admin)?
        .args(["why", "-A", "--stuck-after=1s"])
        .stdout(output)
        .status()?;
    assert_eq!(status.code(), Some(1), "a reader that has left is no all-clear");

    grant(&lab, "clusterrole", "get,list", "pods,namespaces")?;
    let sees_pods = |answer: &Answer| answer.lines.iter().all(|line| line["what"] != "pods");
    for (words, code) in [("-A", 2), ("-n default", 0)] {
        let partial = why_until(&lab, User::Guest, words, sees_pods)?;
        assert!(partial.code == code && partial.subjects().is_empty(), "{partial:?}");
        for plural in ["widgets", "gadgets", "persistentvolumeclaims"] {
            assert!(partial.gap(plural).starts_with("forbidden"));
        }
    }
    let page = "/run/lab/page.html";
    let text = plugin(&lab, User::Guest)?.args(["why", "-A", "--html", page]).output()?.stdout;
    for output in [String::from_utf8(text)?, std::fs::read_to_string(lab.path(page))?] {
        assert!(
            output.contains("widgets.lab.invalid") && !output.contains("is overdue"),
            "{output}"
        );
    }

    // It may own an object of a kind that the guest cannot see.
    grant(&lab, "role", "get,patch", "gadgets")?;
    let partial = why_until(&lab, User::Guest, "gadget/old -n default", |answer| answer.code == 1)?;
    assert_eq!(partial.lines[0]["certainty"], "likely");
    assert_no_patch(&partial.lines[0]);

    lab.sh(&format!("kill -STOP $(cat {FOLDER}/pid)"))?;
    let slow = why_as(&lab, User::Admin, "crd/widgets.lab.invalid --request-timeout 1s")?;
    assert!(slow.code == 2 && slow.log.contains("did not answer within 1s"), "{}", slow.log);
    Ok(())
}
