//! What each of an object's finalizers waits for.

use super::reader::Reader;
use super::{dependents, namespace, pod, storage};
use crate::diagnose::finalizers::CLEAN_UP;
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
            format!("Look at the {what} yourself, or ask again with the right to read them.");
        Self { advice, basis: Basis::Elimination, ..self }
            .noting(format!("it may wait for {what} that could not be read"))
    }

    /// Nothing that it protects is left, which the evidence shows.
    pub fn safe_to_remove(self, loses: &'static str) -> Self {
        Self { removal_loses: Some(loses), basis: Basis::Proof, ..self }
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
            Finalizer::LoadBalancer => load_balancer(reader, object, name),
            Finalizer::Other => of_an_operator(reader, object, name),
        });
    }
    holds
}

/// An operator usually waits for what it has made, so a dependent that is being deleted comes first.
fn of_an_operator<'a>(reader: &mut Reader<'a>, object: &'a Object, name: &'a str) -> Hold<'a> {
    let hold = Hold::advising(name, format!("Repair the controller that owns {name}."));
    // A patch cannot reach those in a namespace's spec.
    let is_in_metadata = object.finalizers.iter().any(|own| own == name);
    let removal_loses = is_in_metadata.then_some(CLEAN_UP);
    let (relation, below) = dependents::being_deleted(reader, object);
    Hold { removal_loses, basis: Basis::Proof, ..hold }.waiting_for(relation, below)
}

/// Its removal by hand is never offered: the cloud would keep the load balancer, and charge for it.
fn load_balancer<'a>(reader: &mut Reader<'a>, service: &'a Object, name: &'a str) -> Hold<'a> {
    let advice = "The cloud's controller removes it once it has deleted the load balancer: check that it runs, and read its log. \
        Without the finalizer, the load balancer and its address would be left behind.";
    let mut hold = Hold::advising(name, advice.into());
    for notice in reader.notices(service, "SyncLoadBalancerFailed").unwrap_or_default() {
        hold = Hold { basis: Basis::Proof, ..hold }.quoting(&notice.from, &notice.text);
    }
    hold
}
