//! Runs pods, and makes single CRI calls on them.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{ContainerSpec, ExecSyncResponse, Lab, PodSpec, VolumeKind};
use super::{PATIENCE, new_uuid, requests, wait_for};
use crate::tools::run;

#[derive(Clone, Debug)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub sandbox_id: String,
    /// Under CRI-O a sandbox has no process and no shim, and both are `u32::MAX`.
    pub sandbox_pid: u32,
    pub shim_pid: u32,
    /// None on the host's network.
    pub netns: Option<PathBuf>,
    /// On cgroup v1, the folder in the freezer hierarchy.
    pub cgroup: PathBuf,
    pub log_dir: PathBuf,
    /// In the order of the spec, as are the containers.
    pub volumes: Vec<PathBuf>,
    pub containers: Vec<Container>,
    pub(super) spec: PodSpec,
    pub(super) attempt: u32,
    pub(super) cgroup_parent: String,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub id: String,
    pub name: String,
    /// Until the container starts, `u32::MAX`, which `kill` cannot mistake for a group.
    pub pid: u32,
    pub cgroup: PathBuf,
    pub bundle: PathBuf,
    pub log: PathBuf,
    prints_ready: bool,
}

const NO_PID: u32 = u32::MAX;

impl Lab {
    /// Makes the volumes and the sandbox, and starts each container in turn.
    pub fn run_pod(&self, spec: &PodSpec) -> Result<Pod> {
        let uid = spec.uid.clone().map_or_else(new_uuid, Ok)?;
        let levels = [&self.node.cgroups.root, &self.cgroup_prefix, &spec.cgroup(&uid)];
        let levels = levels.map(|level| level.trim_matches('/'));
        let cgroup_parent: String = levels
            .iter()
            .filter(|level| !level.is_empty())
            .map(|level| format!("/{level}"))
            .collect();
        self.run_sandbox(Pod {
            namespace: spec.namespace.clone(),
            name: spec.name.clone(),
            sandbox_id: String::new(),
            sandbox_pid: NO_PID,
            shim_pid: NO_PID,
            netns: None,
            cgroup: self.node.cgroups.dirs(&cgroup_parent).swap_remove(0),
            log_dir: format!("/var/log/pods/{}_{}_{uid}", spec.namespace, spec.name).into(),
            volumes: self.make_volumes(spec, &uid)?,
            containers: Vec::new(),
            spec: spec.clone(),
            attempt: 0,
            cgroup_parent,
            uid,
        })
    }

    /// Runs the pod again in a new sandbox, with the same UID and volumes. Stop the old one first.
    pub fn recreate_sandbox(&self, pod: &Pod) -> Result<Pod> {
        self.run_sandbox(Pod { attempt: pod.attempt + 1, containers: Vec::new(), ..pod.clone() })
    }

    /// Creates a container; a name that was used before makes it a restart.
    /// Push it onto `pod.containers` for `delete_pod` to stop it gracefully.
    pub fn create_container(&self, pod: &Pod, spec: &ContainerSpec) -> Result<Container> {
        let logs = pod.log_dir.join(&spec.name);
        fs::create_dir_all(self.path(&logs))?;
        // kubelet, too, recovers the restart count from the logs.
        let attempt = fs::read_dir(self.path(&logs))?.count().try_into()?;
        let log = logs.join(format!("{attempt}.log"));
        File::create(self.path(&log))?;
        let id =
            self.cri.create("CreateContainer", requests::create_container(pod, spec, attempt))?;
        Ok(Container {
            name: spec.name.clone(),
            pid: NO_PID,
            cgroup: pod.cgroup.join(if self.has_crio() {
                format!("crio-{id}")
            } else {
                id.clone()
            }),
            bundle: self.bundle_of(&id),
            log,
            prints_ready: spec.argv.first().is_some_and(|name| name.ends_with("lab-helper")),
            id,
        })
    }

