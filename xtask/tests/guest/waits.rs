//! Slow steps that need a controller or a disk, which only a guest has to give.

use anyhow::Result;
use serde_json::json;
use xtask::faults::slow::{self, Slow};
use xtask::faults::{pod_running, until};
use xtask::lab::{ContainerSpec, Lab, PodSpec, VolumeKind};
use xtask::tracer::{Tracer, termtrace};

fn check(name: &str, make: slow::Maker) -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start_with(termtrace(&lab)?, &["--stuck-after", "60s"])?;
    slow::check(&lab, tracer, &[(name, make)])
}

#[test]
fn a_throttled_shutdown() -> Result<()> {
    check("throttled", |lab, name| {
        let pod = lab.run_pod(&pod_running(name, &["act", "on-term", "spin:6"]))?;
        lab.sh(&format!("echo 10000 100000 > {}/cpu.max", pod.containers[0].cgroup.display()))?;
        Ok(Slow::of_init(pod, "grace", "is throttled by the quota in").in_a_guest())
    })
}

/// It shares one CPU with a busy loop that has far more weight.
#[test]
fn a_starved_shutdown() -> Result<()> {
    check("starved", |lab, name| {
        let pod = lab.run_pod(&pod_running(name, &["act", "on-term", "spin:6"]))?;
        let (app, rival) = (&pod.containers[0], pod.cgroup.join("rival"));
        let (own, rival) = (app.cgroup.display(), rival.display());
        lab.sh(&format!(
            "mkdir {rival}; echo 10 > {own}/cpu.weight; busybox taskset -p 1 {}",
            app.pid
        ))?;
        lab.spawn(&format!(
            "echo $$ > {rival}/cgroup.procs; busybox taskset -p 1 $$; while [ -e /proc/{} ]; do :; done",
            app.pid
        ))?;
        Ok(Slow::of_init(pod, "grace", "waits for a CPU").in_a_guest())
    })
}

#[test]
fn a_shutdown_that_waits_for_writeback() -> Result<()> {
    check("writeback", |lab, name| {
        // The data is written beforehand, or the step's one sample could fall into the copying.
        let write = "dd if=/dev/zero of=/volumes/data/file";
        let script = format!(
            "trap '{write} count=1 conv=notrunc,fsync; exit' TERM; \
             {write} bs=1M count=6; touch /volumes/data/written; sleep 1000 & wait"
        );
        let spec = PodSpec::new(name).container(ContainerSpec::new("app", &["sh", "-c", &script]));
        let pod =
            lab.run_pod(&spec.volume("data", "kubernetes.io~local-volume", VolumeKind::Disk))?;
        let (disk, app) = (pod.volumes[0].display(), &pod.containers[0]);
        let device = lab.sh(&format!("grep ' {disk} ' /proc/1/mountinfo | cut -d' ' -f3"))?;
        lab.sh(&format!("echo '{device} wbps=1000000' > {}/io.max", app.cgroup.display()))?;
        until(lab, &format!("test -e {disk}/written"))?;
        Ok(Slow::new(pod, "grace", json!({"kind": "mount"}), "waits for writeback to /dev/loop")
            .in_a_guest())
    })
}
