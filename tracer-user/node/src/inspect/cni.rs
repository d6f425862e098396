//! What CNI leaves on the node: its cached results, and plugins that still run.

use std::time::SystemTime;

use base64::Engine;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::holders;
use super::procfs::{self, Status, Table};
use super::root::Root;
use termtrace_core::model::identity::{PodName, is_container_id};
use termtrace_core::model::observation::PluginCommand;
use termtrace_core::model::{Pid, names};

const RESULTS: &str = "/var/lib/cni/results";
/// Results leak when a node goes down, so an old node may have very many.
const MOST_RESULTS: usize = 4096;

/// A network that a sandbox was added to. The runtime removes the record when DEL has succeeded.
pub struct Attachment {
    pub sandbox: String,
    pub pod: PodName,
    pub netns: Option<String>,
    pub plugins: Vec<String>,
    pub added: Option<SystemTime>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    container_id: String,
    /// The network's configuration, in base64. It may hold credentials: only names are taken.
    config: String,
    netns: Option<String>,
    cni_args: Option<Vec<(String, String)>>,
    result: Outcome,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outcome {
    interfaces: Vec<Interface>,
}

#[derive(Deserialize)]
struct Interface {
    sandbox: Option<String>,
}

#[derive(Deserialize)]
struct Network {
    plugins: Vec<Plugin>,
}

#[derive(Deserialize)]
struct Plugin {
    r#type: String,
    ipam: Option<Addresses>,
}

#[derive(Deserialize)]
struct Addresses {
    r#type: Option<String>,
}

/// The names of the programs that a DEL runs under this configuration, which is a list or one plugin.
pub fn programs_for_del(root: Root, config: &str) -> Vec<String> {
    /// These run their `ipam` as a program. Others may have it built in.
    const DELEGATING: [&str; 7] =
        ["bridge", "ptp", "macvlan", "ipvlan", "vlan", "host-device", "calico"];
    let plugins = match serde_json::from_str::<Network>(config) {
        Ok(network) => network.plugins,
        Err(_) => Vec::from_iter(serde_json::from_str::<Plugin>(config)),
    };
    let mut programs = Vec::new();
    for Plugin { r#type: name, ipam } in plugins {
        let delegate = ipam.and_then(|ipam| ipam.r#type).filter(|_| DELEGATING.contains(&&*name));
        programs.extend([name].into_iter().chain(delegate));
    }
    // containerd adds this network of its own, unless it is told to set the interface up itself.
    if root.files_in(RESULTS).iter().any(|name| name.starts_with("cni-loopback-")) {
        programs.push("loopback".into());
    }
    programs
}

/// `wanted` picks by file name, which holds the sandbox's id.
pub fn attachments(root: Root, wanted: impl Fn(&str) -> bool) -> Vec<Attachment> {
    let files = root.files_in(RESULTS).into_iter().filter(|name| wanted(name)).take(MOST_RESULTS);
    files.filter_map(|name| attachment(root, &format!("{RESULTS}/{name}"))).collect()
}

/// The records that cannot be parsed, as a crash or a full disk leaves them, each with its sandbox.
pub fn damaged(root: Root, wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
    let mut damaged = Vec::new();
    for name in root.files_in(RESULTS).into_iter().filter(|name| wanted(name)).take(MOST_RESULTS) {
        let path = format!("{RESULTS}/{name}");
        let Some(sandbox) = name.split('-').find(|part| is_container_id(part)) else { continue };
        if root.text(&path).is_some_and(|text| serde_json::from_str::<IgnoredAny>(&text).is_err()) {
            damaged.push((sandbox.to_owned(), path));
        }
    }
    damaged
}

fn attachment(root: Root, path: &str) -> Option<Attachment> {
    let record: Record = serde_json::from_str(&root.text(path)?).ok()?;
    let config =
        base64::engine::general_purpose::STANDARD.decode(&record.config).unwrap_or_default();
    let plugins =
        serde_json::from_slice::<Network>(&config).map_or(Vec::new(), |network| network.plugins);
    let arguments =
        record.cni_args.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
    Some(Attachment {
        pod: names::pod_in_cni_arguments(arguments),
        sandbox: record.container_id,
        netns: record.netns.or(record
            .result
            .interfaces
            .into_iter()
            .find_map(|interface| interface.sandbox)),
        plugins: plugins.into_iter().map(|plugin| plugin.r#type).collect(),
        added: root.modified(path),
    })
}

/// The processes that hold open an output which the daemon reads, and whose parents do not.
pub fn output_holders(table: &Table, daemon: Pid) -> Vec<&Status> {
    let pipes = holders::pipes_read_by(daemon);
    let holds_one = |pid: Pid| {
        let mut outputs = ["fd/1", "fd/2"].into_iter().filter_map(|name| procfs::link(pid, name));
        outputs
            .any(|target| procfs::inode_in(&target, "pipe").is_some_and(|it| pipes.contains(&it)))
    };
    let living = table.all().filter(|status| status.has_memory && status.pid != daemon);
    living.filter(|status| holds_one(status.pid) && !holds_one(status.parent)).collect()
}

/// What a process is doing, and in which namespace, if it is a plugin or was started by one.
pub fn running(child: &Status) -> Option<(PluginCommand, String)> {
    let environment = procfs::risky_text(child.pid, "environ")?;
    let value = |name: &str| {
        environment.split('\0').find_map(|pair| pair.strip_prefix(name)).unwrap_or_default()
    };
    let command = names::plugin_command(
        value("CNI_COMMAND="),
        value("CNI_CONTAINERID="),
        value("CNI_ARGS="),
    )?;
    Some((command, value("CNI_NETNS=").into()))
}
