//! A pod as the API sends it. Only these fields are parsed: the environment, the commands and the
//! hooks' contents are skipped unread.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::Resource;
use kube::core::{NamespaceResourceScope, ObjectMeta};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::conditions::Condition;
use termtrace_core::model::api::{ApiContainer, ApiPod, Deletion, Hook, Workload};
use termtrace_core::model::identity::PodName;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    node_selector: BTreeMap<String, String>,
    termination_grace_period_seconds: Option<i64>,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: String,
    lifecycle: Lifecycle,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<Handler>,
    post_start: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Handler {
    exec: Option<IgnoredAny>,
    sleep: Option<Sleep>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Sleep {
    seconds: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<Claim>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Claim {
    claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Waiting>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

impl Resource for Pod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Pod".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "pods".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl kube::api::Execute for Pod {}

fn seconds(count: i64) -> u32 {
    count.clamp(0, u32::MAX.into()) as u32
}

pub fn deletion_of(metadata: &ObjectMeta) -> Option<Deletion> {
    let grace_seconds = seconds(metadata.deletion_grace_period_seconds.unwrap_or(0));
    let deadline = u64::try_from(metadata.deletion_timestamp.as_ref()?.0.as_second()).unwrap_or(0);
    Some(Deletion {
        requested_unix_seconds: deadline.saturating_sub(grace_seconds.into()),
        grace_seconds,
    })
}

impl Pod {
    /// A static pod's stand-in in the API. Deleting it stops nothing, and its UID is not the pod's.
    pub fn is_mirror(&self) -> bool {
        self.metadata
            .annotations
            .as_ref()
            .is_some_and(|all| all.contains_key("kubernetes.io/config.mirror"))
    }

    pub fn uses_claim(&self, name: &str) -> bool {
        self.spec
            .volumes
            .iter()
            .flat_map(|volume| &volume.persistent_volume_claim)
            .any(|claim| claim.claim_name == name)
    }

    pub fn has_selector(&self) -> bool {
        !self.spec.node_selector.is_empty()
    }

    pub fn unmatched_selector(&self, labels: &BTreeMap<String, String>) -> Vec<String> {
        let term = |(key, wanted): (&String, &String)| match labels.get(key) {
            Some(actual) if actual == wanted => None,
            Some(actual) => {
                Some(format!("it wants {key}={wanted}, and the node has {key}={actual}"))
            }
            None => Some(format!("it wants {key}={wanted}, and the node has no such label")),
        };
        self.spec.node_selector.iter().filter_map(term).collect()
    }

    pub fn trimmed(&self) -> ApiPod {
        let Self { metadata, spec, status } = self;
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let disruption = status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "DisruptionTarget" && condition.status == "True");
        let init = spec.init_containers.iter().map(|container| self.container(container, true));
        ApiPod {
            pod: PodName {
                namespace: text(&metadata.namespace),
                name: text(&metadata.name),
                uid: text(&metadata.uid),
            },
            workload: self.workload(),
            deletion: deletion_of(metadata),
            grace_seconds: seconds(spec.termination_grace_period_seconds.unwrap_or(30)),
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            reason: status.reason.clone(),
            message: status.message.chars().take(512).collect(),
            disruption: disruption.map(|condition| condition.reason.clone()).unwrap_or_default(),
            unmatched: Vec::new(),
            containers: init
                .chain(spec.containers.iter().map(|container| self.container(container, false)))
                .collect(),
        }
    }

    fn container(&self, container: &Container, is_init: bool) -> ApiContainer {
        let mut statuses =
            self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        let status = statuses.find(|status| status.name == container.name);
        let is_starting = |waiting: &Waiting| {
            matches!(waiting.reason.as_str(), "ContainerCreating" | "PodInitializing")
        };
        ApiContainer {
            name: container.name.clone(),
            sidecar: is_init && container.restart_policy == "Always",
            pre_stop: container.lifecycle.pre_stop.as_ref().map(|handler| {
                match (&handler.exec, &handler.sleep) {
                    (Some(_), _) => Hook::Exec,
                    (_, Some(sleep)) => Hook::Sleep { seconds: seconds(sleep.seconds) },
                    _ => Hook::Http,
                }
            }),
            has_post_start: container.lifecycle.post_start.is_some(),
            starting: status
                .is_none_or(|status| status.state.waiting.as_ref().is_some_and(is_starting)),
        }
    }

    /// A Deployment names its ReplicaSets after itself and the template's hash.
    fn workload(&self) -> Option<Workload> {
        let owner = self
            .metadata
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true))?;
        let hash = self.metadata.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
        let deployment = hash
            .filter(|_| owner.kind == "ReplicaSet")
            .and_then(|hash| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        Some(match deployment {
            Some(name) => Workload { kind: "Deployment".into(), name: name.into() },
            None => Workload { kind: owner.kind.clone(), name: owner.name.clone() },
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_trimmed_to_what_a_teardown_needs() {
        let pod: Pod = serde_json::from_value(json!({
            "metadata": {
                "name": "web-7d9f-x", "labels": {"pod-template-hash": "7d9f"},
                "annotations": {"last-applied": "hunter2"},
                "deletionTimestamp": "1970-01-01T00:01:40Z", "deletionGracePeriodSeconds": 30,
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-7d9f", "uid": "1", "controller": true}],
            },
            "spec": {
                "initContainers": [{"name": "proxy", "restartPolicy": "Always", "lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}],
                "containers": [{"name": "app", "env": [{"name": "A", "value": "hunter2"}], "lifecycle": {"preStop": {"exec": {"command": ["hunter2"]}}}}],
            },
        }))
        .unwrap();
        let kept = pod.trimmed();
        assert_eq!(kept.workload, Some(Workload { kind: "Deployment".into(), name: "web".into() }));
        assert_eq!(kept.deletion, Some(Deletion { requested_unix_seconds: 70, grace_seconds: 30 }));
        let hooks: Vec<_> = kept
            .containers
            .iter()
            .map(|container| (container.sidecar, container.pre_stop))
            .collect();
        assert_eq!(hooks, [(true, Some(Hook::Sleep { seconds: 5 })), (false, Some(Hook::Exec))]);
        assert!(!format!("{kept:?}").contains("hunter2"));
    }
}
