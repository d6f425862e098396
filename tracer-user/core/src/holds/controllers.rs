//! The finalizers of operators, clouds and Kubernetes' other controllers, of which less is known.

use super::dependents;
use super::hold::{Hold, Relation};
use super::reader::Reader;
use crate::diagnose::finalizers::CLEAN_UP;
use crate::model::diagnosis::Basis;
use crate::model::inquiry::Select;
use crate::model::objects::{Object, resource};

const MOST_NAMED: usize = 8;

/// An operator usually waits for what it has made, so a dependent that is being deleted comes first.
pub fn operator<'a>(reader: &mut Reader<'a>, object: &'a Object, name: &'a str) -> Hold<'a> {
    if object.status().is_some_and(|status| status.has_load_balancer) {
        return load_balancer(reader, object, name);
    }
    let hold = Hold::advising(name, format!("Repair the controller that owns {name}."));
    if object.name.resource == resource::NODE {
        return draining(reader, object, hold);
    }
    let below = dependents::being_deleted(reader, object);
    if !below.objects.is_empty() {
        return hold.waiting_for(Relation::Dependent, below.objects);
    }
    if !below.unread.is_empty() {
        return hold.noting("it may wait for dependents that could not be read");
    }
    let hold = Hold { basis: Basis::Proof, ..hold };
    // A patch cannot reach those in a namespace's spec.
    let is_in_metadata = object.finalizers.iter().any(|own| own == name);
    if is_in_metadata { hold.safe_to_remove(CLEAN_UP) } else { hold }
}

/// A node's finalizer usually stands for its drain, and for the removal of its machine.
fn draining<'a>(reader: &mut Reader<'a>, node: &Object, mut hold: Hold<'a>) -> Hold<'a> {
    let mut pods = reader.list(resource::POD, None, Select::OnNode(node.name.name.clone()));
    // A drain leaves those of a DaemonSet, and static pods, which their node owns.
    pods.objects.retain(|pod| {
        pod.owners.iter().all(|owner| !matches!(owner.kind.as_str(), "DaemonSet" | "Node"))
    });
    let (deleted, living): (Vec<&Object>, Vec<&Object>) =
        pods.objects.iter().partition(|pod| pod.is_deleted());
    if !living.is_empty() {
        hold.advice = format!(
            "The controller that owns {} may be draining the node. See whether a PodDisruptionBudget keeps these pods, and read its log.",
            hold.finalizer
        );
    }
    hold.evidence
        .extend(living.iter().take(MOST_NAMED).map(|pod| format!("{} is still on it", pod.name)));
    if pods.objects.is_empty() && pods.unread.is_empty() {
        hold = hold.safe_to_remove("the removal of the machine behind the node");
    }
    hold.waiting_for(Relation::Pod, deleted)
}

/// Its removal by hand is never offered: the cloud would keep the load balancer, and charge for it.
pub fn load_balancer<'a>(reader: &mut Reader<'a>, service: &'a Object, name: &'a str) -> Hold<'a> {
    let advice = "The load balancer's controller removes it once it has deleted that: check that it runs, and read its log. \
        Without the finalizer, the load balancer and its address would be left behind.";
    let mut hold = Hold::advising(name, advice.into());
    for notice in reader.notices(service, "SyncLoadBalancerFailed").unwrap_or_default() {
        hold = Hold { basis: Basis::Proof, ..hold }.quoting(&notice.from, &notice.text);
    }
    hold
}

/// It keeps an object for as long as that is in use, so its removal by hand is never offered.
pub fn protection<'a>(reader: &mut Reader<'a>, object: &'a Object, name: &'a str) -> Hold<'a> {
    let advice = "Such a finalizer stays on purpose while something uses the object. Find that user, and leave the finalizer to its controller.";
    let mut hold = Hold { basis: Basis::Elimination, ..Hold::advising(name, advice.into()) };
    let Some(status) = object.status() else { return hold };
    for condition in status.conditions.iter().filter(|condition| !condition.is_true()) {
        hold = hold.quoting("its status", &condition.message);
    }
    for pod in &status.reserved_for {
        if let Ok(Some(pod)) = reader.get_again(pod) {
            hold = hold.waiting_for(Relation::Pod, vec![pod]);
        }
    }
    hold
}
