//! Owners, definitions, Jobs, load balancers, nodes, and admission that refuses.

use std::net::TcpListener;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::api_server::User;
use xtask::lab::{Lab, wait_for};
use xtask::objects::{FINALIZER, custom, held_by, node, object, pod};
use xtask::tracer::patience;

use super::{assert_no_patch, blame, cluster, finding, run_command, why_until};

fn owned_by(
    lab: &Lab,
    api_version: &str,
    kind: &str,
    name: &str,
    mut object: Value,
) -> Result<Value> {
    let uid = lab.uid(&format!("{kind} {name}"))?;
    object["metadata"]["ownerReferences"] = json!([
        {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true}
    ]);
    Ok(object)
}

#[test]
fn foreground_deletion_and_a_definition_lead_to_the_object_that_holds_them() -> Result<()> {
    let lab = cluster()?;
    lab.define("v1", "Widget")?;
    lab.start_controllers("garbagecollector")?;
    let config_map = |name| object("v1", "ConfigMap", name, json!({}));
    lab.create_objects(&[config_map("owner"), custom("v1", "Widget", "alone")])?;
    let owned = |object| owned_by(&lab, "v1", "ConfigMap", "owner", object);
    let mut bystander = owned(held_by(FINALIZER, config_map("bystander")))?;
    bystander["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = false.into();
    lab.create_objects(&[owned(held_by(FINALIZER, config_map("blocker")))?, bystander])?;

    lab.begin_deletion("configmap owner --cascade=foreground")?;
    let is_blocker = |line: &Value| line["object"]["name"] == "blocker";
    let answer =
        why_until(&lab, User::Admin, "cm/owner", |answer| answer.lines.iter().any(is_blocker))?;
    assert_eq!(answer.subjects(), ["ConfigMap blocker"]);
    assert_eq!(
        blame(&answer.lines[0]),
        format!(
            "finalizer-held proven {FINALIZER}: ConfigMap owner -dependent-> ConfigMap blocker -finalizer->"
        )
    );
    run_command(&lab, &answer.lines[0])?;
    lab.wait_until_gone("cm/owner")?;

    lab.begin_deletion("crd widgets.lab.invalid")?;
    let is_widget = |line: &Value| line["object"]["kind"] == "Widget";
    let words = "crd/widgets.lab.invalid";
    let instance =
        &why_until(&lab, User::Admin, words, |answer| answer.lines.iter().any(is_widget))?.lines[0];
    assert_eq!(
        blame(instance),
        format!(
            "finalizer-held proven {FINALIZER}: CustomResourceDefinition widgets.lab.invalid -instance-> Widget alone -finalizer->"
        )
    );
    run_command(&lab, instance)?;
    lab.wait_until_gone(words)
}

const TRACKING: &str = "batch.kubernetes.io/job-tracking";

fn job(name: &str) -> Value {
    let mut template = json!({"spec": pod("any", "")["spec"]});
    template["spec"]["restartPolicy"] = "Never".into();
    object("batch/v1", "Job", name, json!({"spec": {"template": template}}))
}

#[test]
fn a_job_that_names_its_controller_leads_to_that_one() -> Result<()> {
    let lab = cluster()?;
    for (name, manager, culprit, controller) in [
        ("queued", "lab.invalid/queue", "lab.invalid/queue", "lab.invalid/queue"),
        ("plain", "kubernetes.io/job-controller", "plain", "kube-controller-manager"),
    ] {
        let mut job = job(name);
        job["spec"]["managedBy"] = manager.into();
        lab.create_objects(&[job])?;
        let pod = held_by(TRACKING, pod(name, ""));
        lab.create_objects(&[owned_by(&lab, "batch/v1", "Job", name, pod)?])?;
        lab.begin_deletion(&format!("pod/{name}"))?;

        let held = finding(&lab, &format!("pod/{name}"))?;
        assert_eq!(
            blame(&held),
            format!("finalizer-held likely {culprit}: Pod {name} -finalizer->")
        );
        assert!(held["remedy"].as_str().unwrap().contains(controller), "{held:#}");
        assert_no_patch(&held);
    }
    Ok(())
}

#[test]
fn a_job_a_load_balancer_and_a_node_each_get_their_own_answer() -> Result<()> {
    let lab = cluster()?;
    let spec = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
    lab.create_objects(&[
        job("report"),
        held_by(
            "service.kubernetes.io/load-balancer-cleanup",
            object("v1", "Service", "shop", json!({"spec": spec})),
        ),
        node("silent", "Unknown", "Kubelet stopped posting node status."),
        node("sick", "False", "container runtime is down"),
        node("well", "True", ""),
        pod("orphaned", "gone"),
        pod("cut-off", "silent"),
        pod("stalled", "sick"),
        held_by(FINALIZER, pod("forced", "well")),
    ])?;
    lab.create_objects(&[owned_by(
        &lab,
        "batch/v1",
        "Job",
        "report",
        held_by(TRACKING, pod("counted", "")),
    )?])?;
    lab.begin_deletion("pod/counted service/shop pod/orphaned pod/cut-off pod/stalled")?;
    lab.begin_deletion("pod/forced --force --grace-period=0")?;

    let counted = finding(&lab, "pod/counted")?;
    assert_eq!(blame(&counted), "finalizer-held likely report: Pod counted -finalizer->");
    assert_no_patch(&counted);
    lab.kubectl("delete job report")?;
    run_command(&lab, &finding(&lab, "pod/counted")?)?;
    lab.wait_until_gone("pod/counted")?;

    // The test posts this as a stand-in for a cloud's controller.
    let error = "Error syncing load balancer: failed to delete load balancer: DependencyViolation";
    let event = json!({
        "involvedObject": {"kind": "Service", "namespace": "default", "name": "shop", "uid": lab.uid("service shop")?},
        "type": "Warning", "reason": "SyncLoadBalancerFailed", "message": error,
        "source": {"component": "service-controller"}, "lastTimestamp": lab.sh("date -u +%FT%TZ")?,
    });
    lab.create_objects(&[object("v1", "Event", "failed", event)])?;
    let balanced = finding(&lab, "svc/shop")?;
    assert_eq!(balanced["quotes"], json!([{"from": "service-controller", "text": error}]));
    assert_no_patch(&balanced);
    let spec = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
    lab.create_objects(&[
        held_by(FINALIZER, object("v1", "Service", "other", json!({"spec": spec}))),
        held_by(FINALIZER, node("draining", "True", "")),
        pod("budgeted", "draining"),
    ])?;
    lab.begin_deletion("service/other node/draining")?;
    assert!(
        finding(&lab, "node/draining")?["evidence"].to_string().contains("budgeted is still on it")
    );
    for target in ["pod/forced", "svc/other", "node/draining"] {
        assert_no_patch(&finding(&lab, target)?);
    }

    for (name, expected) in [
        ("stalled", "daemon-stalled likely sick: Pod stalled -node-> Node sick not-ready"),
        ("cut-off", "node-unreachable proven silent: Pod cut-off -node-> Node silent unreachable"),
        ("orphaned", "node-unreachable proven gone: Pod orphaned -node-> Node gone gone"),
    ] {
        assert_eq!(blame(&finding(&lab, &format!("pod/{name}"))?), expected);
    }
    // The taint frees the pod only through the real pod garbage collector.
    run_command(&lab, &finding(&lab, "pod/cut-off")?)?;
    run_command(&lab, &finding(&lab, "pod/orphaned")?)?;
    lab.start_controllers("podgc")?;
    lab.wait_until_gone("pod/cut-off pod/orphaned")
}

#[test]
fn a_conversion_webhook_that_is_down_is_suspected_of_holding_its_definition() -> Result<()> {
    let lab = cluster()?;
    lab.define("v1", "Widget")?;
    lab.create_objects(&[custom("v1", "Widget", "old")])?;
    let version = |name: &str, is_stored: bool| {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        json!({"name": name, "served": true, "storage": is_stored, "schema": schema})
    };
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/"}});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    let patch = json!({"spec": {"versions": [version("v1", false), version("v2", true)], "conversion": conversion}});
    lab.kubectl(&format!("patch crd widgets.lab.invalid --type=merge -p '{patch}'"))?;
    wait_for("the new version", patience(), || lab.kubectl("get --raw /apis/lab.invalid/v2"))?;
    lab.begin_deletion("crd widgets.lab.invalid")?;

    let is_blamed =
        |line: &Value| line["summary"].to_string().contains("the conversion webhook for");
    let words = "crd/widgets.lab.invalid --request-timeout 2s";
    let answer = why_until(&lab, User::Admin, words, |answer| answer.lines.iter().any(is_blamed))?;
    assert!(answer.lines[0]["remedy"].to_string().contains("spec.conversion"), "{answer:?}");
    assert_no_patch(&answer.lines[0]);
    Ok(())
}

#[test]
fn a_hung_webhook_gets_a_few_dry_runs_and_is_named_for_all_its_objects() -> Result<()> {
    const HELD: usize = 200;
    let lab = cluster()?;
    lab.define("v1", "Widget")?;
    let widgets: Vec<Value> =
        (0..HELD).map(|number| custom("v1", "Widget", &format!("w{number}"))).collect();
    lab.create_objects(&widgets)?;
    lab.kubectl("delete --raw /apis/lab.invalid/v1/namespaces/default/widgets")?;
    let silent = lab.in_its_network(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
    let webhook = json!({
        "name": "hung.lab.invalid", "clientConfig": {"url": format!("https://{}/", silent.local_addr()?)},
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 4,
        "rules": [{"apiGroups": ["lab.invalid"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["UPDATE"]}],
    });
    let kind = "ValidatingWebhookConfiguration";
    lab.create_objects(&[object(
        "admissionregistration.k8s.io/v1",
        kind,
        "hung",
        json!({"webhooks": [webhook]}),
    )])?;

    let is_blamed = |line: &&Value| line["culprit"]["name"] == "hung.lab.invalid";
    let answer = why_until(&lab, User::Admin, "-A", |answer| {
        answer.lines.iter().filter(is_blamed).count() == HELD
    })?;
    let proven = answer.lines.iter().filter(|line| line["certainty"] == "proven").count();
    let dry_runs = String::from_utf8_lossy(&answer.recording).matches(r#"{"dry_run":"#).count();
    assert!(proven == dry_runs && (1..=16).contains(&dry_runs), "{proven} of {dry_runs}");
    assert!(answer.log.contains("requests and dry runs are answered"), "{}", answer.log);
    answer.lines.iter().for_each(assert_no_patch);
    Ok(())
}
