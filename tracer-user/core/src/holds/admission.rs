//! Dry runs, which show whether a webhook or a policy keeps a controller from removing its finalizer.

use super::reader::{Reader, Unread};
use crate::diagnose::shell::quoted;
use crate::model::answer::{Culprit, Link};
use crate::model::api::ObjectName;
use crate::model::cause::Cause;
use crate::model::diagnosis::Diagnosis;
use crate::model::inquiry::{Failure, Query, Reply};
use crate::model::messages::Meaning;

/// What the API server says to the removal of an object's finalizers.
#[derive(Debug, PartialEq)]
pub enum DryRun<'a> {
    Accepted,
    Refused(&'a str),
    /// None was sent, as that of every other object of its kind has met a webhook that does not answer.
    RefusedToItsKind(&'a str),
    /// The caller may not patch the object, a webhook takes no dry runs, or the request has failed.
    Inconclusive(String),
    Gone,
}

pub fn dry_run<'a>(reader: &mut Reader<'a>, object: &ObjectName) -> DryRun<'a> {
    let ObjectName { resource, namespace, name, .. } = object.clone();
    let query = Query::DryRun { resource, namespace, name };
    if !reader.has_reply(&query)
        && let Some(words) = silent_webhook(reader, object)
    {
        return DryRun::RefusedToItsKind(words);
    }
    let failure = match reader.probe(query) {
        Ok(_) => return DryRun::Accepted,
        Err(Unread::Failed(failure)) => failure,
        Err(lacking) => return DryRun::Inconclusive(lacking.words()),
    };
    let Failure { code, words, .. } = failure;
    match code {
        _ if Meaning::DryRunImpossible.is_in(words) => DryRun::Inconclusive(words.clone()),
        _ if Refusal::in_words(words).is_some() => DryRun::Refused(words),
        Some(404) => DryRun::Gone,
        // The object fails validation, so no update of it can succeed.
        Some(422) => DryRun::Refused(words),
        Some(403 | 405) => DryRun::Inconclusive(words.clone()),
        _ => {
            reader.count_failure();
            DryRun::Inconclusive(words.clone())
        }
    }
}

/// Each dry run would wait out the webhook's timeout, and take one of the API server's seats for as
/// long. A webhook often selects by namespace, so the object's neighbours count if any were tried.
fn silent_webhook<'a>(reader: &Reader<'a>, object: &ObjectName) -> Option<&'a str> {
    let mut tried = reader.dry_runs_of(&object.resource);
    if tried.iter().any(|(namespace, _)| *namespace == object.namespace) {
        tried.retain(|(namespace, _)| *namespace == object.namespace);
    }
    let mut refusal = None;
    for (_, reply) in tried {
        let Reply::Failed(Failure { words, .. }) = reply else { return None };
        // One that is refused at once costs nothing, and so is sent for each object.
        if !Meaning::WebhookTimedOut.is_in(words) {
            return None;
        }
        refusal = refusal.or(Some(words.as_str()));
    }
    refusal
}

/// Who is behind the API server's refusal, and what to do about it.
pub struct Refusal<'a> {
    name: &'a str,
    /// Such as `the policy keep`.
    pub who: String,
    advice: String,
}

impl<'a> Refusal<'a> {
    pub fn in_words(words: &'a str) -> Option<Self> {
        let find = |name: &str| {
            let all = "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations";
            format!("To find it: {all} -o yaml | grep -F {}", quoted(name))
        };
        if let Some(name) = Meaning::WebhookDown.name_in(words) {
            let advice = format!(
                "Restore the server behind that webhook, or remove its configuration if it is gone for good. {}",
                find(name)
            );
            let who = format!("the webhook {name}, which does not answer,");
            return Some(Self { name, who, advice });
        }
        if let Some(name) = Meaning::WebhookRefused.name_in(words) {
            let advice = format!(
                "Give the webhook what it asks for, or have it let this through. {}",
                find(name)
            );
            return Some(Self { name, who: format!("the webhook {name}"), advice });
        }
        if let Some((_, rest)) = Meaning::ConversionFailed.split(words)
            && let Some((name, _)) = rest.split_once(" failed")
        {
            let advice = "Restore the server that the definition's spec.conversion names. Until then, no object of that kind can be read or deleted.";
            let who = format!("the conversion webhook for {name}, which fails,");
            return Some(Self { name, who, advice: advice.into() });
        }
        let name = Meaning::PolicyRefused.name_in(words)?;
        let advice = format!(
            "Give the policy what it asks for, or have it let this through: kubectl edit validatingadmissionpolicy {}",
            quoted(name)
        );
        Some(Self { name, who: format!("the policy {name}"), advice })
    }

    /// For a refusal that names nobody. `finalizers` are then the culprit.
    pub fn by_the_api_server(finalizers: &'a str) -> Self {
        let advice = "Correct what the API server objects to; the controller can then finish.";
        Self { name: finalizers, who: "the API server".into(), advice: advice.into() }
    }

    pub fn diagnosis(&self, object: &ObjectName, summary: String) -> Diagnosis {
        let mut diagnosis = Diagnosis::new(Cause::FinalizerHeld, summary, &self.advice);
        diagnosis.chain = vec![Link::waiting(object, "admission").on(self.name)];
        diagnosis.proven(Culprit::object(self.name))
    }
}
