//! The Helm chart, as helm renders it.

mod openshift;
mod rights;
mod watch;

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::dist::{self, chart};
use xtask::tools::run;

fn objects(args: &[&str]) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&chart::render(args)?)?)
}

fn object(kind: &str, args: &[&str]) -> Result<Option<Value>> {
    Ok(objects(args)?.into_iter().find(|object| object["kind"] == kind))
}

fn pod(args: &[&str]) -> Result<Value> {
    Ok(object("DaemonSet", args)?.context("no DaemonSet")?["spec"]["template"].take())
}

fn container(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]
}

/// The agent's, by default.
pub fn capabilities() -> Result<Vec<String>> {
    let both = container(&pod(&[])?)["securityContext"]["capabilities"].clone();
    assert_eq!(both["drop"], json!(["ALL"]));
    Ok(serde_json::from_value(both["add"].clone())?)
}

#[test]
fn passes_helm_lint() -> Result<()> {
    run(chart::helm()?.args(["lint", "--strict"]).arg(chart::folder())).map(drop)
}

#[test]
fn the_plain_manifest_is_not_stale() -> Result<()> {
    let is_fresh = fs::read_to_string(chart::manifest_path())? == chart::manifest()?;
    assert!(is_fresh, "run `cargo xtask dist --manifest`");
    Ok(())
}

#[test]
fn the_defaults_are_what_the_plugin_looks_for() -> Result<()> {
    let pod = pod(&[])?;
    for (label, value) in
        [("name", "termtrace"), ("component", "agent"), ("version", dist::VERSION)]
    {
        assert_eq!(pod["metadata"]["labels"][format!("app.kubernetes.io/{label}")], value);
    }
    assert_eq!(pod["spec"]["hostPID"], true);
    assert_eq!([&container(&pod)["name"], &container(&pod)["image"]], ["termtrace"; 2]);
    assert_eq!(container(&pod)["volumeMounts"][0]["mountPath"], "/var/lib/termtrace");
    let only_volume = json!({
        "name": "flight-recorder",
        "hostPath": {"path": "/var/lib/termtrace", "type": "DirectoryOrCreate"},
    });
    assert_eq!(pod["spec"]["volumes"], json!([only_volume]));
    assert_eq!(object("PodMonitor", &[])?, None);
    Ok(())
}

#[test]
fn both_architectures_get_an_agent_and_may_get_the_watcher() -> Result<()> {
    let watcher = object("Deployment", &[])?.context("no watcher")?["spec"]["template"].take();
    for spec in [&pod(&[])?["spec"], &watcher["spec"]] {
        assert_eq!(spec["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
        let required =
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let architectures = &required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"];
        assert_eq!(*architectures, json!(["amd64", "arm64"]));
    }
    let own = pod(&[r#"--set-json=affinity={"podAffinity":{}}"#])?;
    assert_eq!(own["spec"]["affinity"], json!({"podAffinity": {}}));
    Ok(())
}

#[test]
fn the_agent_takes_the_flags_that_the_chart_gives_it() -> Result<()> {
    let others = "--set=agent.events=false,agent.sampleClean=0.25,agent.address=[::],\
        agent.stuckAfter=1m30s,agent.output=json,flightRecorder.sizeMiB=0";
    for args in [&[][..], &[others]] {
        let flags: Vec<String> = serde_json::from_value(container(&pod(args)?)["args"].clone())?;
        // Flags are read in order, so a bad one fails before this one is reached.
        run(Command::new(dist::find()?.binary).args(flags).arg("--help"))?;
    }
    Ok(())
}

#[test]
fn the_options_reach_the_objects() -> Result<()> {
    let args = ["--set=privileged=true,flightRecorder.sizeMiB=0,podMonitor.enabled=true,\
        image.tag=v7,otlp.endpoint=https://collector:4318,otlp.headersSecret.name=token"];
    let pod = pod(&args)?;
    let (security, variables) = (&container(&pod)["securityContext"], &container(&pod)["env"]);
    assert!(security["privileged"] == true && security["capabilities"].is_null(), "{security}");
    assert_eq!(container(&pod)["image"], "termtrace:v7");
    assert_eq!(pod["spec"]["volumes"], Value::Null);
    let headers = json!({
        "name": "OTEL_EXPORTER_OTLP_HEADERS",
        "valueFrom": {"secretKeyRef": {"name": "token", "key": "headers"}},
    });
    assert!(variables.as_array().unwrap().contains(&headers), "{variables:#}");
    let monitor = object("PodMonitor", &args)?.unwrap();
    let scraped = &monitor["spec"]["podMetricsEndpoints"][0]["port"];
    assert_eq!(scraped, &container(&pod)["ports"][0]["name"]);
    Ok(())
}

#[test]
fn the_runbooks_url_is_a_variable_so_that_an_exec_has_it_too() -> Result<()> {
    let pod = pod(&["--set=agent.runbookUrl=https://wiki.example/a@b/runbook"])?;
    let variables = container(&pod)["env"].as_array().unwrap();
    let url = json!({"name": "TERMTRACE_RUNBOOK_URL", "value": "https://wiki.example/a@b/runbook"});
    assert!(variables.contains(&url), "{variables:#?}");
    Ok(())
}

#[test]
fn apparmor_is_a_field_or_an_annotation_as_the_cluster_needs() -> Result<()> {
    const ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/termtrace";
    for (version, expected) in [
        ("1.29.4", json!([null, "unconfined"])),
        ("1.30.1-eks-1", json!([{"type": "Unconfined"}, null])),
    ] {
        let pod = pod(&["--kube-version", version])?;
        let field = &container(&pod)["securityContext"]["appArmorProfile"];
        assert_eq!(json!([field, pod["metadata"]["annotations"][ANNOTATION]]), expected);
    }
    Ok(())
}

#[test]
fn the_schema_refuses_bad_values() {
    for bad in [
        "agent.stuckAfter=soon",
        "agent.sampleClean=1.5",
        "agent.port=70000",
        "agent.runbookUrl=wiki.example/runbook",
        "agent.runbookUrl=https://me:secret@wiki.example/runbook",
        "otlp.endpoint=collector:4318",
        "capabilities={SYS_ADMIN}",
        "priviledged=true",
    ] {
        let error = chart::render(&["--set", bad]).expect_err(bad).to_string();
        assert!(error.contains("specifications of the schema"), "{error}");
    }
}
