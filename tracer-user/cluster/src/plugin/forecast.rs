//! `kubectl termtrace forecast`: the API names the pods, and each of their nodes sends its outlook.

use std::time::Duration;

use termtrace_core::forecast::read_outlook;
use termtrace_core::model::inquiry::{Failure, Query, Reply, Scope};
use termtrace_core::model::outlook::Item;

use super::Sessions;
use super::nodes::side_by_side;
use crate::asking::Asking;
use crate::remote::{Error, Host, ONE_OFF_PREFIX};

/// More than a node allows itself.
const ANSWER_WAIT: Duration = Duration::from_secs(90);
const MOST_LINES_FROM_A_NODE: usize = 4096;

/// Adds the replies of the API and of the nodes to `asking`. A forecast changes nothing, so a node
/// with no agent gets a one-off pod only with `may_start_pods`.
pub async fn ask(
    sessions: &Sessions,
    asking: &mut Asking,
    scope: &Scope,
    may_start_pods: bool,
) -> Result<(), Error> {
    let cluster = &sessions.cluster;
    let ((), agents) = tokio::select! {
        both = async { tokio::join!(asking.run(cluster), cluster.agents()) } => both,
        () = sessions.stopped() => return Err(Error::Interrupted),
    };
    // An error is met again in the answer.
    let Ok(Some(ahead)) = asking.inquiry.ahead(scope) else { return Ok(()) };
    let mut command = Vec::from(["forecast", "--remote"].map(String::from));
    command.extend(ahead.namespace.as_ref().map(|name| format!("--namespace={name}")));

    let ask = async |node: String| {
        let reply = match agents.as_ref().map(|agents| agents.get(&node)) {
            Ok(Some(agent)) => outlook_of(sessions, &node, Some(agent), &command).await,
            _ if may_start_pods => outlook_of(sessions, &node, None, &command).await,
            Ok(None) => Ok(Reply::Failed(Failure::saying(
                "no agent runs there. With --image, a one-off pod takes its place",
            ))),
            Err(error) => {
                let words = format!("the agents could not be listed: {error}");
                Ok(Reply::Failed(Failure { words, ..error.failure() }))
            }
        };
        (node, reply)
    };
    let nodes = ahead.nodes().into_iter().map(str::to_owned).collect();
    for (name, reply) in side_by_side(nodes, ask).await {
        asking.hear(&Query::Node { name }, reply?);
    }
    Ok(())
}

/// The only error is an interruption.
async fn outlook_of(
    sessions: &Sessions,
    node: &str,
    agent: Option<&Host>,
    command: &[String],
) -> Result<Reply, Error> {
    let answer = sessions.whole_answer(node, agent, command, ANSWER_WAIT, MOST_LINES_FROM_A_NODE);
    let mut reply = match answer.await {
        Ok(lines) => read_outlook(lines.iter().map(String::as_str)),
        Err(Error::Interrupted) => return Err(Error::Interrupted),
        Err(error) => {
            Reply::Failed(Failure { code: error.code(), ..Failure::saying(error.to_string()) })
        }
    };
    if let Reply::Outlook(batch) = &mut reply {
        batch
            .items
            .retain(|it| !matches!(it, Item::Pod(it) if it.pod.name.starts_with(ONE_OFF_PREFIX)));
    }
    Ok(reply)
}
