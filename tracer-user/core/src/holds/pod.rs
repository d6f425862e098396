//! A pod that is being deleted, as far as the API shows it.

use super::finding::End;
use super::hold::{Hold, add_quote};
use super::reader::Reader;
use crate::diagnose::finalizers::kubectl;
use crate::diagnose::shell::quoted;
use crate::model::answer::{Culprit, Link};
use crate::model::api::ObjectName;
use crate::model::cause::{Cause, StepName};
use crate::model::daemon_log::FAILED_KILL;
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::inquiry::STUCK_EVENT;
use crate::model::messages::Meaning;
use crate::model::objects::{Condition, Object, PodDetails, resource};
use crate::wire::event::StuckEvent;

pub fn node_of(object: &Object) -> Option<String> {
    Some(object.pod()?.node.clone()).filter(|node| !node.is_empty())
}

/// The kubelet's last act is to delete the pod with no grace. A terminal phase comes earlier, before
/// the volumes and the cgroup are cleaned up, and so does not show that it is done.
pub fn waits_for_node(object: &Object) -> bool {
    object.name.is_pod() && object.deletion.is_some_and(|deletion| deletion.grace_seconds > 0)
}

/// The command that explains a pod on its node.
pub fn why_command(pod: &ObjectName) -> String {
    format!("termtrace why {}", quoted(&format!("{}/{}", pod.namespace, pod.name)))
}

/// What the API says of a node that does not work.
enum NodeTrouble<'a> {
    Gone,
    /// The node controller has stopped hearing from it.
    Unreachable(&'a Condition),
    /// Its kubelet says so itself.
    NotReady(&'a Condition),
}

fn node_trouble<'a>(reader: &mut Reader<'a>, name: &str) -> Option<NodeTrouble<'a>> {
    let Some(node) = reader.get(resource::NODE, "", name).ok()? else {
        return Some(NodeTrouble::Gone);
    };
    let ready = node.condition("Ready")?;
    match ready.status.as_str() {
        "Unknown" => Some(NodeTrouble::Unreachable(ready)),
        "False" => Some(NodeTrouble::NotReady(ready)),
        _ => None,
    }
}

/// A pod that was deleted by force has no grace, although its containers may go on running.
pub fn may_still_run(reader: &mut Reader, pod: &Object) -> bool {
    let Some(details) = pod.pod() else { return true };
    if details.node.is_empty() || details.has_ended() {
        return false;
    }
    !matches!(node_trouble(reader, &details.node), Some(NodeTrouble::Gone))
}

/// Adds what is known of a pod's node to what holds an object in the API.
pub fn with_node(reader: &mut Reader, object: &Object, diagnosis: Diagnosis) -> End {
    let node = node_of(object);
    End {
        pod: object.pod().map(|details| details.pod.clone()),
        is_node_down: node.as_ref().is_some_and(|node| node_trouble(reader, node).is_some()),
        node,
        ..End::in_api(&object.name, diagnosis)
    }
}

/// A pod that its node has not finished with. An agent may find it stuck within its grace.
pub fn on_node(reader: &mut Reader, pod: &Object, is_overdue: bool) -> Option<End> {
    let node = node_of(pod);
    let trouble = node.as_ref().and_then(|node| node_trouble(reader, node));
    let mut end = match (&node, trouble) {
        (Some(node), Some(trouble)) if is_overdue => {
            let of_node = End::in_api(&pod.name, node_down(&pod.name, node, &trouble));
            match trouble {
                // Its agent may have said more before, or may still be at work.
                NodeTrouble::NotReady(_) => from_agents_event(reader, pod).unwrap_or(of_node),
                NodeTrouble::Gone | NodeTrouble::Unreachable(_) => of_node,
            }
        }
        _ => match from_agents_event(reader, pod) {
            Some(end) => end,
            None if is_overdue => End::in_api(&pod.name, unexplained(pod, node.as_deref())),
            None => return None,
        },
    };
    match reader.notices(pod, FAILED_KILL) {
        Ok(notices) => {
            for notice in notices {
                add_quote(&mut end.diagnosis.quotes, &notice.from, &notice.text);
            }
        }
        Err(unread) => {
            end.diagnosis
                .evidence
                .push(format!("its Events could not be listed: {}", unread.words()));
        }
    }
    if !pod.finalizers.is_empty() {
        let names = pod.finalizers.join(", ");
        end.diagnosis
            .evidence
            .push(format!("it also has finalizers, which it does not wait for yet: {names}"));
    }
    let End { step, container, diagnosis, .. } = end;
    Some(End { step, container, waits_for_node: true, ..with_node(reader, pod, diagnosis) })
}

fn unexplained(pod: &Object, node: Option<&str>) -> Diagnosis {
    let (name, command) = (&pod.name, why_command(&pod.name));
    let its_node = node.map_or("its node".into(), |node| format!("node {node}"));
    let summary = format!(
        "{name} is past its grace, and {its_node} has not finished with it. The API cannot show why."
    );
    let advice = format!("Ask the node: kubectl {command}. Or run on it: {command}");
    let mut diagnosis = Diagnosis::new(Cause::Unknown, summary, advice);
    if pod.pod().is_some_and(PodDetails::has_ended) {
        diagnosis.evidence.push(
            "its containers have ended, so the kubelet is left with its volumes and its cgroup"
                .into(),
        );
    }
    diagnosis
}

