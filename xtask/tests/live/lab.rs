//! The lab itself works.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::lab::{ContainerSpec, Lab, PodSpec, VolumeKind, wait_for};

#[test]
fn a_pod_runs_and_is_deleted_and_the_lab_leaves_nothing() -> Result<()> {
    let lab = Lab::start()?;
    let spec = PodSpec::new("web")
        .container(ContainerSpec::new("app", &["lab-helper", "clean"]))
        .volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs);
    let pod = lab.run_pod(&spec)?;
    let app = &pod.containers[0];
    assert_eq!(lab.sh(&format!("cat {}/cgroup.procs", app.cgroup.display()))?, app.pid.to_string());
    assert_eq!(lab.sh(&format!("cat /proc/{}/comm", pod.shim_pid))?, "containerd-shim");

    let netns = pod.netns.as_ref().unwrap();
    let parts = [&pod.cgroup, &pod.volumes[0], netns, &app.bundle].map(|path| lab.path(path));
    assert!(parts.iter().all(|path| path.exists()), "{parts:?}");
    lab.delete_pod(&pod).wait(Duration::from_secs(25))?;
    assert!(!parts.iter().any(|path| path.exists()), "{parts:?}");

    let cgroup = lab.host_cgroup().to_owned();
    let pids = fs::read_to_string(cgroup.join("node/cgroup.procs"))?;
    assert!(!pids.is_empty());
    drop(lab);
    assert!(!cgroup.exists());
    // The host's init may take a moment to reap the outermost process.
    wait_for("the lab's processes to go", Duration::from_secs(10), || {
        let left = pids.lines().find(|pid| Path::new("/proc").join(pid).exists());
        ensure!(left.is_none(), "{left:?} is left");
        Ok(())
    })
}
