//! A sandbox's network namespace, and its CNI plugins run as libcni runs them.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::bundle::Sandbox;
use crate::lab::new_uuid;
use crate::tools::run;

const NETWORK: &str = "/run/lab/cni/net.d/lab.conflist";
const PLUGINS: &str = "/run/lab/cni/bin";
const RESULTS: &str = "/var/lib/cni/results";

pub fn pin_namespace() -> Result<String> {
    let path = format!("/var/run/netns/{}", new_uuid()?);
    fs::create_dir_all("/var/run/netns")?;
    File::create(&path)?;
    run(Command::new("unshare").args([&format!("--net={path}"), "true"]))?;
    Ok(path)
}

pub fn unpin_namespace(path: &str) -> Result<()> {
    nix::mount::umount2(path, nix::mount::MntFlags::MNT_DETACH)?;
    Ok(fs::remove_file(path)?)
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

/// Does nothing once it has succeeded. A failure keeps everything for the kubelet's retry, as
/// CRI-O 1.33 does; 1.34 gives the network up after one failure.
pub fn delete(sandbox: &Sandbox, netns: &str) -> Result<()> {
    let Ok(record) = fs::read(record_of(sandbox)) else { return Ok(()) };
    let record: Value = serde_json::from_slice(&record)?;
    for plugin in plugins()?.into_iter().rev() {
        invoke("DEL", plugin, &record["result"], sandbox, netns)?;
    }
    Ok(fs::remove_file(record_of(sandbox))?)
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
    let output = child.wait_with_output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "plugin {name} failed {command}: {text}");
    Ok(output.stdout)
}
