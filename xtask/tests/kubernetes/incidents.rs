//! Real incidents, through kubectl and a real kubelet. Those that need it alone are in `whole_node`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::node::{launcher, shared, spec, unique};
use crate::webhook::{REFUSAL, Webhook};
use crate::{assert_finding, has_step, verdict};

#[test]
fn a_kubevirt_launcher_hangs_under_runc_1_1_and_not_under_1_3() -> Result<()> {
    let (node, _turn) = shared()?;
    let old = node.run("launcher-old", launcher(Some("runc-old")))?;
    let child = old.isolate_a_thread()?;
    assert_eq!(old.expect("stuck threaded-cgroup")?["culprit"]["path"], *child);
    old.delete()?;
    let new = node.run("launcher-new", launcher(None))?;
    new.isolate_a_thread()?;
    new.expect_no_hazard()?;
    new.delete()?;
    let teardown = new.quiet_teardown()?;
    assert_eq!(verdict(&teardown), "clean by api-delete", "{teardown:#}");
    assert!(
        ["pickup", "network", "volumes", "pod-cgroup", "api-delete"]
            .iter()
            .all(|step| has_step(&teardown, step, None)),
        "{teardown:#}"
    );

    let fix = format!("rmdir {child}");
    for finding in [old.stuck()?, node.why_stuck(&old.name)?] {
        assert_finding(&finding, "delete", "threaded-cgroup", &[&fix, "Upgrade runc"]);
    }
    node.sh(&fix)?;
    assert_eq!(verdict(&old.teardown()?), "recovered threaded-cgroup by api-delete");
    Ok(())
}

/// A stand-in for gVisor's shim under containerd 2.0. Its real sequence is a test of the core.
#[test]
fn a_sandbox_whose_kill_is_swallowed_hangs() -> Result<()> {
    let (node, _turn) = shared()?;
    let pod = node.run("swallowed", spec(json!({}), json!({"runtimeClassName": "wrapped"})))?;
    let sandbox = pod.sandbox_id()?;
    node.sh(&format!(
        r#"echo 'case "$*" in *" kill {sandbox} 9") exit 0 ;; esac' > /run/sabotage/{sandbox}"#
    ))?;
    pod.delete()?;
    let finding = pod.stuck()?;
    assert_finding(&finding, "signal", "kill-misdirected", &["the sandbox", "kill -KILL"]);

    // It leaves no error behind, so only the agent's history lets a late `why` prove the cause.
    let late = node.why_stuck(&pod.name)?;
    assert_finding(&late, "signal", "kill-misdirected", &["--wait"]);
    assert_eq!((&late["certainty"], &late["commands"]), (&"likely".into(), &json!([])));
    let (code, found) = node.why(&format!("--state-dir /run/agent {}", pod.name))?;
    assert_eq!(
        (code, &found[0]["cause"], &found[0]["since"]),
        (1, &finding["cause"], &finding["since"]),
        "{found:#?}"
    );

    let remedy = finding["remedy"].as_str().unwrap();
    node.sh(&remedy[remedy.find("kill -KILL").unwrap()..])?;
    assert_eq!(verdict(&pod.teardown()?), "recovered kill-misdirected by api-delete");
    Ok(())
}

#[test]
fn a_webhook_that_refuses_a_finalizers_removal_holds_a_namespace() -> Result<()> {
    let (node, _turn) = shared()?;
    let (webhook, namespace) = (Webhook::start(node)?, unique("vms"));
    node.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "virtualmachines.lab.invalid"},
        "spec": {
            "group": "lab.invalid", "scope": "Namespaced",
            "names": {"kind": "VirtualMachine", "plural": "virtualmachines", "shortNames": ["vm"]},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    }).to_string())?;
    node.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "vms"},
        "webhooks": [{
            "name": "vm-validator.lab.invalid", "clientConfig": webhook.client_config, "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
            "rules": [{"apiGroups": ["lab.invalid"], "apiVersions": ["v1"], "resources": ["virtualmachines"], "operations": ["UPDATE"]}],
        }],
    }).to_string())?;
    node.kubectl(&["create", "namespace", &namespace])?;
    node.kubectl(&["create", "configmap", "small", "--namespace", &namespace])?;
    let metadata =
        json!({"name": "db", "namespace": namespace, "finalizers": ["lab.invalid/vm-controller"]});
    let machine =
        json!({"apiVersion": "lab.invalid/v1", "kind": "VirtualMachine", "metadata": metadata})
            .to_string();
    node.patiently("the custom resource", || node.apply(&machine))?;
    let target = format!("namespace/{namespace}");
    let (code, found) = node.why_from_laptop(&[&target])?;
    assert_eq!((code, &found[0]["type"]), (0, &"running".into()));

    node.kubectl(&["delete", "namespace", &namespace, "--wait=false"])?;
    node.patiently("the namespace to hang", || {
        let conditions = node.kubectl(&[
            "get",
            "namespace",
            &namespace,
            "--output=jsonpath={.status.conditions}",
        ])?;
        ensure!(conditions.contains("lab.invalid/vm-controller"), "{conditions}");
        Ok(())
    })?;
    std::thread::sleep(std::time::Duration::from_secs(6));
    for args in [&[target.as_str()][..], &["vm/db", "-n", &namespace]] {
        let (code, found) = node.why_from_laptop(args)?;
        assert_eq!(
            (code, found.len(), &found[0]["object"]["kind"], &found[0]["object"]["name"]),
            (1, 1, &"VirtualMachine".into(), &"db".into()),
            "{found:#?}"
        );
        assert_finding(
            &found[0],
            "api-delete",
            "finalizer-held",
            &["lab.invalid/vm-controller", "webhook vm-validator.lab.invalid", REFUSAL],
        );
    }

    // The dry runs have changed nothing. With the webhook gone, the remedy's own command frees it.
    node.kubectl(&["delete", "validatingwebhookconfiguration", "vms"])?;
    let remedy = node.patiently("the plain remedy", || {
        let remedy = node.why_from_laptop(&[&target])?.1[0]["remedy"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        Ok(remedy
            .split_once("kubectl patch")
            .ok_or_else(|| anyhow::anyhow!("{remedy}"))?
            .1
            .to_owned())
    })?;
    let kubectl = node.kubectl_command();
    xtask::tools::run(
        std::process::Command::new("sh")
            .args(["-c", &format!(r#""$0" "$@" patch {remedy}"#)])
            .arg(kubectl.get_program())
            .args(kubectl.get_args()),
    )?;
    assert!(node.kubectl(&["get", "vm", "db", "--namespace", &namespace]).is_err());
    Ok(())
}
