//! Faults whose culprit is not the step's owner, but something that it waits for.

use anyhow::Result;
use serde_json::json;

use super::remains::sabotaged_del;
use super::{Fault, actor, healthy, idler, until};
use crate::lab::{ContainerSpec, Lab, PodSpec, VolumeKind, tools_dir};

/// The real `dhcp` plugin, a Go program, calls its real daemon, which is stopped.
pub fn stopped_network_agent(lab: &Lab, name: &str) -> Result<Fault> {
    let dhcp = tools_dir()?.join("usr/lib/cni/dhcp").display().to_string();
    let agent = lab.spawn(&format!("exec {dhcp} daemon"))?;
    until(lab, "test -S /run/cni/dhcp.sock")?;
    lab.sh(&format!("kill -STOP {agent}"))?;
    let call = format!(
        r#"echo '{{"cniVersion":"1.0.0","name":"lab","ipam":{{"type":"dhcp"}}}}' | {dhcp}"#
    );
    Ok(sabotaged_del(lab, name, &call, "cni-del-blocked")?
        .blaming(json!({"kind": "process", "name": "dhcp", "pid": agent}))
        .naming(["/run/cni/dhcp.sock".into()])
        .fixed_by(format!("kill -CONT {agent}")))
}

/// The real `bridge` runs the real `host-local`, which waits for the lock on its addresses.
pub fn held_address_lock(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    let holder = idler(lab, "exec 7< /var/lib/cni/networks/lab/lock && flock 7")?;
    Ok(Fault::deleting(lab, pod, "network", "cni-del-blocked")
        .blaming(json!({"kind": "process", "pid": holder}))
        .naming(["bridge (pid".into(), "host-local (pid".into(), "file lock".into()])
        .fixed_by(format!("kill {holder}")))
}

/// The holder waits for one child after another, so the end of the child alone frees nothing.
pub fn lock_held_by_a_loop(lab: &Lab, name: &str) -> Result<Fault> {
    let holder = lab.spawn("exec 7> /run/loop.lock; flock 7; while :; do sleep 600; done")?;
    until(lab, "! flock --nonblock /run/loop.lock true")?;
    super::let_it_age();
    Ok(sabotaged_del(lab, name, "flock /run/loop.lock true", "cni-del-blocked")?
        .fixed_by(format!("kill {holder} ")))
}

/// The client of a `kubectl attach` has stopped reading, while the container prints.
pub fn deaf_attached_client(lab: &Lab, name: &str) -> Result<Fault> {
    let script =
        "until [ -e /tmp/go ]; do sleep 0.1; done; yes $(printf %04000d 1) | head -n 10000";
    let pod = lab.run_pod(
        &PodSpec::new(name).grace(1).container(ContainerSpec::new("app", &["sh", "-c", script])),
    )?;
    let url = lab.attach(&pod.containers[0].id)?;
    let address = url.trim_start_matches("http://127.0.0.1:").replacen('/', ":/", 1);
    let client = actor(lab, &format!("attach:{address}"), "crictl", "pause")?;
    lab.sh(&format!("sleep 0.5; touch /proc/{}/root/tmp/go; sleep 2", pod.containers[0].pid))?;
    Ok(Fault::deleting(lab, pod, "delete", "log-write-blocked")
        .naming([format!("crictl (pid {client})")])
        .lifted_by(format!("kill {client}")))
}

/// The server has read the plugin's request, and never answers it.
pub fn silent_fuse_server(lab: &Lab, name: &str) -> Result<Fault> {
    lab.sh("mkdir /run/share")?;
    let server = actor(lab, "mount-fuse:/run/share", "server", "take-request sleep")?;
    Ok(sabotaged_del(lab, name, "stat /run/share/lease || true", "cni-del-blocked")?
        .blaming(json!({"kind": "mount", "path": "/run/share", "pid": server}))
        .fixed_by("/abort".into()))
}

/// Needs containerd 1.7 or later, which waits for the container's output to end.
pub fn log_on_a_dead_mount(lab: &Lab, name: &str) -> Result<Fault> {
    let mut pod = lab.run_pod(&PodSpec::new(name).grace(1))?;
    let script = "trap 'head -c 4194304 /dev/zero | tr \"\\0\" \"\\n\"; exit' TERM; touch /tmp/ready; sleep 9999 & wait";
    let mut app = lab.create_container(&pod, &ContainerSpec::new("app", &["sh", "-c", script]))?;
    let log = app.log.display().to_string();
    let server = actor(lab, &format!("mount-fuse:{log}"), "server", "serve-all-but-writes")?;
    lab.start_container(&mut app)?;
    until(lab, &format!("test -e /proc/{}/root/tmp/ready", app.pid))?;
    pod.containers.push(app);
    Ok(Fault::deleting(lab, pod, "delete", "log-write-blocked")
        .blaming(json!({"kind": "mount", "path": log, "pid": server}))
        .naming([format!("containerd (pid {})", lab.containerd_pid())])
        .fixed_by("/abort".into()))
}

