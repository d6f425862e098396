//! Joins the API's client to the node, which do not know of each other.

use termtrace_cluster::watch::{LocalNode, Watch};
use termtrace_cluster::{Access, Cluster};
use termtrace_core::model::api::{ApiPod, UNSEEN_WITHOUT_API};
use termtrace_core::model::identity::PodName;
use termtrace_core::model::text::printable;
use termtrace_node::live::{ApiLink, StartWatch};

use crate::Error;

/// The API, if there is a way to it.
pub async fn connect_if_possible(access: &Access) -> Result<Option<Cluster>, Error> {
    Ok(access.connect_if_possible().await?.inspect_err(say_what_is_unseen).ok())
}

pub fn say_what_is_unseen(reason: &termtrace_cluster::Error) {
    log::info!("{}, so {UNSEEN_WITHOUT_API}", printable(&reason.to_string()));
}

pub fn watch(cluster: Cluster) -> StartWatch {
    Box::new(move |residents| {
        let watch = Watch::start(cluster, local_node(residents), termtrace_node::clock::now);
        ApiLink { observations: watch.observations, confirmations: watch.confirmations }
    })
}

/// This node's name in the API, and the pods on it. `residents` are some of those.
pub async fn own_pods(
    cluster: &Cluster,
    residents: Vec<PodName>,
) -> Result<(String, Vec<ApiPod>), termtrace_cluster::Error> {
    let node = own_name(cluster, residents).await?;
    let pods = cluster.pods_on(&node).await?;
    Ok((node, pods))
}

pub async fn own_name(
    cluster: &Cluster,
    residents: Vec<PodName>,
) -> Result<String, termtrace_cluster::Error> {
    cluster.own_node(&local_node(residents)).await
}

fn local_node(residents: Vec<PodName>) -> LocalNode {
    LocalNode {
        given_name: termtrace_node::given_name(),
        host_name: termtrace_node::host_name(),
        residents,
    }
}
