//! A sandbox's network namespace, and its CNI plugins run as libcni runs them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::bundle::Sandbox;
use crate::lab::new_uuid;
use crate::tools::run;

const NETWORK: &str = "/run/lab/cni/net.d/lab.conflist";
const PLUGINS: &str = "/run/lab/cni/bin";
const RESULTS: &str = "/var/lib/cni/results";

/// A minute is half of the kubelet's deadline.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(60);
const NAMESPACES: [&str; 3] = ["uts", "ipc", "net"];

/// All get the same name. Gives the path of the network's.
pub fn pin_namespaces() -> Result<String> {
    let name = new_uuid()?;
    for kind in NAMESPACES {
        fs::create_dir_all(format!("/var/run/{kind}ns"))?;
        let path = format!("/var/run/{kind}ns/{name}");
        File::create(&path)?;
        run(Command::new("unshare").args([&format!("--{kind}={path}"), "true"]))?;
    }
    Ok(format!("/var/run/netns/{name}"))
}

pub fn unpin_namespaces(netns: &str) -> Result<()> {
    for path in NAMESPACES.map(|kind| netns.replace("/netns/", &format!("/{kind}ns/"))) {
        nix::mount::umount2(path.as_str(), nix::mount::MntFlags::MNT_DETACH)?;
        fs::remove_file(path)?;
    }
    Ok(())
}

pub fn add(sandbox: &Sandbox, netns: &str) -> Result<()> {
    let mut result = Value::Null;
    for plugin in plugins()? {
        result = serde_json::from_slice(&invoke("ADD", plugin, &result, sandbox, netns)?)?;
    }
    let record = json!({
        "kind": "cniCacheV1",
        "containerId": sandbox.id,
        "netns": netns,
        "cniArgs": arguments(sandbox),
        "result": result,
    });
    fs::create_dir_all(RESULTS)?;
    Ok(fs::write(record_of(sandbox), record.to_string())?)
}

/// The record goes whether or not DEL succeeds.
pub fn delete(sandbox: &Sandbox, netns: &str) -> Result<()> {
    let record: Value = serde_json::from_slice(&fs::read(record_of(sandbox))?)?;
    let run = |plugin| invoke("DEL", plugin, &record["result"], sandbox, netns).map(drop);
    let result = plugins()?.into_iter().rev().try_for_each(run);
    fs::remove_file(record_of(sandbox))?;
    result
}

fn record_of(sandbox: &Sandbox) -> String {
    format!("{RESULTS}/lab-{}-eth0", sandbox.id)
}

/// Each with the network's name and version.
fn plugins() -> Result<Vec<Value>> {
    let network: Value = serde_json::from_slice(&fs::read(NETWORK)?)?;
    let mut plugins = network["plugins"].as_array().context("no plugins")?.clone();
    for plugin in &mut plugins {
        for key in ["name", "cniVersion"] {
            plugin[key] = network[key].clone();
        }
    }
    Ok(plugins)
}

fn arguments(sandbox: &Sandbox) -> [(&str, &str); 5] {
    [
        ("IgnoreUnknown", "1"),
        ("K8S_POD_NAMESPACE", &sandbox.metadata.namespace),
        ("K8S_POD_NAME", &sandbox.metadata.name),
        ("K8S_POD_INFRA_CONTAINER_ID", &sandbox.id),
        ("K8S_POD_UID", &sandbox.metadata.uid),
    ]
}

fn invoke(
    command: &str,
    mut plugin: Value,
    previous: &Value,
    sandbox: &Sandbox,
    netns: &str,
) -> Result<Vec<u8>> {
    if !previous.is_null() {
        plugin["prevResult"] = previous.clone();
    }
    plugin.sort_all_objects();
    let name = plugin["type"].as_str().context("a plugin has no type")?;
    let mut child = Command::new(format!("{PLUGINS}/{name}"))
        .envs([("CNI_COMMAND", command), ("CNI_CONTAINERID", &sandbox.id), ("CNI_NETNS", netns)])
        .envs([("CNI_IFNAME", "eth0"), ("CNI_PATH", PLUGINS)])
        .env("CNI_ARGS", arguments(sandbox).map(|(key, value)| format!("{key}={value}")).join(";"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    child.stdin.take().context("no stdin")?.write_all(plugin.to_string().as_bytes())?;
    // As in Go, the deadline ends the plugin alone, and its output is read to the end all the same.
    let stdout = child.stdout.take().context("no stdout")?;
    let (reader, began) = (thread::spawn(|| io::read_to_string(stdout)), Instant::now());
    while child.try_wait()?.is_none() && began.elapsed() < PLUGIN_TIMEOUT {
        thread::sleep(Duration::from_millis(2));
    }
    child.kill()?;
    let (status, text) = (child.wait()?, reader.join().ok().context("the reader panicked")??);
    ensure!(status.success(), "plugin {name} failed {command}: {text}");
    Ok(text.into())
}
