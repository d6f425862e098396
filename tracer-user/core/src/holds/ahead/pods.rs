//! What the API shows of a pod by itself: that it hangs already, or that its node no longer fits it.

use super::{Ahead, overdue};
use crate::diagnose::hazards::Hazard;
use crate::holds::reader::Reader;
use crate::model::answer::Culprit;
use crate::model::cause::{Cause, Expect};
use crate::model::diagnosis::Diagnosis;
use crate::model::objects::{Object, Prospects, resource};

pub fn check<'a>(reader: &mut Reader<'a>, ahead: &mut Ahead<'a>) {
    for &pod in &ahead.pods {
        let hazard = match living(pod) {
            Some((node, prospects)) => unmatched(reader, node, prospects),
            None => overdue(reader, pod),
        };
        ahead.hazards.extend(hazard.map(|hazard| (pod, hazard)));
    }
}

/// The node and the prospects of a pod that has neither ended nor been deleted.
pub fn living(pod: &Object) -> Option<(&str, &Prospects)> {
    let details = pod.pod().filter(|details| !details.pod.finished && !pod.is_deleted())?;
    Some((&details.node, details.prospects.as_ref()?))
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
