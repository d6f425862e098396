//! `kubectl termtrace trace`: streams what termtrace prints on one node.

use std::time::Duration;

use termtrace_core::model::text::printable;

use super::Sessions;
use crate::remote::Error;

/// The node, and the flags for `termtrace trace` on it.
pub struct Options {
    pub node: String,
    pub json: bool,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub duration: Option<Duration>,
    pub stuck_after: Duration,
}

/// `line` gets each line that the node prints, and says whether it wants more.
pub async fn run(
    sessions: &Sessions,
    options: Options,
    line: &mut dyn FnMut(&str) -> bool,
) -> Result<(), Error> {
    let node = &options.node;
    sessions.cluster.require_node(node).await?;
    let agents = sessions.agents().await;

    let seconds = |time: Duration| time.as_secs_f64().to_string();
    let mut command = vec!["trace".to_owned(), "--remote".to_owned()];
    for (flag, value) in [
        ("output", options.json.then(|| "json".into())),
        ("namespace", options.namespace),
        ("pod", options.pod),
        ("duration", options.duration.map(seconds)),
        ("stuck-after", Some(seconds(options.stuck_after))),
    ] {
        command.extend(value.map(|value| format!("--{flag}={value}")));
    }
    match sessions.run(node, agents.get(node), &command, Duration::MAX, line).await {
        Ok(ending) if ending.code == 0 => Ok(()),
        Ok(ending) => Err(Error::Failed(ending.log)),
        Err(error) => {
            if matches!(error, Error::NodeFault(_)) {
                log::info!("to trace {}, run on it: sudo termtrace trace", printable(node));
            }
            Err(error)
        }
    }
}
