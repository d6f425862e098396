//! Namespaces, under the real namespace controller.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::api_server::User;
use xtask::objects::{REFUSAL, custom, namespace, object, policy};

use super::{Answer, assert_no_patch, blame, cluster, run_command, why_as, why_until};

fn blames(expected: &str) -> impl Fn(&Answer) -> bool {
    move |answer| answer.of_type("stuck").iter().any(|finding| blame(finding) == expected)
}

#[test]
fn a_namespace_leads_to_the_policy_or_the_api_service_that_holds_it() -> Result<()> {
    let lab = cluster()?;
    lab.define("v1", "VirtualMachine")?;
    lab.start_controllers("namespace")?;
    let mut undeletable = policy("forever", "configmaps");
    undeletable[0]["spec"]["matchConstraints"]["resourceRules"] = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["DELETE"]}]);
    undeletable[0]["spec"]["validations"][0]["expression"] = "false".into();
    lab.create_objects(&[policy("keep", "virtualmachines"), undeletable].concat())?;
    lab.create_objects(&[
        namespace("vms"),
        custom("v1", "VirtualMachine", "vms/db"),
        namespace("kept"),
        object("v1", "ConfigMap", "kept/settings", json!({})),
    ])?;
    lab.begin_deletion("namespace vms kept")?;

    let refused =
        "finalizer-held proven keep: Namespace vms -content-> VirtualMachine db -admission->";
    let answer = why_until(&lab, User::Admin, "ns/vms", blames(refused))?;
    assert_eq!(answer.subjects(), ["VirtualMachine db"]);
    assert!(answer.lines[0]["quotes"][0]["text"].as_str().unwrap().contains(REFUSAL));
    why_until(
        &lab,
        User::Admin,
        "ns/kept",
        blames("finalizer-held proven forever: Namespace kept -admission->"),
    )?;
    let all = why_until(&lab, User::Admin, "-A", blames(refused))?;
    assert_eq!(all.subjects(), ["Namespace kept", "Namespace vms", "VirtualMachine db"]);
    all.lines.iter().for_each(assert_no_patch);

    let spec = json!({
        "group": "metrics.lab.invalid", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "metrics"}, "insecureSkipTLSVerify": true,
    });
    let service = "v1.metrics.lab.invalid";
    lab.create_objects(&[object(
        "apiregistration.k8s.io/v1",
        "APIService",
        service,
        json!({"spec": spec}),
    )])?;
    let has_gap = |answer: &Answer| !answer.of_type("gap").is_empty();
    let blind = why_until(&lab, User::Admin, "-n default", has_gap)?;
    assert!(blind.code == 2 && blind.gap("metrics.lab.invalid/v1").contains(service), "{blind:?}");
    let unseen = why_as(&lab, User::Admin, "gauge/any")?;
    assert!(unseen.code == 2 && unseen.log.contains(service), "{}", unseen.log);
    assert!(!unseen.log.contains("the cluster has no"), "{}", unseen.log);

    lab.create_objects(&[namespace("empty")])?;
    lab.begin_deletion("namespace empty")?;
    let down = format!(
        "api-unavailable proven {service}: Namespace empty -api-> APIService {service} unavailable"
    );
    let finding: &Value = &why_until(&lab, User::Admin, "ns/empty", blames(&down))?.lines[0];
    assert!(finding["quotes"].to_string().contains("service/metrics"), "{finding:#}");
    run_command(&lab, finding)?;
    lab.wait_until_gone("namespace/empty")
}
