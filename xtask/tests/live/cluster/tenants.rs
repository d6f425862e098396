//! A user of one namespace, and nodes that cannot be asked.

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::agent::Agent;
use xtask::faults::{self, healthy};
use xtask::lab::api_server::User;
use xtask::lab::{Lab, VolumeKind, wait_for};
use xtask::objects::{FINALIZER, held_by, node, object, pod};
use xtask::tracer::{binary, json_lines, patience};

use super::{Answer, assert_no_patch, cluster, grant, why_until};

/// A pod of the lab's node that has a finalizer, has ended, and hangs on a busy volume. The agent
/// has found that, and the holder's pid is given.
fn busy_pod(lab: &Lab) -> Result<(Agent, u32)> {
    lab.create_objects(&[node("lab", "True", ""), held_by(FINALIZER, pod("web", "lab"))])?;
    let spec = healthy("web").uid(&lab.uid("pod web")?).volume(
        "data",
        "kubernetes.io~projected",
        VolumeKind::Tmpfs,
    );
    let pod = lab.run_pod(&spec)?;
    let mut command = lab.command(binary()?);
    command.env("KUBECONFIG", User::Admin.kubeconfig()).env("NODE_NAME", "lab");
    let agent = Agent::start(command, &[])?;
    let holder = faults::idler(lab, &format!("cd {}", pod.volumes[0].display()))?;
    lab.begin_deletion("pod web")?;
    lab.delete_pod_retrying(&pod, patience());
    lab.set_status("pod web", json!({"phase": "Succeeded"}))?;
    agent.wait("the finding", |line| line["cause"] == "volume-busy")?;
    Ok((agent, holder))
}

#[test]
fn a_tenant_gets_the_agents_finding_from_the_pods_events() -> Result<()> {
    let lab = cluster()?;
    let (_agent, holder) = busy_pod(&lab)?;
    // On the node itself, one answer has both the node's finding and what only the API holds.
    lab.create_objects(&[held_by(FINALIZER, object("v1", "ConfigMap", "held", json!({})))])?;
    lab.begin_deletion("configmap held")?;
    wait_for("both findings", patience(), || {
        let mut why = lab.command(binary()?);
        why.env("KUBECONFIG", User::Admin.kubeconfig());
        let lines = json_lines(
            &why.args(["why", "-A", "-o", "json", "--stuck-after=1s"]).output()?.stdout,
        )?;
        let causes: Vec<_> = lines.iter().map(|line| &line["cause"]).collect();
        ensure!(
            causes == ["finalizer-held", "volume-busy"] && lines[1]["certainty"] == "proven",
            "{lines:#?}"
        );
        Ok(())
    })?;

    grant(&lab, "role", "get,list", "pods")?;
    let is_stuck = |answer: &Answer| answer.code == 1;
    let blind = why_until(&lab, User::Guest, "pod/web", is_stuck)?;
    assert_eq!(blind.lines[0]["cause"], "unknown", "a terminal phase is not the kubelet's end");
    assert!(blind.gap("events").contains("list them in namespace default"));
    assert!(blind.gap("node lab").contains(r#"cannot create resource "pods""#));

    grant(&lab, "role", "list", "events")?;
    let told =
        why_until(&lab, User::Guest, "pod/web", |answer| answer.lines[0]["cause"] != "unknown")?;
    let finding = &told.lines[0];
    assert_eq!(
        [&finding["step"], &finding["cause"], &finding["certainty"]],
        ["volumes", "volume-busy", "likely"]
    );
    assert_eq!((&finding["culprit"]["pid"], &finding["commands"]), (&holder.into(), &json!([])));
    assert!(finding["quotes"].to_string().contains(&format!("kill {holder}")), "{finding:#}");
    assert!(told.gap("agents").contains(r#"cannot list resource "pods""#));
    for answer in [&blind, &told] {
        assert_no_patch(&answer.lines[0]);
        assert!(!answer.lines[0]["remedy"].to_string().contains("kubectl termtrace"), "{answer:?}");
        assert!(!answer.log.contains("no agent"), "{}", answer.log);
    }
    Ok(())
}

#[test]
fn a_node_that_cannot_be_asked_is_a_gap_and_is_blamed_only_if_its_lease_lapses() -> Result<()> {
    let lab = Lab::start()?;
    lab.start_api_server_with("--allow-privileged")?;
    lab.create_objects(&[node("far", "True", ""), pod("web", "far")])?;
    lab.begin_deletion("pod web")?;
    let is_stuck = |answer: &Answer| answer.code == 1;
    // No kubelet takes the one-off pod up, which is also how a slow one looks.
    let slow = why_until(&lab, User::Admin, "pod/web", is_stuck)?;
    assert_eq!(slow.lines[0]["cause"], "unknown");
    assert!(slow.gap("node far").contains("--pod-timeout"));

    let spec = json!({"renewTime": "2020-01-01T00:00:00.000000Z", "leaseDurationSeconds": 40});
    lab.create_objects(&[object(
        "coordination.k8s.io/v1",
        "Lease",
        "kube-node-lease/far",
        json!({"spec": spec}),
    )])?;
    let lapsed = &why_until(&lab, User::Admin, "pod/web", is_stuck)?.lines[0];
    assert_eq!([&lapsed["cause"], &lapsed["certainty"]], ["daemon-stalled", "likely"]);
    assert_eq!(lab.kubectl("get pods -n kube-system -o name")?, "");

    // It only stands in for an agent, as the exec is refused before any kubelet is asked.
    let mut agent = pod("agent", "far");
    agent["metadata"]["labels"] =
        json!({"app.kubernetes.io/name": "termtrace", "app.kubernetes.io/component": "agent"});
    agent["spec"]["hostPID"] = true.into();
    lab.create_objects(&[agent])?;
    let running = json!([{"name": "termtrace", "state": {"running": {}}}]);
    lab.set_status("pod agent", json!({"phase": "Running", "containerStatuses": running}))?;
    grant(&lab, "clusterrole", "get,list", "pods,nodes,events")?;
    grant(&lab, "role", "create", "pods/exec")?;
    let sees_all = |answer: &Answer| answer.code == 1 && answer.of_type("gap").len() == 1;
    let refused = why_until(&lab, User::Guest, "pod/web", sees_all)?;
    assert!(refused.gap("node far").contains("the verb get on pods/exec"), "{refused:?}");
    assert_eq!(refused.lines[0]["cause"], "unknown");
    Ok(())
}
