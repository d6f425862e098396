//! `termtrace why`: asks the node, the flight recorder and the API, as far as each is at hand.

pub mod answer;
pub mod cluster;
mod history;
mod node;
mod wait;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::live::{self, ProbeArgs};
use super::{Console, Error, target};
use crate::export::text::printable;
use crate::flight::store;
use crate::kube::watch::UNSEEN;
use crate::kube::{self, Cluster};
use crate::model::api::ApiPod;
use crate::model::identity::PodName;
use answer::Answer;
use history::History;
use node::Node;

/// A node can answer by itself, and its API may be part of the trouble.
const API_WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// NAMESPACE/POD, KIND/NAME, a pod's name or UID, or the start of a container id. Without it, every stuck pod
    target: Option<String>,
    /// Only this namespace
    #[arg(short, long, value_name = "NS")]
    namespace: Option<String>,
    /// If the present state cannot tell, trace until the next retry does
    #[arg(long)]
    wait: bool,
    /// How long --wait traces at most. containerd retries every five minutes at the least
    #[arg(long, value_name = "D", value_parser = super::duration, default_value = "6m")]
    timeout: Duration,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = super::duration, default_value = "10s")]
    stuck_after: Duration,
    /// The agent's flight recorder, which has the timelines of pods that hung or went long ago
    #[arg(long, value_name = "DIR", default_value = store::DEFAULT_FOLDER)]
    state_dir: PathBuf,
    /// Save what the answer rests on, for `termtrace replay` or a bug report
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// What the API says of this node's pods, from the kubectl plugin for a pod with no access
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<ApiPod>(text))]
    api_pod: Vec<ApiPod>,
    #[command(flatten)]
    probes: ProbeArgs,
    #[command(flatten)]
    api: kube::Access,
}

impl Args {
    fn is_in_namespace(&self, pod: &PodName) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
    }
}

pub fn run(args: Args, console: Console) -> Result<ExitCode, Error> {
    let answer = live::block_on(async {
        let cluster = args.api.connect_if_possible().await?;
        match (Node::survey(), cluster) {
            // A laptop may run a containerd of its own.
            (Ok(node), Ok(cluster)) if node.is_no_kubernetes_node() => {
                from_afar(&args, &cluster).await
            }
            (Ok(node), cluster) => on_node(&args, node, cluster).await,
            (Err(Error::Unmet(_) | Error::NoRuntime(_)), Ok(cluster)) => {
                from_afar(&args, &cluster).await
            }
            (Err(error), cluster) => {
                if let Err(reason) = cluster {
                    let reason = printable(&reason.to_string());
                    log::info!(
                        "{reason}; away from a node, `why` needs --kubeconfig or $KUBECONFIG"
                    );
                }
                History::read(&args.state_dir).alone(&args).ok_or(error)?
            }
        }
    })?;
    answer.show(&console)
}

async fn from_afar(args: &Args, cluster: &Cluster) -> Result<Answer, Error> {
    log::info!("no node can be seen from here, so this is what the API shows");
    if args.record.is_some() {
        log::warn!("there is nothing to record without a node");
    }
    Ok(cluster::ask(cluster, args.target.as_deref(), args.namespace.as_deref(), args.stuck_after)
        .await?
        .into_answer())
}

async fn on_node(
    args: &Args,
    mut node: Node,
    cluster: Result<Cluster, kube::Error>,
) -> Result<Answer, Error> {
    let cluster = match cluster {
        Ok(cluster) => {
            let timeout = args.api.request_timeout.unwrap_or(API_WAIT);
            node.add_api(&Cluster { timeout, ..cluster.clone() }).await.map(|()| cluster)
        }
        Err(reason) => Err(reason),
    };
    match &cluster {
        Ok(_) => {}
        Err(_) if !args.api_pod.is_empty() => node.objects.clone_from(&args.api_pod),
        Err(reason) => log::info!("{}, so {UNSEEN}", printable(&reason.to_string())),
    }
    let (cluster, history) = (cluster.ok(), History::read(&args.state_dir));
    let (selected, beyond) = match (select(args, &node, &history), &cluster) {
        (Ok(selected), _) => (selected, None),
        (Err(missing), None) => return Err(missing.into()),
        (Err(missing), Some(cluster)) => {
            let found = cluster::ask(
                cluster,
                args.target.as_deref(),
                args.namespace.as_deref(),
                args.stuck_after,
            )
            .await;
            let found = found
                .map_err(|error| if missing.has_suggestions() { missing.into() } else { error })?;
            (found.pods_on(&node.name), Some(found))
        }
    };
    let mut answer = node.examine(args, &selected, &history)?;
    if args.wait && beyond.is_none() {
        wait::until_settled(args, &selected, cluster.clone(), &mut answer).await?;
    }
    if let Some(cluster) = &cluster {
        cluster::add_dry_runs(cluster, &mut answer).await;
    }
    Ok(match beyond {
        Some(found) => found.refined_by(answer),
        None => answer,
    })
}

/// The UIDs of the pods in question.
fn select(
    args: &Args,
    node: &Node,
    history: &History,
) -> Result<BTreeSet<String>, target::NotFound> {
    let all: Vec<target::Candidate> =
        node.candidates().chain(history.candidates(args.target.is_some())).collect();
    match &args.target {
        Some(name) => target::resolve(name, args.namespace.as_deref(), &all),
        None => Ok(all
            .iter()
            .filter(|(pod, _)| args.is_in_namespace(pod))
            .map(|(pod, _)| pod.uid.clone())
            .collect()),
    }
}
