//! Faults that hold up a pod after its containers have gone.

use anyhow::{Context, Result};
use serde_json::json;

use super::{Fault, healthy, idler};
use crate::lab::{Lab, Pod, VolumeKind};

pub(super) fn sabotaged_del(
    lab: &Lab,
    name: &str,
    script: &str,
    cause: &'static str,
) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    lab.sabotage_cni(&pod.sandbox_id, script)?;
    Ok(Fault::deleting(lab, pod, "network", cause))
}

pub fn cni_del_error(lab: &Lab, name: &str) -> Result<Fault> {
    let fault = sabotaged_del(
        lab,
        name,
        r#"echo '{"code":11,"msg":"the agent is down"}'; exit 1"#,
        "cni-del-error",
    )?;
    let id = fault.pod.sandbox_id.clone();
    Ok(fault
        .naming(["lab-plugin".into()])
        .blaming(json!({"name": "lab-plugin"}))
        .lifted_with(move |lab| lab.repair_cni(&id)))
}

pub fn cni_del_blocked(lab: &Lab, name: &str) -> Result<Fault> {
    let holder = idler(lab, &format!("exec 7> /run/{name}.lock && flock 7"))?;
    let fault =
        sabotaged_del(lab, name, &format!("flock /run/{name}.lock true"), "cni-del-blocked")?;
    Ok(fault
        .naming(["lab-plugin".into(), "flock (pid".into(), "file lock".into()])
        .blaming(json!({"pid": holder}))
        .lifted_by(format!("kill {holder}")))
}

pub(super) fn pod_with_volume(
    lab: &Lab,
    name: &str,
    plugin: &str,
    kind: VolumeKind,
) -> Result<(Pod, String)> {
    let pod = lab.run_pod(&healthy(name).volume("data", plugin, kind))?;
    let path = pod.volumes[0].display().to_string();
    Ok((pod, path))
}

pub fn mount_in_volume(lab: &Lab, name: &str) -> Result<Fault> {
    let (pod, volume) = pod_with_volume(lab, name, "kubernetes.io~empty-dir", VolumeKind::Dir)?;
    let unmount = format!("umount '{volume}/a bucket'");
    lab.sh(&format!("mkdir '{volume}/a bucket'; mount -t tmpfs bucket '{volume}/a bucket'"))?;
    Ok(Fault::deleting(lab, pod, "volumes", "leftover-mount")
        .naming([unmount.clone()])
        .lifted_by(unmount))
}

pub fn mount_on_netns(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let netns = pod.netns.clone().context("no netns")?;
    let (path, file) =
        (netns.display(), netns.file_name().context("no name")?.display().to_string());
    lab.sh(&format!("touch /run/{name}.cover; mount --bind /run/{name}.cover {path}"))?;
    Ok(Fault::deleting(lab, pod, "network", "leftover-mount")
        .naming([file])
        .lifted_by(format!("umount {path}")))
}

pub fn volume_busy(lab: &Lab, name: &str) -> Result<Fault> {
    let (pod, volume) = pod_with_volume(lab, name, "kubernetes.io~projected", VolumeKind::Tmpfs)?;
    let holder = idler(lab, &format!("cd {volume}"))?;
    let fault = Fault::deleting(lab, pod, "volumes", "volume-busy");
    Ok(fault.naming([format!("sleep (pid {holder})"), volume]).lifted_by(format!("kill {holder}")))
}

/// As a backup agent does, it has the kubelet's `pods` folder under another name, with propagation.
pub fn volume_busy_under_another_name(lab: &Lab, name: &str) -> Result<Fault> {
    let (pod, volume) = pod_with_volume(lab, name, "kubernetes.io~projected", VolumeKind::Tmpfs)?;
    let (kubelet, below) = volume.split_once("/pods/").context("no volume's path")?;
    let inside = format!(
        "mkdir -p /run/k && mount --rbind {kubelet}/pods /run/k && cd /run/k/{below} && exec sleep 9999"
    );
    let holder = idler(lab, &format!("exec unshare --mount --propagation slave sh -c '{inside}'"))?;
    let fault = Fault::deleting(lab, pod, "volumes", "volume-busy");
    Ok(fault.naming([format!("sleep (pid {holder})"), volume]).lifted_by(format!("kill {holder}")))
}

/// A stand-in for a CSI volume whose driver is gone: the kubelet's files and a mount that nobody
/// unmounts.
pub fn node_plugin_error(lab: &Lab, name: &str) -> Result<Fault> {
    let (pod, folder) = pod_with_volume(lab, name, "kubernetes.io~csi", VolumeKind::Dir)?;
    lab.sh(&format!(r#"cd {folder}; echo '{{"driverName":"disk.csi.lab"}}' > vol_data.json; mkdir mount; mount -t tmpfs disk mount"#))?;
    let fault = Fault::deleting(lab, pod, "volumes", "node-plugin-error");
    Ok(fault.naming(["disk.csi.lab".into()]).lifted_by(format!("umount {folder}/mount")))
}

pub fn pod_cgroup_busy(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let cgroup = pod.cgroup.display().to_string();
    let stray =
        idler(lab, &format!("mkdir {cgroup}/stray && echo $$ > {cgroup}/stray/cgroup.procs"))?;
    let fault = Fault::deleting(lab, pod, "pod-cgroup", "cgroup-busy");
    Ok(fault.naming([format!("sleep (pid {stray})"), cgroup]).lifted_by(format!("kill {stray}")))
}

/// Since 1.2, runc neither kills a stray process here nor calls the delete a success.
pub fn stray_process_fails_the_delete(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let cgroup = pod.containers[0].cgroup.display().to_string();
    let stray = idler(lab, &format!("echo $$ > {cgroup}/cgroup.procs"))?;
    let fault = Fault::deleting(lab, pod, "delete", "cgroup-busy");
    Ok(fault.naming([format!("sleep (pid {stray})"), cgroup]).lifted_by(format!("kill {stray}")))
}
