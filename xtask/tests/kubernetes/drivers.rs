//! Stand-ins for a CSI and a DRA driver on the node, and the objects by which a pod uses them.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::tools::sibling;

use crate::node::{K0S, Node, unique};

const PROGRAM: &str = "/opt/lab/driver-stand-in";

/// Runs until it is dropped.
pub struct StandIn<'a> {
    node: &'a Node,
    api: &'static str,
    pub name: String,
    pub pid: String,
}

impl<'a> StandIn<'a> {
    pub fn csi(node: &'a Node, name: &str) -> Result<Self> {
        let name = format!("{}.csi.lab", unique(name));
        let spec =
            json!({"attachRequired": false, "volumeLifecycleModes": ["Persistent", "Ephemeral"]});
        apply(node, "storage.k8s.io/v1", "CSIDriver", &name, spec)?;
        let driver = Self::new(node, "csi", name)?;
        node.patiently("the driver to register", || {
            let names = "--output=jsonpath={.spec.drivers[*].name}";
            let registered = node.kubectl(&["get", "csinode", node.node_name(), names])?;
            anyhow::ensure!(registered.contains(&driver.name), "only {registered}");
            Ok(())
        })?;
        Ok(driver)
    }

    /// It has one device, and a DeviceClass of its own name.
    pub fn dra(node: &'a Node, name: &str) -> Result<Self> {
        let driver = Self::new(node, "dra", format!("{}.dra.lab", unique(name)))?;
        let name = &driver.name;
        let selector = json!({"cel": {"expression": format!("device.driver == '{name}'")}});
        apply(node, "resource.k8s.io/v1", "DeviceClass", name, json!({"selectors": [selector]}))?;
        let slice = json!({
            "driver": name,
            "nodeName": node.node_name(),
            "pool": {"name": "pool", "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": "device"}],
        });
        apply(node, "resource.k8s.io/v1", "ResourceSlice", name, slice)?;
        Ok(driver)
    }

    fn new(node: &'a Node, api: &'static str, name: String) -> Result<Self> {
        node.copy_in(sibling("driver-stand-in")?, PROGRAM)?;
        let mut driver = Self { node, api, name, pid: String::new() };
        driver.start()?;
        Ok(driver)
    }

    pub fn start(&mut self) -> Result<()> {
        let (api, name, root) = (self.api, &self.name, K0S.paths.kubelet_root());
        self.pid = self.node.sh(&format!(
            "setsid {PROGRAM} {api} {name} {root} {} < /dev/null > /run/{name}.log 2>&1 & echo $!",
            self.node.node_name()
        ))?;
        Ok(())
    }

    /// As when its pod is deleted: it ends, and its registration goes.
    pub fn remove(&mut self) -> Result<()> {
        let (pid, root) = (std::mem::take(&mut self.pid), K0S.paths.kubelet_root());
        let registration = format!("{root}/plugins_registry/{}-reg.sock", self.name);
        self.node.sh(&format!("kill -KILL {pid}; rm {registration}")).map(drop)
    }

    /// The file whose text it gives as its reason to refuse.
    pub fn refusal(&self) -> String {
        format!("{}/plugins/{}/refuse", K0S.paths.kubelet_root(), self.name)
    }

    /// A pod's volume `data` with a file system.
    pub fn inline_volume(&self) -> Value {
        json!({"name": "data", "csi": {"driver": self.name}})
    }

    /// A pod's volume `data` that is a raw block device. No controller in the lab would bind it.
    pub fn block_volume(&self) -> Result<Value> {
        let (node, name) = (self.node, &self.name);
        let device = node.sh(&format!(
            "truncate -s 1M /run/{name}.img; losetup --find --show /run/{name}.img"
        ))?;
        let size = json!({"storage": "1Mi"});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "volumeMode": "Block", "volumeName": name, "resources": {"requests": size}});
        apply(node, "v1", "PersistentVolumeClaim", name, claim)?;
        let uid = node.kubectl(&["get", "pvc", name, "--output=jsonpath={.metadata.uid}"])?;
        let volume = json!({
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": "Block",
            "capacity": size,
            "claimRef": {"namespace": "default", "name": name, "uid": uid},
            "csi": {"driver": name, "volumeHandle": device},
        });
        apply(node, "v1", "PersistentVolume", name, volume)?;
        let bound = r#"--patch={"status":{"phase":"Bound"}}"#;
        node.kubectl(&["patch", "pvc", name, "--subresource=status", "--type=merge", bound])?;
        node.kubectl(&["annotate", "pvc", name, "pv.kubernetes.io/bind-completed=yes"])?;
        Ok(json!({"name": "data", "persistentVolumeClaim": {"claimName": name}}))
    }

    /// A pod's claim `device`, for the DRA driver's device.
    pub fn claim(&self) -> Result<Value> {
        let request = json!({"name": "one", "exactly": {"deviceClassName": self.name}});
        let spec = json!({"devices": {"requests": [request]}});
        apply(self.node, "resource.k8s.io/v1", "ResourceClaim", &self.name, spec)?;
        Ok(json!({"name": "device", "resourceClaimName": self.name}))
    }
}

impl Drop for StandIn<'_> {
    fn drop(&mut self) {
        if !self.pid.is_empty()
            && let Err(error) = self.remove()
        {
            eprintln!("warning: the stand-in {} was not removed: {error:#}", self.name);
        }
    }
}

fn apply(node: &Node, version: &str, kind: &str, name: &str, spec: Value) -> Result<()> {
    let object =
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    node.apply(&object.to_string())
}
