//! What set a teardown off.

use super::api::ApiFacts;
use super::facts::Pod;
use super::steps::REQUEST_TIMEOUT;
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
    // A controller often deletes a pod that the kubelet has ended, so the deletion comes last.
    match (object.reason.as_str(), object.disruption.as_str(), api.deletion) {
        ("Evicted", ..) | (_, "EvictionByEvictionAPI" | "DeletionByTaintManager", _) => {
            (Trigger::Eviction, kubelets_words)
        }
        ("Preempting", ..) | (_, "PreemptionByScheduler", _) => {
            (Trigger::Preemption, kubelets_words)
        }
        ("Terminated" | "NodeShutdown" | "Shutdown", ..) => (Trigger::NodeShutdown, kubelets_words),
        (reason, ..) if is_rejection(reason, &object.message) => {
            (Trigger::KubeletAdmission, Some(rejection(pod, api, began, kubelet_started)))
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

fn rejection(pod: &Pod, api: &ApiFacts, began: Nanos, kubelet_started: Option<Nanos>) -> String {
    let object = &api.object;
    let restart = kubelet_started
        .and_then(|started| began.checked_sub(started))
        .filter(|age| *age < JUST_RESTARTED);
    let kubelet = restart.map_or("the kubelet".into(), |age| {
        format!("the kubelet restarted {} before, and", human(age))
    });
    let objection = match &object.unmatched[..] {
        [] => object.message.clone(),
        terms => format!("its node selector no longer matches: {}", terms.join("; ")),
    };
    let timeouts = pod
        .containers
        .values()
        .filter_map(|known| known.stop?.timeout.checked_sub(REQUEST_TIMEOUT));
    let given = timeouts.max().map(|grace| grace.div_ceil(SECOND));
    let cut = given
        .filter(|seconds| *seconds < object.grace_seconds.into())
        .map_or(String::new(), |seconds| {
            format!(" Its grace of {} s was cut to {seconds} s.", object.grace_seconds)
        });
    format!(
        "Nobody deleted this pod: {kubelet} refused to admit it again ({}), as {}.{cut}",
        object.reason,
        objection.trim_end_matches('.')
    )
}
