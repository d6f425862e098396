//! OpenShift has no package. So its admission of a pod by a SecurityContextConstraints is a
//! stand-in here, with the checks of `securitycontextconstraints` in its apiserver-library-go.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{container, object, pod};

const OPENSHIFT: &str = "--api-versions=security.openshift.io/v1";
const SCC: &str = "SecurityContextConstraints";

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What the constraints refuse of the pod.
fn refusals(scc: &Value, pod: &Value) -> Vec<&'static str> {
    let (spec, security) = (&pod["spec"], &container(pod)["securityContext"]);
    let allows = |asked: &Value, field: &str| asked != true || scc[field] == true;
    let has =
        |field: &str, item: &Value| list(&scc[field]).iter().any(|it| it == item || it == "*");
    let is_allowed_volume = |volume: &Value| {
        let mut kinds = volume.as_object().unwrap().keys().filter(|key| *key != "name");
        kinds.all(|kind| {
            has("volumes", &json!(kind))
                && allows(&json!(kind == "hostPath"), "allowHostDirVolumePlugin")
        })
    };
    let profile = match security["seccompProfile"]["type"].as_str() {
        Some("RuntimeDefault") => json!("runtime/default"),
        other => json!(other.map(str::to_lowercase)),
    };
    let checks = [
        ("hostPID", allows(&spec["hostPID"], "allowHostPID")),
        (
            "hostNetwork",
            ["allowHostNetwork", "allowHostPorts"]
                .iter()
                .all(|it| allows(&spec["hostNetwork"], it)),
        ),
        ("privileged", allows(&security["privileged"], "allowPrivilegedContainer")),
        (
            "capabilities",
            list(&security["capabilities"]["add"]).iter().all(|it| has("allowedCapabilities", it)),
        ),
        // Admission adds the service account's token first.
        (
            "volumes",
            list(&spec["volumes"]).iter().all(is_allowed_volume)
                && has("volumes", &json!("projected")),
        ),
        ("runAsUser", security["runAsUser"].is_null() || scc["runAsUser"]["type"] == "RunAsAny"),
        (
            "seLinuxOptions",
            security["seLinuxOptions"].is_null() || scc["seLinuxContext"]["type"] == "RunAsAny",
        ),
        ("seccompProfile", profile.is_null() || has("seccompProfiles", &profile)),
        (
            "readOnlyRootFilesystem",
            scc["readOnlyRootFilesystem"] != true || security["readOnlyRootFilesystem"] != false,
        ),
    ];
    checks.into_iter().filter(|(_, passes)| !passes).map(|(field, _)| field).collect()
}

/// The one that every account may use.
fn restricted_v2() -> Value {
    json!({
        "allowedCapabilities": ["NET_BIND_SERVICE"],
        "volumes": ["configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "persistentVolumeClaim", "projected", "secret"],
        "runAsUser": {"type": "MustRunAsRange"},
        "seLinuxContext": {"type": "MustRunAs"},
        "seccompProfiles": ["runtime/default"],
    })
}

#[test]
fn the_agent_is_admitted_by_constraints_that_only_its_account_may_use() -> Result<()> {
    for values in [
        "--set=otlp.caSecret.name=ca",
        "--set=privileged=true,hostNetwork=true",
        "--set=capabilities={BPF,PERFMON,SYS_PTRACE},seccompProfile.type=Unconfined",
    ] {
        let args = [OPENSHIFT, values];
        let (scc, pod) = (object(SCC, &args)?.context("no constraints")?, pod(&args)?);
        assert_eq!(refusals(&scc, &pod), [""; 0], "{values}");
        assert!(refusals(&restricted_v2(), &pod).contains(&"hostPID"));
        assert_eq!(scc["allowPrivilegedContainer"], values.contains("privileged"));

        let name = &scc["metadata"]["name"];
        assert_eq!(&pod["metadata"]["annotations"]["openshift.io/required-scc"], name);
        let rule = &object("Role", &args)?.context("no role")?["rules"][0];
        assert_eq!([&rule["resourceNames"], &rule["verbs"]], [&json!([name]), &json!(["use"])]);
        let subjects = &object("RoleBinding", &args)?.context("no binding")?["subjects"];
        assert_eq!(list(subjects).len(), 1);
        assert_eq!(subjects[0]["name"], pod["spec"]["serviceAccountName"]);
    }
    Ok(())
}

#[test]
fn the_watcher_needs_no_constraints_of_its_own() -> Result<()> {
    for (args, refused) in [(&[OPENSHIFT][..], &[][..]), (&[], &["runAsUser"])] {
        let watcher = object("Deployment", args)?.context("no watcher")?;
        assert_eq!(refusals(&restricted_v2(), &watcher["spec"]["template"]), refused);
    }
    Ok(())
}

#[test]
fn the_constraints_are_made_only_where_they_are_wanted() -> Result<()> {
    for (args, is_made) in [
        (&[][..], false),
        (&["--set=openShift=true"], true),
        (&[OPENSHIFT, "--set=openShift=false"], false),
        (&[OPENSHIFT, "--set=rbac.create=false"], false),
    ] {
        let is_required =
            !pod(args)?["metadata"]["annotations"]["openshift.io/required-scc"].is_null();
        assert_eq!([object(SCC, args)?.is_some(), is_required], [is_made; 2], "{args:?}");
    }
    Ok(())
}
