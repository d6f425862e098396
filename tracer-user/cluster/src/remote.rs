//! Runs termtrace on a node through the API server: in its agent, or else in a one-off pod.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{
    ApiResource, AttachParams, AttachedProcess, DeleteParams, DynamicObject, ListParams, Object,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use crate::Cluster;

const AGENTS: &str = "app.kubernetes.io/name=termtrace,app.kubernetes.io/component=agent";
pub(crate) const ONE_OFF_PREFIX: &str = "termtrace-once-";
const CONTAINER: &str = "termtrace";
/// If even the plugin's clean-up is killed, the pod still ends by itself.
const LONGEST_LIFE_SECONDS: u32 = 12 * 3600;
const POLL: Duration = Duration::from_millis(500);
const REMOVAL_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] super::Error),
    /// The node, the API server or the way between them may be slow.
    #[error("no answer came from the node ({0})")]
    NoAnswer(String),
    #[error("the node is not ready: {0}")]
    NotReady(String),
    #[error("a one-off pod cannot be started on it: {0}")]
    NoOneOff(super::Error),
    #[error(
        "termtrace execs over a WebSocket, which needs the verb get on pods/exec as well as create, and {0}"
    )]
    NoExec(super::Error),
    #[error(
        "no agent was found on the node, and a one-off pod cannot get the image {image} ({reason}). Name one with --image"
    )]
    NoImage { image: String, reason: String },
    #[error("termtrace on the node says: {0}")]
    Failed(String),
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn code(&self) -> Option<u16> {
        match self {
            Self::Api(error) | Self::NoOneOff(error) | Self::NoExec(error) => error.code(),
            _ => None,
        }
    }
}

/// How to make the pod that stands in for an agent, on a node that has none.
#[derive(Clone)]
pub struct OneOff {
    pub image: String,
    pub pod_namespace: String,
    /// How long it may take to start.
    pub pod_timeout: Duration,
}

/// A pod in which termtrace can be run.
#[derive(Clone)]
pub(crate) struct Host {
    pods: Api<Pod>,
    name: String,
    pub is_one_off: bool,
}

/// As much of one of termtrace's own pods as tells whether it can be used.
type OwnPod = Object<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    #[serde(rename = "hostPID")]
    host_pid: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    message: Option<String>,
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
    running: Option<IgnoredAny>,
    waiting: Option<Explanation>,
    terminated: Option<Explanation>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Explanation {
    reason: Option<String>,
    message: Option<String>,
}

impl Status {
    fn of_termtrace(&self) -> State {
        let own = self.container_statuses.iter().find(|container| container.name == CONTAINER);
        own.map(|container| container.state.clone()).unwrap_or_default()
    }
}

fn pod_resource() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}

impl Cluster {
    /// The running agents, by node.
    pub(crate) async fn agents(&self) -> Result<BTreeMap<String, Host>, super::Error> {
        let running = ListParams::default().labels(AGENTS).fields("status.phase=Running");
        let all = Api::<OwnPod>::all_with(self.client.clone(), &pod_resource());
        let mut agents = BTreeMap::new();
        for Object { metadata, spec, status, .. } in self.ask(all.list(&running)).await? {
            let runs = status.unwrap_or_default().of_termtrace().running.is_some();
            // Anybody can use the labels, but not the node's pids.
            if spec.host_pid && runs && metadata.deletion_timestamp.is_none() {
                let pods =
                    Api::namespaced(self.client.clone(), &metadata.namespace.unwrap_or_default());
                let name = metadata.name.unwrap_or_default();
                agents.insert(spec.node_name, Host { pods, name, is_one_off: false });
            }
        }
        Ok(agents)
    }
}

impl OneOff {
    /// Only names the pod, so that it can be removed however far its creation gets.
    pub(crate) fn host(&self, cluster: &Cluster) -> Host {
        let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(8).collect();
        let pods = Api::namespaced(cluster.client.clone(), &self.pod_namespace);
        Host { pods, name: format!("{ONE_OFF_PREFIX}{suffix}"), is_one_off: true }
    }

