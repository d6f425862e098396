//! What set a teardown off.

use super::api::LEAST_GRACE;
use super::facts::Pod;
use super::steps::REQUEST_TIMEOUT;
use crate::model::api::ApiPod;
use crate::model::cause::Trigger;
use crate::model::time::{Nanos, SECOND, human};

/// A kubelet admits its pods again within this of its start.
const JUST_RESTARTED: Nanos = 300 * SECOND;

/// `began` is the teardown's start. `completed` says that every container ended by itself.
pub fn of(
    pod: &Pod,
    began: Nanos,
    kubelet_started: Option<Nanos>,
    completed: bool,
) -> (Trigger, Option<String>) {
    let unprompted = if completed { Trigger::Completed } else { Trigger::Unknown };
    let Some(api) = pod.api.as_ref().filter(|_| !pod.replaced) else { return (unprompted, None) };
    let object = &api.object;
    let kubelets_words =
        (!object.message.is_empty()).then(|| format!("The kubelet says: {}", object.message));
    let restart = kubelet_started
        .and_then(|started| began.checked_sub(started))
        .filter(|age| *age < JUST_RESTARTED);
    let cut = cut_grace(pod, object);
    // The kubelet can overwrite its own rejection with a status that has no reason.
    let looks_rejected = restart.is_some()
        && !completed
        && object.finished
        && object.reason.is_empty()
        && api.deletion.is_none_or(|deletion| deletion.had_finished)
        && (!object.unmatched.is_empty()
            || cut.is_some_and(|seconds| seconds * SECOND <= LEAST_GRACE));
    // A controller often deletes a pod that the kubelet has ended, so the deletion comes last.
    match (object.reason.as_str(), object.disruption.as_str(), api.deletion) {
        ("Evicted", ..) | (_, "EvictionByEvictionAPI" | "DeletionByTaintManager", _) => {
            (Trigger::Eviction, kubelets_words)
        }
        ("Preempting", ..) | (_, "PreemptionByScheduler", _) => {
            (Trigger::Preemption, kubelets_words)
        }
        ("Terminated" | "NodeShutdown" | "Shutdown", ..) => (Trigger::NodeShutdown, kubelets_words),
        (reason, ..) if looks_rejected || is_rejection(reason, &object.message) => {
            (Trigger::KubeletAdmission, Some(rejection(object, restart, cut)))
        }
        (.., Some(deletion)) if deletion.had_finished && completed => (Trigger::Completed, None),
        (.., Some(deletion)) if deletion.forced && !deletion.had_finished => {
            (Trigger::ForceDelete, None)
        }
        (.., Some(_)) => (Trigger::ApiDelete, None),
        // Only a forced deletion takes a pod that runs straight out of the API.
        _ if api.gone.is_some_and(|gone| gone.exact) && !object.finished => {
            (Trigger::ForceDelete, None)
        }
        _ => (unprompted, kubelets_words),
    }
}

/// Kubelets before 1.26 do not begin the message that way.
fn is_rejection(reason: &str, message: &str) -> bool {
    const REASONS: [&str; 4] =
        ["NodeAffinity", "NodePorts", "TaintToleration", "UnexpectedAdmissionError"];
    message.starts_with("Pod was rejected")
        || REASONS.contains(&reason)
        || reason.starts_with("OutOf")
}

/// The grace that the kubelet gave, in seconds, if that was less than the pod's own.
fn cut_grace(pod: &Pod, object: &ApiPod) -> Option<u64> {
    let timeouts = pod
        .containers
        .values()
        .filter_map(|known| known.stop?.timeout.checked_sub(REQUEST_TIMEOUT));
    timeouts
        .max()
        .map(|grace| grace.div_ceil(SECOND))
        .filter(|seconds| *seconds < object.grace_seconds.into())
}

/// `restart` is how long before the teardown the kubelet started.
fn rejection(object: &ApiPod, restart: Option<Nanos>, cut: Option<u64>) -> String {
    let kubelet = restart.map_or("the kubelet".into(), |age| {
        format!("the kubelet restarted {} before, and", human(age))
    });
    let objection = match (&object.unmatched[..], object.message.trim_end_matches('.')) {
        ([], "") => "The reason is in the kubelet's log and in the pod's events".into(),
        ([], message) => message.to_owned(),
        (terms, _) => format!("The pod's node selector no longer matches: {}", terms.join("; ")),
    };
    let cut = cut.map_or(String::new(), |seconds| {
        format!(" The pod's grace of {} s was cut to {seconds} s.", object.grace_seconds)
    });
    format!("Nobody deleted this pod: {kubelet} refused to admit it again. {objection}.{cut}")
}
