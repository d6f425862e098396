//! Away from a node, `why` quotes the kubelet's Events. The API server is real, and the test posts
//! the Events as a stand-in for the kubelet.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::api_server::User;
use xtask::lab::{Lab, wait_for};
use xtask::tracer::{binary, json_lines, patience};

fn failed_kill(name: &str, uid: &str, from: &str, time: &str, error: &str) -> Value {
    let error = format!("rpc error: code = Unknown desc = {error}");
    json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
        "involvedObject": {"kind": "Pod", "namespace": "default", "name": "web", "uid": uid},
        "type": "Warning", "reason": "FailedKillPod", "source": {"component": from}, "lastTimestamp": time,
        "message": format!(r#"error killing pod: failed to "KillPodSandbox" for "{uid}" with KillPodSandboxError: {error:?}"#),
    })
}

fn finding(lab: &Lab, user: User) -> Result<Value> {
    wait_for("the pod to be overdue", patience(), || {
        let mut why = lab.command(binary()?);
        why.args(["why", "pod/web", "-n", "default", "-o", "json", "--stuck-after", "1s"]);
        let output = why.env("KUBECONFIG", user.kubeconfig()).output()?;
        anyhow::ensure!(output.status.code() == Some(1), "{output:?}");
        Ok(json_lines(&output.stdout)?.remove(0))
    })
}

#[test]
fn the_pods_own_events_are_quoted_and_a_refusal_is_evidence() -> Result<()> {
    let lab = Lab::start()?;
    lab.start_api_server()?;
    let spec = json!({"nodeName": "far", "containers": [{"name": "app", "image": "app"}]});
    lab.create_objects(&[
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "far"}}),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec}),
    ])?;
    lab.kubectl("create role pods --verb=get,list --resource=pods")?;
    lab.kubectl("create rolebinding pods --role=pods --user=guest")?;
    let uid = lab.kubectl("get pod web -o jsonpath={.metadata.uid}")?;
    lab.kubectl("delete pod web --grace-period=1 --wait=false")?;

    let now = lab.sh("date -u +%FT%TZ")?;
    let error = "failed to destroy network for sandbox: the agent refused token=";
    lab.create_objects(&[
        failed_kill("own", &uid, "kubelet", &now, &format!("{error}hunter2")),
        failed_kill("repeated", &uid, "kubelet", &now, &format!("{error}hunter3")),
        failed_kill("earlier", &uid, "kubelet", "2020-01-01T00:00:00Z", "before the deletion"),
        failed_kill("namesake", "another-uid", "kubelet", &now, "of an earlier pod"),
        failed_kill("foreign", &uid, "operator", &now, "not the kubelet's"),
    ])?;

    let quotes = json!([{"from": "kubelet", "text": format!("{error}(withheld)")}]);
    assert_eq!(finding(&lab, User::Admin)?["quotes"], quotes);
    let refused = finding(&lab, User::Guest)?;
    assert_eq!(refused["quotes"], json!([]));
    assert!(refused["evidence"].to_string().contains("events is forbidden"), "{refused}");
    Ok(())
}
