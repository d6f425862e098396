//! `termtrace why`: asks the node, the flight recorder and the API, as far as each is at hand.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use termtrace_cluster::why::Found;
use termtrace_cluster::{Access, Cluster};
use termtrace_core::model::text::printable;
use termtrace_core::why::Answer;
use termtrace_core::why::target::NotFound;
use termtrace_core::wire::Line;
use termtrace_export::console::Console;
use termtrace_node::why::{History, Node, Question};

use crate::cli::{commands, shared};
use crate::{Error, api};

pub const TITLE: &str = "What is stuck";
/// A node can answer by itself, and its API may be part of the trouble.
const API_WAIT: Duration = Duration::from_secs(2);

pub async fn run(mut args: commands::Why, console: Console) -> Result<ExitCode, Error> {
    use termtrace_node::Error::{NoRuntime, Unmet};

    let question = Question {
        target: shared::target(args.target.take(), args.name.take()),
        namespace: args.namespace.take(),
        stuck_after: args.stuck_after,
        record: args.record.take(),
    };
    let access = Access::from(args.api.clone());
    let cluster = access.connect_if_possible().await?;
    let answer = match (Node::survey(), cluster) {
        // A laptop may run a containerd of its own.
        (Ok(node), Ok(cluster)) if node.is_no_kubernetes_node() => {
            from_afar(&question, &cluster, &args.state_dir).await?
        }
        (Ok(mut node), cluster) => {
            let cluster = add_api(&mut node, cluster, &access, &args).await;
            on_node(&question, node, cluster, &args).await?
        }
        (Err(Unmet(_) | NoRuntime(_)), Ok(cluster)) => {
            from_afar(&question, &cluster, &args.state_dir).await?
        }
        (Err(no_node), cluster) => {
            if let Err(reason) = cluster {
                let reason = printable(&reason.to_string());
                log::info!("{reason}; away from a node, `why` needs --kubeconfig or $KUBECONFIG");
            }
            let history = History::read(&args.state_dir);
            if let Some(contradiction) = history.contradiction(&question) {
                return Err(contradiction.into());
            }
            history.alone(&question).unwrap_or(Err(no_node))?
        }
    };
    let lines = answer.lines();
    console.show_answer(&lines, &answer.otherwise).map_err(Error::Output)?;
    Ok(exit_code(&lines))
}

/// 1 if something is stuck, and 0 if nothing is.
pub fn exit_code(lines: &[Line]) -> ExitCode {
    ExitCode::from(u8::from(lines.iter().any(|line| matches!(line, Line::Stuck(_)))))
}

async fn from_afar(
    question: &Question,
    cluster: &Cluster,
    state_dir: &Path,
) -> Result<Answer, Error> {
    let found = ask_the_api(question, cluster).await;
    // A pod that has left the API is still in the flight recorder of a node that has no pods left.
    if found.is_err()
        && let Some(answer) = History::read(state_dir).alone(question)
    {
        return Ok(answer?);
    }
    log::info!("no node can be seen from here, so this is what the API shows");
    if question.record.is_some() {
        log::warn!("there is nothing to record without a node");
    }
    Ok(found?.into_answer())
}

async fn ask_the_api(
    question: &Question,
    cluster: &Cluster,
) -> Result<Found, termtrace_cluster::Error> {
    let (target, namespace) = (question.target.as_deref(), question.namespace.as_deref());
    termtrace_cluster::why::ask(cluster, target, namespace, question.stuck_after).await
}

/// Gives the node its pods' objects, and gives the cluster back if it has answered.
async fn add_api(
    node: &mut Node,
    cluster: Result<Cluster, termtrace_cluster::Error>,
    access: &Access,
    args: &commands::Why,
) -> Option<Cluster> {
    let reason = match cluster {
        Ok(cluster) => {
            let hasty = cluster.with_timeout(access.request_timeout.unwrap_or(API_WAIT));
            match api::own_pods(&hasty, node.pods()).await {
                Ok((name, objects)) => {
                    node.add_api(name, objects);
                    return Some(cluster);
                }
                Err(reason) => reason,
            }
        }
        Err(reason) => reason,
    };
    if args.api_pod.is_empty() {
        api::say_what_is_unseen(&reason);
    } else {
        node.add_api(node.name().to_owned(), args.api_pod.clone());
    }
    None
}

async fn on_node(
    question: &Question,
    node: Node,
    cluster: Option<Cluster>,
    args: &commands::Why,
) -> Result<Answer, Error> {
    let history = History::read(&args.state_dir);
    // A target that is no pod of this node may be any object, which may wait for pods that are.
    let (selected, in_api) = match (node.select(question, &history), &cluster) {
        (Ok(selected), _) => (selected, None),
        (Err(missing @ NotFound::Namespace { .. }), _) | (Err(missing), None) => {
            return Err(missing.into());
        }
        (Err(missing), Some(cluster)) => match ask_the_api(question, cluster).await {
            Ok(found) => (found.pods_on(node.name()), Some(found)),
            Err(_) if missing.has_suggestions() => return Err(missing.into()),
            Err(error) => return Err(error.into()),
        },
    };
    let mut answer = node.examine(question, &selected, &history)?;
    if args.wait && in_api.is_none() {
        let (probes, watch) = (args.probes.into(), cluster.clone().map(api::watch));
        termtrace_node::why::until_settled(
            question,
            &selected,
            args.timeout,
            probes,
            watch,
            &mut answer,
        )
        .await?;
    }
    if let Some(cluster) = &cluster {
        termtrace_cluster::why::add_dry_runs(cluster, &mut answer).await;
    }
    Ok(match in_api {
        Some(found) => found.refined_by(answer),
        None => answer,
    })
}
