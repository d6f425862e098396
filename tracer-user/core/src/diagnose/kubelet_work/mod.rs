//! The kubelet's work that leaves no mount under its root: image volumes, resource claims, and
//! volumes that are only folders or devices.

pub mod drivers;
mod folders;
pub mod obstacles;

use super::delete::{busy_mount, still_mounted};
use super::unknown::unknown;
use super::{Case, Diagnosis};
use crate::model::cause::Cause;
use crate::model::daemon_log::Duty;
use crate::model::kubelet_work::Claim;
use drivers::Request;
pub use folders::unremoved_volume;

/// containerd fails the sandbox's stop while it cannot unmount an image volume.
pub fn mounted_image(case: &Case) -> Option<Diagnosis> {
    let images = &case.state.kubelet_work.images;
    let Some(held) = images.iter().find(|image| image.is_held()) else {
        // The kubelet is not at fault if it runs, as it is containerd that must unmount them.
        case.state.running_kubelet()?;
        return Some(unknown(case).with([still_mounted(images.first()?)]));
    };
    let diagnosis = busy_mount(Cause::VolumeBusy, &format!("The image volume {}", held.path), held);
    Some(diagnosis.with(["the pod's other volumes wait until containerd has unmounted it".into()]))
}

pub fn unprepared_claim(case: &Case) -> Option<Diagnosis> {
    let work = &case.state.kubelet_work;
    if !work.images.is_empty() || !has_run(case) {
        return None;
    }
    // The kubelet drops a shared claim without a call, but writes that down only when all succeed.
    let all_are_shared = work.claims.iter().all(|claim| claim.shared);
    let needs_a_call = |claim: &&Claim| all_are_shared || !claim.shared;
    let mut asked = Vec::new();
    for claim in work.claims.iter().filter(needs_a_call) {
        asked.extend(claim.drivers.iter().map(|driver| (claim, driver)));
    }
    let error = kubelets_errors(case, Duty::Claims).next();
    let mut requests = Vec::new();
    for (claim, driver) in &asked {
        // An error seldom names its driver.
        let is_the_only_one = asked.iter().all(|(_, other)| other.name == driver.name);
        requests.push(Request {
            driver,
            subject: format!("The resource claim {} stays prepared", claim.name),
            has_failed: error.is_some_and(|error| is_the_only_one || error.contains(&driver.name)),
            is_due: !claim.shared,
        });
    }
    let diagnosis = drivers::blame(case, &drivers::DRA, &requests)?;
    Some(
        diagnosis.with(["the kubelet takes no volume down until the claims are unprepared".into()]),
    )
}

/// What the kubelet has logged of its failures at this duty, the latest first.
pub fn kubelets_errors<'a>(case: &Case<'a>, duty: Duty) -> impl Iterator<Item = &'a str> + use<'a> {
    case.state.log.iter().rev().filter_map(move |entry| Some(&**entry.failure_of(duty)?))
}

/// A pod that is still to start has volumes and claims too, and no sandbox.
pub fn has_run(case: &Case) -> bool {
    // The API names any pod, but the node names only one that has had a sandbox.
    let is_named_by_the_node = case.pod.has_name() && case.pod.api().is_none();
    !case.is_excused || is_named_by_the_node || case.state.kubelet_work.has_run
}
