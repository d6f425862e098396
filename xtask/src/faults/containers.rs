//! Faults that hold up a container's own steps.

use anyhow::Result;

use super::{Fault, healthy, idler, pid, pod_running, until};
use crate::lab::{Lab, Pod};

/// Does what KubeVirt's `isolateEmulatorThread` does, and gives the child cgroup's path.
pub fn isolate_a_thread(lab: &Lab, pod: &Pod) -> Result<String> {
    let (cgroup, main_thread) = (pod.containers[0].cgroup.display(), pod.containers[0].pid);
    let child = format!("{cgroup}/housekeeping");
    lab.sh(&format!("mkdir {child}; echo threaded > {child}/cgroup.type; echo {main_thread} > {child}/cgroup.threads"))?;
    Ok(child)
}

/// runc 1.1 cannot list the processes of a container that has isolated a thread.
pub fn threaded_cgroup(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&pod_running(name, &["threads"]))?;
    let child = isolate_a_thread(lab, &pod)?;
    let fault = Fault::deleting(lab, pod, "delete", "threaded-cgroup");
    Ok(fault
        .naming([format!("rmdir {child}"), "runc 1.1".into()])
        .lifted_by(format!("rmdir {child}")))
}

/// Has the runtime's wrapper run `script` in place of each `kill` of this container.
pub(super) fn sabotaged_kill(
    lab: &Lab,
    pod: Pod,
    id: String,
    script: &str,
    cause: &'static str,
) -> Result<Fault> {
    lab.sabotage_runtime(&id, &format!("if [ $verb = kill ]; then {script}; fi"))?;
    Ok(Fault::deleting(lab, pod, "signal", cause).lifted_with(move |lab| lab.repair_runtime(&id)))
}

/// A stand-in for gVisor's shim under containerd 2.0: the sandbox's Kill is answered, and nothing is done.
pub fn kill_misdirected(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let (id, pause) = (pod.sandbox_id.clone(), pod.sandbox_pid);
    let fault = sabotaged_kill(lab, pod, id, "exit 0", "kill-misdirected")?.leaving_no_state();
    Ok(Fault { container: Some("sandbox"), ..fault }.naming([format!("kill -KILL {pause}")]))
}

pub fn runtime_kill_error(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let id = pod.containers[0].id.clone();
    let fault = sabotaged_kill(
        lab,
        pod,
        id,
        "echo 'state store is corrupt' >&2; exit 1",
        "runtime-kill-error",
    )?;
    Ok(fault.naming(["state store is corrupt".into(), lab.runtime().name().into()]))
}

/// The kernel itself refuses the signal: the wrapper sends it as a user who may not.
pub fn signal_denied(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let (id, init) = (pod.containers[0].id.clone(), pod.containers[0].pid);
    let script = format!(
        "exec setpriv --reuid 65534 --inh-caps -all --ambient-caps -all busybox kill {init}"
    );
    Ok(sabotaged_kill(lab, pod, id, &script, "signal-denied")?
        .naming(["Operation not permitted".into(), pid(init)]))
}

pub fn unreaped_zombie(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let parent =
        lab.spawn(&format!("exec nsenter --target {} --pid sleep 9999", pod.containers[0].pid))?;
    let child = until(lab, &format!("grep -oE '[0-9]+' /proc/{parent}/task/{parent}/children"))?;
    lab.sh(&format!("kill -STOP {parent}"))?;
    let fault = Fault::deleting(lab, pod, "exit", "unreaped-zombie");
    Ok(fault
        .naming([format!("nsenter (pid {parent})"), format!("pid {child}")])
        .lifted_by(format!("kill -CONT {parent}")))
}

/// Needs containerd 1.7 or later, which sends no Delete until the container's output has ended.
/// 1.6.20 closes its end first, and is held up for two seconds only.
pub fn stdio_held_open(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let holder = idler(lab, &format!("exec 7> /proc/{}/fd/1", pod.containers[0].pid))?;
    let fault = Fault::deleting(lab, pod, "delete", "stdio-held-open");
    Ok(fault
        .naming([format!("sleep (pid {holder})"), "descriptor 7".into()])
        .lifted_by(format!("kill {holder}")))
}

pub fn rootfs_busy(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let rootfs = format!("{}/rootfs", pod.containers[0].bundle.display());
    let holder = idler(lab, &format!("cd {rootfs}/bin"))?;
    let fault = Fault::deleting(lab, pod, "delete", "rootfs-busy");
    Ok(fault.naming([format!("sleep (pid {holder})"), rootfs]).lifted_by(format!("kill {holder}")))
}

/// A host process is in the container's cgroup. runc 1.1 gives up on the cgroup without an error.
pub fn container_cgroup_busy(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let (id, cgroup) =
        (pod.containers[0].id.clone(), pod.containers[0].cgroup.display().to_string());
    let stray = idler(lab, "true")?;
    // runc 1.1's own `kill --all` would end it; later ones leave it, as this does.
    lab.sabotage_runtime(&id, r#"case "$*" in *"kill --all"*) exit 0 ;; esac"#)?;
    lab.sh(&format!("echo {stray} > {cgroup}/cgroup.procs"))?;
    let fault = Fault::deleting(lab, pod, "pod-cgroup", "cgroup-busy");
    Ok(fault.naming([format!("sleep (pid {stray})"), cgroup]).lifted_by(format!("kill {stray}")))
}
