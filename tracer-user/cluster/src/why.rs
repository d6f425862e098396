//! What the API alone can say, from anywhere.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use termtrace_core::diagnose::finalizers;
use termtrace_core::model::api::ObjectName;
use termtrace_core::model::cause::{Cause, StepName};
use termtrace_core::model::identity::PodName;
use termtrace_core::model::report::{Finding, Step, Teardown};
use termtrace_core::why::{Answer, NotStuck, Phase, target};

use crate::discovery::Kinds;
use crate::held::{Held, Outcome, Search};
use crate::objects::{Catalog, Object};
use crate::{Cluster, Error};

/// What the API shows of the object that was asked about, or of all in a namespace or the cluster.
pub struct Found {
    pub(crate) outcome: Outcome,
    /// What was named, as it stands if nothing is held.
    named: Option<NotStuck>,
    /// The node of the pod that was named.
    pub(crate) node: Option<(ObjectName, String)>,
}

pub async fn ask(
    cluster: &Cluster,
    target: Option<&str>,
    namespace: Option<&str>,
    stuck_after: Duration,
) -> Result<Found, Error> {
    let mut search = Search::new(Catalog::new(cluster, Kinds::all(cluster).await?), stuck_after);
    let Some(target) = target else {
        if let Some(namespace) = namespace {
            require_namespace(&search.catalog, namespace).await?;
        }
        search.everything(namespace).await?;
        return Ok(Found { outcome: search.finish(), named: None, node: None });
    };
    let object = find(&search.catalog, target, namespace).await?;
    search.from(&object).await?;
    let (outcome, name) = (search.finish(), object.name());
    let pod = if name.is_pod() { cluster.pod(&name.namespace, &name.name).await? } else { None };
    let not_stuck = |phase, summary| NotStuck::new(name.clone(), phase, summary);
    let named = match (&pod, object.metadata.deletion_timestamp.is_some()) {
        (_, true) => {
            not_stuck(Phase::Terminating, "It is being deleted, and nothing is overdue yet.")
        }
        (Some(pod), false) => NotStuck::in_api(&cluster.explained(pod).await),
        (None, false) if outcome.under_way => not_stuck(
            Phase::Running,
            "It has not been deleted. What is being deleted around it is not overdue.",
        ),
        (None, false) => {
            not_stuck(Phase::Running, "It has not been deleted, and nor has anything that it owns.")
        }
    };
    let node = pod.map(|pod| (name, pod.spec.node_name)).filter(|(_, node)| !node.is_empty());
    Ok(Found { outcome, named: Some(named), node })
}

/// Anything else would be another path on the API server.
fn is_name(text: &str) -> bool {
    !text.contains(['/', '%', '?', '#', ' ']) && !matches!(text, "" | "." | "..")
}

/// The API lists nothing for a namespace that does not exist, which would pass for an all-clear.
async fn require_namespace(catalog: &Catalog, namespace: &str) -> Result<(), Error> {
    if !is_name(namespace) {
        return Err(Error::NoSuchObject(format!("{namespace:?} is not a namespace's name")));
    }
    let (namespaces, pods) = (catalog.kind("namespaces")?, catalog.kind("pods")?);
    let is_missing = match catalog.get(&namespaces, None, namespace).await {
        Ok(Some(_)) => return Ok(()),
        Ok(None) => true,
        Err(error) if error.code() == Some(403) => false,
        Err(error) => return Err(error),
    };
    // Pods outlive a namespace whose finalizer was removed by force.
    if !catalog.list(&pods, Some(namespace), |_| true).await?.0.is_empty() {
        return Ok(());
    }
    if !is_missing {
        log::warn!("namespace {namespace} has no pod, and you may not ask whether it exists");
        return Ok(());
    }
    let (others, _) = catalog.list(&namespaces, None, |_| true).await.unwrap_or_default();
    let names = others.iter().filter_map(|other| other.metadata.name.as_deref());
    let advice = target::did_you_mean(&target::near_names(namespace, names));
    Err(Error::NoSuchObject(format!("the cluster has no namespace {namespace}{advice}")))
}

