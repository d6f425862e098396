//! What set a teardown off.

use crate::facts::{ApiFacts, LEAST_GRACE, Pod, REQUEST_TIMEOUT};
use crate::model::api::ApiPod;
use crate::model::cause::Trigger;
use crate::model::time::{Nanos, SECOND, human};

/// A kubelet admits its pods again within this of its start.
const JUST_RESTARTED: Nanos = 300 * SECOND;

/// The trigger, and a sentence or two where it takes explaining. `began` is the teardown's start,
/// and `completed` says that every container ended by itself.
pub fn of(
    pod: &Pod,
    began: Nanos,
    kubelet_started: Option<Nanos>,
    completed: bool,
) -> (Trigger, Option<String>) {
    let unprompted = if completed { Trigger::Completed } else { Trigger::Unknown };
    let Some(api) = pod.own_api() else { return (unprompted, None) };
    let object = api.object();
    let kubelets_words =
        (!object.message.is_empty()).then(|| format!("The kubelet says: {}", object.message));

    // A controller often deletes a pod that the kubelet has ended, so the deletion is asked last.
    if let Some(trigger) = disruption(object) {
        return (trigger, kubelets_words);
    }
    let admission = Admission::new(pod, api, began, kubelet_started);
    if admission.is_said_to_have_failed() || (!completed && admission.looks_failed()) {
        return (Trigger::KubeletAdmission, Some(admission.explanation()));
    }
    let left_the_api_running = api.gone().is_some_and(|gone| gone.exact) && !object.finished;
    match api.deletion() {
        Some(deletion) if deletion.had_finished && completed => (Trigger::Completed, None),
        Some(deletion) if deletion.forced && !deletion.had_finished => {
            let (own, least) = (object.grace_seconds, LEAST_GRACE / SECOND);
            let cut = format!(
                "The deletion was forced, so the pod's grace of {own} s was cut to {least} s."
            );
            (Trigger::ForceDelete, pod.grace_was_cut().then_some(cut))
        }
        Some(_) => (Trigger::ApiDelete, None),
        // Only a forced deletion takes a pod that runs straight out of the API.
        None if left_the_api_running => (Trigger::ForceDelete, None),
        None => (unprompted, kubelets_words),
    }
}

/// From the kubelet's reason, or from the pod's `DisruptionTarget` condition.
fn disruption(object: &ApiPod) -> Option<Trigger> {
    match (object.reason.as_str(), object.disruption.as_str()) {
        ("Evicted", _) | (_, "EvictionByEvictionAPI" | "DeletionByTaintManager") => {
            Some(Trigger::Eviction)
        }
        ("Preempting", _) | (_, "PreemptionByScheduler") => Some(Trigger::Preemption),
        ("Terminated" | "NodeShutdown" | "Shutdown", _) => Some(Trigger::NodeShutdown),
        _ => None,
    }
}

/// A kubelet that restarts admits each of its pods again, and kills those that no longer fit.
struct Admission<'a> {
    api: &'a ApiFacts,
    /// How long before the teardown the kubelet started, if that was recently.
    restart_age: Option<Nanos>,
    /// The grace that the kubelet gave, in seconds, if that was less than the pod's own.
    cut_grace: Option<u64>,
}

impl<'a> Admission<'a> {
    fn new(pod: &Pod, api: &'a ApiFacts, began: Nanos, kubelet_started: Option<Nanos>) -> Self {
        let kubelet_age = kubelet_started.and_then(|started| began.checked_sub(started));
        let timeouts = pod.containers().filter_map(|container| container.stop.request()?.timeout);
        let grace = timeouts.max().and_then(|timeout| timeout.checked_sub(REQUEST_TIMEOUT));
        let grace_seconds = grace.map(|grace| grace.div_ceil(SECOND));
        Self {
            api,
            restart_age: kubelet_age.filter(|age| *age < JUST_RESTARTED),
            cut_grace: grace_seconds.filter(|given| *given < api.object().grace_seconds.into()),
        }
    }

    /// Kubelets before 1.26 do not begin the message that way, and are known by their reasons.
    fn is_said_to_have_failed(&self) -> bool {
        const REASONS: [&str; 4] =
            ["NodeAffinity", "NodePorts", "TaintToleration", "UnexpectedAdmissionError"];
        let ApiPod { reason, message, .. } = self.api.object();
        message.starts_with("Pod was rejected")
            || REASONS.contains(&reason.as_str())
            || reason.starts_with("OutOf")
    }

    /// The kubelet can overwrite its own rejection with a status that has no reason.
    fn looks_failed(&self) -> bool {
        let object = self.api.object();
        let ended_undeleted = self.api.deletion().is_none_or(|deletion| deletion.had_finished);
        let ended_for_no_reason = object.finished && object.reason.is_empty() && ended_undeleted;
        let got_least_grace = self.cut_grace.is_some_and(|seconds| seconds * SECOND <= LEAST_GRACE);
        self.restart_age.is_some()
            && ended_for_no_reason
            && (!object.unmatched.is_empty() || got_least_grace)
    }

    fn explanation(&self) -> String {
        let object = self.api.object();
        let kubelet = match self.restart_age {
            Some(age) => format!("the kubelet restarted {} before, and", human(age)),
            None => "the kubelet".into(),
        };
        let objection = match (&object.unmatched[..], object.message.trim_end_matches('.')) {
            ([], "") => "The reason is in the kubelet's log and in the pod's events".into(),
            ([], message) => message.to_owned(),
            (terms, _) => {
                format!("The pod's node selector no longer matches: {}", terms.join("; "))
            }
        };
        let mut text =
            format!("Nobody deleted this pod: {kubelet} refused to admit it again. {objection}.");
        if let Some(seconds) = self.cut_grace {
            text +=
                &format!(" The pod's grace of {} s was cut to {seconds} s.", object.grace_seconds);
        }
        text
    }
}
