//! Finalizers that keep a pod in the API, as far as its node can tell. `holds` sees further.

use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::model::answer::Culprit;
use crate::model::api::ObjectName;
use crate::model::cause::Cause;
use crate::model::finalizer::Finalizer;

/// What removing a finalizer of unknown meaning loses, and when that may be done.
pub(crate) const CLEAN_UP: &str = "the clean-up that the finalizers stand for";
pub(crate) const IF_GONE_FOR_GOOD: &str =
    "Only if that is gone for good, and what it guards is cleaned up";

pub(super) fn finalizer_held(case: &Case) -> Option<Diagnosis> {
    let object = case.pod.api()?.object();
    if !object.is_held_by_finalizers() {
        return None;
    }
    let (pod, finalizers) = (ObjectName::of_pod(&object.pod), &object.finalizers);
    let names = finalizers.join(", ");
    let advice = format!("Repair the controller that owns {names}.");
    let summary = format!("{}.", held_by(&pod, finalizers));
    let diagnosis = Diagnosis::new(Cause::FinalizerHeld, summary, advice)
        .proven(Culprit::object(&names))
        .with([
            "`termtrace why` also tests whether a webhook or a policy refuses the removal".into(),
            "nothing of the pod is left on the node".into(),
        ]);
    // Whether one of Kubernetes' own may be removed depends on other objects, which a node cannot see.
    if finalizers.iter().any(|name| Finalizer::named(name) != Finalizer::Other) {
        return Some(diagnosis);
    }
    Some(diagnosis.forced_by(IF_GONE_FOR_GOOD, strip_command(&pod, finalizers), CLEAN_UP))
}

/// Such as `Pod prod/web is held by the finalizer example.com/backup`.
pub(crate) fn held_by(object: &ObjectName, finalizers: &[String]) -> String {
    let plural = if finalizers.len() == 1 { "" } else { "s" };
    format!("{object} is held by the finalizer{plural} {}", finalizers.join(", "))
}

/// Such as `kubectl delete pod web -n prod`.
pub(crate) fn kubectl(verb: &str, object: &ObjectName) -> String {
    // A name that begins with a dash would be read as a flag if it stood alone.
    let separator = if object.name.starts_with('-') { "/" } else { " " };
    let command =
        format!("kubectl {verb} {}{separator}{}", quoted(&object.resource), quoted(&object.name));
    if object.namespace.is_empty() {
        return command;
    }
    format!("{command} -n {}", quoted(&object.namespace))
}

/// It may be pasted much later, so it fails on a namesake, or if the finalizers have changed.
pub(crate) fn strip_command(object: &ObjectName, finalizers: &[String]) -> String {
    let patch = serde_json::json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid},
        {"op": "test", "path": "/metadata/finalizers", "value": finalizers},
        {"op": "remove", "path": "/metadata/finalizers"},
    ]);
    format!("{} --type=json -p {}", kubectl("patch", object), quoted(&patch.to_string()))
}
