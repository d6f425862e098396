//! Runs termtrace on a node through the API server: in its agent, or else in a one-off pod.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{AttachParams, AttachedProcess, DeleteParams, ListParams};
use serde_json::json;
use tokio::time::Instant;

use super::Cluster;

const AGENTS: &str = "app.kubernetes.io/name=termtrace,app.kubernetes.io/component=agent";
const CONTAINER: &str = "termtrace";
/// If even the plugin's clean-up is killed, the pod still ends by itself.
const LONGEST_LIFE_SECONDS: u32 = 12 * 3600;
const POLL: Duration = Duration::from_millis(500);
const REMOVAL_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] super::Error),
    #[error("the node's kubelet or runtime does not respond ({0})")]
    NodeFault(String),
    #[error(
        "no agent runs on the node, and a one-off pod cannot get the image {image} ({reason}). Name one with --image"
    )]
    NoImage { image: String, reason: String },
    #[error("termtrace on the node says: {0}")]
    Failed(String),
    #[error("interrupted")]
    Interrupted,
}

#[derive(clap::Args, Clone)]
pub struct OneOff {
    /// The image of the one-off pod, for a node with no agent
    #[arg(long, value_name = "IMAGE", env = "TERMTRACE_IMAGE", default_value = "termtrace")]
    image: String,
    /// The namespace for that pod. It must allow privileged pods
    #[arg(long, value_name = "NS", default_value = "kube-system")]
    pod_namespace: String,
    /// How long that pod may take to start
    #[arg(long, value_name = "D", value_parser = crate::cli::duration, default_value = "90s")]
    pod_timeout: Duration,
}

/// A pod in which termtrace can be run.
#[derive(Clone)]
pub struct Host {
    pods: Api<Pod>,
    name: String,
    pub is_one_off: bool,
}

impl Cluster {
    /// The running agents, by node.
    pub async fn agents(&self) -> Result<BTreeMap<String, Host>, super::Error> {
        let running = ListParams::default().labels(AGENTS).fields("status.phase=Running");
        let found = self.ask(Api::<Pod>::all(self.client.clone()).list(&running)).await?;
        let host = |pod: Pod| {
            // Anybody can use the labels, but not the node's pids.
            let spec = pod.spec.filter(|spec| {
                spec.host_pid == Some(true) && pod.metadata.deletion_timestamp.is_none()
            })?;
            pod.status?
                .container_statuses?
                .iter()
                .find(|status| status.name == CONTAINER)?
                .state
                .as_ref()?
                .running
                .as_ref()?;
            let pods = Api::namespaced(self.client.clone(), &pod.metadata.namespace?);
            Some((spec.node_name?, Host { pods, name: pod.metadata.name?, is_one_off: false }))
        };
        Ok(found.into_iter().filter_map(host).collect())
    }
}

impl OneOff {
    /// Only names the pod, so that it can be removed however far its creation gets.
    pub fn host(&self, cluster: &Cluster) -> Host {
        let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(8).collect();
        let pods = Api::namespaced(cluster.client.clone(), &self.pod_namespace);
        Host { pods, name: format!("termtrace-once-{suffix}"), is_one_off: true }
    }

    pub async fn start(&self, cluster: &Cluster, host: &Host, node: &str) -> Result<(), Error> {
        log::info!(
            "no agent runs on {node}: starting the one-off pod {}/{}",
            self.pod_namespace,
            host.name
        );
        cluster
            .ask(host.pods.create(&Default::default(), &self.manifest(&host.name, node)))
            .await?;
        let deadline = Instant::now() + self.pod_timeout;
        loop {
            let status = cluster.ask(host.pods.get(&host.name)).await?.status.unwrap_or_default();
            let container = status.container_statuses.into_iter().flatten().next();
            let state = container.and_then(|container| container.state).unwrap_or_default();
            let waiting = state.waiting.and_then(|waiting| waiting.reason);
            match (status.phase.as_deref(), waiting) {
                (Some("Running"), None) => return Ok(()),
                (Some("Failed" | "Succeeded"), _) => {
                    let words = status
                        .message
                        .or(state.terminated.and_then(|ended| ended.message.or(ended.reason)));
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
                    return Err(Error::NodeFault(format!("a one-off pod is still {state}")));
                }
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// It has no volume and the host's network, so that a broken CNI or CSI cannot hold it up.
    fn manifest(&self, name: &str, node: &str) -> Pod {
        let manifest = json!({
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
        serde_json::from_value(manifest).expect("it is a valid pod")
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
            ))) => Err(match status.as_u16() {
                401 | 403 => Error::Failed(format!(
                    "nothing, as you may not exec in the pod {} ({status})",
                    self.name
                )),
                _ => Error::NodeFault(format!("an exec gives {status}")),
            }),
            Ok(Err(error)) => Err(Error::Api(error.into())),
            Err(_) => Err(Error::NodeFault("an exec gets no answer".into())),
        }
    }

    /// Removes a one-off pod, and waits for that. One whose node is at fault is taken out by force.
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
