//! Runs `termtrace why` on nodes, and reads their findings and past teardowns.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use termtrace_core::why::target::{NO_POD_IN_NAMESPACE, means_pod};
use termtrace_core::wire::Line;

use super::Sessions;
use super::why::Question;
use crate::remote::{Error, Host};
use crate::why::Found;

const NODES_AT_ONCE: usize = 8;
/// Far more than `why` takes on a node that works.
const ANSWER_WAIT: Duration = Duration::from_secs(60);
const MOST_LINES_FROM_A_NODE: usize = 4096;
/// They travel in the exec's URL.
const MOST_API_PODS: usize = 16;

pub struct Nodes<'a> {
    pub question: &'a Question,
    pub sessions: &'a Sessions,
    pub agents: BTreeMap<String, Host>,
}

/// A node's name, and its answer.
type NodeAnswer = (String, Result<Vec<Line>, Error>);

impl Nodes<'_> {
    /// Asks the nodes that may know more than the API has `found`.
    pub async fn ask_about(&self, found: &Found, namespace: Option<&str>) -> Vec<NodeAnswer> {
        let nodes = self.worth_asking(found).into_iter();
        let mut answers = self
            .ask_each(nodes.map(|node| (node, self.scope(found, node, namespace))).collect())
            .await;
        // A node takes no other kind of target than a pod, so it has told of all its pods.
        if self.question.target.is_some() && found.node.is_none() {
            for (node, answer) in &mut answers {
                let wanted = found.pods_on(node);
                if let Ok(lines) = answer {
                    lines.retain(|line| line.pod().is_some_and(|pod| wanted.contains(&pod.uid)));
                }
            }
        }
        answers
    }

    /// A pod that has left the API is in the flight recorder of some agent. If it was deleted by
    /// force, it may also still hang on its node, as may the pods of a namespace that has gone.
    pub async fn ask_about_a_gone_pod(&self) -> Vec<Line> {
        let target = self.question.target.as_deref();
        let names_its_namespace = target
            .and_then(|target| target.split_once('/'))
            .is_some_and(|(first, _)| !means_pod(first));
        let mut scope = Vec::new();
        match &self.question.namespace {
            Some(namespace) => scope.push(format!("--namespace={namespace}")),
            None if names_its_namespace => {}
            None => scope
                .push(format!("--namespace={}", self.sessions.cluster.client.default_namespace())),
        }
        scope.extend(["--no-api".into(), "--".into()]);
        scope.extend(target.map(Into::into));

        let answers =
            self.ask_each(self.agents.keys().map(|node| (node, scope.clone())).collect()).await;
        // All but one node fail, as they have no such pod.
        let mut lines: Vec<Line> =
            answers.into_iter().flat_map(|(_, answer)| answer).flatten().collect();
        lines.sort_by_key(|line| !matches!(line, Line::Stuck(_)));
        lines
    }

    /// A one-off pod is started only where a pod is overdue, or was named and is being deleted. An
    /// agent costs nothing to ask, and also knows of pods that hang with no deletion.
    fn worth_asking<'f>(&'f self, found: &'f Found) -> BTreeSet<&'f String> {
        let mut nodes: BTreeSet<&String> =
            found.outcome.held.iter().flat_map(|held| &held.node).collect();
        if self.question.target.is_none() {
            nodes.extend(self.agents.keys());
            return nodes;
        }
        let draining = found.outcome.draining.iter().map(|(_, node)| node);
        nodes.extend(draining.filter(|node| self.agents.contains_key(*node)));
        if let Some((pod, node)) = &found.node
            && (self.agents.contains_key(node) || found.pods_on(node).contains(&pod.uid))
        {
            nodes.insert(node);
        }
        nodes
    }

    /// The arguments that tell one node what to look at.
    fn scope(&self, found: &Found, node: &String, namespace: Option<&str>) -> Vec<String> {
        let mut scope = Vec::new();
        if let Some((pod, _)) = &found.node {
            scope.push(pod.uid.clone());
        } else if let Some(namespace) = namespace
            && self.question.target.is_none()
        {
            scope.push(format!("--namespace={namespace}"));
        }
        // A one-off pod has no access to the API, and so is given the objects.
        if !self.agents.contains_key(node) {
            let held = found.outcome.held.iter().filter(|held| held.node.as_ref() == Some(node));
            let objects = held.filter_map(|held| serde_json::to_string(held.pod.as_ref()?).ok());
            scope.extend(objects.take(MOST_API_PODS).map(|object| format!("--api-pod={object}")));
        }
        scope
    }

    async fn ask_each(&self, scopes: Vec<(&String, Vec<String>)>) -> Vec<NodeAnswer> {
        let ask = async |(node, scope): (&String, Vec<String>)| {
            (node.clone(), self.ask(node, scope).await)
        };
        stream::iter(scopes).map(ask).buffered(NODES_AT_ONCE).collect().await
    }

    async fn ask(&self, node: &str, scope: Vec<String>) -> Result<Vec<Line>, Error> {
        let Question { wait, stuck_after, request_timeout, .. } = *self.question;
        let mut command = vec![
            "why".into(),
            "--output=json".into(),
            format!("--stuck-after={}", stuck_after.as_secs_f64()),
        ];
        if let Some(limit) = request_timeout {
            command.push(format!("--request-timeout={}", limit.as_secs_f64()));
        }
        if let Some(limit) = wait {
            command.extend(["--wait".into(), format!("--timeout={}", limit.as_secs_f64())]);
        }
        command.extend(scope);

        let mut printed = Vec::new();
        let mut keep = |line: &str| {
            printed.push(line.to_owned());
            printed.len() < MOST_LINES_FROM_A_NODE
        };
        let limit = ANSWER_WAIT + wait.unwrap_or_default();
        let ending =
            self.sessions.run(node, self.agents.get(node), &command, limit, &mut keep).await?;
        // Most nodes have no pod in any one namespace, which is an error only for who asks one node.
        if ending.code > 1 && !ending.log.starts_with(NO_POD_IN_NAMESPACE) {
            return Err(Error::Failed(ending.log));
        }
        if printed.len() == MOST_LINES_FROM_A_NODE {
            log::warn!("only the first {MOST_LINES_FROM_A_NODE} lines from {node} were read");
        }
        read_answer(node, &printed)
    }
}

