//! Finalizers that keep an object in the API.

use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::model::answer::{Culprit, Quote};
use crate::model::api::{DryRun, ObjectName};
use crate::model::cause::Cause;
use crate::model::messages::Meaning;

pub(super) fn finalizer_held(case: &Case) -> Option<Diagnosis> {
    let object = case.pod.api()?.object();
    if !object.is_held_by_finalizers() {
        return None;
    }
    let diagnosis = held(&ObjectName::of_pod(&object.pod), &object.finalizers, None);
    Some(diagnosis.with(["nothing of the pod is left on the node".to_owned()]))
}

/// `dry_run` is `None` where none was tried.
pub fn held(object: &ObjectName, finalizers: &[String], dry_run: Option<&DryRun>) -> Diagnosis {
    let names = finalizers.join(", ");
    let plural = if finalizers.len() == 1 { "" } else { "s" };
    let holding = format!("{object} is held by the finalizer{plural} {names}");
    let evidence = match dry_run {
        Some(DryRun::Refused(words)) => {
            let (refuser, remedy) = refuser(words);
            let summary = format!("{holding}, and {refuser} refuses the removal: {words}");
            let mut diagnosis = Diagnosis::new(Cause::FinalizerHeld, summary, remedy);
            diagnosis.quotes.push(Quote { from: "kube-apiserver".into(), text: words.clone() });
            let named = [Meaning::WebhookDown, Meaning::WebhookRefused, Meaning::PolicyRefused];
            let name = named.iter().find_map(|meaning| meaning.name_in(words));
            return diagnosis
                .proven(Culprit::object(name.unwrap_or(&names)))
                .with([format!("a dry run that removes the finalizers was refused: {words}")]);
        }
        Some(DryRun::Inconclusive(words)) => {
            format!("a dry run could not show whether the removal is allowed: {words}")
        }
        Some(DryRun::Accepted) => {
            "a dry run that removes the finalizers was accepted, so no webhook or policy is in the way".into()
        }
        None => "`termtrace why` also tests whether a webhook or a policy refuses the removal".into(),
    };
    let advice = format!("Repair the controller that owns {names}.");
    Diagnosis::new(Cause::FinalizerHeld, format!("{holding}."), advice)
        .proven(Culprit::object(&names))
        .forced_by(
            "Only if that is gone for good, and what it guards is cleaned up",
            patch_command(object),
            "the clean-up that the finalizers stand for",
        )
        .with([evidence])
}

/// Who is behind the API server's refusal, and what to do about it.
fn refuser(words: &str) -> (String, String) {
    let find = "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations -o yaml";
    if let Some(name) = Meaning::WebhookDown.name_in(words) {
        let remedy = format!(
            "Restore the server behind that webhook, or remove its configuration if it is gone for good. To find it: {find} | grep -F {}",
            quoted(name)
        );
        return (format!("the webhook {name}, which does not answer,"), remedy);
    }
    if let Some(name) = Meaning::WebhookRefused.name_in(words) {
        let remedy = format!(
            "Give the webhook what it asks for, or have it allow updates of objects that are being deleted. To find it: {find} | grep -F {}",
            quoted(name)
        );
        return (format!("the webhook {name}"), remedy);
    }
    if let Some(name) = Meaning::PolicyRefused.name_in(words) {
        let remedy = format!(
            "Have the policy allow updates of objects that are being deleted: kubectl edit validatingadmissionpolicy {}",
            quoted(name)
        );
        return (format!("the policy {name}"), remedy);
    }
    (
        "the API server".into(),
        "Correct what the API server objects to; the controller can then finish.".into(),
    )
}

fn patch_command(object: &ObjectName) -> String {
    let namespace = if object.namespace.is_empty() {
        String::new()
    } else {
        format!(" -n {}", quoted(&object.namespace))
    };
    format!(
        r#"kubectl patch {} {}{namespace} --type=merge -p '{{"metadata":{{"finalizers":null}}}}'"#,
        quoted(&object.resource),
        quoted(&object.name)
    )
}

/// A namespace with nothing left in it that explains the wait. `conditions` are its own words.
pub fn namespace_held(namespace: &ObjectName, conditions: &[String]) -> Diagnosis {
    let reason =
        conditions.first().map_or("the namespace controller gives no reason", String::as_str);
    Diagnosis::new(
        Cause::FinalizerHeld,
        format!("{namespace} is held by the finalizer kubernetes: {reason}"),
        "Repair what the condition names, or else kube-controller-manager. An API that does not answer shows in: kubectl get apiservices | grep False",
    )
    .with(conditions.iter().cloned())
}

/// A pod that is past its grace on a node which termtrace cannot see from here.
pub fn held_on_node(pod: &ObjectName, node: &str, node_trouble: Option<&str>) -> Diagnosis {
    let command = format!("termtrace why {}", quoted(&format!("{}/{}", pod.namespace, pod.name)));
    match node_trouble {
        Some(trouble) => Diagnosis::new(
            Cause::DaemonStalled,
            format!("{pod} waits for node {node}, which does not work: {trouble}"),
            format!(
                "Restore the node's kubelet or runtime. To see which, run on the node: {command}"
            ),
        ),
        None => Diagnosis::new(
            Cause::Unknown,
            format!(
                "{pod} is past its grace, and node {node} has not finished with it. The API cannot show why."
            ),
            format!("Ask the node: kubectl {command}. Or run on it: {command}"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_refuser_is_named_from_the_api_servers_words() {
        for (words, expected) in [
            (r#"admission webhook "vm.example" denied the request: no"#, "the webhook vm.example"),
            (
                r#"Internal error occurred: failed calling webhook "vm.example": refused"#,
                "the webhook vm.example, which does not answer,",
            ),
            (
                "x is forbidden: ValidatingAdmissionPolicy 'keep' with binding 'b' denied request",
                "the policy keep",
            ),
            ("x is invalid: spec.size: Required value", "the API server"),
        ] {
            assert_eq!(refuser(words).0, expected);
        }
    }
}
