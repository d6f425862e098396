//! What the API says of one node, for the agent and the plugin.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{GetParams, ListParams, ObjectMeta};
use kube::core::Request;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use termtrace_core::model::objects::{Condition, Kind};

use crate::objects::{OnlyMetadata, Whole};
use crate::pages::Collection;
use crate::{Cluster, Error};

/// A kubelet renews its Lease four times in the Lease's duration. Half as long again is a miss.
const MISSED_RENEWAL: f64 = 1.5 / 4.0;

#[derive(Deserialize)]
struct WithLabels {
    metadata: ObjectMeta,
}

#[derive(Deserialize)]
struct Lease {
    spec: LeaseSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseSpec {
    renew_time: MicroTime,
    lease_duration_seconds: u32,
}

fn nodes() -> Collection {
    Collection::core("nodes", None)
}

impl Cluster {
    /// Fails only if the API says that there is no such node, or cannot be asked at all.
    pub(crate) async fn require_node(&self, name: &str) -> Result<(), Error> {
        match self.send::<OnlyMetadata>(nodes().0.get_metadata(name, &GetParams::default())).await {
            Err(error) if error.code() != Some(403) => Err(error),
            _ => Ok(()),
        }
    }

    /// A cluster has a few thousand at most.
    pub(crate) async fn node_names(&self) -> Result<BTreeSet<String>, Error> {
        let all = self.page::<OnlyMetadata>(&nodes(), &ListParams::default()).await?;
        Ok(all.into_items().into_iter().map(|node| node.metadata.name).collect())
    }

    pub(crate) async fn node_labels(&self, name: &str) -> Result<BTreeMap<String, String>, Error> {
        let node: WithLabels =
            self.send(nodes().0.get_metadata(name, &GetParams::default())).await?;
        Ok(node.metadata.labels.unwrap_or_default())
    }

    /// The node's `Ready` condition, if that is known not to be true.
    pub(crate) async fn node_trouble(&self, name: &str) -> Option<Condition> {
        let Some(node) = self.get::<Whole>(&nodes(), name).await.ok()? else {
            let message = "it is no longer in the cluster".into();
            return Some(Condition { status: "Unknown".into(), message, ..Condition::default() });
        };
        node.object(&Kind::default()).condition("Ready").filter(|ready| !ready.is_true()).cloned()
    }

    /// Whether the kubelet is known to have missed a renewal of its Lease.
    pub(crate) async fn is_kubelet_silent(&self, node: &str) -> bool {
        let leases = Request::new("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases");
        let Ok(Lease { spec }) = self.send(leases.get(node, &GetParams::default())).await else {
            return false;
        };
        let age = Timestamp::now().duration_since(spec.renew_time.0).as_secs_f64();
        age > MISSED_RENEWAL * f64::from(spec.lease_duration_seconds)
    }
}
