//! Faults that change or wedge the whole machine, and so are for guests only.

use anyhow::{Result, ensure};
use serde_json::json;

use super::remains::{pod_with_volume, sabotaged_del};
use super::{Fault, healthy, pid, pod_running, until};
use crate::guest::in_guest;
use crate::lab::{CONTAINERD_ROOT, Lab, VolumeKind};
use crate::tools::sibling;

fn require_guest() -> Result<()> {
    ensure!(in_guest(), "this fault could wedge the machine: it runs only in a guest");
    Ok(())
}

/// A thread that is not the first writes to a frozen file system.
pub fn uninterruptible_task(lab: &Lab, name: &str) -> Result<Fault> {
    require_guest()?;
    let spec = pod_running(name, &["write-in-thread", "/volumes/data/log"]).grace(2).volume(
        "data",
        "kubernetes.io~local-volume",
        VolumeKind::Disk,
    );
    let pod = lab.run_pod(&spec)?;
    let (init, disk) = (pod.containers[0].pid, pod.volumes[0].display().to_string());
    lab.sh(&format!("fsfreeze --freeze {disk}"))?;
    let thread = until(
        lab,
        &format!("grep -l 'State:.D' /proc/{init}/task/*/status | cut -d/ -f5 | grep ."),
    )?;
    let fault = Fault::deleting(lab, pod, "exit", "uninterruptible-task");
    Ok(fault
        .naming([format!("Thread {thread} "), pid(init), "ext4".into(), "fsfreeze".into()])
        .lifted_by(format!("fsfreeze --unfreeze {disk}")))
}

/// Needs cgroup v1. runc thaws the container's own cgroup for a SIGKILL, but not the pod's.
pub fn frozen_cgroup(lab: &Lab, name: &str) -> Result<Fault> {
    require_guest()?;
    let pod = lab.run_pod(&healthy(name).grace(2))?;
    let (state, init) = (format!("{}/freezer.state", pod.cgroup.display()), pod.containers[0].pid);
    until(lab, &format!("echo FROZEN > {state}; grep -qx FROZEN {state}"))?;
    let thaw = format!("echo THAWED > {state}");
    Ok(Fault::deleting(lab, pod, "exit", "frozen-cgroup")
        .naming([thaw.clone(), pid(init)])
        .lifted_by(thaw))
}

/// Only a guest has the cpu controller to give. The plugin has work to do, and a tiny quota for it.
pub fn throttled_plugin(lab: &Lab, name: &str) -> Result<Fault> {
    const CGROUP: &str = "/sys/fs/cgroup/slow";
    require_guest()?;
    lab.sh(&format!("echo +cpu > /sys/fs/cgroup/cgroup.subtree_control; mkdir {CGROUP}; echo 1000 > {CGROUP}/cpu.max"))?;
    let work = format!(
        "echo $$ > {CGROUP}/cgroup.procs; until read quota _ < {CGROUP}/cpu.max; [ $quota = max ]; do :; done"
    );
    Ok(sabotaged_del(lab, name, &work, "cpu-throttled")?
        .blaming(json!({"kind": "process", "path": CGROUP}))
        .fixed_by(format!("echo max > {CGROUP}/cpu.max")))
}

/// Only a guest has the pids controller to give. The shim can start no runtime.
pub fn shim_out_of_pids(lab: &Lab, name: &str) -> Result<Fault> {
    const CGROUP: &str = "/sys/fs/cgroup/crowded";
    require_guest()?;
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let shim = pod.shim_pid;
    // Go ends a program that cannot start a thread, so the shim is first made to start spare ones.
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| lab.exec_sync(&pod.containers[0].id, &["sleep", "2"], 60));
        }
    });
    lab.sh(&format!(
        "echo +pids > /sys/fs/cgroup/cgroup.subtree_control
        mkdir {CGROUP}; echo {shim} > {CGROUP}/cgroup.procs; cat {CGROUP}/pids.current > {CGROUP}/pids.max"
    ))?;
    Ok(Fault::deleting(lab, pod, "signal", "limit-reached")
        .blaming(json!({"kind": "process", "pid": shim}))
        .quoting("containerd", "resource temporarily unavailable")
        .fixed_by(format!("> {CGROUP}/pids.max")))
}

/// A FUSE server that has stopped answering. `umount` looks at its target first, as the kubelet does.
pub fn volume_unmount_hang(lab: &Lab, name: &str) -> Result<Fault> {
    require_guest()?;
    let (pod, volume) = pod_with_volume(lab, name, "kubernetes.io~nfs", VolumeKind::Dir)?;
    let server =
        lab.spawn(&format!("exec {} dead-fuse {volume}", sibling("lab-helper")?.display()))?;
    until(lab, &format!("grep -qF {volume} /proc/1/mounts"))?;
    let waiter = lab.spawn(&format!("exec busybox stat {volume}"))?;
    until(lab, &format!("grep -q request_wait_answer /proc/{waiter}/stack"))?;
    Ok(Fault::deleting(lab, pod, "volumes", "volume-unmount-hang")
        .blaming(json!({"kind": "mount", "path": volume, "pid": server}))
        .naming(["fuse".into(), pid(waiter)])
        .fixed_by("/abort".into()))
}

/// Needs cgroup v1, and a lab with its root on a disk.
pub fn rootfs_sync_slow(lab: &Lab, name: &str) -> Result<Fault> {
    require_guest()?;
    let pod = lab.run_pod(&healthy(name))?;
    let device =
        lab.sh(&format!("grep ' {CONTAINERD_ROOT} ' /proc/1/mountinfo | cut -d' ' -f3"))?;
    let throttle = move |rate: u32| {
        format!("echo '{device} {rate}' > /sys/fs/cgroup/blkio/blkio.throttle.write_bps_device")
    };
    lab.sh(&format!(
        "sync; {}; dd if=/dev/zero of={}/rootfs/dirty bs=1M count=24",
        throttle(100_000),
        pod.containers[0].bundle.display()
    ))?;
    let shim = pod.shim_pid;
    Ok(Fault::deleting(lab, pod, "delete", "rootfs-sync-slow")
        .naming([pid(shim), "sync".into()])
        .lifted_by(throttle(0)))
}
