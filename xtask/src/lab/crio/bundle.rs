//! The `config.json` of a sandbox and of a container, with CRI-O's annotations.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::bundle_of;
use crate::lab::messages::{ContainerConfig, KeyValue, PodSandboxMetadata};

/// What a pod's containers take from its sandbox.
pub struct Sandbox {
    pub id: String,
    pub metadata: PodSandboxMetadata,
    pub labels: Vec<KeyValue>,
    pub log_directory: PathBuf,
    pub cgroup_parent: String,
    /// None on the host's network.
    pub netns: Option<String>,
}

impl Sandbox {
    /// Such as `k8s_app_web_default_UID_0`.
    pub fn full_name(&self, container: &str, attempt: u32) -> String {
        let PodSandboxMetadata { name, namespace, uid, .. } = &self.metadata;
        format!("k8s_{container}_{name}_{namespace}_{uid}_{attempt}")
    }

    pub fn cgroup(&self, name: &str) -> PathBuf {
        format!("/sys/fs/cgroup{}/{name}", self.cgroup_parent).into()
    }

    /// No runtime ever reads it: the sandbox has no process, and is marked as spoofed.
    pub fn write_own(&self) -> Result<()> {
        let mut config = self.config(&self.id, "sandbox", &self.labels);
        config["annotations"]["io.kubernetes.container.name"] = "POD".into();
        config["annotations"]["spoofed.crio.io"] = "true".into();
        write(&self.id, &config)
    }

    pub fn write_for(&self, id: &str, container: &ContainerConfig, rootfs: &str) -> Result<()> {
        let variables = container.envs.iter().map(|pair| format!("{}={}", pair.key, pair.value));
        let environment: Vec<String> = ["PATH=/bin".into()].into_iter().chain(variables).collect();
        let volumes = container.mounts.iter().map(|mount| {
            json!({
                "destination": mount.container_path,
                "type": "bind",
                "source": mount.host_path,
                "options": ["rbind", "rprivate"],
            })
        });
        let own = [("/proc", "proc"), ("/dev", "tmpfs")]
            .map(|(path, kind)| json!({"destination": path, "type": kind, "source": kind}));

        let mut config = self.config(id, "container", &container.labels);
        config["process"] = json!({
            "user": {"uid": 0, "gid": 0},
            "args": container.command,
            "env": environment,
            "cwd": "/",
        });
        config["root"] = json!({"path": rootfs});
        config["mounts"] = own.into_iter().chain(volumes).collect();
        config["annotations"]["io.kubernetes.cri-o.MountPoint"] = rootfs.into();
        for KeyValue { key, value } in &container.annotations {
            config["annotations"][key] = value.as_str().into();
        }
        if container.image.as_ref().is_some_and(|it| it.image == crate::lab::image::APP_SIGUSR1) {
            config["annotations"]["org.opencontainers.image.stopSignal"] = "SIGUSR1".into();
        }
        write(id, &config)
    }

    /// The pod's names get here only as the kubelet's labels, which CRI-O copies.
    fn config(&self, id: &str, kind: &str, labels: &[KeyValue]) -> Value {
        let own = [
            ("io.container.manager", "cri-o"),
            ("io.kubernetes.cri-o.ContainerID", id),
            ("io.kubernetes.cri-o.ContainerType", kind),
            ("io.kubernetes.cri-o.SandboxID", &self.id),
        ];
        let labels = labels.iter().map(|pair| (pair.key.as_str(), pair.value.as_str()));
        let annotations: Map<String, Value> =
            labels.chain(own).map(|(key, value)| (key.into(), value.into())).collect();
        let network = self.netns.iter().map(|path| json!({"type": "network", "path": path}));
        let private = ["pid", "mount", "ipc", "uts"].map(|kind| json!({"type": kind}));
        json!({
            "ociVersion": "1.0.2",
            "annotations": annotations,
            "linux": {
                "cgroupsPath": format!("{}/crio-{id}", self.cgroup_parent),
                "namespaces": private.into_iter().chain(network).collect::<Value>(),
            },
        })
    }
}

fn write(id: &str, config: &Value) -> Result<()> {
    fs::create_dir_all(bundle_of(id))?;
    Ok(fs::write(bundle_of(id).join("config.json"), config.to_string())?)
}
