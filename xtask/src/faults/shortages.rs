//! Faults in which something is used up, missing or out of place.

use anyhow::{Context, Result};
use serde_json::json;

use super::remains::sabotaged_del;
use super::{Fault, healthy, pod_running, until};
use crate::lab::{CONTAINERD_ROOT, Lab};

const CNI_CONFIG: &str = "/run/lab/cni/net.d";

/// In the lab, containerd's root is on the tmpfs at /var/lib.
pub fn full_disk(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    lab.sh("used=$(df -k --output=used /var/lib | tail -1); mount -o remount,size=$((used + 64))k /var/lib; ! cat /dev/zero 2> /dev/null > /var/lib/filler")?;
    Ok(Fault::deleting(lab, pod, "report", "disk-unwritable")
        .blaming(json!({"kind": "mount", "path": CONTAINERD_ROOT}))
        .quoting("containerd", "no space left on device")
        .lifted_by("mount -o remount,size=1g /var/lib".into()))
}

pub fn read_only_disk(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    lab.sh(&format!("mount --bind {CONTAINERD_ROOT} {CONTAINERD_ROOT}; mount -o remount,bind,ro {CONTAINERD_ROOT}"))?;
    Ok(Fault::deleting(lab, pod, "report", "disk-unwritable")
        .blaming(json!({"kind": "mount", "path": CONTAINERD_ROOT}))
        .quoting("containerd", "read-only file system")
        .lifted_by(format!("mount -o remount,bind,rw {CONTAINERD_ROOT}")))
}

/// The disk is sound, but containerd cannot replace the file in which it records the exit.
pub fn irreplaceable_status_file(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let id = &pod.containers[0].id;
    let file = format!("{CONTAINERD_ROOT}/io.containerd.grpc.v1.cri/containers/{id}/status");
    lab.sh(&format!("mount --bind {file} {file}"))?;
    Ok(Fault::deleting(lab, pod, "report", "daemon-stalled")
        .naming(["has not recorded its exit".into()])
        .quoting("containerd", "device or resource busy")
        .lifted_by(format!("umount {file}")))
}

pub fn shim_out_of_descriptors(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let shim = pod.shim_pid;
    lab.sh(&format!("prlimit --pid {shim} --nofile=$(ls /proc/{shim}/fd | wc -l):"))?;
    Ok(Fault::deleting(lab, pod, "signal", "limit-reached")
        .blaming(json!({"kind": "process", "pid": shim}))
        .quoting("containerd", "too many open files")
        .fixed_by(format!("prlimit --pid {shim} ")))
}

pub fn missing_runtime(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    lab.sh("mv /run/lab/lab-runtime /run/lab/moved")?;
    Ok(Fault::deleting(lab, pod, "signal", "runtime-kill-error")
        .blaming(json!({"kind": "file", "path": "/run/lab/lab-runtime"}))
        .quoting("containerd", "no such file or directory")
        .lifted_by("mv /run/lab/moved /run/lab/lab-runtime".into()))
}

/// Needs runc 1.2 or later, which kills a container that shares a pid namespace through its cgroup.
pub fn pause_outside_its_cgroup(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&pod_running(name, &["clean"]).host_pid())?;
    let pause = pod.sandbox_pid;
    lab.sh(&format!("echo {pause} > /sys/fs/cgroup/node/cgroup.procs"))?;
    let fault = Fault::deleting(lab, pod, "signal", "kill-misdirected");
    Ok(Fault { container: Some("sandbox"), ..fault }
        .blaming(json!({"kind": "process", "pid": pause}))
        .naming(["outside its cgroup".into()])
        .fixed_by(format!("kill -KILL {pause}")))
}

pub fn missing_cni_config(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    lab.sh(&format!("cp {CNI_CONFIG}/lab.conflist /run; rm {CNI_CONFIG}/lab.conflist"))?;
    until(lab, "grep -q 'no network config found' /var/log/daemon.log")?;
    Ok(Fault::deleting(lab, pod, "network", "cni-del-error")
        .blaming(json!({"kind": "file", "path": CNI_CONFIG}))
        .quoting("containerd", "cni plugin not initialized")
        .lifted_by(format!("cp /run/lab.conflist {CNI_CONFIG}")))
}

pub fn lost_cni_watch(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    lab.sh(&format!("cp -r {CNI_CONFIG} /run/net.d; rm -r {CNI_CONFIG}"))?;
    until(lab, "grep -q 'no network config found' /var/log/daemon.log")?;
    lab.sh(&format!("sleep 0.5; cp -r /run/net.d {CNI_CONFIG}"))?;
    Ok(Fault::deleting(lab, pod, "network", "cni-del-error")
        .blaming(json!({"kind": "process", "pid": lab.containerd_pid()}))
        .naming([format!("lost its watch of {CNI_CONFIG}")])
        .lifted_with(Lab::restart_containerd))
}

pub fn missing_cni_plugin(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    lab.sh("mv /run/lab/cni/bin/bridge /run")?;
    Ok(Fault::deleting(lab, pod, "network", "cni-del-error")
        .blaming(json!({"kind": "file", "path": "/run/lab/cni/bin/bridge"}))
        .lifted_by("mv /run/bridge /run/lab/cni/bin".into()))
}

/// Each attempt is too young to be late, for most of the time.
pub fn slowly_failing_del(lab: &Lab, name: &str) -> Result<Fault> {
    let script = r#"sleep 2.5; echo '{"code":11,"msg":"the agent timed out"}'; exit 1"#;
    let fault = sabotaged_del(lab, name, script, "cni-del-error")?;
    let id = fault.pod.sandbox_id.clone();
    Ok(fault
        .blaming(json!({"name": "lab-plugin"}))
        .naming(["each attempt takes".into()])
        .quoting("containerd", "the agent timed out")
        .lifted_with(move |lab| lab.repair_cni(&id)))
}

pub fn mounts_stacked_on_netns(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let netns = pod.netns.clone().context("no netns")?.display().to_string();
    // Private, or each mount would also land on all its peers, and the count would double each time.
    lab.sh(&format!(
        "for _ in $(seq 40); do mount --make-private {netns}; mount --bind {netns} {netns}; done"
    ))?;
    Ok(Fault::deleting(lab, pod, "network", "leftover-mount")
        .blaming(json!({"kind": "mount"}))
        .naming(["mounts are stacked on it".into()])
        .fixed_by("while umount ".into()))
}
