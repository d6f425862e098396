//! The shared cluster, the agent on its node, and the pods that the tests make.

use std::ops::Deref;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use xtask::cluster::{Cluster, Driver, IMAGE, Options, Paths};
use xtask::feed::Feed;
use xtask::keep;
use xtask::lab::wait_for;
use xtask::tools::sibling;
use xtask::tracer::{binary, hazards, json_lines};

/// As on the node where the KubeVirt launcher hung.
pub const K0S: Options = Options { driver: Driver::Cgroupfs, paths: Paths::K0s };
/// Well above what a healthy step takes under emulation, with several pods at once.
pub const STUCK_AFTER: &str = "25s";
const STARVED: &str = "node-starved";
/// Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(300);
/// In place of the agent's state folder, so that `why` has only the present state.
pub const NO_HISTORY: &str = "--state-dir /nonexistent";

pub struct Node {
    cluster: Cluster,
    pub agent: Feed,
}

impl Deref for Node {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// The guest ends with this process.
static NODE: LazyLock<Result<Node>> = LazyLock::new(Node::start);
static RECORDINGS: AtomicU32 = AtomicU32::new(0);
static TURNS: RwLock<()> = RwLock::new(());

fn started() -> Result<&'static Node> {
    NODE.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// For a test that touches only its own pods.
pub fn shared() -> Result<(&'static Node, RwLockReadGuard<'static, ()>)> {
    Ok((started()?, TURNS.read().unwrap_or_else(PoisonError::into_inner)))
}

/// For a test that stops or restarts a daemon.
pub fn alone() -> Result<(&'static Node, RwLockWriteGuard<'static, ()>)> {
    Ok((started()?, TURNS.write().unwrap_or_else(PoisonError::into_inner)))
}

/// A name that an earlier run on the same guest has not used.
pub fn unique(name: &str) -> String {
    format!("{name}-{}", std::process::id())
}

/// Runs in the guest until `feed` is dropped or this process ends, which closes its input.
pub fn feed(cluster: &Cluster, args: &str) -> Result<Feed> {
    let script = format!(
        "termtrace {args} -o json --stuck-after {STUCK_AFTER} & echo \"pid $!\" >&2; read -r || true; kill $!; wait"
    );
    Feed::start(cluster.command(&script).stdin(Stdio::piped()), PATIENCE)
}

/// A command's exit code and its JSON objects.
pub fn results(command: &mut Command) -> Result<(i32, Vec<Value>)> {
    let output = command.stdin(Stdio::null()).output()?;
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    Ok((output.status.code().context("it was killed")?, json_lines(&output.stdout)?))
}

/// Each hazard as `POD EXPECT CAUSE`.
pub fn foretold(lines: &[Value]) -> Vec<String> {
    let words = |line: &Value| {
        [&line["pod"]["name"], &line["expect"], &line["cause"]]
            .map(|it| it.as_str().unwrap())
            .join(" ")
    };
    hazards(lines).into_iter().map(words).collect()
}

/// A pod's spec with one container, `app`. Fields of `app` and of `spec` override the defaults.
pub fn spec(app: Value, spec: Value) -> Value {
    merged(json!({"containers": [container("app", app)]}), spec)
}

pub fn container(name: &str, fields: Value) -> Value {
    merged(json!({"name": name, "image": IMAGE, "imagePullPolicy": "Never"}), fields)
}

fn merged(mut base: Value, fields: Value) -> Value {
    for (key, value) in fields.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}

pub struct Pod<'a> {
    node: &'a Node,
    pub name: String,
    pub uid: String,
}

