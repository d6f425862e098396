//! What the API shows ahead of a deletion. The real API server then has the last word on each.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::faults::pod_running;
use xtask::lab::api_server::User;
use xtask::lab::{Lab, wait_for};
use xtask::objects::{self, FINALIZER, REFUSAL, custom, held_by, namespace, node, object, pod};
use xtask::tracer::{self, binary, hazards, patience};

use super::{cluster, finding, grant, plugin, subject};

/// `termtrace forecast` with a kubeconfig. Where the lab has no pod, that is as from a laptop.
fn forecast_as(lab: &Lab, user: User, words: &str) -> Result<(i32, Vec<Value>)> {
    let mut command = lab.command(binary()?);
    command.env("KUBECONFIG", user.kubeconfig()).env("NODE_NAME", "worker");
    tracer::forecast_with(lab, command, &Vec::from_iter(words.split_whitespace()))
}

/// Such as `Pod web blocked disruption-budget proven keep`, which ends with the culprit.
fn told(lines: &[Value]) -> Vec<String> {
    let words = |line: &Value| {
        let fields =
            [&line["expect"], &line["cause"], &line["certainty"], &line["culprit"]["name"]];
        format!("{} {}", subject(line), fields.map(|it| it.as_str().unwrap_or("nobody")).join(" "))
    };
    let mut all: Vec<String> = hazards(lines).into_iter().map(words).collect();
    all.sort();
    all
}

/// Controllers and policies take a moment to see what a test has made.
fn forecast_until(lab: &Lab, words: &str, wanted: &[&str]) -> Result<Vec<Value>> {
    let found = wait_for(words, patience(), || {
        let (code, found) = forecast_as(lab, User::Admin, words)?;
        ensure!(
            told(&found) == wanted && code == i32::from(!wanted.is_empty()),
            "{code}: {found:#?}"
        );
        Ok(found)
    })?;
    tracer::keep_forecast(lab);
    Ok(found)
}

fn labelled(app: &str, mut object: Value) -> Value {
    object["metadata"]["labels"] = json!({"app": app});
    object
}

fn set_running(lab: &Lab, name: &str, ready: &str) -> Result<()> {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
    lab.set_status(&format!("pod {name}"), status)
}

fn budget(name: &str, app: &str, least: u32, unhealthy: &str) -> Value {
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]});
    let spec = json!({"selector": selector, "minAvailable": least, "unhealthyPodEvictionPolicy": unhealthy});
    object("policy/v1", "PodDisruptionBudget", name, json!({"spec": spec}))
}

fn evict(lab: &Lab, name: &str) -> Result<String> {
    let eviction = object("policy/v1", "Eviction", name, json!({}));
    std::fs::write(lab.path("/run/eviction.json"), eviction.to_string())?;
    let path = format!("/api/v1/namespaces/default/pods/{name}/eviction");
    lab.kubectl(&format!("create --raw {path} -f /run/eviction.json"))
}

