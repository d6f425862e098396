//! The kinds of object that a cluster serves, as far as their deletion can hang.
//!
//! kube's client fetches the discovery documents. Its `Discovery` type is not used, as that drops
//! the short names and does not say which API is down, which is a common cause of a hang.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::api::ApiResource;
use kube::core::GroupVersionKind;
use kube::core::discovery::v2::{APIGroupDiscovery, APIVersionDiscovery};

use crate::{Cluster, Error};

const AT_ONCE: usize = 8;

#[derive(Debug)]
pub struct Kind {
    pub resource: ApiResource,
    pub namespaced: bool,
    /// Its singular and its short names.
    aliases: Vec<String>,
}

impl Kind {
    pub fn is(&self, group: &str, plural: &str) -> bool {
        self.resource.group == group && self.resource.plural == plural
    }

    /// Such as `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.
    pub fn answers_to(&self, word: &str) -> bool {
        let ApiResource { group, version, kind, plural, .. } = &self.resource;
        let (name, rest) = word.split_once('.').unwrap_or((word, ""));
        let rest = rest.strip_prefix(&format!("{version}.")).unwrap_or(rest);
        [kind, plural]
            .into_iter()
            .chain(&self.aliases)
            .any(|alias| alias.eq_ignore_ascii_case(name))
            && (rest.is_empty() || group == rest || group.starts_with(&format!("{rest}.")))
    }
}

#[derive(Default)]
pub struct Kinds {
    pub kinds: Vec<Kind>,
    /// The APIs that could not be read, as sentences.
    pub gaps: BTreeSet<String>,
}

impl Kinds {
    /// Pods, namespaces and the other kinds with no group.
    pub async fn core(cluster: &Cluster) -> Result<Self, Error> {
        let mut found = Self::default();
        found.add_list(cluster.ask(cluster.client.list_core_api_resources("v1")).await?);
        Ok(found)
    }

    /// Each kind once, in the most preferred version that serves it.
    pub async fn all(cluster: &Cluster) -> Result<Self, Error> {
        let mut found = Self::core(cluster).await?;
        let groups = cluster.ask(cluster.client.list_api_groups_aggregated()).await?.items;
        if groups.is_empty() {
            // Before Kubernetes 1.27, the server does not aggregate and each group must be asked.
            found.add_each_group(cluster).await?;
        }
        for group in groups {
            found.add_group(group);
        }
        Ok(found)
    }

    fn add_group(&mut self, group: APIGroupDiscovery) {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for served in group.versions {
            self.add_version(&name, served);
        }
    }

    fn add_version(&mut self, group: &str, served: APIVersionDiscovery) {
        let version = served.version.unwrap_or_default();
        if served.freshness.as_deref() == Some("Stale") {
            let reason = "the API server cannot reach what serves it";
            self.gaps.insert(format!("the API {group}/{version} could not be read: {reason}"));
            return;
        }
        for found in served.resources {
            let kind = found.response_kind.and_then(|kind| kind.kind);
            let (Some(plural), Some(kind)) = (found.resource, kind) else { continue };
            let resource = GroupVersionKind::gvk(group, &version, &kind);
            let kind = Kind {
                resource: ApiResource::from_gvk_with_plural(&resource, &plural),
                namespaced: found.scope.as_deref() == Some("Namespaced"),
                aliases: found.short_names.into_iter().chain(found.singular_resource).collect(),
            };
            self.add(kind, &found.verbs);
        }
    }

    async fn add_each_group(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let groups = cluster.ask(cluster.client.list_api_groups()).await?.groups;
        let versions =
            groups.into_iter().flat_map(|group| group.versions).map(|served| served.group_version);
        let list = async |version: String| {
            (cluster.ask(cluster.client.list_api_group_resources(&version)).await, version)
        };
        let mut lists = std::pin::pin!(stream::iter(versions).map(list).buffered(AT_ONCE));
        while let Some((listed, version)) = lists.next().await {
            match listed {
                Ok(resources) => self.add_list(resources),
                Err(error) => {
                    self.gaps.insert(format!("the API {version} could not be read: {error}"));
                }
            }
        }
        Ok(())
    }

    fn add_list(&mut self, list: APIResourceList) {
        let (group, version) =
            list.group_version.split_once('/').unwrap_or(("", &list.group_version));
        for found in list.resources {
            let resource = GroupVersionKind::gvk(group, version, &found.kind);
            let kind = Kind {
                resource: ApiResource::from_gvk_with_plural(&resource, &found.name),
                namespaced: found.namespaced,
                aliases: found
                    .short_names
                    .into_iter()
                    .flatten()
                    .chain([found.singular_name])
                    .collect(),
            };
            self.add(kind, &found.verbs);
        }
    }

    /// The server lists a group's versions in order of preference, so the first of a kind is kept.
    /// Events are left out, as they are many and hold nothing up.
    fn add(&mut self, kind: Kind, verbs: &[String]) {
        let offers = |wanted: &str| verbs.iter().any(|verb| verb == wanted);
        let ApiResource { group, plural, .. } = &kind.resource;
        let is_known = self.kinds.iter().any(|known| known.is(group, plural));
        if offers("list") && offers("delete") && plural != "events" && !is_known {
            self.kinds.push(kind);
        }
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
        found.add_group(serde_json::from_value(group).unwrap());

        let served: Vec<_> =
            found.kinds.iter().map(|kind| [&kind.resource.kind, &kind.resource.version]).collect();
        assert_eq!(served, [["Widget", "v1"], ["Gadget", "v1alpha1"]]);
        let [gap] = &Vec::from_iter(found.gaps)[..] else { panic!("not one gap") };
        assert!(gap.contains("example.com/v1beta1"), "{gap}");
    }
}
