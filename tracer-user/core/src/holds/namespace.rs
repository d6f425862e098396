//! A namespace, which goes once its controller has seen that every API holds nothing in it.

use super::admission::Refusal;
use super::hold::{Hold, Relation, add_quote};
use super::reader::{Listing, Reader};
use crate::diagnose::finalizers::kubectl;
use crate::model::answer::{Culprit, Gap, Link};
use crate::model::api::ObjectName;
use crate::model::cause::Cause;
use crate::model::diagnosis::Diagnosis;
use crate::model::finalizer::Finalizer;
use crate::model::inquiry::{Question, Select};
use crate::model::objects::{Kind, Object, UnreadApi, resource};

const CONTROLLER: &str = "namespace controller";
const DISCOVERY_FAILED: &str = "NamespaceDeletionDiscoveryFailure";
const DELETION_FAILED: &str = "NamespaceDeletionContentFailure";
const CONTENT_REMAINS: &str = "NamespaceContentRemaining";
const FINALIZERS_REMAIN: &str = "NamespaceFinalizersRemaining";

/// Empty for any other kind of object.
pub fn finalizers_in_spec(object: &Object) -> Vec<(Finalizer, &str)> {
    if object.name.resource != resource::NAMESPACE {
        return Vec::new();
    }
    // Every namespace is made with this one.
    let usual = (Finalizer::NamespaceContent, Finalizer::OF_A_NAMESPACE);
    let Some(status) = object.status() else { return vec![usual] };
    let named = |name| if name == usual.1 { usual } else { (Finalizer::Other, name) };
    status.finalizers.iter().map(String::as_str).map(named).collect()
}

/// Its removal by hand is never offered: what is in the namespace would stay in etcd, out of sight.
pub fn content<'a>(reader: &mut Reader<'a>, namespace: &'a Object, name: &'a str) -> Hold<'a> {
    let listing = deleted_content(reader, namespace);
    let mut hold = Hold::of_controller(name, CONTROLLER);
    for condition in [DISCOVERY_FAILED, DELETION_FAILED, CONTENT_REMAINS, FINALIZERS_REMAIN] {
        if let Some(condition) = namespace.complaint(condition) {
            hold = hold.quoting(CONTROLLER, &condition.message);
        }
    }
    hold.fault = unavailable_api(reader, namespace).or_else(|| refused_deletion(namespace));
    if !listing.objects.is_empty() {
        return hold.waiting_for(Relation::Content, listing.objects);
    }
    if !listing.unread.is_empty() {
        const MOST_NAMED: usize = 4;
        let is_short = listing.unread.len() <= MOST_NAMED;
        let what = if is_short { listing.unread.join(", ") } else { "objects".into() };
        return hold.unread(&what).quoting_failure(&listing);
    }
    if namespace.complaint(DELETION_FAILED).is_some() {
        hold.advice =
            "Correct what the namespace controller reports. It tries again within a minute.".into();
    } else if namespace.complaint(CONTENT_REMAINS).is_some() {
        hold = hold.noting("the controller looks again only after half of the longest grace of the pods that it last saw");
    }
    hold.noting("nothing in it is seen to be being deleted")
}

fn deleted_content<'a>(reader: &mut Reader<'a>, namespace: &Object) -> Listing<'a> {
    let name = Some(namespace.name.name.as_str());
    let Question::Objects { resources, .. } = reader.question() else {
        return (*reader.inventory(name, Select::Deleted)).clone();
    };
    // A watcher asks again and again, so it lists only the kinds that the controller says remain.
    let remaining = namespace.condition(CONTENT_REMAINS).map(|condition| &condition.message);
    let may_remain = |kind: &Kind| match remaining {
        Some(message) => message.contains(&format!(" {}.{} has ", kind.plural, kind.group)),
        None => true,
    };
    let mut kinds = reader.readable_kinds();
    kinds.retain(|kind| {
        kind.namespaced && (may_remain(kind) || resources.contains(&kind.resource()))
    });
    let mut listing = reader.list_each(kinds, name, &Select::Deleted);
    if let Some(secrets) = reader.kind(resource::SECRET)
        && remaining.is_some()
        && may_remain(secrets)
    {
        reader.add_gap(Gap::new(&secrets.plural, "a watcher reads no Secret"));
        listing.unread.push(&secrets.plural);
    }
    listing
}

/// The controller lets no namespace go while any API is down, whatever that API serves.
fn unavailable_api(reader: &mut Reader, namespace: &Object) -> Option<Diagnosis> {
    let complaint = namespace.complaint(DISCOVERY_FAILED).map(|condition| &condition.message);
    let is_named =
        |api: &UnreadApi| complaint.is_some_and(|message| message.contains(&api.api_version()));
    let mut down: Vec<&UnreadApi> = reader.kinds.unread.iter().collect();
    down.retain(|api| api.is_down || is_named(api));
    // Once the controller has made a round with no complaint, it has not needed this API yet.
    if namespace.condition(DISCOVERY_FAILED).is_some_and(|condition| !condition.is_true()) {
        return None;
    }
    down.sort_by_key(|api| !is_named(api));
    let (api, others) = down.split_first()?;

    let found = reader.probe_object(resource::API_SERVICE, "", &api.api_service()).ok().flatten();
    let service = found.map(|found| found.name.clone()).unwrap_or_else(|| ObjectName {
        kind: "APIService".into(),
        resource: resource::API_SERVICE.into(),
        name: api.api_service(),
        ..ObjectName::default()
    });
    let summary = format!(
        "{} cannot be emptied, as {service} is not available to say what it holds.",
        namespace.name
    );
    let advice = "Restore the server behind that APIService.";
    let mut diagnosis = Diagnosis::new(Cause::ApiUnavailable, summary, advice)
        .proven_if(is_named(api), Culprit::of_object(&service))
        .with(others.iter().map(|api| format!("APIService {} is down too", api.api_service())))
        .forced_by(
            "Only if that is gone for good",
            kubectl("delete", &service),
            &format!("the API {} for the whole cluster", api.api_version()),
        );
    diagnosis.chain =
        vec![Link::waiting(&namespace.name, "api"), Link::ending(&service, "unavailable")];
    if let Some(condition) = found.and_then(|found| found.condition("Available")) {
        add_quote(&mut diagnosis.quotes, "kube-apiserver", &condition.message);
    }
    add_quote(&mut diagnosis.quotes, CONTROLLER, complaint.map_or("", String::as_str));
    Some(diagnosis)
}

/// A webhook or a policy keeps the controller from deleting something in it.
fn refused_deletion(namespace: &Object) -> Option<Diagnosis> {
    let words = &namespace.complaint(DELETION_FAILED)?.message;
    let refusal = Refusal::in_words(words)?;
    let summary = format!(
        "{} cannot be emptied, as {} refuses the deletion of something in it.",
        namespace.name, refusal.who
    );
    let mut diagnosis = refusal.diagnosis(&namespace.name, summary);
    add_quote(&mut diagnosis.quotes, CONTROLLER, words);
    Some(diagnosis)
}
