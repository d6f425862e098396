//! The one merge of what the API shows with what the nodes say.

use super::finding::{Conclusion, Held};
use super::pod::why_command;
use crate::model::answer::{Gap, Link};
use crate::model::cause::Cause;
use crate::model::diagnosis::Diagnosis;
use crate::model::inquiry::{Failure, Reply};
use crate::why::Answer;
use crate::wire::{Line, Stuck};

/// What `termtrace why` has said on one node, or why it has said nothing.
pub struct NodeAnswer {
    pub node: String,
    pub lines: Result<Vec<Line>, Failure>,
}

impl NodeAnswer {
    /// A line that cannot be read may be a finding, so it is a failure.
    pub(super) fn of_reply(node: &str, reply: &Reply) -> Self {
        let lines = match reply {
            Reply::Lines(batch) => read_lines(node, &batch.items, batch.is_whole),
            Reply::Failed(failure) => Err(failure.clone()),
            _ => Err(Failure::saying("its answer was not recorded")),
        };
        Self { node: node.into(), lines }
    }
}

fn read_lines(node: &str, printed: &[String], is_whole: bool) -> Result<Vec<Line>, Failure> {
    let mut lines = Vec::new();
    for text in printed {
        let mut line = serde_json::from_str(text).map_err(|error| {
            Failure::saying(format!("it sent a line that is damaged or cut short: {error}"))
        })?;
        match &mut line {
            Line::Stuck(finding) => finding.node = Some(Some(node.into())),
            Line::Teardown(teardown) => teardown.node = Some(node.into()),
            _ => {}
        }
        lines.push(line);
    }
    if !is_whole {
        let reason = format!("only its first {} lines were read", printed.len());
        lines.push(Line::Gap(Gap::of_node(node, &reason)));
    }
    Ok(lines)
}

/// The whole of one answer.
pub struct Merged {
    /// The findings, sorted by cause, or else how the target stands. The gaps come last.
    pub lines: Vec<Line>,
    /// What to say if there is nothing but gaps.
    pub otherwise: String,
    /// Nothing was found, but so much was not seen that this is no all-clear.
    pub is_inconclusive: bool,
}

impl From<Answer> for Merged {
    /// The answer of a node alone.
    fn from(answer: Answer) -> Self {
        Self { lines: answer.lines(), otherwise: answer.otherwise, is_inconclusive: false }
    }
}

pub fn merge(mut api: Conclusion, answers: Vec<NodeAnswer>) -> Merged {
    let (mut from_nodes, mut ended) = (Vec::new(), Vec::new());
    for NodeAnswer { node, lines } in answers {
        let lines = match lines {
            Ok(lines) => lines,
            Err(failure) => {
                note_silence(&mut api, &node, &failure);
                continue;
            }
        };
        // A node takes no other target than a pod, so for any other it has told of all its pods.
        let has_told_of_all = api.named.as_ref().is_some_and(|named| !named.object.is_pod());
        let wanted = has_told_of_all.then(|| api.pods_on(&node));
        for line in lines {
            let is_wanted = match (&wanted, line.pod()) {
                (Some(uids), Some(pod)) => uids.contains(&pod.uid),
                _ => true,
            };
            match line {
                Line::Stuck(finding) if is_wanted => from_nodes.push(finding),
                Line::Teardown(_) if is_wanted => ended.push(line),
                Line::Gap(gap) => api.gaps.push(gap),
                // What is not stuck is better told by the API.
                _ => {}
            }
        }
    }

    let mut findings = findings(&api.held, from_nodes);
    findings.sort_by_cached_key(|finding| (finding.cause.to_string(), finding.title()));
    let is_inconclusive = findings.is_empty() && is_inconclusive(&api);
    let mut lines: Vec<Line> = findings.into_iter().map(Line::Stuck).collect();
    if lines.is_empty() {
        lines.extend(api.named.map(|named| named.line()));
        lines.extend(ended);
    }
    let otherwise = if api.gaps.is_empty() {
        "Nothing that is being deleted is overdue."
    } else {
        "No held object was found, but not everything could be seen."
    };
    lines.extend(api.gaps.into_iter().map(Line::Gap));
    Merged { lines, otherwise: otherwise.into(), is_inconclusive }
}

/// Hardly any user of one namespace may list every kind in it, so for them a missing right is a gap
/// and no failure. That does not hold for pods, nor for a question about the whole cluster.
fn is_inconclusive(api: &Conclusion) -> bool {
    if api.named.is_some() {
        return false;
    }
    let is_excused = |gap: &Gap| api.namespace.is_some() && gap.is_forbidden && gap.what != "pods";
    !api.gaps.iter().all(is_excused)
}

