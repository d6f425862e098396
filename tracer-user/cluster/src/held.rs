//! Follows owners, dependents and namespaces to the objects that hold a deletion up.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use kube::Api;
use kube::api::ListParams;

use super::Error;
use super::complaints::Complaints;
use super::objects::{Catalog, Object};
use super::pod::{Pod, deletion_of};
use termtrace_core::diagnose::finalizers;
use termtrace_core::model::api::{ApiPod, DryRun, ObjectName};
use termtrace_core::model::diagnosis::Diagnosis;

const DEEPEST: usize = 8;
/// Each takes a dry run. More are reported as a gap.
const MOST_FINDINGS: usize = 200;

/// An object whose deletion is overdue.
pub struct Held {
    pub object: ObjectName,
    pub since: SystemTime,
    pub diagnosis: Diagnosis,
    /// For a pod that its node has not finished with: only the node can tell why.
    pub node: Option<String>,
    pub pod: Option<ApiPod>,
}

#[derive(Default)]
pub struct Outcome {
    pub held: Vec<Held>,
    /// Something is being deleted, and is within its time.
    pub under_way: bool,
    /// Pods that are within their grace, each with its node.
    pub draining: Vec<(ObjectName, String)>,
}

pub struct Search {
    pub catalog: Catalog,
    stuck_after: Duration,
    inventories: HashMap<Option<String>, Rc<Vec<Object>>>,
    complaints: Complaints,
    visited: BTreeSet<String>,
    outcome: Outcome,
}

impl Search {
    pub fn new(catalog: Catalog, stuck_after: Duration) -> Self {
        Self {
            catalog,
            stuck_after,
            inventories: HashMap::new(),
            complaints: Complaints::default(),
            visited: BTreeSet::new(),
            outcome: Outcome::default(),
        }
    }

    pub fn finish(mut self) -> Outcome {
        for held in &mut self.outcome.held {
            held.diagnosis.evidence.extend(self.catalog.gaps.iter().cloned());
        }
        self.outcome
    }

    /// Looks below the object and, if nothing is held there, at its owners and its namespace.
    pub async fn from(&mut self, start: &Object) -> Result<(), Error> {
        let mut next = Some(start.clone());
        for depth in 0..DEEPEST {
            let Some(object) = next else { break };
            // A living owner's other dependents are no concern of this object's.
            if (depth == 0 || object.metadata.deletion_timestamp.is_some())
                && self.descend(&object, &[]).await?
            {
                break;
            }
            next = self.above(&object).await;
        }
        Ok(())
    }

    /// Every pod and namespace that is being deleted, and every object if a namespace is given.
    pub async fn everything(&mut self, namespace: Option<&str>) -> Result<(), Error> {
        let deleted = |metadata: &kube::core::ObjectMeta| metadata.deletion_timestamp.is_some();
        let (pods, namespaces) = (self.catalog.kind("pods")?, self.catalog.kind("namespaces")?);
        let mut objects = self
            .catalog
            .list(&namespaces, None, deleted)
            .await
            .map(|(found, _)| found)
            .unwrap_or_default();
        objects.retain(|object| {
            namespace.is_none_or(|name| object.metadata.name.as_deref() == Some(name))
        });
        objects.extend(self.catalog.list(&pods, namespace, deleted).await?.0);
        if namespace.is_some() {
            objects.extend(
                self.inventory(namespace)
                    .await
                    .iter()
                    .filter(|object| deleted(&object.metadata))
                    .cloned(),
            );
        }
        for object in objects {
            self.descend(&object, &[]).await?;
        }
        Ok(())
    }

    async fn above(&self, object: &Object) -> Option<Object> {
        let namespace = object.metadata.namespace.as_deref();
        for owner in object.metadata.owner_references.iter().flatten() {
            let group = owner
                .api_version
                .split_once('/')
                .map_or(String::new(), |(group, _)| format!(".{group}"));
            if let Ok(kind) = self.catalog.kind(&format!("{}{group}", owner.kind))
                && let Ok(Some(found)) = self.catalog.get(&kind, namespace, &owner.name).await
            {
                return Some(found);
            }
        }
        self.catalog.get(&self.catalog.kind("namespaces").ok()?, None, namespace?).await.ok()?
    }

    async fn inventory(&mut self, namespace: Option<&str>) -> Rc<Vec<Object>> {
        let key = namespace.map(str::to_owned);
        if !self.inventories.contains_key(&key) {
            let objects = self.catalog.inventory(namespace).await;
            self.inventories.insert(key.clone(), Rc::new(objects));
        }
        Rc::clone(&self.inventories[&key])
    }

