//! The causes that need a kubelet or the API.

use anyhow::Result;
use serde_json::json;

use crate::node::{shared, spec, unique};
use crate::{assert_finding, verdict};

#[test]
fn a_prestop_hook_that_never_ends_uses_the_grace_up() -> Result<()> {
    let (node, _turn) = shared()?;
    let app = json!({"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "sleep 9999; : hunter2"]}}}});
    let pod = node.run("prestop", spec(app, json!({"terminationGracePeriodSeconds": 20})))?;
    pod.expect("forced prestop-hang")?;
    // The kubelet has told the runtime of the hook and the grace too.
    let (without_the_api, _) = node.forecast(&format!("--no-api {}", pod.name))?;
    assert_eq!(without_the_api, [format!("{} forced prestop-hang", pod.name)]);
    pod.delete()?;
    let teardown = pod.quiet_teardown()?;
    assert_eq!(verdict(&teardown), "forced prestop-hang by api-delete", "{teardown:#}");
    assert!(teardown["summary"].as_str().unwrap().contains("(exec) of container app"));

    // Long after it has gone, the flight recorder still tells it, and holds nothing of the hook.
    let recorded = node.patiently("the recording", || {
        let (code, found) =
            node.why(&format!("--state-dir /run/agent --record /run/prestop.jsonl {}", pod.name))?;
        anyhow::ensure!(
            code == 0 && found.len() == 1 && found[0]["type"] == "teardown",
            "{found:#?}"
        );
        Ok(found[0].clone())
    })?;
    assert_eq!(recorded, teardown);
    assert!(!node.sh("cat /run/prestop.jsonl")?.contains("hunter2"));
    Ok(())
}

#[test]
fn a_poststart_hook_keeps_the_kubelet_from_acting() -> Result<()> {
    let (node, _turn) = shared()?;
    let seconds = std::process::id() + 600;
    let app =
        json!({"lifecycle": {"postStart": {"exec": {"command": ["sleep", seconds.to_string()]}}}});
    let pod = node.create("poststart", json!({}), spec(app, json!({})))?;
    let hook = node.until(&format!(r"grep -lax {seconds} -z /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3 | while read -r pid; do grep -qx sleep /proc/$pid/comm && echo $pid; done | grep ."))?;
    pod.delete()?;
    let fix = format!("kill {hook}");
    for finding in [pod.stuck()?, node.why_stuck(&pod.name)?] {
        assert_finding(
            &finding,
            "pickup",
            "kubelet-not-acting",
            &["postStart hook of container app", &fix],
        );
    }
    node.sh(&fix)?;
    assert_eq!(verdict(&pod.teardown()?), "recovered kubelet-not-acting by api-delete");
    Ok(())
}

#[test]
fn a_finalizer_holds_a_pod_and_a_policy_refuses_its_removal() -> Result<()> {
    let (node, _turn) = shared()?;
    let policy = unique("keep");
    let object = |kind, spec| {
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": policy}, "spec": spec}).to_string()
    };
    node.apply(&object("ValidatingAdmissionPolicy", json!({
        "matchConstraints": {
            "objectSelector": {"matchLabels": {"policy": policy}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]}],
        },
        "validations": [{"expression": "has(object.metadata.finalizers)", "message": "backups first"}],
    })))?;
    node.apply(&object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": policy, "validationActions": ["Deny"]}),
    ))?;
    let metadata = json!({"finalizers": ["lab.invalid/backup"], "labels": {"policy": policy}});
    let pod = node.create("held", metadata, spec(json!({}), json!({})))?.ready()?;
    assert_eq!(pod.expect("stuck finalizer-held")?["culprit"]["name"], *policy);
    pod.delete()?;

    let live = pod.stuck()?;
    assert_finding(&live, "api-delete", "finalizer-held", &["lab.invalid/backup"]);
    assert!(live["since"].is_string(), "{live:#}");
    let (code, from_laptop) = node.why_from_laptop(&[&format!("pod/{}", pod.name)])?;
    assert_eq!((code, from_laptop.len()), (1, 1));
    for finding in [&node.why_stuck(&pod.name)?, &from_laptop[0]] {
        assert_finding(
            finding,
            "api-delete",
            "finalizer-held",
            &["lab.invalid/backup", &format!("policy {policy}"), "backups first"],
        );
    }
    node.kubectl(&["delete", "validatingadmissionpolicybinding", &policy])?;
    node.patiently("the policy to go", || {
        node.kubectl(&[
            "patch",
            "pod",
            &pod.name,
            "--type=merge",
            r#"--patch={"metadata":{"finalizers":null}}"#,
        ])
    })?;
    assert_eq!(verdict(&pod.teardown()?), "recovered finalizer-held by api-delete");
    Ok(())
}