/// The findings and past teardowns among a node's lines, each with the node's name. What is not
/// stuck is better told by the API. A line that cannot be read may be a finding, so it is an error.
fn read_answer(node: &str, printed: &[String]) -> Result<Vec<Line>, Error> {
    let mut lines = Vec::new();
    for text in printed {
        let mut line =
            serde_json::from_str(text).map_err(|error| Error::Unreadable(error.to_string()))?;
        match &mut line {
            Line::Stuck(finding) => finding.node = Some(Some(node.into())),
            Line::Teardown(teardown) => teardown.node = Some(node.into()),
            _ => continue,
        }
        lines.push(line);
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_agents_finding_is_kept_and_a_damaged_one_is_an_error() {
        let newer =
            r#"{"type":"stuck","step":"claims","cause":"driver-absent","certainty":"proven"}"#;
        let printed = [r#"{"type":"gap"}"#.into(), newer.into()];
        let lines = read_answer("worker-3", &printed).unwrap();
        let [finding] = &serde_json::to_value(lines).unwrap().as_array().unwrap().clone()[..]
        else {
            panic!("not one line")
        };
        let fields = ["step", "cause", "certainty", "node"].map(|field| &finding[field]);
        assert_eq!(fields, ["claims", "driver-absent", "proven", "worker-3"]);

        assert!(matches!(
            read_answer("worker-3", &[newer[..40].into()]),
            Err(Error::Unreadable(_))
        ));
    }
}