    /// What must go before this object can, or what it owns.
    async fn below(&mut self, object: &Object) -> Result<Vec<Object>, Error> {
        let (name, kind) = (object.name(), &object.kind);
        let has = |finalizer: &str| object.finalizers().iter().any(|own| own == finalizer);
        let is_deleted = object.metadata.deletion_timestamp.is_some();
        if kind.is("", "pods") && !has("foregroundDeletion") {
            return Ok(Vec::new());
        }
        if kind.is("", "namespaces") {
            let all = self.inventory(Some(&name.name)).await;
            return Ok(all
                .iter()
                .filter(|inside| inside.metadata.deletion_timestamp.is_some())
                .cloned()
                .collect());
        }
        if is_deleted
            && has("customresourcecleanup.apiextensions.k8s.io")
            && let Ok(instances) = self.catalog.kind(&name.name)
        {
            return Ok(self.catalog.list(&instances, None, |_| true).await?.0);
        }
        let mut below = Vec::new();
        if kind.is("", "nodes") {
            let on_it = ListParams::default().fields(&format!("spec.nodeName={}", name.name));
            return self.pods(None, &on_it, |_| true).await;
        }
        if is_deleted && has("kubernetes.io/pvc-protection") {
            below = self
                .pods(Some(&name.namespace), &ListParams::default(), |pod| {
                    pod.uses_claim(&name.name)
                })
                .await?;
        }
        let all = self.inventory(object.metadata.namespace.as_deref()).await;
        below.extend(all.iter().filter(|other| other.is_owned_by(object)).cloned());
        Ok(below)
    }

    async fn pods(
        &self,
        namespace: Option<&str>,
        params: &ListParams,
        wanted: impl Fn(&Pod) -> bool,
    ) -> Result<Vec<Object>, Error> {
        let (cluster, kind) = (&self.catalog.cluster, self.catalog.kind("pods")?);
        let api = namespace.map_or(Api::all(cluster.client.clone()), |namespace| {
            Api::<Pod>::namespaced(cluster.client.clone(), namespace)
        });
        let pods = cluster.ask(api.list(params)).await?;
        Ok(pods.into_iter().filter(wanted).map(|pod| Object::new(&kind, pod.metadata)).collect())
    }

    /// True if it, or something below it, is being deleted. `waiting` are the deletions above it.
    async fn descend(&mut self, object: &Object, waiting: &[String]) -> Result<bool, Error> {
        let (name, deletion) = (object.name(), deletion_of(&object.metadata));
        if waiting.len() == DEEPEST || !self.visited.insert(name.uid.clone()) {
            return Ok(deletion.is_some());
        }
        let own = deletion.map(|_| match object.finalizers() {
            [] => format!("{name} waits for it"),
            held => format!("{name} waits for it, with the finalizers {}", held.join(", ")),
        });
        let chain: Vec<String> = waiting.iter().cloned().chain(own).collect();
        let (below, mut waits_for_another) = (self.below(object).await?, false);
        for dependent in &below {
            waits_for_another |= Box::pin(self.descend(dependent, &chain)).await?;
        }
        let Some(deletion) = deletion else { return Ok(waits_for_another) };
        let since = SystemTime::UNIX_EPOCH + Duration::from_secs(deletion.requested_unix_seconds);
        let allowed = Duration::from_secs(deletion.grace_seconds.into()) + self.stuck_after;
        let is_overdue = since.elapsed().is_ok_and(|age| age > allowed);
        self.outcome.under_way = true;
        if self.outcome.held.len() == MOST_FINDINGS {
            self.catalog.gaps.insert(format!("more may be held than these {MOST_FINDINGS}"));
            return Ok(true);
        }
        let pod = if name.is_pod() {
            self.catalog.cluster.pod(&name.namespace, &name.name).await?
        } else {
            None
        };
        let trimmed = pod.as_ref().map(Pod::trimmed);
        let node = pod.map(|pod| pod.spec.node_name).filter(|node| {
            !node.is_empty() && !trimmed.as_ref().is_some_and(ApiPod::is_held_by_finalizers)
        });
        let diagnosis = match &node {
            Some(node) if !is_overdue => {
                self.outcome.draining.push((name.clone(), node.clone()));
                None
            }
            Some(node) => Some(finalizers::held_on_node(
                &name,
                node,
                self.catalog.cluster.node_trouble(node).await.as_deref(),
            )),
            None if is_overdue => self.own_hold(object, &below, waits_for_another).await,
            None => None,
        };
        if let Some(mut diagnosis) = diagnosis {
            if node.is_some() {
                self.complaints.quote(&self.catalog.cluster, &name, since, &mut diagnosis).await;
            }
            diagnosis.evidence.extend(waiting.iter().rev().cloned());
            self.outcome.held.push(Held { object: name, since, diagnosis, node, pod: trimmed });
        }
        Ok(true)
    }

    /// An object that waits for another is a finding only if it could not go even then.
    async fn own_hold(
        &self,
        object: &Object,
        below: &[Object],
        waits_for_another: bool,
    ) -> Option<Diagnosis> {
        let name = object.name();
        let conditions = if object.kind.is("", "namespaces") {
            self.catalog.cluster.namespace_complaints(&name.name).await
        } else {
            Vec::new()
        };
        if object.finalizers().is_empty() {
            return (object.kind.is("", "namespaces") && !waits_for_another)
                .then(|| finalizers::namespace_held(&name, &conditions));
        }
        let dry_run = self.catalog.dry_run(object).await;
        let living =
            below.iter().filter(|other| other.metadata.deletion_timestamp.is_none()).take(8);
        (!waits_for_another || matches!(dry_run, DryRun::Refused(_))).then(|| {
            let mut diagnosis = finalizers::held(&name, object.finalizers(), Some(&dry_run));
            diagnosis.evidence.extend(
                living.map(|other| {
                    format!("{} depends on it, and is not being deleted", other.name())
                }),
            );
            diagnosis.evidence.extend(conditions);
            diagnosis
        })
    }
}
