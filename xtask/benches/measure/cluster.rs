//! `why -A` and `watch` on a real API server with 20,000 objects, of which 200 are held.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::json;
use xtask::lab::api_server::User;
use xtask::lab::{Lab, wait_for};
use xtask::objects::{custom, namespace, object, pod, policy};
use xtask::tools::kubernetes;
use xtask::tracer::{binary, patience};
use xtask::watcher::Watcher;

use crate::collector::{Collector, attribute};
use crate::usage::{cpu_seconds, mebibytes};
use crate::{median, side_by_side};

const NAMESPACES: usize = 50;
/// In each namespace, of each of the four kinds.
const EACH: usize = 100;
const ALL: usize = NAMESPACES * EACH * 4;
const HELD_IN_EACH: usize = 4;
const HELD: usize = NAMESPACES * HELD_IN_EACH;
const ROUNDS: usize = 5;
const STUCK_AFTER: Duration = Duration::from_secs(2);
const PLUGIN: &str = "/run/lab/kubectl-termtrace";
const LISTED: &str = "pods,configmaps,persistentvolumeclaims,virtualmachines";

pub fn run() -> Result<()> {
    let lab = Lab::start()?;
    lab.start_audited_api_server()?;
    lab.kubectl("create clusterrolebinding guest --clusterrole=cluster-admin --user=guest")?;
    std::os::unix::fs::symlink(binary()?, lab.path(PLUGIN))?;
    fill(&lab)?;
    why(&lab)?;
    watch(&lab)
}

fn fill(lab: &Lab) -> Result<()> {
    lab.define("v1", "VirtualMachine")?;
    lab.create_objects(&policy("keep", "virtualmachines"))?;
    eprintln!("creating {ALL} objects");
    side_by_side(NAMESPACES, |number| {
        let (own, mut objects) = (format!("team-{number}"), Vec::new());
        objects.push(namespace(&own));
        for at in 0..EACH {
            let name = format!("{own}/item-{at}");
            let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
            objects.extend([
                pod(&name, ""),
                object("v1", "ConfigMap", &name, json!({"data": {"key": "value"}})),
                object("v1", "PersistentVolumeClaim", &name, json!({"spec": claim})),
                custom("v1", "VirtualMachine", &name),
            ]);
        }
        let path = format!("/run/lab/{own}.json");
        std::fs::write(
            lab.path(&path),
            json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        )?;
        // It also leaves the annotation with a copy of the object, as users' objects have.
        lab.kubectl(&format!("create --save-config --validate=false -f {path}"))?;
        lab.begin_deletion(&format!(
            "-n {own} virtualmachine/item-0 virtualmachine/item-1 pvc/item-2 pvc/item-3"
        ))
    })?;
    sleep(STUCK_AFTER + Duration::from_secs(10));
    Ok(())
}

fn as_guest(lab: &Lab, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = lab.command(program);
    command.env("KUBECONFIG", User::Guest.kubeconfig()).env("KUBECACHEDIR", "/run/lab/cache");
    command
}

fn requests_since(lab: &Lab, earlier: usize) -> Result<String> {
    let made = lab.guests_requests()?.split_off(earlier);
    let count = |wanted: &str| made.iter().filter(|request| request["verb"] == wanted).count();
    Ok(format!(
        "{}: {} lists, {} gets, {} dry runs",
        made.len(),
        count("list"),
        count("get"),
        count("patch")
    ))
}

struct Timed {
    title: &'static str,
    command: Command,
    /// How many it must print of the objects that were made for it.
    lines: usize,
    seconds: Vec<f64>,
    requests: String,
}

impl Timed {
    fn new(title: &'static str, command: Command, lines: usize) -> Self {
        Self { title, command, lines, seconds: Vec::new(), requests: String::new() }
    }

    fn once(&mut self, lab: &Lab) -> Result<()> {
        let (earlier, began) = (lab.guests_requests()?.len(), Instant::now());
        let output = self.command.stderr(Stdio::null()).output()?;
        self.seconds.push(began.elapsed().as_secs_f64());
        let text = String::from_utf8(output.stdout)?;
        let printed = text.lines().filter(|line| line.contains("item-")).count();
        ensure!(printed == self.lines, "{} printed {printed} lines", self.title);
        self.requests = requests_since(lab, earlier)?;
        Ok(())
    }
}

