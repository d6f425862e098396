//! The cluster itself works.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use anyhow::Result;
use serde_json::json;
use xtask::cluster::IMAGE;

use crate::node::shared;

/// `evidence` runs on the node with the container's id in `$id`, and succeeds only for this runtime.
fn a_pod_runs_and_goes(class: Option<&str>, evidence: &str) -> Result<()> {
    let (cluster, _turn) = shared()?;
    let name = format!("lab-{}", class.unwrap_or("default"));
    let container = json!({
        "name": "app",
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", "echo started; exec /pause"],
    });
    let spec = json!({"runtimeClassName": class, "containers": [container]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    cluster.apply(&pod.to_string())?;
    cluster.kubectl(&["wait", "pod", &name, "--for=condition=Ready", "--timeout=300s"])?;

    let namespace = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
    assert_eq!(cluster.kubectl(&["exec", &name, "--", "cat", namespace])?, "default");
    assert_eq!(cluster.kubectl(&["logs", &name])?, "started");
    let id = "--output=jsonpath={.status.containerStatuses[0].containerID}";
    let id = cluster.kubectl(&["get", "pod", &name, id])?.replace("containerd://", "");
    cluster.sh(&format!("id={id}; {evidence}"))?;

    cluster.kubectl(&["delete", "pod", &name, "--timeout=300s"])?;
    assert!(!cluster.sh("ctr tasks list --quiet")?.contains(&id));
    Ok(())
}

/// The program that the shim was told to run passes `check`, in which it is `$runtime`.
fn runtime(check: &str) -> String {
    let bundle = "$CONTAINERD_STATE/io.containerd.runtime.v2.task/k8s.io/$id";
    format!(
        ". /etc/lab/options; runtime=$(< {bundle}/runtime); runtime=${{runtime:-runc}}; {check}"
    )
}

fn runtime_says(banner: &str) -> String {
    runtime(&format!("$runtime --version | grep '{banner}'"))
}

#[test]
fn a_pod_runs_and_goes_under_runc() -> Result<()> {
    a_pod_runs_and_goes(None, &runtime_says("^runc version 1.3"))
}

#[test]
fn a_pod_runs_and_goes_under_old_runc() -> Result<()> {
    a_pod_runs_and_goes(Some("runc-old"), &runtime_says("^runc version 1.1"))
}

#[test]
fn a_pod_runs_and_goes_under_crun() -> Result<()> {
    a_pod_runs_and_goes(Some("crun"), &runtime_says("^crun version"))
}

#[test]
fn a_command_streams_and_gives_its_exit_code() -> Result<()> {
    let mut command = shared()?.0.command("echo ready; read -r code; echo bye >&2; exit $code");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap()?, "ready");
    writeln!(child.stdin.take().unwrap(), "7")?;
    let output = child.wait_with_output()?;
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(7), &b"bye\n"[..]));
    Ok(())
}

#[test]
fn a_program_of_the_host_runs_in_the_guest() -> Result<()> {
    let (cluster, _turn) = shared()?;
    cluster.copy_in("/bin/echo", "/tmp/it's new/echo")?;
    assert_eq!(cluster.sh(r#""/tmp/it's new/echo" hello"#)?, "hello");
    Ok(())
}

#[test]
fn a_service_account_has_only_the_rights_that_it_is_given() -> Result<()> {
    let (cluster, _turn) = shared()?;
    let token = format!("--token={}", cluster.kubectl(&["create", "token", "default"])?);
    let refusal = cluster.kubectl(&[&token, "get", "secrets"]).unwrap_err().to_string();
    assert!(
        refusal.contains(r#""system:serviceaccount:default:default" cannot list"#),
        "{refusal}"
    );
    Ok(())
}
