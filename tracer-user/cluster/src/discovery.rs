//! The kinds of object that a cluster serves, as far as their deletion can hang.
//!
//! kube's client fetches the discovery documents. Its `Discovery` type is not used, as that drops
//! the short names and does not say which API is down, which is a common cause of a hang.

use futures_util::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::core::discovery::v2::{APIGroupDiscovery, APIVersionDiscovery};
use termtrace_core::model::objects::{Kind, Kinds, UnreadApi};

use crate::{Cluster, Error};

const AT_ONCE: usize = 8;

pub async fn kinds(cluster: &Cluster) -> Result<Kinds, Error> {
    let (core, groups) = tokio::try_join!(
        cluster.ask(cluster.client.list_core_api_resources("v1")),
        cluster.ask(cluster.client.list_api_groups_aggregated()),
    )?;
    let mut found = Kinds::default();
    add_list(&mut found, core);
    if groups.items.is_empty() {
        // Before Kubernetes 1.27, the server does not aggregate and each group must be asked.
        add_each_group(&mut found, cluster).await?;
    }
    for group in groups.items {
        add_group(&mut found, group);
    }
    Ok(found)
}

fn add_group(found: &mut Kinds, group: APIGroupDiscovery) {
    let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
    for served in group.versions {
        add_version(found, &name, served);
    }
}

fn add_version(found: &mut Kinds, group: &str, served: APIVersionDiscovery) {
    let version = served.version.unwrap_or_default();
    if served.freshness.as_deref() == Some("Stale") {
        let (group, reason) = (group.into(), String::new());
        return found.unread.push(UnreadApi { group, version, is_down: true, reason });
    }
    for resource in served.resources {
        let kind = resource.response_kind.and_then(|kind| kind.kind);
        let (Some(plural), Some(kind)) = (resource.resource, kind) else { continue };
        let kind = Kind {
            group: group.into(),
            version: version.clone(),
            kind,
            plural,
            namespaced: resource.scope.as_deref() == Some("Namespaced"),
            aliases: resource.short_names.into_iter().chain(resource.singular_resource).collect(),
        };
        add(found, kind, &resource.verbs);
    }
}

async fn add_each_group(found: &mut Kinds, cluster: &Cluster) -> Result<(), Error> {
    let groups = cluster.ask(cluster.client.list_api_groups()).await?.groups;
    let mut lists = Vec::new();
    for served in groups.into_iter().flat_map(|group| group.versions) {
        lists.push(async move {
            let request = cluster.client.list_api_group_resources(&served.group_version);
            (cluster.ask(request).await, served)
        });
    }
    let mut lists = stream::iter(lists).buffered(AT_ONCE);
    while let Some((listed, served)) = lists.next().await {
        match listed {
            Ok(resources) => add_list(found, resources),
            Err(error) => found.unread.push(UnreadApi {
                group: served.group_version.split('/').next().unwrap_or_default().into(),
                version: served.version,
                is_down: error.code() == Some(503),
                reason: error.failure().words,
            }),
        }
    }
    Ok(())
}

fn add_list(found: &mut Kinds, list: APIResourceList) {
    let (group, version) = list.group_version.split_once('/').unwrap_or(("", &list.group_version));
    for resource in list.resources {
        let short_names = resource.short_names.into_iter().flatten();
        let kind = Kind {
            group: group.into(),
            version: version.into(),
            kind: resource.kind,
            plural: resource.name,
            namespaced: resource.namespaced,
            aliases: short_names.chain([resource.singular_name]).collect(),
        };
        add(found, kind, &resource.verbs);
    }
}

/// The server lists a group's versions in order of preference, so the first of a kind is kept.
/// Kubernetes' own Events are left out, as they are many and hold nothing up.
fn add(found: &mut Kinds, kind: Kind, verbs: &[String]) {
    let offers = |wanted: &str| verbs.iter().any(|verb| verb == wanted);
    let is_event = kind.plural == "events" && matches!(kind.group.as_str(), "" | "events.k8s.io");
    let is_known =
        found.served.iter().any(|known| known.group == kind.group && known.plural == kind.plural);
    if offers("list") && offers("delete") && !is_event && !is_known {
        found.served.push(kind);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn resource(kind: &str) -> Value {
        json!({
            "resource": format!("{}s", kind.to_lowercase()),
            "responseKind": {"kind": kind},
            "scope": "Namespaced",
            "verbs": ["list", "delete"],
        })
    }

    #[test]
    fn each_kind_is_found_once_in_its_best_version_and_a_stale_version_is_a_gap() {
        let versions = json!([
            {"version": "v1", "resources": [resource("Widget")]},
            {"version": "v1beta1", "freshness": "Stale"},
            {"version": "v1alpha1", "resources": [resource("Widget"), resource("Gadget")]},
        ]);
        let group = json!({"metadata": {"name": "example.com"}, "versions": versions});
        let mut found = Kinds::default();
        add_group(&mut found, serde_json::from_value(group).unwrap());

        let served: Vec<_> = found.served.iter().map(|kind| [&kind.kind, &kind.version]).collect();
        assert_eq!(served, [["Widget", "v1"], ["Gadget", "v1alpha1"]]);
        let [api] = &found.unread[..] else { panic!("not one gap") };
        assert_eq!((api.api_version().as_str(), api.is_down), ("example.com/v1beta1", true));
    }
}
