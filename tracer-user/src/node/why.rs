//! `termtrace why` on Linux: asks the node, the flight recorder and the API, as far as each is at hand.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use termtrace_cluster::asking::Asking;
use termtrace_cluster::{Access, Cluster};
use termtrace_core::holds::{self, Merged, NodeAnswer};
use termtrace_core::model::api::ObjectName;
use termtrace_core::model::cause::Cause;
use termtrace_core::model::inquiry::{self, Batch, Query, Reply};
use termtrace_core::model::text::printable;
use termtrace_core::why::target::NotFound;
use termtrace_core::wire::Line;
use termtrace_export::console::Console;
use termtrace_node::why::{History, Node, Question};

use super::api;
use crate::Error;
use crate::cli::{commands, shared};
use crate::why::{answer_from_afar, ask_the_api, exit_code, record};

/// A node can answer by itself, and its API may be part of the trouble.
const API_WAIT: Duration = Duration::from_secs(2);

pub async fn run(args: commands::Why, console: Console) -> Result<ExitCode, Error> {
    use termtrace_node::Error::{NoRuntime, Unmet};

    let question = Question {
        target: shared::target(args.target.clone(), args.name.clone()),
        namespace: args.namespace.clone(),
        stuck_after: args.stuck_after,
        record: args.record.clone(),
    };
    let access = Access::from(args.api.clone());
    let cluster = access.connect_if_possible().await?;
    let answer = match (Node::survey(), cluster) {
        (_, Err(reason)) if args.all_namespaces => return Err(reason.into()),
        // A laptop may run a containerd of its own.
        (Ok(node), Ok(cluster)) if node.is_no_kubernetes_node() => {
            from_afar(&question, &cluster, &args).await?
        }
        (Ok(node), Ok(cluster)) if args.all_namespaces => {
            of_the_cluster(&question, node, &cluster, &args).await?
        }
        (Ok(mut node), cluster) => {
            let cluster = add_api(&mut node, cluster, &access, &args).await;
            on_node(&question, node, cluster, &args).await?
        }
        (Err(Unmet(_) | NoRuntime(_)), Ok(cluster)) => {
            from_afar(&question, &cluster, &args).await?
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
            history.alone(&question).unwrap_or(Err(no_node))?.into()
        }
    };
    exit_code(&answer, console.show_answer(&answer.lines, &answer.otherwise))
}

async fn from_afar(
    question: &Question,
    cluster: &Cluster,
    args: &commands::Why,
) -> Result<Merged, Error> {
    let asking = ask_the_api(args, cluster).await;
    // A pod that has left the API is still in the flight recorder of a node that has no pods left.
    if asking.inquiry.answer().is_err()
        && let Some(answer) = History::read(&args.state_dir).alone(question)
    {
        return Ok(answer?.into());
    }
    answer_from_afar(&asking, args)
}

/// All that the API holds, and all that is stuck on this node.
async fn of_the_cluster(
    question: &Question,
    mut node: Node,
    cluster: &Cluster,
    args: &commands::Why,
) -> Result<Merged, Error> {
    let mut asking = ask_the_api(args, cluster).await;
    match api::own_pods(cluster, node.pods()).await {
        Ok((name, objects)) => node.add_api(name, objects),
        Err(reason) => api::say_what_is_unseen(&reason),
    }
    let history = History::read(&args.state_dir);
    let selected = node.select(question, &history)?;
    // The one recording has both the API's replies and the node's answer.
    let unrecorded = Question { record: None, ..question.clone() };
    add_node(&mut asking, &unrecorded, node, &selected, &history)?;
    record(&asking, question.record.as_deref())?;
    Ok(asking.inquiry.answer()?)
}

fn add_node(
    asking: &mut Asking,
    question: &Question,
    node: Node,
    selected: &BTreeSet<String>,
    history: &History,
) -> Result<(), Error> {
    let name = node.name().to_owned();
    let lines = node.examine(question, selected, history)?.lines();
    let printed = lines.iter().map(Line::to_string).collect();
    asking.hear(&Query::Node { name }, Reply::Lines(Batch::whole(printed)));
    Ok(())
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
) -> Result<Merged, Error> {
    let history = History::read(&args.state_dir);
    let selected = match (node.select(question, &history), &cluster) {
        (Ok(selected), _) => selected,
        (Err(missing @ NotFound::Namespace { .. }), _) | (Err(missing), None) => {
            return Err(missing.into());
        }
        (Err(missing), Some(cluster)) => {
            return of_any_object(question, node, &history, cluster, args, missing).await;
        }
    };
    let name = node.name().to_owned();
    let mut answer = node.examine(question, &selected, &history)?;
    if args.wait {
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
    let mut answer = Merged::from(answer);
    if let Some(cluster) = &cluster {
        follow_finalizers(cluster, name, question.stuck_after, &mut answer.lines).await;
    }
    Ok(answer)
}

/// A target that is no pod of this node may be any object, which may wait for pods that are.
async fn of_any_object(
    question: &Question,
    node: Node,
    history: &History,
    cluster: &Cluster,
    args: &commands::Why,
    missing: NotFound,
) -> Result<Merged, Error> {
    let mut asking = ask_the_api(args, cluster).await;
    let selected = match asking.inquiry.conclude() {
        Ok(found) => found.pods_on(node.name()),
        Err(holds::Error::NoSuchObject(_) | holds::Error::NoSuchKind(_))
            if missing.has_suggestions() =>
        {
            return Err(missing.into());
        }
        Err(error) => return Err(error.into()),
    };
    if selected.is_empty() {
        record(&asking, question.record.as_deref())?;
    } else {
        // The node's own recording is the one that is saved, as it has the evidence.
        add_node(&mut asking, question, node, &selected, history)?;
    }
    Ok(asking.inquiry.answer()?)
}

/// The node names a pod's finalizers. Only the API shows what those wait for, or who refuses their removal.
async fn follow_finalizers(
    cluster: &Cluster,
    node: String,
    stuck_after: Duration,
    lines: &mut Vec<Line>,
) {
    let mut objects = Vec::new();
    for line in lines.iter() {
        if let Line::Stuck(finding) = line
            && finding.cause == Cause::FinalizerHeld
        {
            objects.push(ObjectName::of_pod(&finding.pod));
        }
    }
    if objects.is_empty() {
        return;
    }
    let question = inquiry::Question::Objects { objects, resources: Vec::new() };
    let mut asking = Asking::new(question, stuck_after, false);
    asking.run(cluster).await;
    let Ok(found) = asking.inquiry.conclude() else { return };
    let findings = lines.extract_if(.., |line| matches!(line, Line::Stuck(_))).collect();
    let merged = holds::merge(found, vec![NodeAnswer { node, lines: Ok(findings) }]);
    lines.splice(..0, merged.lines);
}