fn node_down(pod: &ObjectName, name: &str, trouble: &NodeTrouble) -> Diagnosis {
    let node = ObjectName {
        kind: "Node".into(),
        resource: resource::NODE.into(),
        name: name.into(),
        ..ObjectName::default()
    };
    let culprit = Culprit::of_object(&node);
    let (mut diagnosis, state) = match trouble {
        NodeTrouble::Gone => {
            let summary =
                format!("{pod} waits for node {name}, which is no longer in the cluster.");
            let advice = "The pod garbage collector of kube-controller-manager deletes such a pod within about a minute. If it stays, check that that runs.";
            let diagnosis = Diagnosis::new(Cause::NodeUnreachable, summary, advice).forced_by(
                "Only if the machine is switched off",
                format!("{} --force --grace-period=0", kubectl("delete", pod)),
                "the certainty that the pod does not run twice",
            );
            (diagnosis.proven(culprit), "gone")
        }
        NodeTrouble::Unreachable(ready) => {
            let summary = format!("{pod} waits for node {name}, which does not answer.");
            let advice = "Restore the node, its kubelet or its network. The pod may still run there, so do not delete it by force.";
            let taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
            let mut diagnosis = Diagnosis::new(Cause::NodeUnreachable, summary, advice).forced_by(
                "Only if the machine is switched off",
                format!("{} {taint}", kubectl("taint", &node)),
                "every pod on the node, and what they have not yet written to their volumes",
            );
            add_quote(&mut diagnosis.quotes, "node controller", &ready.message);
            (diagnosis.proven(culprit), "unreachable")
        }
        NodeTrouble::NotReady(ready) => {
            let is_runtime = Meaning::RuntimeDown.is_in(&ready.message);
            let cause = if is_runtime { Cause::DaemonStalled } else { Cause::Unknown };
            let summary =
                format!("{pod} waits for node {name}, which is not ready: {}", ready.message);
            let advice = format!(
                "Correct what the kubelet reports. To see more, run on the node: {}",
                why_command(pod)
            );
            (Diagnosis::new(cause, summary, advice).suspecting(culprit), "not-ready")
        }
    };
    diagnosis.chain = vec![Link::waiting(pod, "node"), Link::ending(&node, state)];
    diagnosis
}

/// The Event may be old, and anybody who may create Events in the namespace can forge one. So it is
/// never more than likely, and its fix is quoted and not advised.
fn from_agents_event(reader: &mut Reader, pod: &Object) -> Option<End> {
    let notices = reader.notices(pod, STUCK_EVENT).ok()?;
    // One about `api-delete` is a watcher's, and only repeats what the API shows.
    let (notice, event) = notices.into_iter().find_map(|notice| {
        let event =
            StuckEvent::parse(&notice.text).filter(|event| event.step != StepName::ApiDelete)?;
        Some((notice, event))
    })?;
    let advice = format!("Have the node's administrator run on it: {}", why_command(&pod.name));
    let mut diagnosis = Diagnosis::new(event.cause, event.summary.into(), advice).with([format!(
        "this is from the pod's {STUCK_EVENT} Event, and not from a look at the node"
    )]);
    diagnosis.culprit.clone_from(&notice.culprit);
    add_quote(&mut diagnosis.quotes, &notice.from, event.rest);
    let container = event.container.map(Into::into);
    Some(End { step: event.step, container, ..End::in_api(&pod.name, diagnosis) })
}

/// Removing it by hand is safe once no Job would count the pod, or run it again.
pub fn job_tracking<'a>(reader: &mut Reader<'a>, pod: &'a Object, name: &'a str) -> Hold<'a> {
    const LOSES: &str = "the Job's count of this pod, which nothing needs any more";
    let hold = Hold::of_controller(name, "Job controller");
    let Some(owner) = pod.owners.iter().find(|owner| owner.group == "batch" && owner.kind == "Job")
    else {
        return hold.noting("no Job owns it").safe_to_remove(LOSES);
    };
    let Ok(found) = reader.get(resource::JOB, &pod.name.namespace, &owner.name) else {
        return hold.unread("Jobs");
    };
    let Some(job) = found.filter(|job| job.name.uid == owner.uid) else {
        return hold.noting(format!("its Job {} has gone", owner.name)).safe_to_remove(LOSES);
    };
    let hold = of_another_controller(job, name).unwrap_or(hold);
    if job.is_deleted() {
        return hold.noting(format!("{} is being deleted", job.name)).safe_to_remove(LOSES);
    }
    if job.complaint("Complete").or(job.complaint("Failed")).is_some() {
        return hold.noting(format!("{} has ended", job.name)).safe_to_remove(LOSES);
    }
    let evidence = format!(
        "{} has yet to count it, and might run it again if the finalizer were removed",
        job.name
    );
    let culprit = hold.culprit.clone().unwrap_or_else(|| Culprit::of_object(&job.name));
    Hold { culprit: Some(culprit), basis: Basis::Symptom, ..hold }.noting(evidence)
}

/// kube-controller-manager leaves the pods of such a Job alone, even once it has ended.
fn of_another_controller<'a>(job: &Object, finalizer: &'a str) -> Option<Hold<'a>> {
    const BUILT_IN: &str = "kubernetes.io/job-controller";
    let manager = job.status()?.managed_by.as_deref().filter(|manager| *manager != BUILT_IN)?;
    let advice = format!(
        "{} is managed by {manager}, which removes it: check that this controller runs, and read its log.",
        job.name
    );
    Some(Hold { culprit: Some(Culprit::object(manager)), ..Hold::advising(finalizer, advice) })
}
