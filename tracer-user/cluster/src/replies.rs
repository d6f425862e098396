//! Fetches the reply to each of the `holds` engine's queries.

use std::time::Duration;

use kube::api::{ListParams, Patch, PatchParams};
use serde::de::IgnoredAny;
use termtrace_core::model::inquiry::{Batch, Query, Reply, Select};
use termtrace_core::model::objects::{Kind, Kinds, Object, resource};

use crate::objects::{Labelled, Listed, Metadata, OnlyMetadata, Whole};
use crate::pages::Collection;
use crate::pod::Pod;
use crate::policies::Policy;
use crate::{Cluster, Error, discovery, notices};

/// As many as kubectl takes.
const PAGE: u32 = 500;
/// Of one list. More are reported as a gap.
const MOST_KEPT: usize = 20_000;
/// The API server gives a webhook that does not answer up to this.
const LONGEST_WEBHOOK: Duration = Duration::from_secs(30);

/// Any failure is a reply too.
pub async fn fetch(cluster: &Cluster, kinds: Option<&Kinds>, query: &Query) -> Reply {
    try_fetch(cluster, kinds, query).await.unwrap_or_else(|error| Reply::Failed(error.failure()))
}

async fn try_fetch(
    cluster: &Cluster,
    kinds: Option<&Kinds>,
    query: &Query,
) -> Result<Reply, Error> {
    let kind = |resource: &String| {
        let mut served = kinds.into_iter().flat_map(|kinds| &kinds.served);
        served.find(|kind| kind.resource() == *resource).ok_or(Error::NotAsked)
    };
    match query {
        Query::Kinds => Ok(Reply::Kinds(discovery::kinds(cluster).await?)),
        Query::Get { resource, namespace, name } => {
            Ok(Reply::Object(get(cluster, kind(resource)?, namespace, name).await?))
        }
        Query::Describe { resource, namespace, name } => {
            Ok(Reply::Object(describe(cluster, kind(resource)?, namespace, name).await?))
        }
        Query::List { resource, namespace, select } => {
            Ok(Reply::Objects(list(cluster, kind(resource)?, namespace.as_deref(), select).await?))
        }
        Query::Events { namespace, reason } => {
            Ok(Reply::Notices(notices::list(cluster, namespace, reason).await?))
        }
        Query::DryRun { resource, namespace, name } => {
            let patch = Patch::Merge(serde_json::json!({"metadata": {"finalizers": null}}));
            let Collection(objects) = Collection::of(kind(resource)?, Some(namespace));
            let request = objects.patch_metadata(name, &PatchParams::default().dry_run(), &patch);
            let patient = cluster.with_timeout(cluster.timeout + LONGEST_WEBHOOK);
            patient.send::<IgnoredAny>(request).await.map(|_| Reply::Accepted)
        }
        Query::Agents | Query::Node { .. } => Err(Error::NotAsked),
    }
}

async fn get(
    cluster: &Cluster,
    kind: &Kind,
    namespace: &str,
    name: &str,
) -> Result<Option<Object>, Error> {
    let from = Collection::of(kind, Some(namespace));
    if kind.resource() == resource::POD {
        let Some(pod) = cluster.get::<Pod>(&from, name).await? else { return Ok(None) };
        return Ok(Some(pod.object(kind, cluster.explained(&pod).await)));
    }
    if resource::WITH_DETAILS.contains(&kind.resource().as_str()) {
        return Ok(cluster.get::<Whole>(&from, name).await?.map(|whole| whole.object(kind)));
    }
    let found = cluster.get::<OnlyMetadata>(&from, name).await?;
    Ok(found.map(|found| found.metadata.object(kind, None)))
}

async fn describe(
    cluster: &Cluster,
    kind: &Kind,
    namespace: &str,
    name: &str,
) -> Result<Option<Object>, Error> {
    let from = Collection::of(kind, Some(namespace));
    if kind.resource() == resource::POD {
        return Ok(cluster.get::<Pod>(&from, name).await?.map(|pod| pod.described(kind)));
    }
    Ok(cluster.get::<Labelled>(&from, name).await?.map(|found| found.object(kind)))
}

async fn list(
    cluster: &Cluster,
    kind: &Kind,
    namespace: Option<&str>,
    select: &Select,
) -> Result<Batch<Object>, Error> {
    let (of, mut params) = (Collection::of(kind, namespace), ListParams::default().limit(PAGE));
    let is_wanted: fn(&Metadata) -> bool = match select {
        Select::Storage if kind.resource() == resource::POD => {
            let keep = |pod: Pod| pod.has_claim().then(|| pod.object(kind, pod.trimmed()));
            return collect(cluster, &of, params, keep).await;
        }
        Select::Storage => {
            return collect(cluster, &of, params, |whole: Whole| Some(whole.object(kind))).await;
        }
        Select::Described { node } if kind.resource() == resource::POD => {
            // From the API server's cache, since etcd would have to scan all the cluster's pods.
            if let Some(node) = node {
                params = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
            }
            let keep = |pod: Pod| (!pod.is_mirror()).then(|| pod.described(kind));
            return collect(cluster, &of, params, keep).await;
        }
        Select::Described { .. } => {
            return collect(cluster, &of, params, |found: Policy| Some(found.object(kind))).await;
        }
        Select::Finalized => {
            let keep = |found: Labelled| {
                (!found.metadata().finalizers.is_empty()).then(|| found.object(kind))
            };
            return collect(cluster, &of, params, keep).await;
        }
        Select::OnNode(node) => {
            params = params.fields(&format!("spec.nodeName={node}"));
            |_| true
        }
        Select::Deleted => |metadata| metadata.deletion().is_some(),
        Select::Owned => |metadata| !metadata.owner_references.is_empty(),
        Select::All => |_| true,
    };
    let keep =
        |OnlyMetadata { metadata }| is_wanted(&metadata).then(|| metadata.object(kind, None));
    collect(cluster, &of, params, keep).await
}

async fn collect<T: Listed>(
    cluster: &Cluster,
    of: &Collection,
    mut params: ListParams,
    keep: impl Fn(T) -> Option<Object>,
) -> Result<Batch<Object>, Error> {
    let mut items = Vec::new();
    loop {
        let page = cluster.page::<T>(of, &params).await?;
        params.continue_token = page.next();
        items.extend(page.into_items().into_iter().filter_map(&keep));
        let is_whole = params.continue_token.is_none();
        if is_whole || items.len() >= MOST_KEPT {
            return Ok(Batch { items, is_whole });
        }
    }
}