/// A thread that is not the first writes to a file of a FUSE server, which never answers that.
pub fn write_to_a_silent_server(lab: &Lab, name: &str) -> Result<Fault> {
    let spec =
        PodSpec::new(name).grace(1).volume("data", "kubernetes.io~empty-dir", VolumeKind::Dir);
    let mut pod = lab.run_pod(&spec)?;
    let file = format!("{}/log", pod.volumes[0].display());
    lab.sh(&format!("touch {file}"))?;
    let server = actor(lab, &format!("mount-fuse:{file}"), "server", "serve-all-but-writes")?;
    let argv = ["lab-helper", "write-in-thread", "/volumes/data/log"];
    let mut app = lab.create_container(&pod, &ContainerSpec::new("app", &argv))?;
    lab.start_container(&mut app)?;
    until(lab, &format!("grep -qE 'fuse|request_wait_answer' /proc/{}/task/*/wchan", app.pid))?;
    // The container keeps its own copy of the mount.
    lab.sh(&format!("umount --lazy --no-canonicalize {file}"))?;
    pod.containers.push(app);
    Ok(Fault::deleting(lab, pod, "exit", "uninterruptible-task")
        .blaming(json!({"kind": "mount", "pid": server}))
        .fixed_by("/abort".into()))
}

/// The real gdb is attached, and waits for its user.
pub fn debugger_attached(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let init = pod.containers[0].pid;
    lab.sh("mkfifo /run/keyboard")?;
    let gdb =
        lab.spawn(&format!("exec gdb --quiet --nx --readnever --pid {init} <> /run/keyboard"))?;
    until(lab, "grep -qF '(gdb)' /var/log/spawned.log")?;
    Ok(Fault::deleting(lab, pod, "report", "debugger-attached")
        .blaming(json!({"kind": "process", "name": "gdb", "pid": gdb}))
        .fixed_by(format!("kill {gdb}")))
}

/// The tracer runs, and does not listen to its tracee.
pub fn deaf_tracer(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let tracer = actor(lab, &format!("trace:{}", pod.containers[0].pid), "profiler", "sleep")?;
    Ok(Fault::deleting(lab, pod, "report", "debugger-attached")
        .blaming(json!({"kind": "process", "pid": tracer}))
        .fixed_by(format!("kill {tracer}")))
}

/// containerd 1.6 runs each NRI plugin before it deletes a task.
pub fn hung_nri_plugin(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name))?;
    super::daemons::overlay_etc(lab)?;
    lab.sh(
        r#"mount -t tmpfs opt /opt; mkdir -p /opt/nri/bin /etc/nri; touch /run/hang
        printf '#!/bin/sh\nif [ -e /run/hang ]; then sleep 9999; fi\necho {}\n' > /opt/nri/bin/pinner
        chmod +x /opt/nri/bin/pinner
        echo '{"version":"0.1","plugins":[{"type":"pinner"}]}' > /etc/nri/conf.json"#,
    )?;
    Ok(Fault::deleting(lab, pod, "delete", "nri-plugin-blocked")
        .blaming(json!({"kind": "process", "path": "/opt/nri/bin/pinner"}))
        .lifted_by("rm /run/hang; kill $(grep -lx sleep /proc/[0-9]*/comm | cut -d/ -f3)".into()))
}

pub fn sleeping_poststop_hook(lab: &Lab, name: &str) -> Result<Fault> {
    let mut pod = lab.run_pod(&PodSpec::new(name))?;
    let mut app =
        lab.create_container(&pod, &ContainerSpec::new("app", &["lab-helper", "clean"]))?;
    lab.sh(
        r"printf '#!/bin/sh\nsleep 9999\ntrue\n' > /run/release-gpu; chmod +x /run/release-gpu",
    )?;
    let add_hook = r#"sed -i 's|^{|{"hooks":{"poststop":[{"path":"/run/release-gpu"}]},|' $bundle/config.json"#;
    lab.sabotage_runtime(&app.id, &format!("[ $verb != create ] || {add_hook}"))?;
    lab.start_container(&mut app)?;
    pod.containers.push(app);
    Ok(Fault::deleting(lab, pod, "delete", "hook-blocked")
        .blaming(json!({"kind": "process", "name": "release-gpu", "path": "/run/release-gpu"}))
        .lifted_by("kill $(grep -lx sleep /proc/[0-9]*/comm | cut -d/ -f3)".into()))
}

/// A frozen process is not stopped, and looks like one that sleeps.
pub fn frozen_shim(lab: &Lab, name: &str) -> Result<Fault> {
    let pod = lab.run_pod(&healthy(name).grace(1))?;
    let (shim, cgroup) = (pod.shim_pid, "/sys/fs/cgroup/paused");
    lab.sh(&format!(
        "mkdir {cgroup}; echo {shim} > {cgroup}/cgroup.procs; echo 1 > {cgroup}/cgroup.freeze"
    ))?;
    Ok(Fault::deleting(lab, pod, "signal", "shim-unresponsive")
        .blaming(json!({"pid": shim, "path": cgroup}))
        .fixed_by(format!("echo 0 > {cgroup}/cgroup.freeze")))
}

/// One holder, behind more descriptors than one look can read.
pub fn holder_among_many(lab: &Lab, name: &str) -> Result<Fault> {
    for _ in 0..5 {
        let hoard = "ulimit -n 19100; exec bash -c 'for _ in {1..19000}; do exec {fd}< /etc/passwd; done; exec sleep 9999'";
        let hoarder = lab.spawn(hoard)?;
        until(lab, &format!("grep -qx sleep /proc/{hoarder}/comm"))?;
    }
    super::rootfs_busy(lab, name)
}
