//! `termtrace forecast` on Linux: asks the node, the flight recorder and the API, as far as each is at hand.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use termtrace_cluster::asking::Asking;
use termtrace_cluster::{Access, Cluster};
use termtrace_core::model::identity::PodName;
use termtrace_core::model::inquiry::{Batch, Query, Reply, Scope};
use termtrace_core::model::objects::{Kinds, resource};
use termtrace_core::model::text::printable;
use termtrace_core::why::target::{self, Candidate, NotFound};
use termtrace_export::console::Console;
use termtrace_node::forecast::outlook;
use termtrace_node::why::Node;

use super::api;
use crate::Error;
use crate::cli::commands::{self, Forecasting};

pub async fn run(args: commands::Forecast, console: Console) -> Result<ExitCode, Error> {
    use termtrace_node::Error::{NoRuntime, Unmet};

    let flags = &args.forecasting;
    let cluster = Access::from(flags.api.clone()).connect_if_possible().await?;
    match (Node::survey(), cluster) {
        (_, Err(reason)) if flags.all_namespaces => Err(reason.into()),
        // A laptop may run a containerd of its own.
        (Ok(node), Ok(cluster)) if node.is_no_kubernetes_node() => {
            flags.show_from_afar(&cluster, &console).await
        }
        (Err(Unmet(_) | NoRuntime(_)), Ok(cluster)) => {
            flags.show_from_afar(&cluster, &console).await
        }
        (Err(no_node), _) => Err(no_node.into()),
        (Ok(node), Ok(cluster)) => with_the_api(node, &cluster, &args, &console).await,
        (Ok(node), Err(reason)) => {
            let scope = local_scope(&node, node.name(), flags)?;
            log::info!(
                "{}, so workloads, node labels, disruption budgets and finalizers are not seen",
                printable(&reason.to_string())
            );
            let mut asking = flags.asking(&scope);
            add_node(&mut asking, node.name().to_owned(), node, &scope, &args)?;
            flags.show(&asking, &scope, &console)
        }
    }
}

async fn with_the_api(
    node: Node,
    cluster: &Cluster,
    args: &commands::Forecast,
    console: &Console,
) -> Result<ExitCode, Error> {
    let flags = &args.forecasting;
    // If this fails, so does the list of its pods, which is then a gap.
    let name = api::own_name(cluster, node.pods()).await.unwrap_or(node.name().to_owned());
    let scope = match local_scope(&node, &name, flags) {
        _ if flags.all_namespaces
            || flags.target().is_some_and(|it| namespace_in(&it).is_some()) =>
        {
            flags.scope_in(cluster)
        }
        Ok(scope) => scope,
        Err(Error::Target(NotFound::Pod { .. }) | Error::NeedsApi(_)) => flags.scope_in(cluster),
        Err(error) => return Err(error),
    };
    let mut asking = flags.asking(&scope);
    if matches!(scope, Scope::Node { .. }) {
        let kinds = Kinds::built_in(&[resource::POD, resource::NODE, resource::BUDGET]);
        asking.hear(&Query::Kinds, Reply::Kinds(kinds));
    }
    asking.run(cluster).await;
    let ahead = asking.inquiry.ahead(&scope)?.unwrap_or_default();
    let own_part = match &scope {
        Scope::Node { .. } => Some(scope.clone()),
        _ if ahead.concerns(&name) => {
            Some(Scope::Node { name: name.clone(), namespace: ahead.namespace, uids: None })
        }
        _ => None,
    };
    if let Some(own_part) = own_part {
        add_node(&mut asking, name, node, &own_part, args)?;
    }
    flags.show(&asking, &scope, console)
}

/// What the words mean among this node's own pods. `name` is the node's.
fn local_scope(node: &Node, name: &str, flags: &Forecasting) -> Result<Scope, Error> {
    let all: Vec<Candidate> = node.candidates().collect();
    let (mut namespace, mut uids) = (flags.namespace.clone(), None);
    if let Some(target) = flags.target() {
        match (target::resolve(&target, namespace.as_deref(), &all), namespace_in(&target)) {
            (Ok(found), _) => uids = Some(found),
            (Err(_), Some(named)) => namespace = Some(named.into()),
            (Err(_), None) if named_as(&target, &["node", "nodes", "no"]) == Some(name) => {}
            (Err(NotFound::Pod { .. }), None) if names_a_kind(&target, &all) => {
                return Err(Error::NeedsApi(target));
            }
            (Err(missing), None) => return Err(missing.into()),
        }
    }
    if let Some(namespace) = &namespace {
        target::in_namespace(namespace, &all)?;
    }
    Ok(Scope::Node { name: name.into(), namespace, uids })
}

fn named_as<'a>(target: &'a str, kinds: &[&str]) -> Option<&'a str> {
    let (kind, name) = target.split_once('/')?;
    kinds.contains(&kind.to_ascii_lowercase().as_str()).then_some(name)
}

fn namespace_in(target: &str) -> Option<&str> {
    named_as(target, &["namespace", "namespaces", "ns"])
}

/// Whether the word before the slash is neither a pod's kind nor a namespace of this node.
fn names_a_kind(target: &str, all: &[Candidate]) -> bool {
    let Some((first, _)) = target.split_once('/') else { return false };
    !target::means_pod(first) && all.iter().all(|(pod, _)| pod.namespace != first)
}

fn add_node(
    asking: &mut Asking,
    name: String,
    mut node: Node,
    scope: &Scope,
    args: &commands::Forecast,
) -> Result<(), Error> {
    let Scope::Node { namespace, uids, .. } = scope else { return Ok(()) };
    let is_wanted = |pod: &PodName| uids.as_ref().is_none_or(|uids| uids.contains(&pod.uid));
    node.add_api(name.clone(), Vec::new());
    let items = outlook(node, namespace.as_deref(), is_wanted, &args.state_dir)?;
    asking.hear(&Query::Node { name }, Reply::Outlook(Batch::whole(items)));
    Ok(())
}

/// For the plugin and the agent, which judge it themselves.
pub fn print_outlook(args: &commands::Forecast) -> Result<ExitCode, Error> {
    let namespace = args.forecasting.namespace.as_deref();
    let mut out = BufWriter::new(io::stdout());
    for item in outlook(Node::survey()?, namespace, |_| true, &args.state_dir)? {
        let written = serde_json::to_writer(&mut out, &item).map_err(io::Error::from);
        written.and_then(|()| writeln!(out)).map_err(Error::Output)?;
    }
    out.flush().map_err(Error::Output)?;
    Ok(ExitCode::SUCCESS)
}
