//! A pod as the API sends it. Only these fields are parsed: the environment and the commands are
//! skipped unread, and a preStop hook is cut down as it is read.

use serde::Deserialize;
use serde::de::IgnoredAny;
use termtrace_core::model::api::{ApiContainer, ApiPod, Workload};
use termtrace_core::model::hook::Handler;
use termtrace_core::model::identity::PodName;
use termtrace_core::model::objects::{Condition, Details, Kind, Object, PodDetails, Prospects};
use termtrace_core::model::selector::{Labels, NodeTerm, Placement};

use crate::objects::{Listed, Metadata, seconds};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: PodMetadata,
    pub spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodMetadata {
    labels: Labels,
    annotations: Annotations,
    /// It is named so that it is skipped unread, and not kept for `common` to skip.
    #[serde(rename = "managedFields")]
    _managed_fields: IgnoredAny,
    #[serde(flatten)]
    common: Metadata,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    node_selector: Labels,
    affinity: Affinity,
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
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    /// In spite of its name, a kubelet that restarts holds a running pod to it.
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: RequiredTerms,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequiredTerms {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    ephemeral: Option<IgnoredAny>,
    persistent_volume_claim: Option<Claim>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Claim {
    claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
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
    running: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

impl Listed for Pod {
    const IS_METADATA: bool = false;

    fn metadata(&self) -> &Metadata {
        &self.metadata.common
    }
}

impl Pod {
    /// A static pod's stand-in in the API. Deleting it stops nothing, and its UID is not the pod's.
    pub fn is_mirror(&self) -> bool {
        self.metadata.annotations.mirror.is_some()
    }

    pub fn has_claim(&self) -> bool {
        let is_claim = |volume: &Volume| {
            volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
        };
        self.spec.volumes.iter().any(is_claim)
    }

    /// `trimmed` is from [`Self::trimmed`], with what its caller has added.
    pub fn object(&self, kind: &Kind, trimmed: ApiPod) -> Object {
        self.metadata().object(kind, Some(Details::Pod(Box::new(self.details(trimmed)))))
    }

    /// With all that a forecast needs.
    pub fn described(&self, kind: &Kind) -> Object {
        let runs = |container: &&Container| {
            self.statuses().any(|it| it.name == container.name && it.state.running.is_some())
        };
        // Before its first status, any container may be about to run.
        let may_run = |container: &&Container| runs(container) || self.statuses().next().is_none();
        let containers = self.spec.init_containers.iter().chain(&self.spec.containers);
        let hook = |it: &Container| Some((it.name.clone(), it.lifecycle.pre_stop?.0));
        let prospects = Prospects {
            placement: self.placement(),
            is_pending: self.status.phase == "Pending",
            is_ready: self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.is_true()),
            pre_stops: containers.filter(may_run).filter_map(hook).collect(),
        };
        let details = PodDetails { prospects: Some(prospects), ..self.details(self.trimmed()) };
        let object = self.metadata().object(kind, Some(Details::Pod(Box::new(details))));
        Object { labels: self.metadata.labels.clone(), ..object }
    }

    fn details(&self, trimmed: ApiPod) -> PodDetails {
        let mut details = PodDetails {
            node: self.spec.node_name.clone(),
            pod: trimmed,
            has_running_container: self.statuses().any(|status| status.state.running.is_some()),
            ..PodDetails::default()
        };
        for volume in &self.spec.volumes {
            if let Some(claim) = &volume.persistent_volume_claim {
                details.claims.push(claim.claim_name.clone());
            } else if volume.ephemeral.is_some() {
                details.ephemeral_claims.push(format!("{}-{}", self.metadata().name, volume.name));
            }
        }
        details
    }

    pub fn placement(&self) -> Placement {
        Placement {
            node_selector: self.spec.node_selector.clone(),
            affinity: self.spec.affinity.node_affinity.required.node_selector_terms.clone(),
        }
    }

    pub fn trimmed(&self) -> ApiPod {
        let (metadata, spec, status) = (self.metadata(), &self.spec, &self.status);
        let disruption = status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "DisruptionTarget" && condition.is_true());
        let init = spec.init_containers.iter().map(|container| self.container(container, true));
        ApiPod {
            pod: PodName {
                namespace: metadata.namespace.clone(),
                name: metadata.name.clone(),
                uid: metadata.uid.clone(),
            },
            workload: self.workload(),
            deletion: metadata.deletion(),
            grace_seconds: seconds(spec.termination_grace_period_seconds.unwrap_or(30)),
            finalizers: metadata.finalizers.clone(),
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

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    fn container(&self, container: &Container, is_init: bool) -> ApiContainer {
        let status = self.statuses().find(|status| status.name == container.name);
        let is_starting = |waiting: &Waiting| {
            matches!(waiting.reason.as_str(), "ContainerCreating" | "PodInitializing")
        };
        ApiContainer {
            name: container.name.clone(),
            sidecar: is_init && container.restart_policy == "Always",
            pre_stop: container.lifecycle.pre_stop.map(|Handler(kept)| kept.hook),
            has_post_start: container.lifecycle.post_start.is_some(),
            starting: !self.runs_an_init_container()
                && status
                    .is_none_or(|status| status.state.waiting.as_ref().is_some_and(is_starting)),
        }
    }

    /// The others then have the same reason for waiting as during a pull, but the kubelet is free.
    fn runs_an_init_container(&self) -> bool {
        let mut blocking =
            self.spec.init_containers.iter().filter(|it| it.restart_policy != "Always");
        blocking.any(|init| {
            self.statuses().any(|status| status.name == init.name && status.state.running.is_some())
        })
    }

    /// A Deployment names its ReplicaSets after itself and the template's hash.
    fn workload(&self) -> Option<Workload> {
        let mut owners = self.metadata().owner_references.iter();
        let owner = owners.find(|owner| owner.controller == Some(true))?;
        let hash = self.metadata.labels.get("pod-template-hash");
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
    use termtrace_core::model::api::{Deletion, Hook};

    use super::*;

    #[test]
    fn a_container_behind_an_init_container_is_not_being_started() {
        for (init, is_starting) in [("running", false), ("terminated", true)] {
            let pod: Pod = serde_json::from_value(json!({
                "spec": {"initContainers": [{"name": "init"}], "containers": [{"name": "app"}]},
                "status": {
                    "initContainerStatuses": [{"name": "init", "state": {init: {}}}],
                    "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "PodInitializing"}}}],
                },
            }))
            .unwrap();
            assert_eq!(pod.container(&pod.spec.containers[0], false).starting, is_starting);
        }
    }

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
