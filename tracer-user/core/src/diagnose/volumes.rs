//! What keeps a dead pod's volumes mounted.

use super::case::describe_threads;
use super::delete::{busy_mount, held_by};
use super::kubelet_work::drivers::{self, Request};
use super::kubelet_work::{has_run, kubelets_errors, obstacles};
use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::daemon_log::Duty;
use crate::model::evidence::{Mount, Volume};
use crate::model::kernel_functions::Activity;
use crate::model::kubelet_work::{Driver, VolumeFolder};
use crate::model::messages::Meaning;
use crate::model::names;

/// Volumes are sorted by path, so the last that fits is the innermost, which must go first.
fn innermost<'a>(case: &Case<'a>, fits: impl Fn(&Volume) -> bool) -> Option<&'a Volume> {
    case.state.volumes.iter().rfind(|volume| fits(volume))
}

fn culprit(mount: &Mount) -> Culprit {
    Culprit::mount(&mount.source, &mount.path)
}

pub fn leftover_mount(case: &Case) -> Option<Diagnosis> {
    let foreign: Vec<&Volume> =
        case.state.volumes.iter().rev().filter(|volume| volume.foreign).collect();
    // A plain unmount would only hang on it too, so that is left to the next rule.
    if foreign.iter().any(|volume| hangs(case, volume)) {
        return None;
    }
    let mount = &foreign.first()?.mount;
    let summary = format!(
        "A volume cannot be removed: {} from {} is mounted in it, at {}.",
        mount.filesystem, mount.source, mount.path
    );
    let describe = |volume: &&Volume| match volume.foreign_beneath + 1 {
        1 => format!("{} is a mount that the kubelet did not make", volume.mount.path),
        count => format!("{} has {count} mounts that the kubelet did not make", volume.mount.path),
    };
    let unmounts: Vec<String> = foreign.iter().map(|volume| unmount_foreign(volume)).collect();
    let diagnosis = Diagnosis::new(Cause::LeftoverMount, summary, "")
        .with(foreign.iter().map(describe))
        .with(held_by(&mount.holders))
        .proven(culprit(mount));
    Some(diagnosis.fixed_by(
        "Unmount it, and never delete through it, which would destroy its data",
        unmounts.join(" && "),
    ))
}

fn unmount_foreign(volume: &Volume) -> String {
    // A lazy unmount frees the path, and the holder keeps what it has open.
    let lazy = if volume.mount.holders.is_empty() { "" } else { "--lazy " };
    let unmount = format!("umount {lazy}{}", quoted(&volume.mount.path));
    match volume.foreign_beneath + 1 {
        1 => unmount,
        count => format!("for _ in $(seq {count}); do {unmount}; done"),
    }
}

fn unmount_has_waited(case: &Case, volume: &Volume) -> bool {
    volume.unmount.as_ref().is_some_and(|run| case.has_waited(run.started))
}

fn hangs(case: &Case, volume: &Volume) -> bool {
    unmount_has_waited(case, volume) || !volume.waiters.is_empty()
}

pub fn unmount_hang(case: &Case) -> Option<Diagnosis> {
    let volume = innermost(case, |volume| unmount_has_waited(case, volume))
        .or_else(|| innermost(case, |volume| hangs(case, volume)))?;
    let mount = &volume.mount;
    let waiter = match &volume.unmount {
        Some(unmount) if unmount_has_waited(case, volume) => &unmount.process,
        _ => volume.waiters.first()?,
    };
    let unmounts = volume.unmount.iter().flat_map(|unmount| case.describe_helper(unmount));
    let evidence: Vec<String> =
        unmounts.chain(volume.waiters.iter().flat_map(describe_threads)).collect();
    // A server on this node can be followed further.
    if let Some(chain) = case.chain_from(waiter.pid)
        && chain.hops().len() > 1
    {
        let summary =
            format!("The volume {} does not answer: {waiter} {}.", mount.path, chain.story());
        return Some(chain.diagnosis(Cause::VolumeUnmountHang, summary, Vec::new()).with(evidence));
    }

    let has_server = Activity::of_clients(&mount.filesystem).is_some();
    let advice = if has_server {
        "Restore its server."
    } else {
        "Wait: an unmount first writes all that is still in memory. To follow that: grep -E 'Dirty|Writeback' /proc/meminfo"
    };
    let summary = format!(
        "The {} volume {} from {} does not answer: {waiter} waits on it.",
        mount.filesystem, mount.path, mount.source
    );
    let diagnosis = Diagnosis::new(Cause::VolumeUnmountHang, summary, advice)
        .with(evidence)
        .proven_if(is_the_one_waited_on(case, volume), culprit(mount));
    // Forcing ends the requests to a server. It does nothing for an unmount that waits for a disk.
    if !has_server {
        return Some(diagnosis);
    }
    Some(diagnosis.forced_by(
        "If that is gone for good, force the unmount",
        format!("umount --force --lazy --no-canonicalize {}", quoted(&mount.path)),
        "what has not been written to the volume's server yet",
    ))
}

