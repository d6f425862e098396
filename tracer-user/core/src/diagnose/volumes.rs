//! What keeps a dead pod's volumes mounted.

use super::case::describe_threads;
use super::delete::{busy_mount, held_by};
use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::model::cause::Cause;
use crate::model::evidence::Volume;

/// Volumes are sorted by path, so the last that fits is the innermost, which must go first.
fn innermost<'a>(case: &Case<'a>, fits: impl Fn(&Volume) -> bool) -> Option<&'a Volume> {
    case.state.volumes.iter().rfind(|volume| fits(volume))
}

pub fn leftover_mount(case: &Case) -> Option<Diagnosis> {
    let mount = &innermost(case, |volume| volume.foreign)?.mount;
    let mut diagnosis = Diagnosis::new(
        Cause::LeftoverMount,
        format!(
            "A volume cannot be removed: {} from {} is mounted in it, at {}.",
            mount.filesystem, mount.source, mount.path
        ),
        format!(
            "Unmount it, and never delete through it, which would destroy its data: umount {}",
            quoted(&mount.path)
        ),
    );
    for foreign in case.state.volumes.iter().filter(|volume| volume.foreign) {
        let path = &foreign.mount.path;
        diagnosis.evidence.push(format!("{path} is a mount that the kubelet did not make"));
    }
    Some(diagnosis.with(held_by(&mount.holders)))
}

pub fn unmount_hang(case: &Case) -> Option<Diagnosis> {
    let volume = innermost(case, |volume| {
        let unmount_hangs = volume.unmount.as_ref().is_some_and(|run| case.has_waited(run.started));
        unmount_hangs || !volume.waiters.is_empty()
    })?;
    let mount = &volume.mount;
    let waiter = match &volume.unmount {
        Some(unmount) => &unmount.process,
        None => volume.waiters.first()?,
    };
    let mut diagnosis = Diagnosis::new(
        Cause::VolumeUnmountHang,
        format!(
            "The {} volume {} from {} does not answer: {waiter} waits on it.",
            mount.filesystem, mount.path, mount.source
        ),
        format!(
            "Restore its server. If that is gone for good, this loses any unwritten data but frees the pod: umount --force --lazy --no-canonicalize {}",
            quoted(&mount.path)
        ),
    );
    if let Some(unmount) = &volume.unmount {
        diagnosis.evidence.extend(case.describe_helper(unmount));
    }
    Some(diagnosis.with(volume.waiters.iter().flat_map(describe_threads)))
}

pub fn busy(case: &Case) -> Option<Diagnosis> {
    let mount = &innermost(case, |volume| !volume.mount.holders.is_empty())?.mount;
    let diagnosis = busy_mount(Cause::VolumeBusy, &format!("The volume {}", mount.path), mount);
    Some(diagnosis.with(case.failed_unmounts_evidence()))
}

pub fn node_plugin_error(case: &Case) -> Option<Diagnosis> {
    // With no name, nothing shows that the pod ever ran.
    if !case.pod.has_name() {
        return None;
    }
    let lacks_its_driver =
        |volume: &Volume| volume.driver.as_ref().is_some_and(|driver| !driver.listening);
    if let Some(volume) = innermost(case, lacks_its_driver) {
        let diagnosis = blame_driver(volume, "is not running on this node")?;
        return Some(diagnosis.with(["nothing listens on a socket of the driver".to_owned()]));
    }
    // A driver that listens is to blame only if a kubelet is there to ask it, and has had the time.
    if case.is_excused || case.state.running_kubelet().is_none() {
        return None;
    }
    let volume = innermost(case, |volume| volume.driver.is_some())?;
    let diagnosis = blame_driver(volume, "does not unmount it")?;
    Some(
        diagnosis
            .with(["the driver's socket accepts connections".to_owned()])
            .by_elimination("every other known cause"),
    )
}

fn blame_driver(volume: &Volume, fault: &str) -> Option<Diagnosis> {
    let (path, driver) = (&volume.mount.path, &volume.driver.as_ref()?.name);
    Some(Diagnosis::new(
        Cause::NodePluginError,
        format!("The volume {path} stays mounted: its CSI driver {driver} {fault}."),
        format!(
            "Restore the node plugin of {driver}. The kubelet's log has its errors: journalctl -u kubelet --grep UnmountVolume"
        ),
    ))
}
