//! Faults around a program that the runtime runs: it cannot start, lacks its record, or leaves a child.

use anyhow::Result;
use serde_json::json;

use super::remains::sabotaged_del;
use super::{Fault, actor, healthy};
use crate::lab::Lab;

/// The shim has forked, and its child waits for a scanner's leave to run the runtime.
pub fn silent_fanotify_listener(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let scanner = actor(lab, "guard:/run/lab/lab-runtime", "scanner", "pause")?;
    lab.delete_pod(&pod);
    Ok(Fault::of(pod, "signal", "shim-unresponsive")
        .blaming(json!({"kind": "process", "pid": scanner}))
        .naming(["fanotify".into(), "/run/lab/lab-runtime".into()])
        .fixed_by(format!("kill {scanner}")))
}

/// The error is the one that a security profile gives for a signal, and has another cause.
pub fn runtime_without_its_mode(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    lab.sh("chmod -x /run/lab/lab-runtime")?;
    Ok(Fault::deleting(lab, pod, "signal", "runtime-kill-error")
        .blaming(json!({"kind": "file", "path": "/run/lab/lab-runtime"}))
        .naming(["cannot start".into()])
        .lifted_by("chmod +x /run/lab/lab-runtime".into()))
}

/// An upgrade has cut the plugin's file short.
pub fn truncated_plugin(lab: &Lab, name: &str) -> Result<Fault> {
    const PLUGIN: &str = "/run/lab/cni/bin/bridge";
    let pod = lab.run_pod(&healthy(name))?;
    lab.sh(&format!("mv {PLUGIN} /run/bridge; touch {PLUGIN}; chmod +x {PLUGIN}"))?;
    Ok(Fault::deleting(lab, pod, "network", "cni-del-error")
        .blaming(json!({"kind": "file", "path": PLUGIN}))
        .quoting("containerd", "exec format error")
        .lifted_by(format!("mv /run/bridge {PLUGIN}")))
}

pub fn damaged_cni_result(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let file = format!("/var/lib/cni/results/lab-{}-eth0", pod.sandbox_id);
    lab.sh(&format!("truncate --no-create --size 0 {file}"))?;
    Ok(Fault::deleting(lab, pod, "network", "cni-del-error")
        .blaming(json!({"kind": "file", "path": file}))
        .quoting("containerd", "cached result")
        .fixed_by(format!("rm {file}")))
}

pub fn plugin_leaves_a_child(lab: &Lab, name: &str) -> Result<Fault> {
    Ok(sabotaged_del(lab, name, "sleep 9999 &", "cni-del-blocked")?
        .blaming(json!({"kind": "process", "name": "sleep"}))
        .naming(["still waits for its output".into()])
        .fixed_by("kill ".into()))
}

/// A clean-up has removed runc's record, so it refuses every Kill. The log shows no error for that.
pub fn runtime_has_lost_its_state(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let (id, init) = (&pod.containers[0].id, pod.containers[0].pid);
    lab.sh(&format!("rm -r /run/containerd/runc/k8s.io/{id}"))?;
    Ok(Fault::deleting(lab, pod, "signal", "runtime-kill-error")
        .leaving_no_state()
        .naming(["lost its record".into()])
        .fixed_by(format!("kill -KILL {init}")))
}

pub fn failing_delete(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let id = pod.containers[0].id.clone();
    lab.sabotage_runtime(&id, "[ $verb != delete ] || exit 1")?;
    Ok(Fault::deleting(lab, pod, "delete", "runtime-delete-error")
        .quoting("containerd", "did not terminate successfully")
        .lifted_with(move |lab| lab.repair_runtime(&id)))
}

/// The real `bridge` runs, and cannot find the plugin that it calls for addresses.
pub fn missing_delegate(lab: &Lab, name: &str) -> Result<Fault> {
    const PLUGIN: &str = "/run/lab/cni/bin/host-local";
    let pod = lab.run_pod(&healthy(name))?;
    lab.sh(&format!("mv {PLUGIN} /run/host-local"))?;
    Ok(Fault::deleting(lab, pod, "network", "cni-del-error")
        .blaming(json!({"kind": "file", "path": PLUGIN}))
        .lifted_by(format!("mv /run/host-local {PLUGIN}")))
}

pub fn unparsable_cni_config(lab: &Lab, name: &str) -> Result<Fault> {
    const FILE: &str = "/run/lab/cni/net.d/00-new.conflist";
    let pod = lab.run_pod(&healthy(name))?;
    lab.sh(&format!("echo '{{' > {FILE}"))?;
    super::until(
        lab,
        "grep -q 00-new /var/log/daemon.log || grep -q 'failed to reload cni' /var/log/daemon.log",
    )?;
    Ok(Fault::deleting(lab, pod, "network", "cni-del-error")
        .naming(["fails on the configuration in /run/lab/cni/net.d".into()])
        .lifted_by(format!("rm {FILE}")))
}
