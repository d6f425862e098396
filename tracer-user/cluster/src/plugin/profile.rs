//! `kubectl termtrace profile`: each agent adds up its own flight recorder, and the sums are merged.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use termtrace_core::model::answer::Gap;
use termtrace_core::profile::{MOST_WORKLOADS, Profiler};
use termtrace_core::wire::Line;

use super::Sessions;
use super::nodes::NODES_AT_ONCE;
use crate::asking::Progress;
use crate::remote::{Error, Host};

/// A full flight recorder takes seconds, and an agent may have only a part of a CPU for it.
const ANSWER_WAIT: Duration = Duration::from_secs(300);
/// The workloads, and room for the gaps.
const MOST_LINES_FROM_A_NODE: usize = 2 * MOST_WORKLOADS;

pub struct Options {
    pub namespace: Option<String>,
    pub since: Option<Duration>,
    /// With none, every node is asked.
    pub nodes: Vec<String>,
}

#[derive(Default)]
pub struct Merged {
    pub profiler: Profiler,
    pub gaps: Vec<Gap>,
    /// The number of nodes whose teardowns are in it.
    pub answered: usize,
}

/// A node with no agent has no history, so no one-off pod is started.
pub async fn ask(sessions: &Sessions, options: &Options) -> Result<Merged, Error> {
    let cluster = &sessions.cluster;
    let mut agents = cluster.agents().await?;
    let mut merged = Merged::default();
    let mut wanted: BTreeSet<String> = options.nodes.iter().cloned().collect();
    if wanted.is_empty() {
        match cluster.node_names().await {
            Ok(names) => wanted = names,
            Err(error) => merged.gaps.push(Gap::new("nodes", &error.to_string())),
        }
    } else {
        for node in &wanted {
            cluster.require_node(node).await?;
        }
        agents.retain(|node, _| wanted.contains(node));
    }
    for node in wanted.iter().filter(|node| !agents.contains_key(*node)) {
        merged.gaps.push(Gap::of_node(node, "no agent runs there, so nothing was recorded"));
    }

    let mut command = Vec::from(["profile", "--remote", "--output=json"].map(String::from));
    command.extend(options.namespace.as_ref().map(|name| format!("--namespace={name}")));
    command.extend(options.since.map(|age| format!("--since={}", age.as_secs_f64())));
    let ask = async |(node, agent): (&String, &Host)| {
        (
            node.clone(),
            sessions
                .whole_answer(node, Some(agent), &command, ANSWER_WAIT, MOST_LINES_FROM_A_NODE)
                .await,
        )
    };
    let mut asking = std::pin::pin!(stream::iter(&agents).map(ask).buffer_unordered(NODES_AT_ONCE));
    let (mut heard, mut progress) = (0, Progress::new());
    loop {
        tokio::select! {
            answer = asking.next() => match answer {
                Some((node, answer)) => {
                    heard += 1;
                    merged.take(&node, answer)?;
                }
                None => return Ok(merged),
            },
            () = progress.is_due() => log::info!("asking the nodes: {heard} of {} have answered", agents.len()),
        }
    }
}

impl Merged {
    /// The only error is an interruption.
    fn take(&mut self, node: &str, answer: Result<Vec<String>, Error>) -> Result<(), Error> {
        let mut lacks = |reason: &str| self.gaps.push(Gap::of_node(node, reason));
        match answer {
            Ok(lines) => {
                for line in lines {
                    match serde_json::from_str(&line) {
                        Ok(Line::Profile(profile)) => self.profiler.merge(&profile),
                        Ok(Line::Gap(gap)) => lacks(&format!("{}: {}", gap.title(), gap.reason)),
                        Ok(_) => {}
                        Err(_) => lacks("it sent a line that cannot be read"),
                    }
                }
                self.answered += 1;
            }
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => lacks(&error.to_string()),
        }
        Ok(())
    }
}
