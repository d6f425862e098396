//! Each cause that is safe to make on this machine: live, with `why`, and lifted.

use xtask::faults;
use xtask::lab::{Containerd, Lab, Runtime};
use xtask::tracer::Tracer;

macro_rules! scenarios {
    ($check:ident: $($fault:ident),* $(,)?) => {$(
        #[test]
        fn $fault() -> anyhow::Result<()> {
            faults::$check(&Lab::start()?, faults::$fault)
        }
    )*};
}

// These can be seen coming, and so are forecast first.
scenarios! {
    foresee:
    deaf_tracer,
    debugger_attached,
    frozen_shim,
    full_disk,
    missing_cni_config,
    missing_cni_plugin,
    missing_delegate,
    missing_runtime,
    node_plugin_error,
    read_only_disk,
    rootfs_busy,
    runtime_without_its_mode,
    stopped_shim,
    threaded_cgroup,
    truncated_plugin,
    volume_busy,
    volume_busy_under_another_name,
    write_to_a_silent_server,
}

scenarios! {
    check:
    absent_kubelet,
    cni_del_blocked,
    cni_del_error,
    container_cgroup_busy,
    damaged_cni_result,
    exit_not_reported,
    failing_delete,
    held_address_lock,
    holder_among_many,
    hung_nri_plugin,
    hung_runtime,
    irreplaceable_status_file,
    kill_misdirected,
    lock_held_by_a_loop,
    lost_cni_watch,
    mount_in_volume,
    mount_on_netns,
    mounts_stacked_on_netns,
    plugin_leaves_a_child,
    pod_cgroup_busy,
    runtime_has_lost_its_state,
    runtime_kill_error,
    shim_out_of_descriptors,
    signal_denied,
    silent_fanotify_listener,
    silent_fuse_server,
    sleeping_poststop_hook,
    slowly_failing_del,
    stopped_containerd,
    stopped_network_agent,
    unparsable_cni_config,
    unreaped_zombie,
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

/// Only a tracer that has seen every call can tell how far containerd has come.
fn check_live(make: faults::Maker) -> anyhow::Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let fault = make(&lab, "victim")?;
    fault.verify(&tracer.stuck(&fault.pod)?)?;
    (fault.lift)(&lab)?;
    assert_eq!(tracer.teardown(&fault.pod)?["outcome"], "recovered");
    tracer.stop().map(drop)
}

#[test]
fn blocked_containerd() -> anyhow::Result<()> {
    check_live(faults::blocked_containerd)
}

#[test]
fn deaf_attached_client() -> anyhow::Result<()> {
    check_live(faults::deaf_attached_client)
}
