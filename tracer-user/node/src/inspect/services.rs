//! Which services run the node's daemons, so that a remedy can name the real ones.

use super::procfs;
use super::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::node::{Service, Services};

/// These distributions run the kubelet and containerd under one unit of their own.
const ALL_IN_ONE: [&str; 7] =
    ["k3s", "k3s-agent", "rke2-server", "rke2-agent", "k0sworker", "k0scontroller", "microshift"];
const RUNTIMES: [&str; 3] = ["crio", "containerd", "snap.microk8s.daemon-containerd"];
const KUBELETS: [&str; 2] = ["kubelet", "snap.microk8s.daemon-kubelite"];

/// `runtime` is the daemon or, if that is down, a shim, which stays in the daemon's unit.
pub fn find(root: Root, runtime: Option<Pid>, kubelet: Option<Pid>) -> Services {
    let release = root.text("/etc/os-release").unwrap_or_default();
    if release.lines().any(|line| line == "ID=talos") {
        let service = |name: &str| Some(Service::Talos { node: super::name(), name: name.into() });
        return Services { runtime: service("cri"), kubelet: service("kubelet") };
    }
    if !root.exists("/run/systemd/system") {
        return Services::default();
    }
    let unit = |pid: Option<Pid>, usual: &[&str]| {
        pid.and_then(unit_of).or_else(|| installed(root, usual)).map(Service::Systemd)
    };
    Services { runtime: unit(runtime, &RUNTIMES), kubelet: unit(kubelet, &KUBELETS) }
}

fn unit_of(pid: Pid) -> Option<String> {
    let paths = procfs::cgroups(pid);
    let mut components = paths.iter().flat_map(|path| path.rsplit('/'));
    components.find_map(|component| component.strip_suffix(".service")).map(str::to_owned)
}

/// For a daemon that does not run. Where several units could be it, none is named.
fn installed(root: Root, usual: &[&str]) -> Option<String> {
    let is_in = |folder: &str, unit: &str| root.exists(&format!("{folder}/{unit}.service"));
    let units = || ALL_IN_ONE.iter().chain(usual);
    let mut found: Vec<&&str> =
        units().filter(|unit| is_in("/etc/systemd/system/multi-user.target.wants", unit)).collect();
    if found.is_empty() {
        let folders = ["/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
        found = units().filter(|unit| folders.iter().any(|folder| is_in(folder, unit))).collect();
    }
    match found[..] {
        [only] => Some((*only).to_owned()),
        _ => None,
    }
}