    pub(crate) async fn start(
        &self,
        cluster: &Cluster,
        host: &Host,
        node: &str,
    ) -> Result<(), Error> {
        let (client, namespace) = (&cluster.client, &self.pod_namespace);
        let to_write =
            Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &pod_resource());
        let to_read = Api::<OwnPod>::namespaced_with(client.clone(), namespace, &pod_resource());
        let manifest = self.manifest(&host.name, node);
        cluster
            .ask(to_write.create(&Default::default(), &manifest))
            .await
            .map_err(Error::NoOneOff)?;
        log::info!(
            "no agent was found on {node}: started the one-off pod {namespace}/{}",
            host.name
        );
        let deadline = Instant::now() + self.pod_timeout;
        loop {
            let status = cluster.ask(to_read.get(&host.name)).await?.status.unwrap_or_default();
            let state = status.of_termtrace();
            match (status.phase.as_str(), state.waiting.unwrap_or_default().reason) {
                ("Running", None) => return Ok(()),
                ("Failed" | "Succeeded", _) => {
                    let ended = state.terminated.unwrap_or_default();
                    let words = status.message.or(ended.message).or(ended.reason);
                    return Err(Error::Failed(format!(
                        "the one-off pod ended: {}",
                        words.unwrap_or_default()
                    )));
                }
                (_, Some(reason)) if reason.contains("Image") => {
                    return Err(Error::NoImage { image: self.image.clone(), reason });
                }
                (_, waiting) if Instant::now() > deadline => {
                    let state = waiting.unwrap_or_else(|| "not taken up by the kubelet".into());
                    return Err(Error::NoAnswer(format!(
                        "a one-off pod is still {state}; --pod-timeout gives it longer"
                    )));
                }
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// It has no volume and the host's network, so that a broken CNI or CSI cannot hold it up.
    fn manifest(&self, name: &str, node: &str) -> DynamicObject {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "termtrace", "app.kubernetes.io/component": "one-off"}},
            "spec": {
                "nodeName": node,
                "hostPID": true,
                "hostNetwork": true,
                "restartPolicy": "Never",
                "activeDeadlineSeconds": LONGEST_LIFE_SECONDS,
                "terminationGracePeriodSeconds": 5,
                "automountServiceAccountToken": false,
                "tolerations": [{"operator": "Exists"}],
                "containers": [{
                    "name": CONTAINER,
                    "image": self.image,
                    "imagePullPolicy": "IfNotPresent",
                    "command": ["termtrace", "idle"],
                    "env": [{"name": "NODE_NAME", "value": node}],
                    "securityContext": {"privileged": true},
                }],
            },
        });
        serde_json::from_value(manifest).expect("it is a valid object")
    }
}

impl Host {
    pub async fn exec(&self, cluster: &Cluster, args: &[String]) -> Result<AttachedProcess, Error> {
        let streams = AttachParams::default().container(CONTAINER).stdin(true);
        let command = ["termtrace"].into_iter().chain(args.iter().map(String::as_str));
        let connecting = tokio::time::timeout(
            cluster.timeout,
            self.pods.exec(&self.name, command.collect::<Vec<_>>(), &streams),
        );
        match connecting.await {
            Ok(Ok(process)) => Ok(process),
            Ok(Err(kube::Error::UpgradeConnection(
                kube::client::UpgradeConnectionError::ProtocolSwitch(status),
            ))) => Err(Error::NoAnswer(format!("an exec gives {status}"))),
            Ok(Err(error)) => {
                let error = super::Error::from(error);
                Err(match error.code() {
                    Some(403) => Error::NoExec(error),
                    // The API server could not reach the kubelet.
                    Some(500..) => Error::NoAnswer(format!("for an exec, {error}")),
                    _ => Error::Api(error),
                })
            }
            Err(_) => Err(Error::NoAnswer("an exec does not begin".into())),
        }
    }

    /// Removes a one-off pod, and waits for that. One whose node gives no answer is taken out by force.
    pub async fn release(&self, cluster: &Cluster, node_works: bool) {
        if !self.is_one_off {
            return;
        }
        let deadline = Instant::now() + if node_works { REMOVAL_WAIT } else { Duration::ZERO };
        let _ = cluster.ask(self.pods.delete(&self.name, &DeleteParams::default())).await;
        while Instant::now() < deadline {
            if let Ok(None) = cluster.ask(self.pods.get_metadata_opt(&self.name)).await {
                return;
            }
            tokio::time::sleep(POLL).await;
        }
        if let Err(error) = cluster
            .ask(self.pods.delete(&self.name, &DeleteParams::default().grace_period(0)))
            .await
            && !matches!(error.code(), Some(403 | 404))
        {
            log::warn!("the one-off pod {} could not be removed: {error}", self.name);
        }
    }
}
