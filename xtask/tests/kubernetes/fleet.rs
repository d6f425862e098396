//! The chart, the image and the kubectl plugin.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::dist::{self, chart};
use xtask::objects::{FINALIZER, object};
use xtask::tools::run;

use crate::assert_finding;
use crate::collector::{Collector, attribute};
use crate::node::{K0S, Node, STUCK_AFTER, foretold, launcher, results, shared, spec};
use crate::webhook::forward;

/// `kubectl termtrace`, with the plugin found on PATH as a user's kubectl finds it.
pub fn bare_plugin(node: &Node, folder: &Path, args: &[&str]) -> Result<Command> {
    let link = folder.join("kubectl-termtrace");
    if !link.exists() {
        std::os::unix::fs::symlink(dist::find()?.binary, link)?;
    }
    let mut kubectl = Command::new(node.kubectl_command().get_program());
    kubectl.env("PATH", folder).env("KUBECONFIG", node.kubeconfig());
    kubectl.arg("termtrace").args(args).args(["--request-timeout", "120s"]);
    Ok(kubectl)
}

/// The same, for a command that judges steps.
fn plugin(node: &Node, folder: &Path, args: &[&str]) -> Result<Command> {
    bare_plugin(node, folder, &[args, &["--stuck-after", STUCK_AFTER]].concat())
}

fn import_image(node: &Node) -> Result<()> {
    node.copy_in(dist::find()?.image, "/run/termtrace-image.tar")?;
    node.sh("ctr images import --local /run/termtrace-image.tar").map(drop)
}

fn helm(node: &Node, args: &[&str]) -> Result<()> {
    let target = ["--namespace=termtrace", "--kubeconfig"];
    run(chart::helm()?.args(args).args(target).arg(node.kubeconfig())).map(drop)
}

pub fn install(node: &Node, values: &str) -> Result<()> {
    import_image(node)?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    node.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "termtrace", "labels": labels}}).to_string())?;
    let folder = chart::folder().display().to_string();
    helm(
        node,
        &["upgrade", "--install", "termtrace", &folder, values, "--disable-openapi-validation"],
    )
}

fn in_its_namespace(node: &Node, arguments: &str) -> Result<String> {
    node.kubectl(&Vec::from_iter(arguments.split(' ').chain(["--namespace=termtrace"])))
}

pub fn wait_for_the_agent(node: &Node) -> Result<()> {
    in_its_namespace(node, "rollout status daemonset/termtrace --timeout=300s").map(drop)
}

pub fn uninstall(node: &Node) -> Result<()> {
    helm(node, &["uninstall", "termtrace"])?;
    in_its_namespace(node, "wait pods --all --for=delete --timeout=300s").map(drop)
}

fn one_off_pods(node: &Node) -> Result<String> {
    node.kubectl(&[
        "get",
        "pods",
        "--all-namespaces",
        "-l",
        "app.kubernetes.io/component=one-off",
        "--output=name",
    ])
}

/// `pod` is stuck.
fn a_trace_is_recorded_and_drawn(node: &Node, folder: &Path, pod: &str) -> Result<()> {
    let (recording, page) = (folder.join("run.jsonl.gz"), folder.join("run.html"));
    let args =
        ["trace", "--node", node.node_name(), "--pod", pod, "--duration", "3s", "-o", "json"];
    let mut trace = plugin(node, folder, &args)?;
    let (code, streamed) = results(trace.arg("--record").arg(&recording).arg("--html").arg(&page))?;
    assert!(code == 0 && streamed.iter().any(|line| line["pod"]["name"] == pod), "{streamed:#?}");
    let mut replay = Command::new(dist::find()?.binary);
    assert_eq!(results(replay.args(["replay", "-o", "json"]).arg(recording))?, (0, streamed));
    ensure!(std::fs::read_to_string(page)?.contains(pod), "the page lacks the pod");
    Ok(())
}

fn a_finalizer_does_not_hide_a_busy_volume(node: &Node, folder: &Path) -> Result<()> {
    let volumes = json!({"volumes": [{"name": "data", "emptyDir": {"medium": "Memory"}}]});
    let app = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let metadata = json!({"finalizers": [FINALIZER]});
    let pod = node.create("guarded", metadata, spec(app, volumes))?.ready()?;
    let root = K0S.paths.kubelet_root();
    let holder = node.sh(&format!(
        "cd {root}/pods/{}/volumes/*empty-dir/data; setsid sleep 9999 < /dev/null > /dev/null 2>&1 & echo $!",
        pod.uid
    ))?;
    pod.delete()?;
    pod.stuck()?;
    let (code, found) = results(&mut plugin(node, folder, &["why", &pod.name, "-o", "json"])?)?;
    assert_eq!((code, found.len()), (1, 1), "{found:#?}");
    assert_finding(&found[0], "volumes", "volume-busy", &[&format!("kill {holder}")]);
    node.sh(&format!("kill {holder}"))?;
    let release = r#"--patch={"metadata":{"finalizers":null}}"#;
    node.kubectl(&["patch", "pod", &pod.name, "--type=merge", release]).map(drop)
}

