//! The agent's own forecasts, for a gauge.
//!
//! The node is read by a child process. Its memory goes back to the system when it ends, and a read
//! that hangs in it costs the tracing no thread.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use termtrace_cluster::Cluster;
use termtrace_core::forecast::{self, Answer};
use termtrace_core::model::inquiry::{Failure, Query, Reply, Scope};
use termtrace_core::model::objects::{Kinds, resource};
use termtrace_core::model::outlook::Item;
use termtrace_core::model::text::printable;

use super::api;
use crate::{Error, block_on};

pub fn start(
    interval: Duration,
    state_folder: PathBuf,
    cluster: Option<Cluster>,
    export: impl Fn(&Answer) + Send + 'static,
) -> Result<(), Error> {
    let work = move || {
        loop {
            match block_on(look(&state_folder, cluster.as_ref())) {
                Ok(answer) => export(&answer),
                Err(error) => {
                    log::warn!("a forecast has failed: {}", printable(&error.to_string()))
                }
            }
            std::thread::sleep(interval);
        }
    };
    std::thread::Builder::new().name("forecast".into()).spawn(work).map(drop).map_err(Error::System)
}

/// It takes no right that an agent lacks, and so sees no budget and sends no dry run.
async fn look(state_folder: &Path, cluster: Option<&Cluster>) -> Result<Answer, Error> {
    let outlook = read_the_node(state_folder)
        .unwrap_or_else(|error| Reply::Failed(Failure::saying(error.to_string())));
    let mut name = termtrace_node::name();
    if let (Some(cluster), Reply::Outlook(batch)) = (cluster, &outlook) {
        let residents = batch.items.iter().filter_map(|item| match item {
            Item::Pod(outlook) => Some(outlook.pod.clone()),
            _ => None,
        });
        name = api::own_name(cluster, residents.collect()).await.unwrap_or(name);
    }
    let scope = Scope::Node { name: name.clone(), namespace: None, uids: None };
    let mut asking = crate::forecast::asking(&scope, false).sending_dry_runs(false);
    if let Some(cluster) = cluster {
        asking.hear(&Query::Kinds, Reply::Kinds(Kinds::built_in(&[resource::POD, resource::NODE])));
        asking.run(cluster).await;
    }
    asking.hear(&Query::Node { name }, outlook);
    Ok(forecast::answer(&asking.inquiry, &scope)?)
}

fn read_the_node(state_folder: &Path) -> io::Result<Reply> {
    let mut child = Command::new("/proc/self/exe");
    child.arg0("termtrace").args(["forecast", "--remote", "--state-dir"]).arg(state_folder);
    let output = child.stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(log.lines().last().unwrap_or_default()));
    }
    Ok(forecast::read_outlook(String::from_utf8_lossy(&output.stdout).lines()))
}
