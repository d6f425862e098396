//! `kubectl termtrace trace`: streams what termtrace prints on one node.

use std::time::Duration;

use termtrace_core::model::text::printable;

use super::Sessions;
use crate::remote::Error;

/// The node, and the flags for `termtrace trace` on it.
pub struct Options {
    pub node: String,
    pub json: bool,
    /// The node prints its recording, and not its results.
    pub wants_recording: bool,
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
    // A user who may not list them can still use a one-off pod.
    let agents = sessions.cluster.agents().await.unwrap_or_else(|error| {
        log::warn!("cannot look for agents: {}", printable(&error.to_string()));
        Default::default()
    });

    let seconds = |time: Duration| time.as_secs_f64().to_string();
    let mut command = vec!["trace".to_owned(), "--remote".to_owned()];
    command.extend(options.wants_recording.then(|| "--print-recording".into()));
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
        Ok(ending) if ending.log.iter().any(|line| line.contains("'--print-recording'")) => {
            Err(Error::Failed(
                "it is too old to send a recording, which --record and --html need".into(),
            ))
        }
        Ok(ending) => Err(Error::Failed(ending.last_words().into())),
        Err(error) => {
            if matches!(error, Error::NoAnswer(_) | Error::NotReady(_)) {
                log::info!("to trace {}, run on it: sudo termtrace trace", printable(node));
            }
            Err(error)
        }
    }
}