impl Node {
    fn start() -> Result<Self> {
        let cluster = Cluster::from_env_or_boot(K0S)?;
        cluster.copy_in(binary()?, "/usr/local/bin/termtrace")?;
        cluster.copy_in(sibling("lab-helper")?, "/opt/lab/lab-helper")?;
        cluster.sh(r#"printf '#!/bin/sh\nfor id; do [ ! -f "/run/sabotage/${id##*/}" ] || . "/run/sabotage/${id##*/}"; done\nexec runc "$@"\n' > /usr/local/bin/lab-runtime; mkdir -p /run/sabotage"#)?;
        let agent =
            feed(&cluster, "agent --listen 127.0.0.1:0 --no-events --state-dir /run/agent")?;
        Ok(Self { cluster, agent })
    }

    pub fn until(&self, condition: &str) -> Result<String> {
        self.patiently(condition, || self.sh(condition))
    }

    /// Asks seldom, as each try costs the guest a good deal.
    pub fn patiently<T>(&self, what: &str, attempt: impl Fn() -> Result<T>) -> Result<T> {
        wait_for(what, PATIENCE, || {
            attempt().inspect_err(|_| std::thread::sleep(Duration::from_secs(2)))
        })
    }

    /// Makes a pod in `default`, and does not wait for it.
    pub fn create(&self, name: &str, metadata: Value, spec: Value) -> Result<Pod<'_>> {
        let name = unique(name);
        let metadata = merged(json!({"name": name}), metadata);
        self.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
                .to_string(),
        )?;
        self.pod(&name)
    }

    pub fn run(&self, name: &str, spec: Value) -> Result<Pod<'_>> {
        self.create(name, json!({}), spec)?.ready()
    }

    pub fn pod(&self, name: &str) -> Result<Pod<'_>> {
        let uid = self.patiently(name, || {
            self.kubectl(&["get", "pod", name, "--output=jsonpath={.metadata.uid}"])
        })?;
        Ok(Pod { node: self, name: name.into(), uid })
    }

    /// `termtrace why` on the node.
    pub fn why(&self, args: &str) -> Result<(i32, Vec<Value>)> {
        let is_kept = keep::folder().is_some() && !args.contains("--record");
        let recording = format!("/run/why-{}", RECORDINGS.fetch_add(1, Ordering::Relaxed));
        let record = if is_kept { format!("--record {recording}") } else { String::new() };
        let (code, found) = results(&mut self.command(&format!(
            "termtrace why -o json --stuck-after {STUCK_AFTER} --request-timeout 60s {record} {args}"
        )))?;
        if is_kept && code == 1 {
            keep::recording("why", || Ok(self.sh(&format!("cat {recording}"))?.into()));
        }
        Ok((code, found))
    }

    /// The one finding of a `why` that has only the present state. While the other tests starve the
    /// guest, that rightly comes before a cause that is only likely, so the question is put again.
    pub fn why_stuck(&self, args: &str) -> Result<Value> {
        let (code, mut found) = self.patiently("the guest not to be starved", || {
            let answer = self.why(&format!("{NO_HISTORY} {args}"));
            let is_starved = |line: &Value| line["cause"] == STARVED;
            anyhow::ensure!(!answer.as_ref().is_ok_and(|(_, found)| found.iter().any(is_starved)));
            Ok(answer)
        })??;
        anyhow::ensure!(code == 1 && found.len() == 1, "why {args} exited with {code}: {found:#?}");
        Ok(found.remove(0))
    }

    /// The hazards that `termtrace forecast` finds on the node, each as `POD EXPECT CAUSE`, with its lines.
    pub fn forecast(&self, args: &str) -> Result<(Vec<String>, Vec<Value>)> {
        let recording = format!("/run/forecast-{}", RECORDINGS.fetch_add(1, Ordering::Relaxed));
        let (code, found) = results(&mut self.command(&format!(
            "termtrace forecast -o json --request-timeout 60s --record {recording} {NO_HISTORY} {args}"
        )))?;
        let told = foretold(&found);
        anyhow::ensure!(code == i32::from(!told.is_empty()), "exit {code}: {found:#?}");
        if code == 1 {
            keep::recording("forecast", || Ok(self.sh(&format!("cat {recording}"))?.into()));
        }
        Ok((told, found))
    }

    /// `termtrace why` on the host, with a kubeconfig and no privileges.
    pub fn why_from_laptop(&self, args: &[&str]) -> Result<(i32, Vec<Value>)> {
        let mut why = Command::new(binary()?);
        if xtask::tools::is_root() {
            why = Command::new("setpriv");
            why.args(["--bounding-set", "-all", "--inh-caps", "-all"]).arg(binary()?);
        }
        why.args(["why", "-o", "json", "--stuck-after", "5s", "--request-timeout", "60s"])
            .args(args);
        results(why.env("KUBECONFIG", self.kubeconfig()))
    }
}

