//! How `why` takes a target and a namespace: on a node, from afar, and as the kubectl plugin.

use std::process::Command;

use anyhow::Result;
use serde_json::json;
use xtask::agent::Agent;
use xtask::faults::{healthy, until};
use xtask::lab::Lab;
use xtask::lab::api_server::User;
use xtask::tracer::{binary, json_lines, patience, termtrace};

const SPELLINGS: [&str; 5] = [
    "pod web -n prod",
    "pods web -n prod",
    "po prod/web",
    "prod/web -n prod",
    "pod prod/web -n prod",
];

/// `command` gives termtrace with no arguments yet. Only the namespace `prod` has a pod `web`.
fn check(command: impl Fn() -> Result<Command>, no_namespace: &str) -> Result<()> {
    let why = |words: &str| {
        anyhow::Ok(command()?.args(["why", "-o", "json"]).args(words.split(' ')).output()?)
    };
    for words in SPELLINGS {
        let output = why(words)?;
        assert_eq!(output.status.code(), Some(0), "{words}: {output:?}");
        let pod = &json_lines(&output.stdout)?[0]["pod"];
        assert_eq!([&pod["namespace"], &pod["name"]], ["prod", "web"], "{words}");
    }
    assert_eq!(why("-n prod")?.status.code(), Some(0));
    for (words, error) in [
        ("-n prdo", format!("{no_namespace} prdo. Did you mean prod?")),
        ("prod/web -n default", "contradicts -n default".into()),
    ] {
        let output = why(words)?;
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(&error), "{output:?}");
    }
    Ok(())
}

#[test]
fn on_a_node() -> Result<()> {
    let lab = Lab::start()?;
    lab.run_pod(&healthy("web").namespace("prod"))?;
    check(|| termtrace(&lab), "no pod on this node is in namespace")
}

#[test]
fn through_the_api_and_the_plugin() -> Result<()> {
    let (lab, folder) = (Lab::start()?, tempfile::tempdir()?);
    lab.start_api_server()?;
    lab.kubectl("create namespace prod")?;
    let (metadata, containers) =
        (json!({"name": "web", "namespace": "prod"}), json!([{"name": "app", "image": "app"}]));
    lab.create_objects(&[
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}}),
    ])?;
    let plugin = folder.path().join("kubectl-termtrace");
    std::os::unix::fs::symlink(binary()?, &plugin)?;
    for program in [binary()?, plugin] {
        let command = || {
            let mut command = lab.command(&program);
            command.env("KUBECONFIG", User::Admin.kubeconfig());
            Ok(command)
        };
        check(command, "the cluster has no namespace")?;
    }
    Ok(())
}

#[test]
fn through_the_api_a_pod_that_has_left_it_is_still_found_in_the_flight_recorder() -> Result<()> {
    let lab = Lab::start()?;
    lab.start_api_server()?;
    let agent = Agent::start(termtrace(&lab)?, &[])?;
    let pod = lab.run_pod(&healthy("last"))?;
    lab.delete_pod(&pod).wait(patience())?;
    let teardown = agent.about("teardown", &pod.uid)?;
    until(&lab, &format!("ls /var/lib/termtrace/clean/{}-*", pod.sandbox_id))?;

    let mut why = lab.command(binary()?);
    why.env("KUBECONFIG", User::Admin.kubeconfig()).args(["why", "default/last", "-o", "json"]);
    assert_eq!(json_lines(&why.output()?.stdout)?, [teardown]);
    Ok(())
}
