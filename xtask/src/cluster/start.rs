//! Takes a guest from power-on to a node that runs pods.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Cluster, NODE_NAME, Options, RUNTIME_CLASSES, machine};

/// For each step. It allows for a machine that is busy with other work.
const PATIENCE: Duration = Duration::from_secs(400);

impl Cluster {
    pub(super) fn bring_up(&self, options: Options) -> Result<()> {
        self.wait_for("the guest's shell", || self.connect())?;
        self.configure_runtime(options)?;
        self.wait_for("the API server", || self.get(&["--raw=/readyz"]).map(drop))?;
        // Started any earlier, they would fail and then back off.
        self.sh("systemctl start kubelet kube-controller-manager kube-scheduler")?;
        self.apply(&runtime_classes())?;
        self.wait_for_node()?;
        self.wait_for("the default service account", || {
            self.get(&["serviceaccount/default", "configmap/kube-root-ca.crt"]).map(drop)
        })
    }

    /// Restarts containerd and kubelet with `options`, if they differ. There must be no pods.
    pub fn reconfigure(&self, options: Options) -> Result<()> {
        if self.sh("cat /etc/lab/options")? == options.variables() {
            return Ok(());
        }
        let pods = self.get(&["pods", "--all-namespaces", "--output=name"])?;
        ensure!(pods.is_empty(), "cannot switch to {options:?} while there are pods:\n{pods}");
        // The last pod's sandbox outlives its object, and would be orphaned.
        self.wait_for("the last containers to go", || {
            self.sh(r#"tasks=$(ctr tasks list --quiet); [ -z "$tasks" ]"#).map(drop)
        })?;
        self.configure_runtime(options)?;
        // Else the old kubelet's Ready would be taken for the new one's.
        self.kubectl(&["delete", "node", NODE_NAME])?;
        self.sh("systemctl start kubelet")?;
        self.wait_for_node()
    }

    /// Opens the connection that later commands share, as a handshake is slow under emulation.
    fn connect(&self) -> Result<()> {
        let mut master = self.ssh(&["-M", "-N", "-f"]);
        let log = self.dir.join("ssh.log");
        master.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(&log)?);
        ensure!(master.status()?.success(), "{}", fs::read_to_string(log)?);
        Ok(())
    }

    fn configure_runtime(&self, options: Options) -> Result<()> {
        self.sh(&format!("/etc/lab/configure '{}'", options.variables())).map(drop)
    }

    fn wait_for_node(&self) -> Result<()> {
        let ready = r#"--output=jsonpath={.status.conditions[?(@.type=="Ready")]}"#;
        self.wait_for("the node", || {
            let condition = self.get(&["node", NODE_NAME, ready])?;
            ensure!(condition.contains(r#""status":"True""#), "{condition}");
            Ok(())
        })
    }

    fn get(&self, args: &[&str]) -> Result<String> {
        self.kubectl(&[&["get", "--request-timeout=20s"], args].concat())
    }

    /// Asks seldom, since each attempt takes processor time from the guest.
    fn wait_for(&self, what: &str, attempt: impl Fn() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        while let Err(error) = attempt() {
            ensure!(machine::is_running(&self.dir), "the guest ended while waiting for {what}");
            ensure!(start.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}: {error:#}");
            thread::sleep(Duration::from_secs(1));
        }
        eprintln!("waited {} s for {what}", start.elapsed().as_secs());
        Ok(())
    }

    /// What may explain a failed boot.
    pub(super) fn last_words(&self) -> String {
        let console = self.machine.as_ref().map(machine::Machine::console).unwrap_or_default();
        let journal = self.sh("journalctl --lines=40 --no-pager").unwrap_or_default();
        format!("{console}\n{journal}\nthe cluster did not start")
    }
}

fn runtime_classes() -> String {
    let items = RUNTIME_CLASSES.map(|name| {
        json!({
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": name},
            "handler": if name == "gvisor" { "runsc" } else { name },
        })
    });
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}