/// The chart's watcher has its own service account, and only the chart's rights.
fn the_watcher_finds_a_held_claim(node: &Node, collector: &Collector) -> Result<()> {
    let size = json!({"requests": {"storage": "1Mi"}});
    let spec = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": size}});
    // No controller here removes its protection.
    node.apply(&object("v1", "PersistentVolumeClaim", "watched", spec).to_string())?;
    node.kubectl(&["delete", "pvc", "watched", "--wait=false"])?;
    node.patiently("the watcher's Event and span", || {
        let described = node.kubectl(&["describe", "pvc", "watched"])?;
        ensure!(described.contains("TeardownStuck"), "{described}");
        let received = collector.received();
        let mut names =
            received.spans.iter().map(|span| attribute(&span.attributes, "termtrace.object.name"));
        ensure!(names.any(|name| name == Some("watched")), "no span has come");
        Ok(())
    })
}

#[test]
fn a_hung_pod_shows_its_cause_with_the_chart_and_without_it() -> Result<()> {
    let (node, _turn) = shared()?;
    let (collector, folder) = (Collector::start(None)?, tempfile::tempdir()?);
    forward(node, collector.endpoint.rsplit(':').next().unwrap().parse()?)?;
    // The node's network, since the collector is on its loopback.
    let values = format!(
        "--set=hostNetwork=true,watch.hostNetwork=true,watch.stuckAfter={STUCK_AFTER},otlp.endpoint={},agent.stuckAfter={STUCK_AFTER}",
        collector.endpoint
    );
    install(node, &values)?;
    let pod = node.run("fleet", launcher(Some("runc-old")))?;
    let fix = format!("rmdir {}", pod.isolate_a_thread()?);
    wait_for_the_agent(node)?;
    // Other tests' pods come and go on the node meanwhile.
    let of_the_node = ["forecast", &format!("node/{}", node.node_name()), "-o", "json"];
    let (code, found) = results(&mut bare_plugin(node, folder.path(), &of_the_node)?)?;
    let hazard = format!("{} stuck threaded-cgroup", pod.name);
    let is_held = |line: &Value| line["type"] == "drain" && line["held_pods"] != 0;
    assert!(
        code == 1 && foretold(&found).contains(&hazard) && found.iter().any(is_held),
        "{found:#?}"
    );
    pod.delete()?;

    node.patiently("the marker", || {
        let received = collector.received();
        let mut spans = received
            .spans
            .iter()
            .filter(|span| attribute(&span.attributes, "k8s.pod.uid") == Some(&pod.uid));
        spans
            .any(|span| attribute(&span.attributes, "error.type") == Some("threaded-cgroup"))
            .then_some(())
            .context("not received")
    })?;
    node.patiently("the Event", || {
        let described = node.kubectl(&["describe", "pod", &pod.name])?;
        ensure!(
            ["TeardownStuck", "threaded-cgroup", &fix].iter().all(|text| described.contains(text)),
            "{described}"
        );
        Ok(())
    })?;
    let target = format!("pod/{}", pod.name);
    let why = || {
        let (code, found) =
            results(&mut plugin(node, folder.path(), &["why", &target, "-o", "json"])?)?;
        assert_eq!(
            (code, found.len(), &found[0]["node"]),
            (1, 1, &node.node_name().into()),
            "{found:#?}"
        );
        assert_finding(&found[0], "delete", "threaded-cgroup", &[&fix, "runc 1.1"]);
        anyhow::Ok(found[0].clone())
    };
    // The agent saw it begin, and has the API under the chart's own RBAC.
    let from_agent = why()?;
    assert!(
        from_agent["since"].is_string() && crate::has_step(&from_agent, "pickup", None),
        "{from_agent:#}"
    );
    let all = String::from_utf8(
        plugin(node, folder.path(), &["why", "-A"])?.stderr(Stdio::inherit()).output()?.stdout,
    )?;
    assert!(
        all.contains("threaded-cgroup (")
            && all
                .contains(&format!("default/{}  at delete (container app), on lab-node", pod.name)),
        "{all}"
    );
    let (code, streamed) = results(&mut plugin(
        node,
        folder.path(),
        &[
            "trace",
            "--node",
            node.node_name(),
            "--pod",
            &pod.name,
            "--duration",
            "2s",
            "-o",
            "json",
        ],
    )?)?;
    assert!(
        code == 0 && streamed[0]["type"] == "ready" && streamed[0]["api"] == true,
        "{streamed:#?}"
    );
    // These mostly wait, so they run side by side.
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| the_watcher_finds_a_held_claim(node, &collector));
        let trace = scope.spawn(|| a_trace_is_recorded_and_drawn(node, folder.path(), &pod.name));
        a_finalizer_does_not_hide_a_busy_volume(node, folder.path())?;
        watcher.join().unwrap().and(trace.join().unwrap())
    })?;
    assert_eq!(one_off_pods(node)?, "");

    uninstall(node)?;
    why()?;
    assert_eq!(one_off_pods(node)?, "");
    node.sh(&fix).map(drop)
}

