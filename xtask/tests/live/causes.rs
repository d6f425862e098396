//! Each cause that is safe to make on this machine: live, with `why`, and lifted.

use xtask::faults;
use xtask::lab::{Containerd, Lab, Runtime};
use xtask::tracer::Tracer;

macro_rules! scenarios {
    ($($fault:ident),* $(,)?) => {$(
        #[test]
        fn $fault() -> anyhow::Result<()> {
            faults::check(&Lab::start()?, faults::$fault)
        }
    )*};
}

scenarios! {
    absent_kubelet,
    cni_del_blocked,
    cni_del_error,
    container_cgroup_busy,
    exit_not_reported,
    hung_runtime,
    kill_misdirected,
    mount_in_volume,
    mount_on_netns,
    node_plugin_error,
    pod_cgroup_busy,
    rootfs_busy,
    runtime_kill_error,
    signal_denied,
    stopped_containerd,
    stopped_shim,
    threaded_cgroup,
    unreaped_zombie,
    volume_busy,
}

#[test]
fn stdio_held_open() -> anyhow::Result<()> {
    let lab = Lab::builder().runtimes(Containerd::V1_7, Runtime::Runc1_1).start()?;
    faults::check(&lab, faults::stdio_held_open)
}

#[test]
fn stray_process_fails_the_delete() -> anyhow::Result<()> {
    let lab = Lab::builder().runtimes(Containerd::V2_1, Runtime::Runc1_3).start()?;
    faults::check(&lab, faults::stray_process_fails_the_delete)
}

/// Only a tracer that has seen every call can tell that containerd has made none.
#[test]
fn blocked_containerd() -> anyhow::Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let fault = faults::blocked_containerd(&lab, "victim")?;
    fault.verify(&tracer.stuck(&fault.pod)?)?;
    (fault.lift)(&lab)?;
    assert_eq!(tracer.teardown(&fault.pod)?["outcome"], "recovered");
    tracer.stop().map(drop)
}
