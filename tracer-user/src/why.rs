//! The part of `why` that needs no node: the question to the API, its recording and the exit code.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use termtrace_cluster::Cluster;
use termtrace_cluster::asking::Asking;
use termtrace_core::holds::Merged;
use termtrace_core::model::inquiry::Question;
use termtrace_core::wire::Line;

use crate::Error;
use crate::cli::{commands, shared};

pub const TITLE: &str = "What is stuck";

pub async fn ask_the_api(args: &commands::Why, cluster: &Cluster) -> Asking {
    let namespace = args.namespace.clone();
    let question = match shared::target(args.target.clone(), args.name.clone()) {
        Some(target) => {
            let default_namespace = cluster.default_namespace().into();
            Question::Target { target, namespace, default_namespace }
        }
        None => Question::Everything { namespace },
    };
    let mut asking = Asking::new(question, args.stuck_after, args.record.is_some());
    asking.run(cluster).await;
    asking
}

/// What the API alone shows.
pub fn answer_from_afar(asking: &Asking, args: &commands::Why) -> Result<Merged, Error> {
    log::info!("no node can be seen from here, so this is what the API shows");
    record(asking, args.record.as_deref())?;
    Ok(asking.inquiry.answer()?)
}

/// 1 if something is stuck, and 0 if nothing is, also if a reader such as `head` has left early.
pub fn exit_code(answer: &Merged, shown: io::Result<()>) -> Result<ExitCode, Error> {
    if let Err(error) = shown
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(Error::Output(error));
    }
    if answer.is_inconclusive {
        return Err(Error::Inconclusive);
    }
    Ok(ExitCode::from(u8::from(answer.lines.iter().any(|line| matches!(line, Line::Stuck(_))))))
}

pub fn record(asking: &Asking, path: Option<&Path>) -> Result<(), Error> {
    let (Some(path), (settings, observations)) = (path, asking.recording()) else { return Ok(()) };
    termtrace_local::recordings::save(path, &settings, observations)
        .map_err(|source| Error::record(path, source))
}