fn why(lab: &Lab) -> Result<()> {
    let mut why = as_guest(lab, PLUGIN);
    why.args(["why", "-A", "-o", "json", "--stuck-after", "1s"]);
    // For a table, the API server sends kubectl the metadata and a few cells. For `-o name`, all.
    let kubectl = kubernetes("kubectl")?;
    let (mut table, mut names) = (as_guest(lab, &kubectl), as_guest(lab, &kubectl));
    table.args(["get", "-A", "--no-headers", LISTED]);
    names.args(["get", "-A", "-o", "name", LISTED]);

    let mut runs = [
        Timed::new("`kubectl termtrace why -A`", why, HELD),
        Timed::new("`kubectl get -A`", table, ALL),
        Timed::new("`kubectl get -A -o name`", names, ALL),
    ];
    for _ in 0..ROUNDS {
        runs.iter_mut().try_for_each(|run| run.once(lab))?;
    }
    println!("\n| Command | Takes | `why -A` / this | Requests |\n|---|---|---|---|");
    let own = median(runs[0].seconds.clone());
    for Timed { title, seconds, requests, .. } in runs {
        let took = median(seconds);
        println!("| {title} | {took:.2} s | {:.2} | {requests} |", own / took);
    }
    Ok(())
}

fn watch(lab: &Lab) -> Result<()> {
    let collector = lab.in_its_network(|| Collector::start(None))?;
    let earlier = lab.guests_requests()?.len();
    let mut command = as_guest(lab, binary()?);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    let stuck_after = format!("--stuck-after={}", STUCK_AFTER.as_secs());
    let watcher =
        Watcher::start(lab, command, &["--kind=virtualmachines,configmaps", &stuck_after])?;
    let pid = xtask::lab::host_pid(&watcher.child)?;
    wait_for("the gauge", patience(), || {
        ensure!(watcher.metric(&["objects_held{"])? == HELD as f64, "{}", watcher.log());
        Ok(())
    })?;
    println!("\n| The watcher | |\n|---|---|");
    println!("| Requests until it counts all {HELD} | {} |", requests_since(lab, earlier)?);

    let (before, window) = (cpu_seconds(pid)?, Duration::from_secs(120));
    sleep(window);
    println!(
        "| CPU in the next 2 minutes | {:.1} millicores |",
        (cpu_seconds(pid)? - before) / window.as_secs_f64() * 1000.0
    );
    held_namespace(lab, &watcher, &collector)?;
    println!(
        "| Resident memory, and its peak | {:.1} MiB, {:.1} MiB |",
        mebibytes(pid, "VmRSS:")?,
        mebibytes(pid, "VmHWM:")?
    );
    Ok(())
}

/// How long after its deadline each sign of a namespace that a policy holds is there.
fn held_namespace(lab: &Lab, watcher: &Watcher, collector: &Collector) -> Result<()> {
    lab.start_controllers("namespace")?;
    lab.create_objects(&[namespace("vms"), custom("v1", "VirtualMachine", "vms/db")])?;
    let deadline = SystemTime::now() + STUCK_AFTER;
    lab.begin_deletion("namespace vms")?;
    let is_of_it =
        |span: &Span| attribute(&span.attributes, "termtrace.object.kind") == Some("Namespace");
    let signs: [(&str, &dyn Fn() -> Result<bool>); 3] = [
        ("in the gauge", &|| Ok(watcher.metric(&["objects_held{", r#"kind="Namespace""#])? == 1.0)),
        ("a span", &|| Ok(collector.received().spans.iter().any(is_of_it))),
        ("an Event", &|| {
            Ok(lab
                .kubectl("get events --field-selector=involvedObject.kind=Namespace")?
                .contains("keep"))
        }),
    ];
    for (sign, is_there) in signs {
        wait_for(sign, patience(), || is_there()?.then_some(()).context("not yet"))?;
        println!(
            "| From a held namespace's deadline until it is {sign} | {:.1?} |",
            deadline.elapsed().unwrap_or_default()
        );
    }
    Ok(())
}
