//! What keeps a dead pod's volumes mounted.

use super::case::describe_thread;
use super::delete::busy_mount;
use super::{Case, Diagnosis, quoted};
use crate::model::cause::{Cause, StepName::Volumes};
use crate::model::evidence::Volume;

fn first<'a>(case: &Case<'a>, wanted: impl Fn(&Volume) -> bool) -> Option<&'a Volume> {
    case.at(&[Volumes])?;
    // Sorted by path, so the last is the innermost, which must go first.
    case.state.volumes.iter().rfind(|volume| wanted(volume))
}

pub fn leftover_mount(case: &Case) -> Option<Diagnosis> {
    let mount = &first(case, |volume| volume.foreign)?.mount;
    let diagnosis = Diagnosis::new(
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
    let others =
        case.state.volumes.iter().filter(|volume| volume.foreign).map(|volume| {
            format!("{} is a mount that the kubelet did not make", volume.mount.path)
        });
    Some(
        diagnosis.with(others).with(mount.holders.iter().map(|holder| format!("held by {holder}"))),
    )
}

pub fn volume_unmount_hang(case: &Case) -> Option<Diagnosis> {
    let hangs = |volume: &Volume| {
        volume.unmount.as_ref().is_some_and(|unmount| case.has_waited(unmount.started))
    };
    let volume = first(case, |volume| hangs(volume) || !volume.waiters.is_empty())?;
    let mount = &volume.mount;
    let waiter =
        volume.unmount.as_ref().map(|unmount| &unmount.process).or(volume.waiters.first())?;
    let diagnosis = Diagnosis::new(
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
    let stacks = volume.waiters.iter().flat_map(|process| {
        process.threads.iter().map(move |thread| describe_thread(process, thread))
    });
    Some(
        diagnosis
            .with(volume.unmount.iter().flat_map(|unmount| case.describe_helper(unmount)))
            .with(stacks),
    )
}

pub fn volume_busy(case: &Case) -> Option<Diagnosis> {
    let mount = &first(case, |volume| !volume.mount.holders.is_empty())?.mount;
    let failures = (case.pod.failed_unmounts > 0)
        .then(|| format!("{} umount attempts have failed", case.pod.failed_unmounts));
    Some(busy_mount(Cause::VolumeBusy, &format!("The volume {}", mount.path), mount).with(failures))
}

pub fn node_plugin_error(case: &Case) -> Option<Diagnosis> {
    // A driver that listens is to blame only if a kubelet is there to ask it, and has had the time.
    let is_asked =
        !case.doubtful && case.state.kubelet.as_ref().is_some_and(|kubelet| !kubelet.stopped);
    let absent =
        || first(case, |volume| volume.driver.as_ref().is_some_and(|driver| !driver.listening));
    let volume = absent().or_else(|| first(case, |volume| is_asked && volume.driver.is_some()))?;
    // With no name, nothing shows that the pod ever ran.
    (!case.pod.sandbox.pod.name.is_empty()).then_some(())?;
    let driver = volume.driver.as_ref()?;
    let (fault, socket) = match driver.listening {
        true => ("does not unmount it", "the driver's socket accepts connections"),
        false => ("is not running on this node", "nothing listens on a socket of the driver"),
    };
    let diagnosis = Diagnosis::new(
        Cause::NodePluginError,
        format!(
            "The volume {} stays mounted: its CSI driver {} {fault}.",
            volume.mount.path, driver.name
        ),
        format!(
            "Restore the node plugin of {}. The kubelet's log has its errors: journalctl -u kubelet --grep UnmountVolume",
            driver.name
        ),
    );
    Some(Diagnosis { is_indirect: driver.listening, ..diagnosis.with([socket.to_owned()]) })
}
