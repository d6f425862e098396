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
    deaf_tracer,
    debugger_attached,
    exit_not_reported,
    frozen_shim,
    full_disk,
    held_address_lock,
    holder_among_many,
    hung_nri_plugin,
    hung_runtime,
    kill_misdirected,
    lost_cni_watch,
    missing_cni_config,
    missing_cni_plugin,
    missing_runtime,
    missing_status_folder,
    mount_in_volume,
    mount_on_netns,
    mounts_stacked_on_netns,
    node_plugin_error,
    pod_cgroup_busy,
    read_only_disk,
    rootfs_busy,
    runtime_kill_error,
    shim_out_of_descriptors,
    signal_denied,
    silent_fuse_server,
    sleeping_poststop_hook,
    slowly_failing_del,
    stopped_containerd,
    stopped_network_agent,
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

#[test]
fn log_on_a_dead_mount() -> anyhow::Result<()> {
    let lab = Lab::builder().runtimes(Containerd::V1_7, Runtime::Runc1_1).start()?;
    faults::check(&lab, faults::log_on_a_dead_mount)
}

#[test]
fn pause_outside_its_cgroup() -> anyhow::Result<()> {
    let lab = Lab::builder().runtimes(Containerd::V2_1, Runtime::Runc1_3).start()?;
    faults::check(&lab, faults::pause_outside_its_cgroup)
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
