//! What the API shows of a running pod: a node that no longer fits it, and a budget that keeps it.

use std::collections::BTreeMap;

use super::Ahead;
use crate::diagnose::finalizers::kubectl;
use crate::diagnose::hazards::Hazard;
use crate::holds::pod::why_command;
use crate::holds::reader::Reader;
use crate::model::answer::Culprit;
use crate::model::api::ObjectName;
use crate::model::cause::{Cause, Expect};
use crate::model::diagnosis::Diagnosis;
use crate::model::inquiry::Select;
use crate::model::objects::{Object, Prospects, resource};
use crate::model::policy::Budget;

pub fn check<'a>(reader: &mut Reader<'a>, ahead: &mut Ahead<'a>) {
    let mut budgets: BTreeMap<&str, Vec<(&ObjectName, &Budget)>> = BTreeMap::new();
    if !ahead.pods.is_empty() {
        let select = Select::Described { node: None };
        for object in reader.list(resource::BUDGET, ahead.namespace.as_deref(), select).objects {
            let budget = object.budget().map(|budget| (&object.name, budget));
            budgets.entry(&object.name.namespace).or_default().extend(budget);
        }
    }
    let mut rations: BTreeMap<&ObjectName, (u64, Vec<&Object>)> = BTreeMap::new();
    for &pod in &ahead.pods {
        let Some(details) = pod.pod() else { continue };
        if pod.is_deleted() {
            let is_explained = ahead.hazards.iter().any(|(its, _)| its.name == pod.name);
            ahead
                .hazards
                .extend(overdue(reader, pod).filter(|_| !is_explained).map(|it| (pod, it)));
            continue;
        }
        let Some(prospects) = details.prospects.as_ref().filter(|_| !details.pod.finished) else {
            continue;
        };
        ahead.hazards.extend(unmatched(reader, &details.node, prospects).map(|it| (pod, it)));

        // The API server evicts a pending pod whatever its budget says.
        if prospects.is_pending || !is_evicted_in_a_drain(pod) {
            continue;
        }
        let mut covering = budgets.get(pod.name.namespace.as_str()).cloned().unwrap_or_default();
        covering.retain(|(_, it)| it.selector.as_ref().is_some_and(|it| it.selects(&pod.labels)));
        match (blocked(&covering, prospects.is_ready), &covering[..]) {
            (Some(hazard), _) => ahead.hazards.push((pod, hazard)),
            (None, [(name, budget)]) if prospects.is_ready => {
                let allowed = budget.disruptions_allowed.unsigned_abs();
                rations.entry(name).or_insert((allowed, Vec::new())).1.push(pod);
            }
            (None, _) => {}
        }
    }
    ahead.rations = rations.into_values().collect();
}

/// `kubectl drain` leaves a DaemonSet's pods alone.
pub fn is_evicted_in_a_drain(pod: &Object) -> bool {
    pod.owners.iter().all(|owner| owner.kind != "DaemonSet")
}

/// A drain waits for a pod that hangs already.
fn overdue(reader: &Reader, pod: &Object) -> Option<Hazard> {
    if !reader.is_overdue(pod.deletion?) {
        return None;
    }
    let summary = "It has been deleted already, and is past its grace.".into();
    let advice = format!("Ask why: kubectl {}", why_command(&pod.name));
    Some(Hazard::new(Expect::Stuck, Diagnosis::new(Cause::Unknown, summary, advice)))
}

fn unmatched(reader: &mut Reader, node: &str, prospects: &Prospects) -> Option<Hazard> {
    if node.is_empty() || !prospects.placement.needs_labels() {
        return None;
    }
    let object = reader.describe(resource::NODE, "", node)?;
    let unmet = prospects.placement.unmet(node, &object.labels);
    let culprit = Culprit { name: unmet.first()?.key.clone(), ..Culprit::of_object(&object.name) };
    let terms: Vec<&str> = unmet.iter().map(|unmet| unmet.words.as_str()).collect();
    let summary =
        format!("The next restart of the kubelet on {node} would kill it: {}.", terms.join("; "));
    let advice = "Put the node's label back, or move the pod, before the kubelet restarts.";
    let diagnosis = Diagnosis::new(Cause::NodeSelectorUnmatched, summary, advice).proven(culprit);
    Some(Hazard::new(Expect::Killed, diagnosis))
}

/// This follows the API server's own decision on an eviction.
fn blocked(covering: &[(&ObjectName, &Budget)], is_ready: bool) -> Option<Hazard> {
    let (name, budget) = *covering.first()?;
    let Budget { current_healthy: healthy, desired_healthy: wanted, .. } = *budget;
    let finding = |summary: String, advice: String, is_proven| {
        let diagnosis = Diagnosis::new(Cause::DisruptionBudget, summary, advice);
        Some(Hazard::new(Expect::Blocked, diagnosis.proven_if(is_proven, Culprit::of_object(name))))
    };
    if covering.len() > 1 {
        let names: Vec<&str> = covering.iter().map(|(name, _)| name.name.as_str()).collect();
        let summary = format!(
            "The PodDisruptionBudgets {} each cover it, and the API server evicts no pod that has more than one.",
            names.join(" and ")
        );
        return finding(
            summary,
            "Narrow their selectors, so that only one covers it.".into(),
            true,
        );
    }
    if !is_ready && (budget.always_allows_unhealthy || (wanted > 0 && healthy >= wanted)) {
        return None;
    }
    if budget.is_outdated {
        let summary = format!("{name} allows no eviction until its controller has looked at it.");
        return finding(summary, "If that lasts, check kube-controller-manager.".into(), false);
    }
    if budget.disruptions_allowed > 0 {
        return None;
    }
    let summary =
        format!("{name} allows no eviction: it wants {wanted} healthy, and has {healthy}.");
    let lead = if is_ready { "Add a healthy replica" } else { "Mend the pods that are not ready" };
    finding(summary, format!("{lead}, or loosen the budget: {}", kubectl("edit", name)), true)
}