    /// Starts the container and sets its pid. Waits for lab-helper to have set up its signals.
    pub fn start_container(&self, container: &mut Container) -> Result<()> {
        self.cri.act("StartContainer", &container.id)?;
        container.pid = self.first_pid(&container.id)?;
        if container.prints_ready {
            wait_for("lab-helper to be ready", PATIENCE, || {
                let log = self.node.read(&container.log)?;
                ensure!(log.contains(" stdout F ready\n"), "its log holds {log:?}");
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn stop_container(&self, id: &str, grace: u32) -> Result<()> {
        self.cri.stop_container(id, grace)
    }

    pub fn remove_container(&self, id: &str) -> Result<()> {
        self.cri.act("RemoveContainer", id)
    }

    pub fn stop_sandbox(&self, id: &str) -> Result<()> {
        self.cri.act("StopPodSandbox", id)
    }

    pub fn remove_sandbox(&self, id: &str) -> Result<()> {
        self.cri.act("RemovePodSandbox", id)
    }

    pub fn attach(&self, id: &str) -> Result<String> {
        self.cri.attach(id)
    }

    /// Runs `argv` in the container as an exec probe does. It is an error to take `timeout` seconds.
    pub fn exec_sync(&self, id: &str, argv: &[&str], timeout: u32) -> Result<ExecSyncResponse> {
        self.cri.exec_sync(id, argv, timeout)
    }

    fn make_volumes(&self, spec: &PodSpec, uid: &str) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for volume in &spec.volumes {
            let path = format!(
                "/var/lib/kubelet/pods/{uid}/volumes/{}/{}",
                volume.plugin_dir, volume.name
            );
            fs::create_dir_all(self.path(&path))?;
            match volume.kind {
                VolumeKind::Tmpfs => {
                    drop(run(self.command("mount").args(["-t", "tmpfs", "tmpfs", &path]))?)
                }
                VolumeKind::Disk => self.mount_disk(&path)?,
                VolumeKind::Dir => {}
            }
            paths.push(path.into());
        }
        Ok(paths)
    }

    fn run_sandbox(&self, mut pod: Pod) -> Result<Pod> {
        fs::create_dir_all(self.path(&pod.log_dir))?;
        // The kubelet makes the pod's cgroup. A runtime that ignores slice names puts nothing in it.
        if pod.cgroup_parent.ends_with(".slice") {
            fs::create_dir_all(self.path(&pod.cgroup))?;
        }
        pod.sandbox_id = self.cri.create("RunPodSandbox", requests::run_sandbox(&pod))?;
        if !self.has_crio() {
            pod.sandbox_pid = self.first_pid(&pod.sandbox_id)?;
            pod.shim_pid = self.parent_of(pod.sandbox_pid)?;
        }
        pod.netns = self.netns_of(&pod.sandbox_id)?;
        for spec in &pod.spec.containers {
            let mut container = self.create_container(&pod, spec)?;
            self.start_container(&mut container)?;
            pod.containers.push(container);
        }
        Ok(pod)
    }

    /// The runtime wrapper records this when it starts a container.
    fn first_pid(&self, id: &str) -> Result<u32> {
        Ok(self.node.read(format!("/run/lab/pids/{id}"))?.trim().parse()?)
    }

    /// Of a container's first process, that is its shim or its conmon.
    pub fn parent_of(&self, pid: u32) -> Result<u32> {
        let status = self.node.read(format!("/proc/{pid}/status"))?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
        Ok(parent.context("no PPid in a process's status")?.trim().parse()?)
    }

    fn netns_of(&self, sandbox_id: &str) -> Result<Option<PathBuf>> {
        let config = self.node.read(self.bundle_of(sandbox_id).join("config.json"))?;
        let config: Value = serde_json::from_str(&config)?;
        let mut namespaces = config["linux"]["namespaces"].as_array().into_iter().flatten();
        let network = namespaces.find(|namespace| namespace["type"] == "network");
        Ok(network.and_then(|namespace| namespace["path"].as_str()).map(PathBuf::from))
    }
}
