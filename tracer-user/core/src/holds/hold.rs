//! What each of an object's finalizers waits for.

use super::reader::{Listing, Reader};
use super::{controllers, dependents, namespace, pod, storage};
use crate::model::answer::{Culprit, Quote};
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::finalizer::Finalizer;
use crate::model::objects::Object;

/// More from one source say little that is new.
const MOST_QUOTES: usize = 3;

/// How one object waits for another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    /// A namespace for what is in it.
    Content,
    /// An owner for what it owns.
    Dependent,
    /// A definition for an object of its kind.
    Instance,
    /// A claim for a pod that uses it, or a node for a pod that is on it.
    Pod,
    /// A volume for the claim that it is bound to.
    Claim,
    /// A volume for its VolumeAttachment.
    Attachment,
}

impl Relation {
    /// Its name in a link's `waits_for`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Content => "content",
            Self::Dependent => "dependent",
            Self::Instance => "instance",
            Self::Pod => "pod",
            Self::Claim => "claim",
            Self::Attachment => "attachment",
        }
    }
}

pub struct Wait<'a> {
    pub relation: Relation,
    pub on: &'a Object,
}

/// One finalizer on one object.
pub struct Hold<'a> {
    pub finalizer: &'a str,
    /// The objects that must go before it is removed.
    pub waits: Vec<Wait<'a>>,
    /// A fault that keeps it there even once those have gone.
    pub fault: Option<Diagnosis>,
    /// What to say if it waits for nothing, and is still there.
    pub advice: String,
    /// Who should have removed it, if that is known better than by the finalizer's name.
    pub culprit: Option<Culprit>,
    pub basis: Basis,
    pub evidence: Vec<String>,
    pub quotes: Vec<Quote>,
    /// What its removal by hand loses. `None` unless that is known to be safe.
    pub removal_loses: Option<&'static str>,
}

impl<'a> Hold<'a> {
    /// One of Kubernetes' own, which `controller` removes as soon as it may. So it is also still
    /// there for a moment in every deletion that works.
    pub fn of_controller(finalizer: &'a str, controller: &str) -> Self {
        Self {
            advice: format!(
                "The {controller} of kube-controller-manager removes it: check that it runs, and read its log."
            ),
            basis: Basis::Elimination,
            ..Self::advising(finalizer, String::new())
        }
    }

    pub fn advising(finalizer: &'a str, advice: String) -> Self {
        Self {
            finalizer,
            waits: Vec::new(),
            fault: None,
            advice,
            culprit: None,
            basis: Basis::Symptom,
            evidence: Vec::new(),
            quotes: Vec::new(),
            removal_loses: None,
        }
    }

    pub fn waiting_for(mut self, relation: Relation, objects: Vec<&'a Object>) -> Self {
        self.waits.extend(objects.into_iter().map(|on| Wait { relation, on }));
        self
    }

    pub fn noting(mut self, evidence: impl Into<String>) -> Self {
        self.evidence.push(evidence.into());
        self
    }

    /// What it waits for could not be read, so nobody is blamed and nothing is removed.
    pub fn unread(self, what: &str) -> Self {
        let advice =
            format!("Ask again once the {what} can be read. The gaps say why they could not.");
        Self { advice, basis: Basis::Elimination, ..self }
            .noting(format!("it may wait for {what} that could not be read"))
    }

    /// The evidence shows that nothing is left which it protects.
    pub fn safe_to_remove(self, loses: &'static str) -> Self {
        Self { removal_loses: Some(loses), ..self }
    }

    /// Adds the error of a list that has failed for another reason than a missing right.
    pub fn quoting_failure(self, listing: &Listing) -> Self {
        self.quoting("kube-apiserver", listing.failure.map_or("", |failure| &failure.words))
    }

    pub fn quoting(mut self, from: &str, text: &str) -> Self {
        add_quote(&mut self.quotes, from, text);
        self
    }
}

pub fn add_quote(quotes: &mut Vec<Quote>, from: &str, text: &str) {
    let quote = Quote { from: from.into(), text: text.into() };
    if !text.is_empty() && quotes.len() < MOST_QUOTES && !quotes.contains(&quote) {
        quotes.push(quote);
    }
}

/// One for each finalizer, in the order in which they are explained.
pub fn of<'a>(reader: &mut Reader<'a>, object: &'a Object) -> Vec<Hold<'a>> {
    let mut finalizers = namespace::finalizers_in_spec(object);
    finalizers.extend(object.finalizers.iter().map(|name| (Finalizer::named(name), name.as_str())));
    finalizers.sort();
    let has_kubernetes_own = finalizers.iter().any(|(kind, _)| *kind != Finalizer::Other);
    let mut holds = Vec::new();
    for (finalizer, name) in finalizers {
        holds.push(match finalizer {
            Finalizer::ClaimProtection => storage::claim_protection(reader, object, name),
            Finalizer::VolumeProtection => storage::volume_protection(reader, object, name),
            Finalizer::Attacher => storage::attacher(reader, object, name),
            Finalizer::Provisioner => storage::provisioner(reader, object, name),
            Finalizer::Foreground => dependents::foreground(reader, object, name),
            Finalizer::Orphan => Hold::of_controller(name, "garbage collector").noting(
                "it is removed once every dependent is updated, which a webhook or a policy on their kind can refuse",
            ),
            Finalizer::DefinitionCleanup => dependents::definition(reader, object, name),
            Finalizer::NamespaceContent => namespace::content(reader, object, name),
            Finalizer::JobTracking => pod::job_tracking(reader, object, name),
            Finalizer::LoadBalancer => controllers::load_balancer(reader, object, name),
            Finalizer::Protection => controllers::protection(reader, object, name),
            // An operator may only be waiting for Kubernetes' own clean-up.
            Finalizer::Other if has_kubernetes_own => Hold {
                basis: Basis::Elimination,
                ..controllers::operator(reader, object, name)
            },
            Finalizer::Other => controllers::operator(reader, object, name),
        });
    }
    holds
}