mod more {
    use super::*;
    use crate::node::alone;

    #[test]
    fn a_forecast_starts_a_one_off_pod_only_if_it_is_given_an_image() -> Result<()> {
        let (node, _turn) = alone()?;
        import_image(node)?;
        let app = json!({"command": ["sleep", "9999"]});
        let pod = node.run("deaf", spec(app, json!({"terminationGracePeriodSeconds": 10})))?;
        let folder = tempfile::tempdir()?;
        let forecast = |flags: &[&str]| {
            let args = [&["forecast", &pod.name, "-o", "json"], flags].concat();
            results(&mut bare_plugin(node, folder.path(), &args)?)
        };
        let (code, found) = forecast(&[])?;
        assert!(code == 2 && found[0]["reason"].to_string().contains("no agent"), "{found:#?}");
        let (code, found) = forecast(&["--image", "termtrace"])?;
        let hazard = format!("{} forced stop-signal-unhandled", pod.name);
        assert_eq!((code, foretold(&found), one_off_pods(node)?), (1, vec![hazard], String::new()));
        pod.delete()?;
        assert_eq!(crate::verdict(&pod.teardown()?), "forced stop-signal-unhandled by api-delete");
        Ok(())
    }

    /// Busy loops have requested nearly all of the node's CPU, so the agent gets only its share.
    #[test]
    fn the_chart_keeps_the_agent_alive_and_tracing_on_a_saturated_node() -> Result<()> {
        let (node, _turn) = alone()?;
        install(
            node,
            &format!("--set=watch.enabled=false,agent.output=json,agent.stuckAfter={STUCK_AFTER}"),
        )?;
        wait_for_the_agent(node)?;
        let victim = node.run("victim", spec(json!({}), json!({})))?;
        let cpus: u32 = node.sh("nproc")?.parse()?;
        let script =
            "trap 'exit 0' TERM; for n in 1 2 3 4 5 6; do while :; do :; done & done; wait";
        let requests = json!({"cpu": format!("{}m", 1000 * cpus - 200)});
        let loops = json!({"command": ["sh", "-c", script], "resources": {"requests": requests}});
        let loops = node.run("loops", spec(loops, json!({})))?;

        let earlier = in_its_namespace(
            node,
            "get events --field-selector=reason=Unhealthy -o jsonpath={..count}",
        )?;
        victim.delete()?;
        // Four periods of the liveness probe, and twelve of the readiness probe.
        std::thread::sleep(std::time::Duration::from_secs(120));
        let log = in_its_namespace(node, "logs daemonset/termtrace");
        let failures = in_its_namespace(
            node,
            "get events --field-selector=reason=Unhealthy -o jsonpath={..count}",
        );
        let restarts = in_its_namespace(node, "get pods -o jsonpath={..restartCount}");
        loops.delete()?;
        loops.teardown()?;
        uninstall(node)?;

        let log = log?;
        assert_eq!((failures?, restarts?), (earlier, "0".into()), "{log}");
        let is_it =
            |line: &str| line.contains(r#""type":"teardown""#) && line.contains(&victim.uid);
        assert!(log.lines().any(is_it) && !log.contains("was held up"), "{log}");
        Ok(())
    }

    #[test]
    fn a_node_whose_kubelet_is_the_fault_is_said_to_be() -> Result<()> {
        let (node, _turn) = alone()?;
        let (pod, folder) = (
            node.run("unheard", spec(json!({}), json!({"terminationGracePeriodSeconds": 5})))?,
            tempfile::tempdir()?,
        );
        node.sh("systemctl kill --signal=STOP --kill-whom=main kubelet")?;
        let while_stopped = (|| {
            pod.delete()?;
            assert_finding(&pod.stuck()?, "pickup", "daemon-stalled", &["kill -CONT"]);
            std::thread::sleep(std::time::Duration::from_secs(6));
            results(&mut plugin(
                node,
                folder.path(),
                &["why", &pod.name, "--pod-timeout", "5s", "-o", "json"],
            )?)
        })();
        let left = one_off_pods(node);
        node.sh("systemctl kill --signal=CONT --kill-whom=main kubelet")?;
        let command = format!("termtrace why default/{}", pod.name);
        assert_finding(
            &while_stopped?.1[0],
            "api-delete",
            "daemon-stalled",
            &["kubelet or runtime does not respond", &command],
        );
        assert_eq!(left?, "");
        pod.teardown().map(drop)
    }
}
