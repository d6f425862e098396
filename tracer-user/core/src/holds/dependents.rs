//! Owners and their dependents, and definitions and their instances.

use super::hold::{Hold, Relation};
use super::reader::{Listing, Reader};
use crate::model::diagnosis::Basis;
use crate::model::inquiry::Select;
use crate::model::objects::{Object, resource};

/// An object of the whole cluster may own objects in any namespace.
fn scope(owner: &Object) -> Option<&str> {
    Some(owner.name.namespace.as_str()).filter(|namespace| !namespace.is_empty())
}

fn owned_by<'a>(reader: &mut Reader<'a>, owner: &Object, select: Select) -> Listing<'a> {
    let mut listing = (*reader.inventory(scope(owner), select)).clone();
    listing.objects.retain(|object| object.reference_to(owner).is_some());
    listing
}

/// An object's dependents that are being deleted.
pub fn being_deleted<'a>(reader: &mut Reader<'a>, object: &Object) -> Listing<'a> {
    match object.name.resource.as_str() {
        // Pods are many, and neither kind often owns anything, so no search is made for them.
        resource::POD | resource::NAMESPACE => Listing::default(),
        _ => owned_by(reader, object, Select::Deleted),
    }
}

/// Where to look for deletions when the object that was asked about is not being deleted.
pub fn below_the_living<'a>(reader: &mut Reader<'a>, object: &Object) -> Vec<&'a Object> {
    let name = &object.name.name;
    match object.name.resource.as_str() {
        resource::NAMESPACE => reader.inventory(Some(name), Select::Deleted).objects.clone(),
        resource::NODE => reader.list(resource::POD, None, Select::OnNode(name.clone())).objects,
        resource::POD => Vec::new(),
        _ => owned_by(reader, object, Select::Owned).objects,
    }
}

/// Its first owner that exists, or else its namespace.
pub fn above<'a>(reader: &mut Reader<'a>, object: &Object) -> Option<&'a Object> {
    for owner in &object.owners {
        let mut kinds = reader.kinds.served.iter();
        let Some(kind) = kinds.find(|kind| kind.group == owner.group && kind.kind == owner.kind)
        else {
            continue;
        };
        let found = reader.get(&kind.resource(), &object.name.namespace, &owner.name);
        if let Ok(Some(found)) = found
            && found.name.uid == owner.uid
        {
            return Some(found);
        }
    }
    // Were its namespace being deleted, the object would soon be too. So this is no gap.
    reader.probe_object(resource::NAMESPACE, "", scope(object)?).ok()?
}

pub fn foreground<'a>(reader: &mut Reader<'a>, owner: &'a Object, name: &'a str) -> Hold<'a> {
    let hold = Hold::of_controller(name, "garbage collector");
    let mut listing = Listing::default();
    // The second list is far longer, and seldom needed.
    for select in [Select::Deleted, Select::Owned] {
        listing = owned_by(reader, owner, select);
        listing
            .objects
            .retain(|object| object.reference_to(owner).is_some_and(|own| own.is_blocked));
        if !listing.objects.is_empty() || listing.is_lacking {
            return hold.waiting_for(Relation::Dependent, listing.objects);
        }
    }
    if !listing.unread.is_empty() {
        return hold.unread("dependents").quoting_failure(&listing);
    }
    hold.noting("no dependent that blocks it is left")
}

/// Its removal by hand is never offered: the instances would stay in etcd, out of reach.
pub fn definition<'a>(reader: &mut Reader<'a>, definition: &'a Object, name: &'a str) -> Hold<'a> {
    let advice = "kube-apiserver removes it once it has deleted every instance: read its log.";
    let mut hold = Hold { basis: Basis::Elimination, ..Hold::advising(name, advice.into()) };
    if let Some(condition) = definition.complaint("Terminating") {
        hold = hold.quoting("kube-apiserver", &condition.message);
    }
    // A definition is named after the resource that it defines.
    let instances = &definition.name.name;
    if reader.kind(instances).is_none() {
        return hold.noting("no version of it is served, so its instances cannot be listed");
    }
    for select in [Select::Deleted, Select::All] {
        let listing = reader.list(instances, None, select);
        if !listing.objects.is_empty() {
            return hold.waiting_for(Relation::Instance, listing.objects);
        }
        if !listing.unread.is_empty() {
            return hold.unread("instances").quoting_failure(&listing);
        }
    }
    hold.noting("no instance is left")
}
