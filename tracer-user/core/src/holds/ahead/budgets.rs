//! The PodDisruptionBudgets that would keep a pod from being evicted.

use std::collections::BTreeMap;

use super::Ahead;
use super::pods::living;
use crate::diagnose::finalizers::kubectl;
use crate::diagnose::hazards::Hazard;
use crate::holds::reader::Reader;
use crate::model::answer::Culprit;
use crate::model::api::ObjectName;
use crate::model::cause::{Cause, Expect};
use crate::model::diagnosis::Diagnosis;
use crate::model::inquiry::Select;
use crate::model::objects::{Object, resource};
use crate::model::policy::Budget;
use crate::model::text::counted;

pub fn check<'a>(reader: &mut Reader<'a>, ahead: &mut Ahead<'a>) {
    if ahead.pods.is_empty() {
        ahead.has_budgets = true;
        return;
    }
    let select = Select::Described { node: None };
    let listed = reader.list(resource::BUDGET, ahead.namespace.as_deref(), select);
    ahead.has_budgets = listed.unread.is_empty();
    let mut budgets: BTreeMap<&str, Vec<(&ObjectName, &Budget)>> = BTreeMap::new();
    for object in listed.objects {
        let budget = object.budget().map(|budget| (&object.name, budget));
        budgets.entry(&object.name.namespace).or_default().extend(budget);
    }
    let mut rations: BTreeMap<&ObjectName, (u64, Vec<&Object>)> = BTreeMap::new();
    for &pod in ahead.pods.iter().filter(|pod| is_evicted_in_a_drain(pod)) {
        // The API server evicts a pending pod whatever its budget says.
        let Some((_, prospects)) = living(pod).filter(|(_, it)| !it.is_pending) else { continue };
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
    if ahead.drained.is_some() {
        for (name, (allowed, pods)) in &rations {
            ahead.hazards.extend(never_replaced(name, *allowed, pods));
        }
    }
    ahead.rations = rations.into_values().collect();
}

/// `kubectl drain` leaves a DaemonSet's pods alone.
pub fn is_evicted_in_a_drain(pod: &Object) -> bool {
    pod.owners.iter().all(|owner| owner.kind != "DaemonSet")
}

/// This follows the API server's own decision on an eviction.
fn blocked(covering: &[(&ObjectName, &Budget)], is_ready: bool) -> Option<Hazard> {
    let (name, budget) = *covering.first()?;
    let Budget { current_healthy: healthy, desired_healthy: wanted, .. } = *budget;
    if covering.len() > 1 {
        let names: Vec<&str> = covering.iter().map(|(name, _)| name.name.as_str()).collect();
        let summary = format!(
            "The PodDisruptionBudgets {} each cover it, and the API server evicts no pod that has more than one.",
            names.join(" and ")
        );
        let advice = "Narrow their selectors, so that only one covers it.";
        return Some(hazard(name, summary, advice.into(), true));
    }
    if !is_ready && (budget.always_allows_unhealthy || (wanted > 0 && healthy >= wanted)) {
        return None;
    }
    if budget.is_outdated {
        let summary = format!("{name} allows no eviction until its controller has looked at it.");
        let advice = "If that lasts, check kube-controller-manager.";
        return Some(hazard(name, summary, advice.into(), false));
    }
    if budget.disruptions_allowed > 0 {
        return None;
    }
    let counts = format!("it wants {wanted} healthy, and has {healthy}");
    let (reason, advice) = if !is_ready {
        (
            "the pod is not ready, and the budget has no healthy one to spare".into(),
            "Mend the pods that are not ready, or set unhealthyPodEvictionPolicy to AlwaysAllow",
        )
    } else if wanted == 0 {
        (
            "its controller cannot tell how many pods there should be".into(),
            "Give it a minAvailable that is a number, as anything else needs an owner with replicas",
        )
    } else if budget.has_fixed_minimum {
        (counts, "Add a healthy replica, or loosen the budget")
    } else {
        (counts, "Mend any of its pods that are not ready, or loosen the budget")
    };
    let summary = format!("{name} allows no eviction: {reason}.");
    Some(hazard(name, summary, format!("{advice}: {}", kubectl("edit", name)), true))
}

/// A budget recovers through replacements, which a pod with no owner does not get. Which of these
/// pods would stay is down to the order of the evictions.
fn never_replaced<'a>(
    name: &ObjectName,
    allowed: u64,
    pods: &[&'a Object],
) -> Vec<(&'a Object, Hazard)> {
    let bare: Vec<&Object> = pods.iter().copied().filter(|pod| pod.owners.is_empty()).collect();
    let summary = format!(
        "{name} allows {}, and covers {} of this node that no controller would replace.",
        counted(allowed, "eviction"),
        counted(bare.len() as u64, "pod")
    );
    let advice =
        format!("Start others elsewhere first, or loosen the budget: {}", kubectl("edit", name));
    let staying = bare.into_iter().skip(allowed as usize);
    staying.map(|pod| (pod, hazard(name, summary.clone(), advice.clone(), false))).collect()
}

fn hazard(budget: &ObjectName, summary: String, advice: String, is_proven: bool) -> Hazard {
    let diagnosis = Diagnosis::new(Cause::DisruptionBudget, summary, advice);
    Hazard::new(Expect::Blocked, diagnosis.proven_if(is_proven, Culprit::of_object(budget)))
}
