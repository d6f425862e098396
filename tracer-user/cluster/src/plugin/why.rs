//! `kubectl termtrace why`: the API says what is overdue, and each node says why.

use std::time::Duration;

use termtrace_core::diagnose::finalizers;
use termtrace_core::model::cause::Cause;
use termtrace_core::model::text::printable;
use termtrace_core::wire::{Line, Stuck};

use super::Sessions;
use super::nodes::Nodes;
use crate::remote::Error;
use crate::why::{self, Found};

pub struct Question {
    /// Without it, everything in the namespace or the cluster.
    pub target: Option<String>,
    /// Without it, the context's.
    pub namespace: Option<String>,
    pub all_namespaces: bool,
    /// How long a node may trace, if its present state cannot tell.
    pub wait: Option<Duration>,
    pub stuck_after: Duration,
    pub request_timeout: Option<Duration>,
}

/// Gives the lines of the answer, with the findings sorted by cause, and what to say if there is none.
pub async fn ask(sessions: &Sessions, question: &Question) -> Result<(Vec<Line>, String), Error> {
    let (cluster, target) = (&sessions.cluster, question.target.as_deref());
    let mut namespace = question.namespace.as_deref();
    if target.is_none() && !question.all_namespaces {
        namespace = namespace.or(Some(cluster.client.default_namespace()));
    }
    let ask_the_api = async {
        tokio::join!(why::ask(cluster, target, namespace, question.stuck_after), sessions.agents())
    };
    let (found, agents) = tokio::select! {
        both = ask_the_api => both,
        () = sessions.stopped() => return Err(Error::Interrupted),
    };
    let nodes = Nodes { question, sessions, agents };
    let mut found = match found {
        Ok(found) => found,
        Err(missing @ crate::Error::NoSuchObject(_)) => {
            let lines = nodes.ask_about_a_gone_pod().await;
            return if lines.is_empty() { Err(missing.into()) } else { Ok((lines, String::new())) };
        }
        Err(error) => return Err(error.into()),
    };

    let mut from_nodes = Vec::new();
    for (node, answer) in nodes.ask_about(&found, namespace).await {
        match answer {
            Ok(lines) => from_nodes.extend(lines),
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => note_silence(&mut found, &node, &error),
        }
    }
    Ok(merge(found, from_nodes))
}

/// A node that cannot be asked leaves what the API shows.
fn note_silence(found: &mut Found, node: &str, error: &Error) {
    log::warn!(
        "{}",
        printable(&format!("cannot ask {node}: {error}. Run on it: sudo termtrace why"))
    );
    for held in found.outcome.held.iter_mut().filter(|held| held.node.as_deref() == Some(node)) {
        if matches!(error, Error::NodeFault(_)) && held.diagnosis.cause == Cause::Unknown {
            let evidence = std::mem::take(&mut held.diagnosis.evidence);
            held.diagnosis = finalizers::held_on_node(&held.object, node, Some(&error.to_string()));
            held.diagnosis.evidence = evidence;
        } else {
            held.diagnosis.evidence.push(format!("the node could not be asked: {error}"));
        }
    }
}

/// A node's finding takes the place of the API's, unless only the API holds the pod: that finding
/// has had a dry run, which an agent has no right to.
fn merge(found: Found, from_nodes: Vec<Line>) -> (Vec<Line>, String) {
    let all_held = &found.outcome.held;
    let is_held_in_api =
        |uid: &str| all_held.iter().any(|held| held.node.is_none() && held.object.uid == uid);
    let (mut findings, mut ended) = (Vec::new(), Vec::new());
    for line in from_nodes {
        match line {
            Line::Stuck(finding) if is_held_in_api(&finding.pod.uid) => {}
            Line::Stuck(finding) => findings.push(finding),
            _ => ended.push(line),
        }
    }
    for held in all_held {
        if findings.iter().all(|finding| finding.pod.uid != held.object.uid) {
            let teardown = why::teardown(held);
            let finding = Stuck::new(&teardown.findings[0], &teardown);
            findings.push(Stuck { node: Some(held.node.clone()), ..finding });
        }
    }
    if findings.is_empty() {
        let answer = found.into_answer();
        return ([answer.lines(), ended].concat(), answer.otherwise);
    }
    findings.sort_by_cached_key(|finding| (finding.cause.to_string(), finding.title()));
    (findings.into_iter().map(Line::Stuck).collect(), String::new())
}