/// A blocked thread shows only the kind of file system, so it may wait on any volume of that kind.
fn is_the_one_waited_on(case: &Case, volume: &Volume) -> bool {
    let is_another_source =
        |other: &Volume| !other.waiters.is_empty() && other.mount.source != volume.mount.source;
    unmount_has_waited(case, volume) || !case.state.volumes.iter().any(is_another_source)
}

pub fn busy(case: &Case) -> Option<Diagnosis> {
    let mount = &innermost(case, |volume| !volume.mount.holders.is_empty())?.mount;
    let diagnosis = busy_mount(Cause::VolumeBusy, &format!("The volume {}", mount.path), mount);
    Some(diagnosis.with(case.failed_unmounts_evidence()))
}

/// The kubelet needs a CSI driver's answer for each of its volumes, mounted or not.
pub fn node_plugin_error(case: &Case) -> Option<Diagnosis> {
    let work = &case.state.kubelet_work;
    if work.holds_volumes_back() || !has_run(case) {
        return None;
    }
    let has_begun = has_begun_on_the_volumes(case);
    let mut requests = Vec::new();
    for volume in case.state.volumes.iter().rev() {
        let Some(driver) = &volume.driver else { continue };
        let subject = format!("The volume {} stays mounted", volume.mount.path);
        requests.push(request(case, driver, subject, has_begun));
    }
    for folder in work.folders.iter().filter(|folder| !has_obstacle(case, folder)) {
        let Some(driver) = &folder.driver else { continue };
        let subject = format!("The volume {} has no mount, but stays published", folder.path);
        // Files in its mount point are a better suspect than a driver that looks healthy.
        requests.push(request(case, driver, subject, has_begun && folder.obstacles.is_empty()));
    }
    drivers::blame(case, &drivers::CSI, &requests)
}

fn request<'a>(case: &Case, driver: &'a Driver, subject: String, is_its_move: bool) -> Request<'a> {
    // An error seldom names its driver. But the volumes of a healthy one have gone by now.
    let of_mounts = case.state.volumes.iter().flat_map(|volume| &volume.driver);
    let of_folders = case.state.kubelet_work.folders.iter().flat_map(|folder| &folder.driver);
    let is_the_only_one = of_mounts.chain(of_folders).all(|other| other.name == driver.name);
    let has_failed = kubelets_errors(case, Duty::Volume).any(|error| {
        Meaning::CsiCallFailed.is_in(error) && (is_the_only_one || error.contains(&driver.name))
    });
    // A driver that cannot answer is at fault whether or not it has been asked yet.
    let is_stopped = driver.process.as_ref().is_some_and(|process| process.stopped);
    let is_due = !driver.listening || is_stopped || is_its_move;
    Request { driver, subject, has_failed, is_due }
}

/// The kubelet takes all volumes down at once. So while one that needs no driver is as it was,
/// nothing shows that a driver has been asked.
fn has_begun_on_the_volumes(case: &Case) -> bool {
    if !case.pod.unmounts.is_empty() {
        return true;
    }
    let needs_no_driver = |volume: &Volume| {
        let place = names::pod_volume(&volume.mount.path);
        place.is_some_and(|place| place.plugin != Some(names::CSI_PLUGIN))
    };
    let folders = &case.state.kubelet_work.folders;
    !case.state.volumes.iter().any(needs_no_driver)
        && !folders.iter().any(|folder| folder.untouched)
}

fn has_obstacle(case: &Case, folder: &VolumeFolder) -> bool {
    folder.obstacles.iter().any(|obstacle| obstacles::is_in_the_way(case, folder, obstacle))
}
