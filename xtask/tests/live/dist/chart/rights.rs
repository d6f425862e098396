//! What a real API server lets the chart's watcher do.

use anyhow::{Result, bail, ensure};
use serde_json::json;
use xtask::lab::{Lab, wait_for};
use xtask::tracer::patience;

use super::{object, objects};

const AS_WATCHER: &str = "--as=system:serviceaccount:termtrace:termtrace-watch";
const RELEASE: &str =
    r#"patch namespace held --type=merge -p '{"metadata": {"finalizers": null}}'"#;

/// A cluster with the chart, and a namespace that a finalizer holds.
fn install(args: &[&str]) -> Result<Lab> {
    let lab = Lab::start()?;
    lab.start_api_server()?;
    lab.kubectl("create namespace termtrace")?;
    lab.create_objects(&objects(args)?)?;
    let metadata = json!({"name": "held", "finalizers": ["example.com/hold"]});
    lab.create_objects(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})])?;
    lab.kubectl("delete namespace held --wait=false")?;
    wait_for("the watcher's rights", patience(), || as_watcher(&lab, "get namespaces"))?;
    Ok(lab)
}

fn as_watcher(lab: &Lab, arguments: &str) -> Result<String> {
    lab.kubectl(&format!("{AS_WATCHER} {arguments}"))
}

fn is_refused(answer: Result<String>, reason: &str) -> Result<()> {
    match answer {
        Ok(output) => bail!("it was allowed: {output}"),
        Err(error) if error.to_string().contains(reason) => Ok(()),
        Err(error) => Err(error),
    }
}

fn post_an_event(lab: &Lab) -> Result<String> {
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "held."},
        "involvedObject": {"kind": "Namespace", "name": "held"},
    });
    as_watcher(lab, &format!("create --validate=false -f - <<'END'\n{event}\nEND"))
}

fn cannot_read_secrets(lab: &Lab) -> Result<()> {
    lab.kubectl("-n termtrace create secret generic token")?;
    for (verb, path) in [
        ("get", "namespaces/termtrace/secrets/token"),
        ("list", "namespaces/termtrace/secrets"),
        ("list", "secrets"),
        ("watch", "secrets?watch=true&timeoutSeconds=1"),
    ] {
        let answer = as_watcher(lab, &format!("get --raw '/api/v1/{path}'"));
        is_refused(answer, &format!(r#"cannot {verb} resource "secrets""#))?;
    }
    Ok(())
}

#[test]
fn the_watcher_reads_its_kinds_but_no_secret_and_runs_restricted() -> Result<()> {
    let lab = install(&["--set=watch.events=false,watch.kinds={services,statefulsets.apps}"])?;
    let watched = "namespaces pods persistentvolumeclaims persistentvolumes services \
        customresourcedefinitions volumeattachments statefulsets";
    let rights = watched.split(' ').flat_map(|kind| ["get", "list", "watch"].map(|to| (to, kind)));
    let others = [("get", "nodes"), ("get", "apiservices"), ("get", "jobs"), ("list", "events")];
    for (verb, kind) in rights.chain(others) {
        assert_eq!(as_watcher(&lab, &format!("auth can-i {verb} {kind} -A"))?, "yes");
    }
    cannot_read_secrets(&lab)?;
    is_refused(as_watcher(&lab, &format!("{RELEASE} --dry-run=server")), "cannot patch")?;
    is_refused(post_an_event(&lab), "cannot create")?;

    lab.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted")?;
    let create_pod = |kind: &str| {
        let owner = object(kind, &["--set=otlp.caSecret.name=ca"])?.unwrap();
        let (name, spec) = (&owner["metadata"]["name"], &owner["spec"]["template"]["spec"]);
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        lab.kubectl(&format!("create --dry-run=server -f - <<'END'\n{pod}\nEND"))
    };
    wait_for("Pod Security to refuse the agent", patience(), || {
        is_refused(create_pod("DaemonSet"), "violates PodSecurity")
    })?;
    create_pod("Deployment").map(drop)
}

#[test]
fn with_dry_runs_the_watcher_still_changes_nothing_but_events() -> Result<()> {
    const OUR_REFUSAL: &str = "may only make dry runs and create Events";
    // A custom resource may be called `secrets` too, and gives no right to the real ones.
    let lab = install(&["--set=watch.dryRuns=true,watch.kinds={secrets.example.com}"])?;
    // A policy takes a moment to come into force, so these patches must be harmless.
    wait_for("the chart's policy", patience(), || {
        is_refused(as_watcher(&lab, "label namespace default a=b --overwrite"), OUR_REFUSAL)
    })?;
    is_refused(as_watcher(&lab, RELEASE), OUR_REFUSAL)?;
    let dry_run = format!("{RELEASE} --dry-run=server");
    as_watcher(&lab, &dry_run)?;
    post_an_event(&lab)?;
    cannot_read_secrets(&lab)?;

    // The policy holds for the watcher alone, and whatever else its account is granted.
    lab.kubectl("run web --image=app")?;
    lab.kubectl(
        "create clusterrolebinding more --clusterrole=cluster-admin \
         --serviceaccount=termtrace:termtrace-watch",
    )?;
    for write in [
        "create configmap new",
        "label pod web a=b",
        "delete pod web",
        r#"patch pod web --subresource=status -p '{"status": {"message": "a"}}'"#,
    ] {
        wait_for(write, patience(), || is_refused(as_watcher(&lab, write), OUR_REFUSAL))?;
    }

    let admission = |kind: &str, spec| {
        let version = "admissionregistration.k8s.io/v1";
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": "keep"}, "spec": spec})
    };
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["UPDATE"]});
    let check = json!({"expression": "has(object.metadata.finalizers)", "message": "it must stay"});
    lab.create_objects(&[
        admission(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
        ),
        admission(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "keep", "validationActions": ["Deny"]}),
        ),
    ])?;
    wait_for("another policy's answer to the dry run", patience(), || {
        is_refused(as_watcher(&lab, &dry_run), "it must stay")
    })?;
    let left = lab.kubectl("get namespace held -o jsonpath={.metadata.finalizers[0]}")?;
    ensure!(left == "example.com/hold", "the finalizer is gone");
    Ok(())
}
