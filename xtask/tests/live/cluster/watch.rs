//! `termtrace watch`, with nobody asking.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::lab::api_server::User;
use xtask::lab::{Lab, Signal, wait_for};
use xtask::objects::{FINALIZER, REFUSAL, custom, held_by, namespace, node, object, pod, policy};
use xtask::tracer::{binary, patience};
use xtask::watcher::Watcher;

use super::{blame, cluster, grant, subject};
use crate::collector::{Collector, attribute};

fn watcher<'a>(lab: &'a Lab, user: User, endpoint: &str, args: &[&str]) -> Result<Watcher<'a>> {
    let mut command = lab.command(binary()?);
    command.env("KUBECONFIG", user.kubeconfig()).env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
    Watcher::start(lab, command, &[&["--stuck-after=2s"], args].concat())
}

fn told(watcher: &Watcher, kind: &str, about: &str) -> Result<Value> {
    watcher.wait(about, |line| line["type"] == kind && subject(line) == about)
}

fn held(watcher: &Watcher) -> Vec<String> {
    let mut held: Vec<String> =
        watcher.objects().iter().filter(|line| line["type"] == "stuck").map(subject).collect();
    held.sort();
    held
}

fn events(lab: &Lab) -> Result<Vec<Value>> {
    let listed = lab.kubectl("get events -A --field-selector=reason=TeardownStuck -o json")?;
    Ok(serde_json::from_value(serde_json::from_str::<Value>(&listed)?["items"].take())?)
}

#[test]
fn a_namespace_that_a_policy_holds_raises_an_event_the_gauge_and_a_span() -> Result<()> {
    let lab = cluster()?;
    lab.start_controllers("namespace")?;
    let collector = lab.in_its_network(|| Collector::start(None))?;
    // The first is not told of the kind, and the second begins before it is defined.
    let mut first = watcher(&lab, User::Admin, &collector.endpoint, &[])?;
    let second = watcher(&lab, User::Admin, "", &["--kind=virtualmachines.lab.invalid"])?;
    lab.define("v1", "VirtualMachine")?;
    lab.create_objects(&policy("keep", "virtualmachines"))?;
    lab.create_objects(&[namespace("vms"), custom("v1", "VirtualMachine", "vms/db")])?;
    assert_eq!(first.metric(&["objects_held{"])?, 0.0);
    lab.begin_deletion("namespace vms")?;

    let expected =
        "finalizer-held proven keep: Namespace vms -content-> VirtualMachine db -admission->";
    for watcher in [&first, &second] {
        assert_eq!(blame(&told(watcher, "stuck", "Namespace vms")?), expected);
        let series =
            r#"objects_held{kind="Namespace",k8s_namespace_name="vms",cause="finalizer-held"}"#;
        assert_eq!(watcher.metric(&[series])?, 1.0);
    }
    told(&second, "stuck", "VirtualMachine db")?;
    let marker = collector.wait("the marker", |received| received.spans.first().cloned())?;
    let keys = ["termtrace.object.kind", "k8s.namespace.name", "termtrace.culprit.name"];
    assert_eq!(
        keys.map(|key| attribute(&marker.attributes, key)),
        ["Namespace", "vms", "keep"].map(Some)
    );
    let event = wait_for("the Event", patience(), || events(&lab)?.pop().context("none yet"))?;
    assert_eq!(event["involvedObject"]["uid"], lab.uid("namespace vms")?);
    assert!(event["message"].as_str().unwrap().contains(REFUSAL), "{event:#}");

    // The one that replaces the first finds the same, and the three leave one Event.
    let third = watcher(&lab, User::Admin, &collector.endpoint, &[])?;
    assert!(first.end_with(Signal::SIGTERM)?.success());
    assert_eq!(blame(&told(&third, "stuck", "Namespace vms")?), expected);
    lab.kubectl("delete validatingadmissionpolicybinding keep")?;
    let release =
        r#"patch virtualmachine db -n vms --type=merge -p '{"metadata":{"finalizers":null}}'"#;
    wait_for("the policy to go", patience(), || lab.kubectl(release))?;
    assert_eq!(told(&third, "teardown", "Namespace vms")?["outcome"], "recovered");
    assert_eq!(third.metric(&["objects_held{"])?, 0.0);
    collector.wait("the end", |received| {
        let mut spans = received.spans.iter();
        spans.find(|span| span.name == "teardown" && span.trace_id == marker.trace_id).map(drop)
    })?;
    assert_eq!((held(&third), events(&lab)?.len()), (vec!["Namespace vms".into()], 1));
    assert_eq!(third.metric(&["dropped_total"])? + second.metric(&["dropped_total"])?, 0.0);
    Ok(())
}