#[test]
fn a_pod_is_blocked_just_when_the_api_server_refuses_its_eviction() -> Result<()> {
    let lab = cluster()?;
    lab.start_controllers("disruption")?;
    let pods = [
        ("last", "last", "True"),
        ("spare-0", "spare", "True"),
        ("spare-1", "spare", "True"),
        ("bare-0", "bare", "True"),
        ("bare-1", "bare", "True"),
        ("unscaled", "unscaled", "True"),
        ("twice", "twice", "True"),
        ("sick", "sick", "False"),
        ("expendable", "expendable", "False"),
        ("uncovered", "uncovered", "True"),
    ];
    let mut all = Vec::from(pods.map(|(name, app, _)| labelled(app, pod(name, "worker"))));
    for spare in all.iter_mut().filter(|pod| pod["metadata"]["labels"]["app"] == "spare") {
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "spare", "uid": "1"});
        spare["metadata"]["ownerReferences"] = json!([owner]);
    }
    let mut unscaled = budget("unscaled", "unscaled", 0, "IfHealthyBudget");
    unscaled["spec"]["minAvailable"] = json!("50%");
    all.extend([
        node("worker", "True", ""),
        unscaled,
        budget("bare", "bare", 1, "IfHealthyBudget"),
        labelled("last", pod("pending", "worker")),
        budget("last", "last", 1, "IfHealthyBudget"),
        budget("spare", "spare", 1, "IfHealthyBudget"),
        budget("one", "twice", 0, "IfHealthyBudget"),
        budget("two", "twice", 0, "IfHealthyBudget"),
        budget("sick", "sick", 1, "IfHealthyBudget"),
        budget("expendable", "expendable", 1, "AlwaysAllow"),
    ]);
    lab.create_objects(&all)?;
    pods.iter().try_for_each(|(name, _, ready)| set_running(&lab, name, ready))?;
    lab.kubectl("wait pdb/last --for=jsonpath={.status.currentHealthy}=1")?;

    let blocked = [
        "Pod bare-1 blocked disruption-budget likely bare",
        "Pod last blocked disruption-budget proven last",
        "Pod sick blocked disruption-budget proven sick",
        "Pod twice blocked disruption-budget proven one",
        "Pod unscaled blocked disruption-budget proven unscaled",
    ];
    let found = forecast_until(&lab, "node/worker", &blocked)?;
    let drain = found.iter().find(|line| line["type"] == "drain").unwrap();
    assert_eq!([&drain["pods"], &drain["held_pods"], &drain["turns"]], [11, 5, 2], "{drain:#}");
    let unscaled = found.iter().find(|line| line["pod"]["name"] == "unscaled").unwrap();
    assert!(unscaled["summary"].to_string().contains("cannot tell how many"), "{unscaled:#}");
    evict(&lab, "bare-0")?;
    for name in ["bare-1", "last", "sick", "twice", "unscaled"] {
        let refusal = format!("{:#}", evict(&lab, name).unwrap_err());
        assert!(refusal.to_lowercase().replace(' ', "").contains("disruptionbudget"), "{refusal}");
    }
    for name in ["spare-0", "expendable", "uncovered", "pending"] {
        evict(&lab, name)?;
    }
    Ok(())
}

