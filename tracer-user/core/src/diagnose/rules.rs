//! The table of the rules for a stuck step.

use super::{
    Case, containerd, crio, delete, finalizers, kill, kubelet, kubelet_work, network, node, shim,
    tasks, volumes,
};
use crate::model::cause::StepName::{self, *};
use crate::model::diagnosis::Diagnosis;
use crate::model::runtime::RuntimeKind;

struct Rule {
    name: &'static str,
    runtimes: &'static [RuntimeKind],
    steps: &'static [StepName],
    check: fn(&Case) -> Option<Diagnosis>,
}

const ANY: &[RuntimeKind] = &[RuntimeKind::Containerd, RuntimeKind::CriO, RuntimeKind::CriOVm];
const CONTAINERD: &[RuntimeKind] = &[RuntimeKind::Containerd];
const CRIO: &[RuntimeKind] = &[RuntimeKind::CriO, RuntimeKind::CriOVm];
const SHIM: &[RuntimeKind] = &[RuntimeKind::Containerd, RuntimeKind::CriOVm];
const CONMON: &[RuntimeKind] = &[RuntimeKind::CriO];

/// Names each rule after its function.
macro_rules! table {
    ($($check:path: $runtimes:ident at $steps:expr;)*) => {
        &[$(Rule { name: stringify!($check), runtimes: $runtimes, steps: &$steps, check: $check },)*]
    };
}

/// The first rule that fits wins, so the deepest cause comes first: a shim that waits for a
/// runtime that waits for a blocked task is only the messenger. The kubelet comes last, as it is
/// the cause only when nothing else holds the step.
const TABLE: &[Rule] = table! {
    tasks::debugger:                ANY        at [Signal, Exit, Report, Delete];
    tasks::frozen_cgroup:           ANY        at [Signal, Exit, Delete];
    tasks::uninterruptible_task:    ANY        at [Signal, Exit, Delete, PodCgroup];
    tasks::unreaped_zombie:         ANY        at [Exit];
    crio::silent_conmon:            CONMON     at [Report, Delete];
    delete::rootfs_sync_slow:       CONTAINERD at [Report, Delete];
    shim::stopped:                  SHIM       at [Signal, Exit, Report, Delete, ShimExit];
    node::disk_unwritable:          ANY        at [Signal, Report, Delete, Network, Volumes];
    node::limit_reached:            ANY        at [Pickup, Signal, Report, Delete, Network, Volumes, PodCgroup];
    containerd::log_write_blocked:  CONTAINERD at [Report, Delete];
    containerd::nri_plugin_blocked: CONTAINERD at [Signal, Report, Delete, Network];
    shim::hook_blocked:             CONTAINERD at [Delete];
    delete::threaded_cgroup:        CONTAINERD at [Delete];
    delete::rootfs_busy:            CONTAINERD at [Delete];
    delete::container_cgroup_busy:  CONTAINERD at [Delete];
    delete::pod_cgroup_busy:        ANY        at [PodCgroup];
    delete::stdio_held_open:        CONTAINERD at [Delete];
    network::plugin_output_held:    ANY        at [Network];
    network::cni_del_blocked:       ANY        at [Network];
    shim::hung_runtime:             SHIM       at [Signal, Exit, Report, Delete, ShimExit];
    shim::blocked:                  SHIM       at [Signal, Report, Delete, ShimExit];
    shim::silent:                   SHIM       at [Signal, Exit, Report, Delete, ShimExit];
    containerd::stalled:            CONTAINERD at [Pickup, Prestop, Signal, Grace, Report, Delete, Network];
    containerd::unrecorded_exit:    CONTAINERD at [Report];
    kill::missing_runtime:          ANY        at [Signal, Delete];
    kill::kill_error:               SHIM       at [Signal, Delete];
    kill::kill_misdirected:         SHIM       at [Signal, Exit];
    kill::kill_without_effect:      CONTAINERD at [Signal];
    shim::exit_not_reported:        CONTAINERD at [Report];
    containerd::blocked:            CONTAINERD at [Pickup, Report, Delete];
    containerd::unread_stream:      CONTAINERD at [Report, Delete];
    containerd::idle:               CONTAINERD at [Report, Delete];
    delete::refused:                CONTAINERD at [Delete];
    crio::hung_runtime:             CONMON     at [Signal, Delete];
    crio::stalled:                  CRIO       at [Pickup, Prestop, Signal, Grace, Report, Delete, Network];
    crio::dead_conmon:              CONMON     at [Delete];
    crio::unrecorded_exit:          CONMON     at [Delete];
    crio::kill_error:               CONMON     at [Signal];
    crio::kill_misdirected:         CONMON     at [Signal];
    network::covered_netns:         ANY        at [Network];
    network::cni_not_set_up:        CONTAINERD at [Network];
    network::damaged_result:        ANY        at [Network];
    network::unstarted_plugin:      ANY        at [Network];
    network::cni_del_failed:        ANY        at [Network];
    network::cni_del_missing:       ANY        at [Network];
    kubelet_work::mounted_image:    ANY        at [Volumes];
    kubelet_work::unprepared_claim: ANY        at [Volumes];
    volumes::leftover_mount:        ANY        at [Volumes];
    volumes::unmount_hang:          ANY        at [Volumes];
    volumes::busy:                  ANY        at [Volumes];
    volumes::node_plugin_error:     ANY        at [Volumes];
    kubelet_work::unremoved_volume: ANY        at [Volumes];
    finalizers::finalizer_held:     ANY        at [ApiDelete];
    kubelet::stalled:               ANY        at [Pickup, Prestop, Signal, Grace, Network, Volumes, PodCgroup, ApiDelete];
    kubelet::idle:                  ANY        at [Pickup, Prestop, Signal, Volumes, PodCgroup, ApiDelete];
};

pub fn first_match(case: &Case) -> Option<Diagnosis> {
    let runtime = case.pod.runtime_kind();
    for rule in TABLE {
        if rule.runtimes.contains(&runtime)
            && rule.steps.contains(&case.step)
            && let Some(mut diagnosis) = (rule.check)(case)
        {
            diagnosis.rule = Some(rule.name);
            return Some(diagnosis);
        }
    }
    None
}

/// For the test that some recording reaches each rule.
pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.iter().map(|rule| rule.name)
}