/// The native lab's kubelet is a stand-in, so these are made again under the real one.
mod more {
    use super::*;

    #[test]
    fn a_prestop_sleep_is_forecast_only_if_it_takes_the_whole_grace() -> Result<()> {
        let (node, _turn) = shared()?;
        let run = |name, seconds: u32, grace: u32| {
            let app = json!({"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}});
            node.run(name, spec(app, json!({"terminationGracePeriodSeconds": grace})))
        };
        let (long, short) = (run("long-sleep", 20, 20)?, run("short-sleep", 2, 60)?);
        assert_eq!(long.expect("forced prestop-hang")?["certainty"], "proven");
        short.expect_no_hazard()?;
        long.delete()?;
        short.delete()?;
        assert_eq!(verdict(&long.quiet_teardown()?), "forced prestop-hang by api-delete");
        assert_eq!(verdict(&short.quiet_teardown()?), "clean by api-delete");
        Ok(())
    }

    #[test]
    fn a_held_volume_and_a_mount_in_one_hang_the_real_kubelet() -> Result<()> {
        let (node, _turn) = shared()?;
        let volumes = json!({"volumes": [{"name": "data", "emptyDir": {"medium": "Memory"}}]});
        let app = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let busy = node.run("busy", spec(app.clone(), volumes.clone()))?;
        let covered = node.run("covered", spec(app, volumes))?;
        let [held, other] = [&busy, &covered].map(|pod| {
            format!(
                "{}/pods/{}/volumes/kubernetes.io~empty-dir/data",
                crate::node::K0S.paths.kubelet_root(),
                pod.uid
            )
        });
        let holder = node
            .sh(&format!("cd {held}; setsid sleep 9999 < /dev/null > /dev/null 2>&1 & echo $!"))?;
        node.sh(&format!("mkdir {other}/bucket; mount -t tmpfs bucket {other}/bucket"))?;
        busy.expect("stuck volume-busy")?;
        busy.delete()?;
        covered.delete()?;
        for (pod, cause, fix) in [
            (busy, "volume-busy", format!("kill {holder}")),
            (covered, "leftover-mount", format!("umount '{other}/bucket'")),
        ] {
            for finding in [pod.stuck()?, node.why_stuck(&pod.name)?] {
                assert_finding(&finding, "volumes", cause, &[&fix]);
            }
            node.sh(&fix)?;
            assert_eq!(verdict(&pod.teardown()?), format!("recovered {cause} by api-delete"));
        }
        Ok(())
    }

    #[test]
    fn an_owner_in_foreground_deletion_leads_to_the_dependent_that_is_held() -> Result<()> {
        let (node, _turn) = shared()?;
        let (name, labels) = (unique("owner"), json!({"app": unique("owner")}));
        let unplaceable = spec(json!({}), json!({"nodeSelector": {"no": "node"}}));
        let template = json!({"metadata": {"labels": labels, "finalizers": ["lab.invalid/orphan"]}, "spec": unplaceable});
        let deployment = json!({"selector": {"matchLabels": labels}, "template": template});
        node.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": deployment}).to_string())?;
        let pod = node.patiently("its pod", || {
            node.kubectl(&[
                "get",
                "pods",
                "-l",
                &format!("app={name}"),
                "--output=jsonpath={.items[0].metadata.name}",
            ])
        })?;
        node.kubectl(&["delete", "deployment", &name, "--cascade=foreground", "--wait=false"])?;
        let found = node.patiently("the pod to be overdue", || {
            let (_, found) = node.why_from_laptop(&[&format!("deploy/{name}")])?;
            anyhow::ensure!(found.len() == 1 && found[0]["pod"]["name"] == *pod, "{found:#?}");
            Ok(found)
        })?;
        assert_finding(
            &found[0],
            "api-delete",
            "finalizer-held",
            &["lab.invalid/orphan", &format!("Deployment default/{name} waits"), "was accepted"],
        );
        assert_eq!(found[0]["workload"], json!({"kind": "Deployment", "name": name}));
        node.kubectl(&[
            "patch",
            "pod",
            &pod,
            "--type=merge",
            r#"--patch={"metadata":{"finalizers":null}}"#,
        ])
        .map(drop)
    }
}
