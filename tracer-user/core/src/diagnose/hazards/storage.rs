//! A mount that is held, a volume whose driver is away, and a disk that takes no more.

use super::{Hazard, Prospect};
use crate::diagnose::delete::busy_mount;
use crate::diagnose::kubelet_work::drivers::{self, Request};
use crate::diagnose::node::unwritable;
use crate::model::cause::Cause;
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::evidence::Mount;
use crate::model::outlook::ContainerOutlook;

/// CRI-O detaches a root file system whoever holds it.
pub fn held_rootfs(pod: &Prospect, container: &ContainerOutlook) -> Option<Hazard> {
    let rootfs = container.held_rootfs.as_ref().filter(|_| !pod.outlook.is_under_crio)?;
    let what = format!("The rootfs of {}", container.title());
    Some(Hazard::stuck(held(Cause::RootfsBusy, &what, rootfs)?))
}

pub fn held_volumes(pod: &Prospect) -> Vec<Hazard> {
    let judge = |mount: &Mount| {
        let diagnosis = held(Cause::VolumeBusy, &format!("The volume {}", mount.path), mount)?;
        // A driver may end a helper of its own before it unmounts.
        let has_driver = pod.outlook.csi_volumes.iter().any(|(path, _)| *path == mount.path);
        Some(if has_driver { diagnosis.resting_on(Basis::Symptom) } else { diagnosis })
    };
    pod.outlook.held_volumes.iter().filter_map(judge).map(Hazard::stuck).collect()
}

fn held(cause: Cause, what: &str, mount: &Mount) -> Option<Diagnosis> {
    let holder = mount.holders.first()?;
    let advice = format!("Have {} (pid {}) let go of it first.", holder.name, holder.pid);
    Some(busy_mount(cause, what, mount).advising(advice))
}

pub fn unavailable_drivers(pod: &Prospect) -> Vec<Hazard> {
    let mut requests = Vec::new();
    for (path, driver) in &pod.outlook.csi_volumes {
        let subject = format!("The volume {path} would stay mounted");
        requests.push(Request { driver, subject, has_failed: false, is_due: true });
    }
    Vec::from_iter(drivers::unavailable(&drivers::CSI, &requests).map(Hazard::stuck))
}

pub fn unwritable_root(pod: &Prospect) -> Vec<Hazard> {
    let judge = |disk| Hazard::stuck(unwritable(disk, "containerd cannot record an exit", ""));
    pod.outlook.unwritable_root.iter().map(judge).collect()
}
