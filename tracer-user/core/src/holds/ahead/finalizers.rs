//! Finalizers that their controllers would not be let remove.

use crate::diagnose::hazards::Hazard;
use crate::holds::admission::{self, DryRun};
use crate::holds::reader::Reader;
use crate::holds::verdict;
use crate::model::answer::{Culprit, Gap, Link};
use crate::model::cause::{Cause, Expect};
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::inquiry::Select;
use crate::model::messages::Meaning;
use crate::model::objects::{Object, resource};
use crate::model::policy::{Guard, Update};

/// Each goes through every webhook of its kind. More are told as a gap.
const MOST_DRY_RUNS: usize = 2000;

fn would_be_held(object: &Object) -> String {
    let plural = if object.finalizers.len() == 1 { "" } else { "s" };
    let names = object.finalizers.join(", ");
    format!("{} would be held by the finalizer{plural} {names}", object.name)
}

/// Those of these objects for which a dry run is refused.
pub fn refused_now<'a>(
    reader: &mut Reader<'a>,
    objects: &[&'a Object],
) -> Vec<(&'a Object, Hazard)> {
    let mut finalized = objects.iter().filter(|object| !object.finalizers.is_empty());
    let mut hazards = Vec::new();
    for object in finalized.by_ref().take(MOST_DRY_RUNS) {
        let failures = reader.failures();
        let (words, is_its_own) = match admission::dry_run(reader, &object.name) {
            DryRun::Accepted | DryRun::Gone => continue,
            DryRun::Refused(words) => (words, true),
            DryRun::RefusedToItsKind(words) => (words, false),
            DryRun::Inconclusive(words) => {
                let is_forbidden = reader.failures() == failures;
                add_gap(reader, object, &words, is_forbidden);
                continue;
            }
        };
        let diagnosis = verdict::refused(object, words, &would_be_held(object));
        // One that answers may allow it to the controller, or once the object is being deleted.
        let is_proven = is_its_own && Meaning::WebhookDown.is_in(words);
        let diagnosis = if is_proven { diagnosis } else { diagnosis.resting_on(Basis::Symptom) };
        hazards.push((*object, Hazard::new(Expect::Stuck, diagnosis)));
    }
    if finalized.next().is_some() {
        let reason = format!("only {MOST_DRY_RUNS} objects had a dry run");
        reader.add_gap(Gap::new("finalizers", &reason));
    }
    hazards
}

/// The API server's words name the object, and would make a gap of each.
fn add_gap(reader: &mut Reader, object: &Object, words: &str, is_forbidden: bool) {
    let Some(kind) = reader.kind(&object.name.resource) else { return };
    let reason = words.replace(&format!(" \"{}\"", object.name.name), "");
    let what = format!("the finalizers of {}", kind.qualified_plural());
    let gap = Gap::new(&what, &format!("no dry run could try their removal: {reason}"));
    reader.add_gap(Gap { is_forbidden, ..gap });
}

/// Those of a namespace's objects whose update needs something that goes with the namespace. That
/// goes in no set order, so a controller may still be in time.
pub fn refused_without_the_namespace<'a>(
    reader: &mut Reader<'a>,
    name: &str,
    objects: &[&'a Object],
) -> Vec<(&'a Object, Hazard)> {
    if objects.is_empty() {
        return Vec::new();
    }
    let webhooks: Vec<&Guard> =
        resource::WEBHOOKS.iter().flat_map(|kind| guards(reader, kind)).collect();
    let (policies, bindings) =
        (guards(reader, resource::POLICY), guards(reader, resource::POLICY_BINDING));
    let Some(namespace) = reader.describe(resource::NAMESPACE, "", name) else { return Vec::new() };

    let mut hazards = Vec::new();
    for object in objects {
        let Some(kind) = reader.kind(&object.name.resource) else { continue };
        let (labels, namespace_labels) = (&object.labels, &namespace.labels);
        let update = Update { kind, name: &object.name.name, labels, namespace_labels };
        let loss = webhooks.iter().find_map(|webhook| lost_server(webhook, name, &update));
        let loss = loss.or_else(|| {
            bindings
                .iter()
                .find_map(|binding| lost_parameter(reader, binding, &policies, name, &update))
        });
        let Some(Loss { guard, fate, advice }) = loss else { continue };
        let summary = format!("{} once its namespace is going: {fate}.", would_be_held(object));
        let mut diagnosis = Diagnosis::new(Cause::FinalizerHeld, summary, advice);
        diagnosis.chain = vec![Link::waiting(&object.name, "admission").on(guard)];
        hazards.push((
            *object,
            Hazard::new(Expect::Stuck, diagnosis.suspecting(Culprit::object(guard))),
        ));
    }
    hazards
}

fn guards<'a>(reader: &mut Reader<'a>, resource: &str) -> Vec<&'a Guard> {
    let objects = reader.list(resource, None, Select::Described { node: None }).objects;
    objects.into_iter().flat_map(Object::guards).collect()
}

/// What a webhook or a policy loses with a namespace.
struct Loss<'a> {
    guard: &'a str,
    fate: String,
    advice: &'static str,
}

fn lost_server<'a>(webhook: &'a Guard, namespace: &str, update: &Update) -> Option<Loss<'a>> {
    let service = webhook.needs.as_ref().filter(|service| service.namespace == namespace)?;
    if !webhook.fails_closed || !webhook.coverage.covers(update) {
        return None;
    }
    Some(Loss {
        guard: &webhook.name,
        fate: format!(
            "the webhook {} must allow the removal, and its Service {} goes with the namespace",
            webhook.name, service.name
        ),
        advice: "Delete the object before the namespace, or else remove the webhook's configuration first.",
    })
}

fn lost_parameter<'a>(
    reader: &Reader,
    binding: &'a Guard,
    policies: &[&Guard],
    namespace: &str,
    update: &Update,
) -> Option<Loss<'a>> {
    let policy = policies.iter().find(|policy| policy.name == binding.name)?;
    let (parameter, kind) = (binding.needs.as_ref()?, policy.parameter_kind.as_ref()?);
    let is_namespaced = reader.kinds.served.iter().any(|it| it.kind == *kind && it.namespaced);
    let goes = is_namespaced && ["", namespace].contains(&parameter.namespace.as_str());
    let is_asked = policy.coverage.covers(update) && binding.coverage.selects(update);
    if !goes || !is_asked || !policy.fails_closed || !binding.fails_closed {
        return None;
    }
    let parameter = format!("{kind} {}", parameter.name);
    Some(Loss {
        guard: &binding.name,
        fate: format!(
            "the policy {} must allow the removal, and its parameter, the {}, goes with the namespace",
            policy.name,
            parameter.trim_end()
        ),
        advice: "Delete the object before the namespace, or set the binding's parameterNotFoundAction to Allow.",
    })
}
