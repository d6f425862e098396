//! The chart's part for `termtrace watch`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::dist::chart;
use xtask::tools::run;
use xtask::tracer::binary;

use super::{container, object, objects, pod};

const COMPONENT: &str = "app.kubernetes.io/component";

fn watchers_pod(args: &[&str]) -> Result<Value> {
    Ok(object("Deployment", args)?.context("no Deployment")?["spec"]["template"].take())
}

/// The kinds of the watcher's objects, in alphabetical order.
fn kinds(args: &[&str]) -> Result<String> {
    let objects = objects(args)?;
    let own = objects.iter().filter(|object| object["metadata"]["labels"][COMPONENT] == "watch");
    let mut kinds: Vec<&str> = own.filter_map(|object| object["kind"].as_str()).collect();
    kinds.sort_unstable();
    Ok(kinds.join(" "))
}

#[test]
fn takes_the_flags_that_the_chart_gives_it() -> Result<()> {
    let others = "--set=watch.events=false,watch.dryRuns=true,watch.kinds={services},\
        watch.stuckAfter=1m30s,agent.address=[::],agent.output=json";
    for args in [&[][..], &[others], &["--set-json=watch.kinds=[]"]] {
        let flags = container(&watchers_pod(args)?)["args"].clone();
        let flags: Vec<String> = serde_json::from_value(flags)?;
        // Flags are read in order, so a bad one fails before this one is reached.
        run(Command::new(binary()?).args(flags).arg("--help"))?;
    }
    Ok(())
}

#[test]
fn its_values_become_flags() -> Result<()> {
    let args = [
        "--set=watch.events=false,watch.port=80,watch.stuckAfter=5m,agent.output=json",
        "--set-json=watch.kinds=[]",
    ];
    let expected = "watch --listen=:80 --output=json --stuck-after=5m --kind= --no-events \
        --no-dry-runs";
    assert_eq!(container(&watchers_pod(&args)?)["args"], Value::from_iter(expected.split(' ')));
    Ok(())
}

#[test]
fn shares_the_agents_image_and_export_but_not_its_network() -> Result<()> {
    let args = ["--set=image.tag=v7,imagePullSecrets[0].name=registry,hostNetwork=true,\
        otlp.endpoint=https://collector:4318,otlp.headersSecret.name=token,otlp.caSecret.name=ca,\
        agent.runbookUrl=https://wiki.example,extraEnv[0].name=A,flightRecorder.sizeMiB=0"];
    let (watcher, agent) = (watchers_pod(&args)?, pod(&args)?);
    for field in [
        "/spec/containers/0/image",
        "/spec/containers/0/env",
        "/spec/containers/0/volumeMounts",
        "/spec/volumes",
        "/spec/imagePullSecrets",
    ] {
        assert_eq!(watcher.pointer(field).context(field)?, agent.pointer(field).context(field)?);
    }
    assert_eq!(watcher["spec"]["hostNetwork"], Value::Null);

    let on_the_node = &object("Deployment", &["--set=watch.hostNetwork=true"])?.unwrap()["spec"];
    assert_eq!(on_the_node["template"]["spec"]["hostNetwork"], true);
    assert_eq!(on_the_node["strategy"]["rollingUpdate"]["maxSurge"], 0);
    Ok(())
}

#[test]
fn the_pod_monitor_selects_it_and_the_daemon_set_does_not() -> Result<()> {
    let args = ["--set=podMonitor.enabled=true"];
    let monitor = &object("PodMonitor", &args)?.unwrap()["spec"];
    let components = &monitor["selector"]["matchExpressions"][0];
    assert_eq!([&components["key"], &components["operator"]], [COMPONENT, "In"]);
    for pod in [pod(&args)?, watchers_pod(&args)?] {
        let labels = &pod["metadata"]["labels"];
        for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(&labels[label], value);
        }
        assert!(components["values"].as_array().unwrap().contains(&labels[COMPONENT]));
        assert_eq!(container(&pod)["ports"][0]["name"], monitor["podMetricsEndpoints"][0]["port"]);
    }
    assert_eq!(container(&watchers_pod(&args)?)["name"], "watch", "the alerts go by this name");
    // A DaemonSet's selector cannot change in an upgrade.
    let agents = json!({"matchLabels": {
        "app.kubernetes.io/name": "termtrace",
        "app.kubernetes.io/instance": "termtrace",
        COMPONENT: "agent",
    }});
    assert_eq!(object("DaemonSet", &args)?.unwrap()["spec"]["selector"], agents);
    Ok(())
}

#[test]
fn is_installed_only_where_it_has_an_account_and_rights() -> Result<()> {
    const ALL: &str = "ClusterRole ClusterRoleBinding Deployment ServiceAccount";
    for (values, expected) in [
        ("watch.enabled=true", ALL),
        ("watch.enabled=false,watch.serviceAccountName=mine", ""),
        ("rbac.create=false", ""),
        ("serviceAccount.create=false,serviceAccount.name=agents", ""),
        ("serviceAccount.name=agents", ALL),
        ("rbac.create=false,watch.serviceAccountName=mine", "Deployment ServiceAccount"),
        (
            "serviceAccount.create=false,watch.serviceAccountName=mine",
            "ClusterRole ClusterRoleBinding Deployment",
        ),
    ] {
        assert_eq!(kinds(&["--set", values])?, expected, "{values}");
    }
    let with_policy = format!("{ALL} ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding");
    for (version, expected) in [("1.29.4", ALL), ("1.30.1-eks-1", &with_policy)] {
        assert_eq!(kinds(&["--set=watch.dryRuns=true", "--kube-version", version])?, expected);
    }
    Ok(())
}

/// `--reuse-values` puts the old release's values in the place of the chart's own.
#[test]
fn has_its_defaults_where_a_release_reuses_values_that_lack_them() -> Result<()> {
    let folder = tempfile::tempdir()?;
    run(Command::new("cp").arg("-RT").arg(chart::folder()).arg(folder.path()))?;
    let path = folder.path().join("values.yaml");
    let mut values: Value = serde_saphyr::from_str(&fs::read_to_string(&path)?)?;
    values.as_object_mut().and_then(|values| values.remove("watch")).context("no watch")?;
    fs::write(path, values.to_string())?;
    for args in [&[][..], &["--set=watch.dryRuns=true,watch.events=false"]] {
        let mut helm = chart::helm()?;
        helm.args(["template", "termtrace", "--namespace=termtrace"]).arg(folder.path());
        assert_eq!(run(helm.args(args))?, chart::render(args)?);
    }
    Ok(())
}

#[test]
fn values_that_would_grant_too_much_are_refused() {
    let refusal = |values: &str| chart::render(&["--set", values]).expect_err(values).to_string();
    for kind in ["secrets", "secrets.", "Secrets", "*", "*.apps", "jobs.*", "pods/exec", "a b"] {
        let error = refusal(&format!("watch.kinds={{services,{kind}}}"));
        assert!(error.contains("specifications of the schema"), "{error}");
    }
    let error = refusal("watch.serviceAccountName=termtrace");
    assert!(error.contains("must not be the agent's account"), "{error}");
    let error = refusal(
        "watch.dryRuns=true,watch.kinds={validatingadmissionpolicies.admissionregistration.k8s.io}",
    );
    assert!(error.contains("no admission policy guards"), "{error}");
}