#[test]
fn a_refused_finalizer_is_forecast_and_then_holds_its_object() -> Result<()> {
    let lab = cluster()?;
    lab.define("v1", "Machine")?;
    lab.define("v1", "Widget")?;
    lab.create_objects(&objects::policy("keep", "machines"))?;
    lab.create_objects(&[custom("v1", "Machine", "db"), custom("v1", "Widget", "free")])?;
    let wanted = ["Machine db stuck finalizer-held likely keep"];
    for target in ["namespace/default", "machine/db", "-A"] {
        let found = forecast_until(&lab, target, &wanted)?;
        assert!(found[0]["summary"].to_string().contains(REFUSAL), "{found:#?}");
    }
    // The dry run that was accepted has changed nothing.
    assert!(lab.kubectl("get widget free -o jsonpath={.metadata.finalizers}")?.contains(FINALIZER));

    lab.begin_deletion("machine/db widget/free")?;
    assert_eq!(finding(&lab, "machine/db")?["culprit"]["name"], "keep");
    lab.kubectl(r#"patch widget free --type=merge -p '{"metadata":{"finalizers":null}}'"#)?;
    lab.wait_until_gone("widget/free")
}

/// No controller runs, so both stay. The core's tests replay these as of ten minutes later.
#[test]
fn what_has_just_been_deleted_is_no_hazard_yet() -> Result<()> {
    let lab = cluster()?;
    lab.create_objects(&[node("worker", "True", ""), pod("web", "worker"), namespace("empty")])?;
    lab.begin_deletion("pod/web namespace/empty")?;
    forecast_until(&lab, "pod/web", &[])?;
    forecast_until(&lab, "namespace/empty", &[]).map(drop)
}

/// The namespace controller takes some seconds to come to the objects in `vms`.
fn wait_until_refused(lab: &Lab, by: &str) -> Result<()> {
    wait_for("the refusal", patience(), || {
        let held = finding(lab, "namespace/vms")?;
        ensure!(held["culprit"]["name"] == by, "{held:#}");
        Ok(())
    })
}

/// Does what the machine's controller would, once that is being deleted.
fn let_the_twin_go(lab: &Lab) -> Result<()> {
    lab.kubectl("wait machine/db -n twin --for=jsonpath={.metadata.deletionTimestamp}")?;
    lab.kubectl(r#"patch machine db -n twin --type=merge -p '{"metadata":{"finalizers":null}}'"#)?;
    lab.wait_until_gone("namespace/twin")
}

/// The policy lets a finalizer go for as long as its parameter is there.
fn guarded_by_a_parameter(name: &str, namespace: &str, if_missing: &str) -> Vec<Value> {
    let [mut policy, mut binding] = objects::policy(name, "machines");
    policy["spec"]["paramKind"] = json!({"apiVersion": "v1", "kind": "ConfigMap"});
    policy["spec"]["validations"] = json!([{"expression": "true"}]);
    binding["spec"]["paramRef"] = json!({"name": "small", "parameterNotFoundAction": if_missing});
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
    binding["spec"]["matchResources"] = json!({"namespaceSelector": selector});
    vec![
        objects::namespace(namespace),
        object("v1", "ConfigMap", &format!("{namespace}/small"), json!({})),
        custom("v1", "Machine", &format!("{namespace}/db")),
        policy,
        binding,
    ]
}

#[test]
fn a_policy_that_loses_its_parameter_with_the_namespace_then_refuses() -> Result<()> {
    let lab = cluster()?;
    lab.define("v1", "Machine")?;
    lab.start_controllers("namespace")?;
    lab.create_objects(&guarded_by_a_parameter("strict", "vms", "Deny"))?;
    lab.create_objects(&guarded_by_a_parameter("lenient", "twin", "Allow"))?;
    let found = wait_for("the policy to have its parameter", patience(), || {
        let found =
            forecast_until(&lab, "ns/vms", &["Machine db stuck finalizer-held likely strict"])?;
        ensure!(
            found[0]["summary"].to_string().contains("the ConfigMap small, goes"),
            "{found:#?}"
        );
        Ok(found)
    })?;
    assert_eq!(found[0]["object"]["namespace"], "vms");
    forecast_until(&lab, "ns/twin", &[])?;

    lab.begin_deletion("namespace vms twin")?;
    wait_until_refused(&lab, "strict")?;
    lab.wait_until_gone("configmap/small -n twin")?;
    let_the_twin_go(&lab)
}

/// Nothing serves the webhook, which is why its condition spares the administrator's dry run. It is
/// a stand-in for one that answers until its Service goes.
#[test]
fn a_webhook_that_is_served_from_the_namespace_then_refuses() -> Result<()> {
    let lab = cluster()?;
    lab.define("v1", "Machine")?;
    lab.start_controllers("namespace")?;
    let webhook = |name: &str, namespace: &str, if_down: &str| {
        json!({
            "name": name, "sideEffects": "None", "admissionReviewVersions": ["v1"], "failurePolicy": if_down,
            "clientConfig": {"service": {"namespace": namespace, "name": "validator"}},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "matchConditions": [{"name": "going", "expression": "has(object.metadata.deletionTimestamp)"}],
            "rules": [{"apiGroups": ["lab.invalid"], "apiVersions": ["*"], "resources": ["*"], "operations": ["UPDATE"]}],
        })
    };
    let webhooks = json!({"webhooks": [webhook("vms.lab.invalid", "vms", "Fail"), webhook("twin.lab.invalid", "twin", "Ignore")]});
    lab.create_objects(&[
        namespace("vms"),
        namespace("twin"),
        custom("v1", "Machine", "vms/db"),
        custom("v1", "Machine", "twin/db"),
        object(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            "vms",
            webhooks,
        ),
    ])?;
    forecast_until(&lab, "-n vms", &["Machine db stuck finalizer-held likely vms.lab.invalid"])?;
    forecast_until(&lab, "-n twin", &[])?;
    forecast_until(&lab, "machine/db -n vms", &[])?;

    lab.begin_deletion("namespace vms twin")?;
    wait_until_refused(&lab, "vms.lab.invalid")?;
    let_the_twin_go(&lab)
}

fn deployment(name: &str, mut spec: Value) -> Value {
    let labels = json!({"app": name});
    spec["nodeName"] = "worker".into();
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
    object("apps/v1", "Deployment", name, json!({"spec": spec}))
}

/// The real kubelet's part in each of these is in the Kubernetes suite.
#[test]
fn a_workloads_pods_are_judged_by_the_api_and_by_their_node_together() -> Result<()> {
    let lab = cluster()?;
    lab.start_controllers("deployment,replicaset")?;
    let hook = json!({"preStop": {"exec": {"command": ["sh", "-c", "sleep 30; : hunter2"]}}});
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    lab.create_objects(&[
        node("worker", "True", ""),
        deployment("web", json!({"containers": [{"name": "app", "image": "app"}]})),
        deployment("vm", json!({"affinity": affinity, "containers": [{"name": "app", "image": "app", "lifecycle": hook}]})),
    ])?;
    let web = wait_for("the pods", patience(), || {
        ensure!(lab.kubectl("get pods -o name")?.lines().count() == 4);
        lab.kubectl("get pods -l app=web -o jsonpath={.items[0].metadata.name}")
    })?;
    lab.run_pod(&pod_running(&web, &["ignore"]).uid(&lab.uid(&format!("pod/{web}"))?))?;
    lab.run_pod(&pod_running("only-on-the-node", &["ignore"]))?;

    let deaf = format!("Pod {web} forced stop-signal-unhandled proven sleep");
    let found = forecast_until(&lab, "deploy/web", &[&deaf])?;
    assert_eq!(found[0]["workload"], json!({"kind": "Deployment", "name": "web"}));
    let (code, found) = forecast_as(&lab, User::Admin, "deployment vm")?;
    tracer::keep_forecast(&lab);
    let kinds: Vec<String> =
        told(&found).iter().map(|it| it.splitn(3, ' ').last().unwrap().into()).collect();
    let each = ["forced prestop-hang likely preStop", "killed node-selector-unmatched proven pool"];
    assert_eq!((code, kinds), (1, [each, each].concat().iter().map(|it| it.to_string()).collect()));
    assert!(!lab.sh("cat /run/forecast.jsonl")?.contains("hunter2"));

    lab.kubectl("label node worker pool=vms")?;
    let (_, found) = forecast_as(&lab, User::Admin, "")?;
    assert_eq!(hazards(&found).len(), 4, "{found:#?}");
    Ok(())
}

#[test]
fn what_was_not_seen_is_said_and_nothing_is_written() -> Result<()> {
    let lab = Lab::start()?;
    lab.start_audited_api_server()?;
    lab.create_objects(&[node("worker", "True", ""), held_by(FINALIZER, pod("web", "worker"))])?;
    let run = |words: &str| {
        let words = Vec::from_iter(words.split_whitespace());
        tracer::forecast_with(&lab, plugin(&lab, User::Guest)?, &words)
    };
    let gap = |found: &[Value], what: &str| {
        let own = found.iter().find(|line| line["type"] == "gap" && line["what"] == what);
        own.map_or(format!("no such gap in {found:#?}"), |gap| gap["reason"].to_string())
    };
    let (code, found) = run("")?;
    assert!(code == 2 && gap(&found, "pods").contains("forbidden"), "{found:#?}");

    // A tenant can do nothing about the rest, so only a strict gate fails on it.
    grant(&lab, "role", "get,list", "pods")?;
    wait_for("the guest's rights", patience(), || lab.kubectl("auth can-i list pods --as=guest"))?;
    let (code, found) = run("web")?;
    assert_eq!((code, run("web --fail-on stuck,gap")?.0), (0, 2), "{found:#?}");
    assert_eq!(run("web --fail-on blocked")?.0, 2);
    assert!(gap(&found, "poddisruptionbudgets").contains("forbidden"), "{found:#?}");
    assert!(gap(&found, "the finalizers of pods").contains("cannot patch"), "{found:#?}");
    assert!(gap(&found, "node worker").contains("agents could not be listed"), "{found:#?}");

    grant(&lab, "clusterrole", "get,list,patch,create", "pods,nodes")?;
    wait_for("the guest's rights", patience(), || lab.kubectl("auth can-i list nodes --as=guest"))?;
    let (code, found) = run("node/worker")?;
    assert!(code == 2 && gap(&found, "node worker").contains("no agent runs there"), "{found:#?}");
    for request in lab.guests_requests()? {
        let is_dry = request["requestURI"].to_string().contains("dryRun=All");
        assert!(request["verb"] == "get" || request["verb"] == "list" || is_dry, "{request:#}");
    }
    Ok(())
}