#[test]
fn an_outage_and_deletions_that_take_their_time_raise_no_alarm() -> Result<()> {
    let lab = cluster()?;
    lab.start_controllers("namespace")?;
    let config_map = |name| held_by(FINALIZER, object("v1", "ConfigMap", name, json!({})));
    let mut draining = pod("slow/draining", "well");
    draining["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    lab.create_objects(&[
        node("well", "True", ""),
        node("silent", "Unknown", "Kubelet stopped posting node status."),
        namespace("slow"),
        namespace("quick"),
        draining,
        pod("for-the-agent", "well"),
        pod("cut-off", "silent"),
        config_map("lasting"),
        config_map("interrupted"),
    ])?;
    let kinds = "namespaces,pods,persistentvolumes,volumeattachments,customresourcedefinitions";
    grant(&lab, "clusterrole", "get,list,watch", kinds)?;
    grant(&lab, "clusterrole", "list,watch", "configmaps")?;
    grant(&lab, "clusterrole", "get,list", "nodes,events")?;
    wait_for("the guest's rights", patience(), || lab.kubectl("auth can-i get nodes --as=guest"))?;
    let watcher = watcher(&lab, User::Guest, "", &["--kind=cm", "--no-dry-runs", "--no-events"])?;
    watcher.wait("the gap", |line| line["what"] == "persistentvolumeclaims")?;

    lab.begin_deletion("ns/slow ns/quick pod/for-the-agent pod/cut-off cm/lasting")?;
    assert_eq!(told(&watcher, "stuck", "Pod cut-off")?["cause"], "node-unreachable");
    let lasting = told(&watcher, "stuck", "ConfigMap lasting")?;
    assert!(lasting["evidence"].to_string().contains("dry runs are turned off"), "{lasting:#}");
    lab.wait_until_gone("ns/quick")?;
    assert_eq!(
        [watcher.metric(&["kinds_unwatched"])?, watcher.metric(&["api_connected"])?],
        [1.0; 2]
    );

    // Its deadline passes during the outage, and its controller finishes soon after.
    lab.begin_deletion("cm/interrupted")?;
    lab.kill_api_server()?;
    let is_connected = |expected: f64| {
        wait_for("the connection", patience(), || {
            ensure!(watcher.metric(&["api_connected"])? == expected, "{}", watcher.log());
            Ok(())
        })
    };
    is_connected(0.0)?;
    sleep(Duration::from_secs(3));
    assert_eq!(watcher.metric(&["objects_held{"])?, 2.0);
    lab.resume_api_server()?;
    is_connected(1.0)?;
    sleep(Duration::from_secs(5));
    lab.kubectl(r#"patch cm/interrupted --type=merge -p '{"metadata":{"finalizers":null}}'"#)?;

    lab.create_objects(&[config_map("later")])?;
    lab.begin_deletion("cm/later")?;
    told(&watcher, "stuck", "ConfigMap later")?;
    assert_eq!(held(&watcher), ["ConfigMap lasting", "ConfigMap later", "Pod cut-off"]);
    assert!(watcher.objects().iter().all(|line| line["type"] != "teardown"));
    Ok(())
}
