//! `kubectl termtrace why`: the API says what is overdue, and each node says why.

use std::time::Duration;

use termtrace_core::holds;
use termtrace_core::model::inquiry::{Query, Question, Reply};

use super::Sessions;
use super::nodes::Nodes;
use crate::asking::Asking;
use crate::remote::Error;

pub struct Options {
    pub question: Question,
    /// How long a node may trace, if its present state cannot tell.
    pub wait: Option<Duration>,
    pub stuck_after: Duration,
    pub request_timeout: Option<Duration>,
    pub is_recorded: bool,
}

/// Gives the inquiry with the replies of the API and of the nodes.
pub async fn ask(sessions: &Sessions, options: &Options) -> Result<Asking, Error> {
    let cluster = &sessions.cluster;
    let mut asking =
        Asking::new(options.question.clone(), options.stuck_after, options.is_recorded);
    let ((), agents) = tokio::select! {
        both = async { tokio::join!(asking.run(cluster), cluster.agents()) } => both,
        () = sessions.stopped() => return Err(Error::Interrupted),
    };
    if let Err(error) = &agents {
        asking.hear(&Query::Agents, Reply::Failed(error.failure()));
    }
    let nodes = Nodes {
        options,
        sessions,
        knows_agents: agents.is_ok(),
        agents: agents.unwrap_or_default(),
    };
    let scopes = match asking.inquiry.conclude() {
        Ok(found) => nodes.scopes(&found),
        Err(holds::Error::NoSuchObject(_)) => nodes.scopes_for_a_gone_pod(),
        Err(_) => Vec::new(),
    };
    for (name, reply) in nodes.ask_each(scopes).await? {
        asking.hear(&Query::Node { name }, reply);
    }
    Ok(asking)
}
