//! What the API shows ahead of a deletion: the pods in question, and what would hold or end them.

mod budgets;
mod finalizers;
mod pods;

use std::collections::BTreeSet;

use super::pod::why_command;
use super::reader::Reader;
use super::{Error, target};
use crate::diagnose::hazards::Hazard;
use crate::model::answer::Gap;
use crate::model::cause::{Cause, Expect};
use crate::model::diagnosis::Diagnosis;
use crate::model::inquiry::{Scope, Select};
use crate::model::objects::{Object, resource};
pub(crate) use budgets::is_evicted_in_a_drain;

/// From a pod upwards. KubeVirt's pool, machine and instance make three.
const MOST_OWNERS: usize = 4;

#[derive(Default)]
pub struct Ahead<'a> {
    pub pods: Vec<&'a Object>,
    pub(crate) hazards: Vec<(&'a Object, Hazard)>,
    /// For each budget that allows some evictions at once, how many, and the pods that it covers.
    pub(crate) rations: Vec<(u64, Vec<&'a Object>)>,
    /// The node, if the question is about all of its pods.
    pub(crate) drained: Option<String>,
    /// The namespace that the question is confined to.
    pub namespace: Option<String>,
    /// The question is about the pods of one object, and so about none that only a node shows.
    pub(crate) has_owner: bool,
    /// The question is about a namespace or the cluster, and so about the pods of any node.
    pub(crate) spans_nodes: bool,
    /// The budgets that may cover these pods were read.
    pub(crate) has_budgets: bool,
    pub(crate) gaps: Vec<Gap>,
}

impl Ahead<'_> {
    /// For a node that answers by itself, which it does only of the pods in question.
    pub(crate) fn without_the_api(scope: &Scope) -> Self {
        let drained = match scope {
            Scope::Node { name, namespace: None, uids: None } => Some(name.clone()),
            _ => None,
        };
        Self { drained, ..Self::default() }
    }

    pub fn concerns(&self, node: &str) -> bool {
        self.spans_nodes || self.nodes().contains(node)
    }

    /// Those that have something of these pods left to stop.
    pub fn nodes(&self) -> BTreeSet<&str> {
        let living = self.pods.iter().filter_map(|pod| pod.pod()).filter(|it| !it.has_ended());
        let nodes = living.map(|pod| pod.node.as_str()).filter(|node| !node.is_empty());
        nodes.chain(self.drained.as_deref()).collect()
    }
}

pub(super) fn run<'a>(reader: &mut Reader<'a>, scope: &Scope) -> Result<Ahead<'a>, Error> {
    let mut ahead = match scope {
        Scope::Everything { namespace } => everything(reader, namespace.as_deref())?,
        Scope::Node { name, namespace, uids } => {
            on_node(reader, name, namespace.as_deref(), uids.as_ref())
        }
        Scope::Target { target, namespace, default_namespace } => {
            let object = target::find(reader, target, namespace.as_deref(), default_namespace)?;
            let name = &object.name.name;
            match object.name.resource.as_str() {
                resource::NAMESPACE => everything(reader, Some(name))?,
                resource::NODE => on_node(reader, name, namespace.as_deref(), None),
                _ => owned_by(reader, object),
            }
        }
    };
    pods::check(reader, &mut ahead);
    budgets::check(reader, &mut ahead);
    Ok(ahead)
}

fn list_pods<'a>(
    reader: &mut Reader<'a>,
    namespace: Option<&str>,
    node: Option<&str>,
) -> Vec<&'a Object> {
    reader.list(resource::POD, namespace, Select::Described { node: node.map(Into::into) }).objects
}

fn on_node<'a>(
    reader: &mut Reader<'a>,
    node: &str,
    namespace: Option<&str>,
    uids: Option<&BTreeSet<String>>,
) -> Ahead<'a> {
    let mut pods = list_pods(reader, namespace, Some(node));
    pods.retain(|pod| uids.is_none_or(|uids| uids.contains(&pod.name.uid)));
    Ahead {
        hazards: finalizers::refused_now(reader, &pods),
        pods,
        drained: (namespace.is_none() && uids.is_none()).then(|| node.into()),
        namespace: namespace.map(Into::into),
        ..Ahead::default()
    }
}