/// A node knows better than the API why a pod stays, unless it says that only finalizers keep it:
/// the API's finding on those has had a dry run, and has looked at the objects that they wait for.
fn findings(all_held: &[Held], mut from_nodes: Vec<Stuck>) -> Vec<Stuck> {
    let mut findings = Vec::new();
    for held in all_held.iter().filter(|held| held.is_end() && !held.end.waits_for_node) {
        let is_its = |finding: &&mut Stuck| {
            finding.cause == Cause::FinalizerHeld && finding.pod.uid == held.subject.uid
        };
        if let Some(finding) = from_nodes.iter_mut().find(is_its) {
            finding.explain(&held.end.diagnosis);
        }
    }
    for held in all_held {
        let of_the_end = from_nodes.iter().find(|finding| finding.pod.uid == held.end.object.uid);
        match of_the_end {
            Some(_) if held.is_end() => {}
            Some(finding) => findings.push(waiting_for(held, finding)),
            None => {
                let node = held.end.node.clone().filter(|_| held.end.waits_for_node);
                findings.push(Stuck { node: Some(node), ..held.line() });
            }
        }
    }
    for mut finding in from_nodes {
        let its = all_held.iter().find(|held| held.subject.uid == finding.pod.uid);
        if let Some(held) = its.filter(|held| !held.waiting.is_empty()) {
            finding.blame.chain = chain_through(held, &finding);
            finding.evidence.extend(held.first_waiter());
        }
        findings.push(finding);
    }
    findings
}

/// From the first object that waits, through the pod, to the processes on its node.
fn chain_through(held: &Held, of_the_pod: &Stuck) -> Vec<Link> {
    let mut chain = held.waiting.clone();
    let begins_with_pod = of_the_pod.blame.chain.first().is_some_and(|link| link.object.is_some());
    if !begins_with_pod {
        let link = Link::waiting(&held.end.object, "node");
        chain.push(Link { on: held.end.node.clone(), ..link });
    }
    chain.extend(of_the_pod.blame.chain.iter().cloned());
    chain
}

/// The finding of an object that waits for a pod which a node has explained.
fn waiting_for(held: &Held, of_the_pod: &Stuck) -> Stuck {
    let mut finding = Stuck {
        cause: of_the_pod.cause.clone(),
        summary: held.summary_with(&of_the_pod.summary),
        evidence: of_the_pod.evidence.clone(),
        remedy: of_the_pod.remedy.clone(),
        runbook: of_the_pod.runbook.clone(),
        blame: of_the_pod.blame.clone(),
        node: of_the_pod.node.clone(),
        ..held.line()
    };
    finding.blame.chain = chain_through(held, of_the_pod);
    finding
}

/// That is no gap if the question was about one object, and no node has a part in it.
pub(super) fn note_unseen_agents(api: &mut Conclusion, failure: &Failure) {
    let is_on_a_node = api.held.iter().any(|held| held.end.waits_for_node);
    if api.named.is_some() && !is_on_a_node && api.draining.is_empty() {
        return;
    }
    let reason = format!("to find them, pods are listed in every namespace: {}", failure.words);
    api.gaps.push(Gap { is_forbidden: failure.is_forbidden(), ..Gap::new("agents", &reason) });
}

/// A node that cannot be asked leaves what the API shows. A time-out alone blames nobody.
fn note_silence(api: &mut Conclusion, node: &str, failure: &Failure) {
    let is_forbidden = failure.is_forbidden();
    api.gaps.push(Gap { is_forbidden, ..Gap::of_node(node, &failure.words) });
    for Held { end, .. } in &mut api.held {
        if !end.waits_for_node || end.node.as_deref() != Some(node) {
            continue;
        }
        let (command, known) = (why_command(&end.object), &mut end.diagnosis);
        known.evidence.push(format!("the node could not be asked: {}", failure.words));
        if known.cause != Cause::Unknown || end.is_node_down {
            continue;
        }
        if !failure.is_kubelet_silent {
            let advice = format!("Run on the node, or have its administrator run: {command}");
            *known = known.clone().advising(advice);
            continue;
        }
        let summary = format!(
            "{} waits for node {node}, whose kubelet or runtime does not respond.",
            end.object
        );
        let advice = format!(
            "Restore the node's kubelet or runtime. To see which, run on the node: {command}"
        );
        let mut stalled = Diagnosis::new(Cause::DaemonStalled, summary, advice)
            .with(known.evidence.clone())
            .with(["its kubelet has stopped renewing the node's Lease".into()]);
        stalled.quotes.clone_from(&known.quotes);
        *known = stalled;
    }
}

/// A pod that has left the API is in the flight recorder of some agent. If it was deleted by force,
/// it may also still hang on its node. The other nodes fail, as they have no such pod.
pub(super) fn of_a_gone_pod(answers: Vec<NodeAnswer>) -> Option<Merged> {
    let mut lines: Vec<Line> =
        answers.into_iter().flat_map(|answer| answer.lines).flatten().collect();
    lines.retain(|line| matches!(line, Line::Stuck(_) | Line::Teardown(_)));
    lines.sort_by_key(|line| !matches!(line, Line::Stuck(_)));
    if lines.is_empty() {
        return None;
    }
    Some(Merged { lines, otherwise: String::new(), is_inconclusive: false })
}
