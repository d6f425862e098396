//! Decides which nodes may know more than the API, and runs `termtrace why` on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use termtrace_core::holds::{Conclusion, Held};
use termtrace_core::model::answer::Gap;
use termtrace_core::model::cause::StepName;
use termtrace_core::model::inquiry::{Batch, Failure, Question, Reply};
use termtrace_core::why::MAY_BE_STUCK_UNSEEN;
use termtrace_core::why::target::{NO_POD_IN_NAMESPACE, means_pod};
use termtrace_core::wire::Line;

use super::Sessions;
use super::why::Options;
use crate::asking::Progress;
use crate::remote::{Error, Host};

pub(super) const NODES_AT_ONCE: usize = 8;
/// Far more than `why` takes on a node that works.
const ANSWER_WAIT: Duration = Duration::from_secs(60);
const MOST_LINES_FROM_A_NODE: usize = 4096;
/// They travel in the exec's URL.
const MOST_API_PODS: usize = 16;

pub struct Nodes<'a> {
    pub options: &'a Options,
    pub sessions: &'a Sessions,
    pub agents: BTreeMap<String, Host>,
    /// False if they could not be listed, so that a node may have one after all.
    pub knows_agents: bool,
}

/// A node, and the arguments that tell it what to look at.
type Scope = (String, Vec<String>);

/// Asks a few nodes at a time. Each is awaited after an interruption too, so that its one-off pod
/// is removed.
pub(super) async fn side_by_side<N, A>(nodes: Vec<N>, ask: impl AsyncFn(N) -> A) -> Vec<A> {
    let all = nodes.len();
    let asking = stream::iter(nodes).map(|node| ask(node)).buffer_unordered(NODES_AT_ONCE);
    let (mut asking, mut answers, mut progress) =
        (std::pin::pin!(asking), Vec::new(), Progress::new());
    while answers.len() < all {
        tokio::select! {
            answer = asking.next() => answers.extend(answer),
            () = progress.is_due() => log::info!("asking the nodes: {} of {all} have answered", answers.len()),
        }
    }
    answers
}

impl Nodes<'_> {
    pub fn scopes(&self, found: &Conclusion) -> Vec<Scope> {
        let nodes = self.worth_asking(found).into_iter();
        nodes.map(|node| (node.clone(), self.arguments(found, node))).collect()
    }

    /// Every agent is asked, as any may have the pod in its flight recorder. The pods of a namespace
    /// that has gone may also still hang on their nodes.
    pub fn scopes_for_a_gone_pod(&self) -> Vec<Scope> {
        let (target, namespace) = match &self.options.question {
            Question::Target { target, namespace, default_namespace } => {
                let names_its_own =
                    target.split_once('/').is_some_and(|(first, _)| !means_pod(first));
                let implied = Some(default_namespace).filter(|_| !names_its_own);
                (Some(target), namespace.as_ref().or(implied))
            }
            Question::Everything { namespace } => (None, namespace.as_ref()),
            Question::Objects { .. } | Question::Forecast(_) => return Vec::new(),
        };
        let mut arguments = Vec::from_iter(namespace.map(|name| format!("--namespace={name}")));
        arguments.extend(["--no-api".into(), "--".into()]);
        arguments.extend(target.cloned());
        self.agents.keys().map(|node| (node.clone(), arguments.clone())).collect()
    }

    /// An agent costs nothing to ask, and also knows of pods that hang with no deletion. A one-off pod
    /// is started only where a pod waits for its node.
    fn worth_asking<'f>(&'f self, found: &'f Conclusion) -> BTreeSet<&'f String> {
        let mut nodes: BTreeSet<&String> = self.agents.keys().collect();
        if found.named.is_some() {
            nodes.retain(|node| {
                found.named_node.as_ref() == Some(node) || !found.pods_on(node).is_empty()
            });
        }
        for Held { end, .. } in &found.held {
            // One who may not look for agents will hardly be let start a privileged pod.
            let is_told_by_an_event = !self.knows_agents && end.step != StepName::ApiDelete;
            if end.waits_for_node && !end.is_node_down && !is_told_by_an_event {
                nodes.extend(&end.node);
            }
        }
        if self.knows_agents {
            let draining = found.draining.iter().map(|(_, node)| node);
            nodes.extend(draining.filter(|node| found.named_node.as_ref() == Some(node)));
        }
        nodes
    }

    fn arguments(&self, found: &Conclusion, node: &String) -> Vec<String> {
        let mut arguments = Vec::new();
        if let Some(named) =
            found.named.as_ref().filter(|_| found.named_node.as_ref() == Some(node))
        {
            arguments.push(named.object.uid.clone());
        } else if let Some(namespace) = &found.namespace {
            arguments.push(format!("--namespace={namespace}"));
        }
        // A one-off pod has no access to the API, and so is given the objects.
        if !self.agents.contains_key(node) {
            let held = found
                .held
                .iter()
                .filter(|held| held.is_end() && held.end.node.as_ref() == Some(node));
            let objects =
                held.filter_map(|held| serde_json::to_string(held.end.pod.as_ref()?).ok());
            arguments
                .extend(objects.take(MOST_API_PODS).map(|object| format!("--api-pod={object}")));
        }
        arguments
    }

    /// Each node's reply. The only error is an interruption.
    pub async fn ask_each(&self, scopes: Vec<Scope>) -> Result<Vec<(String, Reply)>, Error> {
        let ask = async |(node, arguments): Scope| (self.ask(&node, arguments).await, node);
        let answers = side_by_side(scopes, ask).await;
        let mut replies = Vec::new();
        for (answer, node) in answers {
            let reply = match answer {
                Ok(lines) => Reply::Lines(lines),
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) => Reply::Failed(self.failure(&node, &error).await),
            };
            replies.push((node, reply));
        }
        Ok(replies)
    }

    async fn failure(&self, node: &str, error: &Error) -> Failure {
        let is_unanswered = matches!(error, Error::NoAnswer(_));
        Failure {
            code: error.code(),
            words: error.to_string(),
            is_kubelet_silent: is_unanswered && self.sessions.cluster.is_kubelet_silent(node).await,
        }
    }

    async fn ask(&self, node: &str, arguments: Vec<String>) -> Result<Batch<String>, Error> {
        let Options { wait, stuck_after, request_timeout, .. } = *self.options;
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
        command.extend(arguments);

        let mut items = Vec::new();
        let mut keep = |line: &str| {
            items.push(line.to_owned());
            items.len() < MOST_LINES_FROM_A_NODE
        };
        let limit = ANSWER_WAIT + wait.unwrap_or_default();
        let ending =
            self.sessions.run(node, self.agents.get(node), &command, limit, &mut keep).await?;
        // Most nodes have no pod in any one namespace, which is an error only for who asks one node.
        if ending.code > 1 && !ending.last_words().starts_with(NO_POD_IN_NAMESPACE) {
            return Err(Error::Failed(ending.last_words().into()));
        }
        let is_whole = items.len() < MOST_LINES_FROM_A_NODE;
        for warning in ending.log.iter().filter(|line| line.ends_with(MAY_BE_STUCK_UNSEEN)) {
            let gap = Gap::of_node(node, warning.trim_start_matches("warning: "));
            items.push(Line::Gap(gap).to_string());
        }
        Ok(Batch { items, is_whole })
    }
}