fn everything<'a>(reader: &mut Reader<'a>, namespace: Option<&str>) -> Result<Ahead<'a>, Error> {
    let itself = match namespace {
        Some(name) => target::namespace(reader, name)?,
        None => None,
    };
    let mut ahead = Ahead {
        pods: list_pods(reader, namespace, None),
        spans_nodes: true,
        namespace: namespace.map(Into::into),
        ..Ahead::default()
    };
    let mut finalized = reader.inventory(namespace, Select::Finalized).objects.clone();
    ahead.hazards = finalizers::refused_now(reader, &finalized);
    if let Some(name) = namespace {
        finalized.retain(|object| ahead.hazards.iter().all(|(its, _)| its.name != object.name));
        ahead.hazards.extend(finalizers::refused_without_the_namespace(reader, name, &finalized));
    }
    if let Some(itself) = itself.filter(|_| ahead.hazards.is_empty()) {
        ahead.hazards.extend(overdue(reader, itself).map(|hazard| (itself, hazard)));
    }
    Ok(ahead)
}

/// For a pod or a namespace that hangs already.
fn overdue(reader: &Reader, object: &Object) -> Option<Hazard> {
    if !reader.is_overdue(object.deletion?) {
        return None;
    }
    let command = match object.name.is_pod() {
        true => why_command(&object.name),
        false => format!("termtrace why namespace/{}", object.name.name),
    };
    let summary = "It has been deleted already, and is overdue.".into();
    let diagnosis = Diagnosis::new(Cause::Unknown, summary, format!("Ask why: kubectl {command}"));
    Some(Hazard::new(Expect::Stuck, diagnosis))
}

/// A pod, or the pods below an owner. The finalizers of the objects in between count too.
fn owned_by<'a>(reader: &mut Reader<'a>, owner: &'a Object) -> Ahead<'a> {
    let (name, namespace) = (&owner.name, owner.name.namespace.as_str());
    let within = Some(namespace).filter(|namespace| !namespace.is_empty());
    let mut ahead =
        Ahead { namespace: within.map(Into::into), has_owner: true, ..Ahead::default() };
    let mut objects = vec![owner];
    if name.is_pod() {
        ahead.pods.extend(reader.describe(resource::POD, namespace, &name.name));
    } else {
        for pod in list_pods(reader, within, None) {
            if let Some(line) = line_up_to(reader, pod, owner) {
                ahead.pods.push(pod);
                objects.extend(line);
            }
        }
    }
    objects.sort_by_key(|object| &object.name);
    objects.dedup_by_key(|object| &object.name);
    ahead.hazards = finalizers::refused_now(reader, &objects);
    ahead
}

/// The pod and its owners below `top`, if that is one of them.
fn line_up_to<'a>(
    reader: &mut Reader<'a>,
    pod: &'a Object,
    top: &Object,
) -> Option<Vec<&'a Object>> {
    let (mut line, mut object) = (vec![pod], pod);
    for _ in 0..MOST_OWNERS {
        if object.reference_to(top).is_some() {
            return Some(line);
        }
        let owner = object.owners.first()?;
        // Another of the target's kind leads elsewhere, and listing it would only need a right.
        if owner.kind == top.name.kind || owner.kind == "Node" {
            return None;
        }
        let mut kinds = reader.kinds.served.iter();
        let kind = kinds.find(|kind| kind.group == owner.group && kind.kind == owner.kind)?;
        let within = Some(top.name.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let owners = reader.list(&kind.resource(), within, Select::Owned).objects;
        object = owners.into_iter().find(|object| object.name.uid == owner.uid)?;
        line.push(object);
    }
    None
}