impl Pod<'_> {
    pub fn ready(self) -> Result<Self> {
        self.node.kubectl(&[
            "wait",
            "pod",
            &self.name,
            "--for=condition=Ready",
            "--timeout=300s",
        ])?;
        Ok(self)
    }

    /// Its only hazard must be this one, such as `stuck threaded-cgroup`. It gives that line.
    pub fn expect(&self, hazard: &str) -> Result<Value> {
        let (told, mut found) = self.node.forecast(&self.name)?;
        anyhow::ensure!(told == [format!("{} {hazard}", self.name)], "{found:#?}");
        Ok(found.remove(0))
    }

    pub fn expect_no_hazard(&self) -> Result<()> {
        let (told, found) = self.node.forecast(&self.name)?;
        anyhow::ensure!(told.is_empty(), "{found:#?}");
        Ok(())
    }

    pub fn delete(&self) -> Result<()> {
        self.node.kubectl(&["delete", "pod", &self.name, "--wait=false"]).map(drop)
    }

    /// On a busy guest, the evidence for a first finding may come too late for it. That finding then
    /// has no cause, or only the guest's own starvation.
    pub fn stuck(&self) -> Result<Value> {
        self.node.agent.wait(&format!("why {} is stuck", self.name), |object| {
            object["type"] == "stuck"
                && object["pod"]["uid"] == *self.uid
                && object["cause"] != "unknown"
                && object["cause"] != STARVED
        })
    }

    pub fn teardown(&self) -> Result<Value> {
        self.node.agent.about("teardown", &self.uid)
    }

    /// Its teardown, which must have raised no alarm.
    pub fn quiet_teardown(&self) -> Result<Value> {
        let teardown = self.teardown()?;
        let alarm = self
            .node
            .agent
            .objects()
            .into_iter()
            .find(|object| object["type"] == "stuck" && object["pod"]["uid"] == *self.uid);
        anyhow::ensure!(alarm.is_none(), "a false alarm: {:#}", alarm.unwrap_or_default());
        Ok(teardown)
    }

    pub fn container_id(&self) -> Result<String> {
        let id = "--output=jsonpath={.status.containerStatuses[0].containerID}";
        Ok(self.node.kubectl(&["get", "pod", &self.name, id])?.replace("containerd://", ""))
    }

    pub fn sandbox_id(&self) -> Result<String> {
        self.node.sh(&format!(r#"ctr containers list -q 'labels."io.kubernetes.pod.uid"=={},labels."io.cri-containerd.kind"==sandbox'"#, self.uid))
    }

    /// Does what KubeVirt's `isolateEmulatorThread` does, and gives the child cgroup's path.
    pub fn isolate_a_thread(&self) -> Result<String> {
        self.node.sh(&format!(
            r#"cgroup=$(find /sys/fs/cgroup/kubepods* -type d -name '*{}*'); child=$cgroup/housekeeping
            mkdir $child; echo threaded > $child/cgroup.type; head -1 $cgroup/cgroup.threads > $child/cgroup.threads; echo $child"#,
            self.container_id()?
        ))
    }
}

impl Drop for Pod<'_> {
    fn drop(&mut self) {
        // The agent writes within a second of a change. A recording's header names its pod.
        let newest = format!(
            "sleep 2; for file in $(ls -t /run/agent/*/*.gz); do
                if zcat $file | head -1 | grep -qF {}; then exec zcat $file; fi
            done",
            self.uid
        );
        keep::recording("agent", || Ok(self.node.sh(&newest)?.into()));
    }
}

/// A multi-threaded workload. The image has no libc, so the node's is lent to it.
pub fn launcher(runtime_class: Option<&str>) -> Value {
    let folders = ["/opt/lab", "/lib/x86_64-linux-gnu", "/lib64"].into_iter().enumerate();
    let mounts: Value = folders
        .clone()
        .map(|(at, path)| json!({"name": format!("v{at}"), "mountPath": path, "readOnly": true}))
        .collect();
    let volumes: Value = folders
        .map(|(at, path)| json!({"name": format!("v{at}"), "hostPath": {"path": path}}))
        .collect();
    let app = json!({"command": ["/opt/lab/lab-helper", "threads"], "volumeMounts": mounts});
    spec(app, json!({"runtimeClassName": runtime_class, "volumes": volumes}))
}
