//! What nodes and namespaces say of themselves.
//!
//! Only their conditions are parsed. The whole types cost much of a release build's time to compile.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::Api;
use kube::api::{ApiResource, NotUsed, Object};
use serde::Deserialize;

use crate::{Cluster, Error};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

type WithConditions = Object<NotUsed, Status>;

impl Cluster {
    /// Fails only if the API says that there is no such node, or cannot be asked at all.
    pub(crate) async fn require_node(&self, name: &str) -> Result<(), Error> {
        match self.ask(self.nodes().get_metadata(name)).await {
            Err(error) if error.code() != Some(403) => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn node_labels(&self, name: &str) -> Result<BTreeMap<String, String>, Error> {
        Ok(self.ask(self.nodes().get_metadata(name)).await?.metadata.labels.unwrap_or_default())
    }

    /// Why the node is not ready, in its own words.
    pub(crate) async fn node_trouble(&self, name: &str) -> Option<String> {
        let Some(node) = self.ask(self.nodes().get_opt(name)).await.ok()? else {
            return Some("it is no longer in the cluster".into());
        };
        let ready =
            node.status?.conditions.into_iter().find(|condition| condition.r#type == "Ready")?;
        (ready.status != "True").then_some(ready.message)
    }

    /// The namespace controller's complaints, failures first.
    pub(crate) async fn namespace_complaints(&self, name: &str) -> Vec<String> {
        let resource = ApiResource::erase::<Namespace>(&());
        let namespaces = Api::<WithConditions>::all_with(self.client.clone(), &resource);
        let Ok(Some(namespace)) = self.ask(namespaces.get_opt(name)).await else {
            return Vec::new();
        };
        let mut conditions = namespace.status.unwrap_or_default().conditions;
        conditions.retain(|condition| condition.status == "True");
        conditions.sort_by_key(|condition| !condition.r#type.ends_with("Failure"));
        conditions
            .iter()
            .map(|condition| format!("{}: {}", condition.r#type, condition.message))
            .collect()
    }

    fn nodes(&self) -> Api<WithConditions> {
        Api::all_with(self.client.clone(), &ApiResource::erase::<Node>(&()))
    }
}