/// `A/B` is first a pod B in namespace A, then a kind and a name. A bare name is a pod's, then a namespace's.
async fn find(catalog: &Catalog, target: &str, namespace: Option<&str>) -> Result<Object, Error> {
    let here = namespace.unwrap_or(catalog.cluster.client.default_namespace());
    let (first, name) = target.split_once('/').unwrap_or(("", target));
    let readings = match (first, namespace) {
        _ if !is_name(name) || !is_name(here) => vec![],
        ("", _) => vec![("pods", here), ("namespaces", "")],
        (first, None) if is_name(first) => vec![("pods", first), (first, here)],
        (first, _) if first == here => vec![(first, here), ("pods", here)],
        (first, _) => vec![(first, here)],
    };
    let mut refusal = None;
    for (kind, namespace) in &readings {
        let Ok(kind) = catalog.kind(kind) else { continue };
        match catalog.get(&kind, Some(namespace), name).await {
            Ok(Some(object)) => return Ok(object),
            Ok(None) => {}
            // A reading that was not meant may well be forbidden.
            Err(error) if error.code() == Some(403) => refusal = Some(error),
            Err(error) => return Err(error),
        }
    }
    if let Some(error) = refusal {
        return Err(error);
    }
    let Some((kind, namespace)) = readings.iter().rev().find_map(|(kind, namespace)| {
        Some((catalog.kind(kind).ok().filter(|_| !namespace.is_empty())?, *namespace))
    }) else {
        return Err(if readings.is_empty() {
            Error::NoSuchObject(format!("{target} is not a name"))
        } else if namespace.is_some() && catalog.gaps.is_empty() {
            Error::NoSuchObject(format!(
                "{}, and as a namespace that contradicts -n {here}",
                catalog.missing_kind(first)
            ))
        } else {
            catalog.missing_kind(first)
        });
    };
    let others = catalog
        .list(&kind, Some(namespace), |_| true)
        .await
        .map(|(found, _)| found)
        .unwrap_or_default();
    let names: Vec<_> = others
        .iter()
        .map(|other| PodName { name: other.name().name, ..other.name().as_pod() })
        .collect();
    let near = target::near_matches(name, &names.iter().map(|name| (name, "")).collect::<Vec<_>>());
    let near: Vec<String> = near.iter().map(|name| name.trim_start_matches('/').into()).collect();
    let place = if kind.namespaced { format!(" in namespace {namespace}") } else { String::new() };
    let advice = target::did_you_mean(&near);
    Err(Error::NoSuchObject(format!("the cluster has no {target}{place}{advice}")))
}

pub(crate) fn teardown(held: &Held) -> Teardown {
    let step = Step::stuck_since(StepName::ApiDelete, held.since, SystemTime::now());
    Teardown {
        object: Some(held.object.clone()).filter(|object| !object.is_pod()),
        workload: held.pod.as_ref().and_then(|pod| pod.workload.clone()),
        ..Teardown::stuck_at(
            held.object.as_pod(),
            Finding { step, diagnosis: held.diagnosis.clone() },
        )
    }
}

impl Found {
    pub fn pods_on(&self, node: &str) -> BTreeSet<String> {
        let held = self
            .outcome
            .held
            .iter()
            .filter(|held| held.node.as_deref() == Some(node))
            .map(|held| &held.object);
        let draining =
            self.outcome.draining.iter().filter(|(_, own)| own == node).map(|(pod, _)| pod);
        held.chain(draining).map(|pod| pod.uid.clone()).collect()
    }

    pub fn into_answer(self) -> Answer {
        self.refined_by(Answer::default())
    }

    /// What a node says of its pods takes the place of what the API shows of them.
    pub fn refined_by(self, from_node: Answer) -> Answer {
        let mut stuck = from_node.stuck;
        let is_explained =
            |held: &&Held| stuck.iter().any(|teardown| teardown.pod.uid == held.object.uid);
        let others: Vec<Teardown> =
            self.outcome.held.iter().filter(|held| !is_explained(held)).map(teardown).collect();
        stuck.extend(others);
        let not_stuck = self.named.filter(|_| stuck.is_empty()).into_iter().collect();
        Answer {
            stuck,
            not_stuck,
            ended: Vec::new(),
            otherwise: "Nothing that is being deleted is overdue.".into(),
        }
    }
}

/// The core names a pod's finalizers. Only a dry run shows whether something refuses their removal.
pub async fn add_dry_runs(cluster: &Cluster, answer: &mut Answer) {
    let is_held = |finding: &Finding| finding.diagnosis.cause == Cause::FinalizerHeld;
    if !answer.stuck.iter().flat_map(|teardown| &teardown.findings).any(is_held) {
        return;
    }
    let Ok(kinds) = Kinds::core(cluster).await else { return };
    let catalog = Catalog::new(cluster, kinds);
    let Ok(pods) = catalog.kind("pods") else { return };
    for Teardown { pod, findings, .. } in &mut answer.stuck {
        if let Some(finding) = findings.iter_mut().find(|finding| is_held(finding))
            && let Ok(Some(object)) = catalog.get(&pods, Some(&pod.namespace), &pod.name).await
        {
            let dry_run = catalog.dry_run(&object).await;
            finding.diagnosis =
                finalizers::held(&object.name(), object.finalizers(), Some(&dry_run));
        }
    }
}
