//! Faults of the shim, of containerd and of the kubelet.

use anyhow::Result;
use serde_json::json;

use super::{Fault, healthy, pid, pod_running};
use crate::lab::{ContainerSpec, Lab, PodSpec};

pub fn stopped_shim(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let shim = pod.shim_pid;
    lab.sh(&format!("kill -STOP {shim}"))?;
    let fault = Fault::deleting(lab, pod, "signal", "shim-unresponsive");
    Ok(fault.naming([pid(shim), "unread".into()]).lifted_by(format!("kill -CONT {shim}")))
}

/// The shim has read the request, and waits for a runtime that waits for a lock.
pub fn hung_runtime(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let holder = super::idler(lab, &format!("exec 7> /run/{name}.lock && flock 7"))?;
    lab.sabotage_runtime(
        &pod.containers[0].id,
        &format!("[ $verb != kill ] || flock /run/{name}.lock true"),
    )?;
    lab.delete_pod(&pod);
    let fault = Fault::of(pod.clone(), "signal", "shim-unresponsive");
    Ok(fault
        .naming([pid(pod.shim_pid), "lab-runtime".into(), "file lock".into()])
        .blaming(json!({"pid": holder}))
        .lifted_by(format!("kill {holder}")))
}

/// The real shim reaps the process without knowing it for the container's: while the shim reads
/// the pid file, the wrapper has another pid in it.
pub fn exit_not_reported(lab: &Lab, name: &str) -> Result<Fault> {
    let mut pod = lab.run_pod(&PodSpec::new(name).grace(1))?;
    let mut app =
        lab.create_container(&pod, &ContainerSpec::new("app", &["lab-helper", "clean"]))?;
    let decoy = super::idler(lab, "true")?;
    let script = r#"case $verb in
        create) "$RUNC" "$@" || exit; mv $bundle/init.pid $bundle/true.pid; printf DECOY > $bundle/init.pid; exit ;;
        start) mv $bundle/true.pid $bundle/init.pid; cat $bundle/init.pid > /run/lab/pids/$id ;;
    esac"#;
    lab.sabotage_runtime(&app.id, &script.replace("DECOY", &decoy.to_string()))?;
    lab.start_container(&mut app)?;
    let (shim, init) = (pod.shim_pid, app.pid);
    pod.containers.push(app);
    let fault = Fault::deleting(lab, pod, "report", "exit-not-reported").leaving_no_state();
    Ok(fault.naming([pid(shim), pid(init)]).lifted_by(format!("kill -KILL {shim}")))
}

/// containerd stops while the container drains. This holds up every pod on the node.
pub fn stopped_containerd(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&pod_running(name, &["drain", "1"]))?;
    let (containerd, init) = (lab.containerd_pid(), pod.containers[0].pid);
    lab.sabotage_runtime(
        &pod.containers[0].id,
        &format!("[ $verb != kill ] || [ ! -e /proc/{init} ] || kill -STOP {containerd}"),
    )?;
    let fault = Fault::deleting(lab, pod, "report", "daemon-stalled");
    Ok(fault
        .naming([format!("containerd (pid {containerd})")])
        .lifted_by(format!("kill -CONT {containerd}")))
}

/// containerd 1.6 reads its NRI configuration before each delete. A FIFO in that file's place is a
/// stand-in for a disk that does not answer: containerd runs, and asks its shim for nothing.
pub fn blocked_containerd(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    overlay_etc(lab)?;
    lab.sh("mkdir -p /etc/nri; mkfifo /etc/nri/conf.json")?;
    let fault = Fault::deleting(lab, pod, "delete", "daemon-stalled");
    Ok(fault
        .naming([format!("containerd (pid {})", lab.containerd_pid()), "/etc/nri/conf.json".into()])
        .lifted_by("exec 3<> /etc/nri/conf.json; rm /etc/nri/conf.json; echo {} >&3".into()))
}

/// Keeps what a fault writes out of this machine's own /etc.
pub(super) fn overlay_etc(lab: &Lab) -> Result<()> {
    let script = "mkdir /run/lab/etc /run/lab/etc-work
        mount -t overlay -o lowerdir=/etc,upperdir=/run/lab/etc,workdir=/run/lab/etc-work etc /etc";
    lab.sh(script).map(drop)
}

/// The kubelet dies after stopping the sandbox.
pub fn absent_kubelet(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    lab.stop_container(&pod.containers[0].id, 30)?;
    lab.stop_sandbox(&pod.sandbox_id)?;
    let cgroup = pod.cgroup.display().to_string();
    let fault = Fault::of(pod.clone(), "pod-cgroup", "daemon-stalled");
    Ok(fault
        .naming(["kubelet".into(), cgroup])
        .lifted_with(move |lab| lab.delete_pod(&pod).wait(crate::tracer::patience())))
}
