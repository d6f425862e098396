//! Watches this node's pods. What happened during a break is not taken for having happened just now.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use kube::api::ListParams;
use termtrace_core::model::api::{ApiPod, UNSEEN_WITHOUT_API};
use termtrace_core::model::identity::PodName;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::Nanos;
use tokio::sync::mpsc;

use crate::follow::{self, Change, Follower, Listing};
use crate::objects::Listed;
use crate::pages::Collection;
use crate::pod::Pod;
use crate::{Cluster, Error};

/// Observations that wait for the main loop. When it is full the watch waits, and drops nothing.
const MOST_QUEUED: usize = 256;
/// The core asks again for a confirmation that is dropped.
const MOST_CONFIRMATIONS: usize = 256;

/// The node that termtrace runs on, as far as that knows itself.
#[derive(Clone)]
pub struct LocalNode {
    /// Its name, if it was told that.
    pub given_name: Option<String>,
    /// The kubelet's default for it.
    pub host_name: String,
    /// Pods that are known to be on it.
    pub residents: Vec<PodName>,
}

/// Both ends of a running watch.
pub struct Watch {
    pub observations: mpsc::Receiver<Observation>,
    /// Takes pods to read again, whose objects then come as observations.
    pub confirmations: mpsc::Sender<PodName>,
}

impl Watch {
    /// `clock` is the one that the node's own observations are stamped with.
    pub fn start(cluster: Cluster, node: LocalNode, clock: fn() -> Nanos) -> Self {
        let (sender, observations) = mpsc::channel(MOST_QUEUED);
        let (confirmations, asked) = mpsc::channel(MOST_CONFIRMATIONS);
        let outbox = Outbox { sender, clock };
        cluster.spawn(confirm(cluster.clone(), asked, outbox.clone()));
        let reader = outbox.sender.clone();
        let watcher =
            Watcher { cluster: cluster.clone(), outbox, known: HashMap::new(), available: None };
        cluster.spawn(async move {
            tokio::select! { () = watcher.run(node) => {} () = reader.closed() => {} }
        });
        Self { observations, confirmations }
    }
}

#[derive(Clone)]
struct Outbox {
    sender: mpsc::Sender<Observation>,
    clock: fn() -> Nanos,
}

impl Outbox {
    async fn send(&self, event: Event) {
        // An error means that the main loop has ended, and this task with it.
        let _ = self.sender.send(Observation { at: (self.clock)(), event }).await;
    }
}

impl Cluster {
    pub(crate) async fn pod(&self, namespace: &str, name: &str) -> Result<Option<Pod>, Error> {
        self.get(&Collection::core("pods", Some(namespace)), name).await
    }

    /// A node's name need not be its host's, but its own pods know it.
    pub async fn own_node(&self, node: &LocalNode) -> Result<String, Error> {
        const MOST_TRIES: usize = 4;
        if let Some(name) = &node.given_name {
            return Ok(name.clone());
        }
        // A static pod's UID has no dashes, and is not its mirror's.
        for resident in node.residents.iter().filter(|pod| pod.uid.contains('-')).take(MOST_TRIES) {
            let pod = self.pod(&resident.namespace, &resident.name).await?;
            if let Some(pod) = pod.filter(|pod| pod.metadata().uid == resident.uid) {
                return Ok(pod.spec.node_name);
            }
        }
        Ok(node.host_name.clone())
    }

    pub async fn pods_on(&self, node: &str) -> Result<Vec<ApiPod>, Error> {
        // From the API server's cache, since etcd would have to scan all the cluster's pods.
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
        let pods = self.page::<Pod>(&Collection::core("pods", None), &on_node).await?.into_items();
        Ok(pods.iter().filter(|pod| !pod.is_mirror()).map(Pod::trimmed).collect())
    }

    /// Adds what only the node's labels can explain.
    pub(crate) async fn explained(&self, pod: &Pod) -> ApiPod {
        let (mut object, placement) = (pod.trimmed(), pod.placement());
        if object.finished
            && placement.needs_labels()
            && let Ok(labels) = self.node_labels(&pod.spec.node_name).await
        {
            let unmet = placement.unmet(&pod.spec.node_name, &labels);
            object.unmatched = unmet.into_iter().map(|unmet| unmet.words).collect();
        }
        object
    }
}

async fn confirm(cluster: Cluster, mut asked: mpsc::Receiver<PodName>, outbox: Outbox) {
    while let Some(PodName { namespace, name, uid }) = asked.recv().await {
        let Ok(found) = cluster.pod(&namespace, &name).await else { continue };
        let event = match found.filter(|pod| pod.metadata().uid == uid) {
            Some(pod) => {
                Event::ApiPod { object: Box::new(cluster.explained(&pod).await), watched: false }
            }
            None => Event::ApiPodGone { uid, watched: false },
        };
        outbox.send(event).await;
    }
}

struct Watcher {
    cluster: Cluster,
    outbox: Outbox,
    /// A digest of what was last passed on, for each pod on the node.
    known: HashMap<String, u64>,
    available: Option<bool>,
}

impl Watcher {
    async fn run(mut self, node: LocalNode) {
        let mut backoff = follow::backoff();
        let name = loop {
            match self.cluster.own_node(&node).await {
                Ok(name) => break name,
                Err(error) => self.on_break(&error).await,
            }
            backoff.pause().await;
        };
        let (sender, mut changes) = mpsc::channel(1);
        let follower = Follower {
            cluster: self.cluster.clone(),
            collection: Collection::core("pods", None),
            fields: Some(format!("spec.nodeName={name}")),
            listing: Listing::Cached,
            sender,
            message: Box::new(|change| change),
        };
        self.cluster.spawn(follower.run());
        while let Some(change) = changes.recv().await {
            self.on_change(change).await;
        }
    }

    async fn on_change(&mut self, change: Change<Pod>) {
        match change {
            // A list from the cache has only one page.
            Change::Page { items, .. } => {
                let mut unlisted: HashSet<String> = self.known.keys().cloned().collect();
                for pod in &items {
                    unlisted.remove(&pod.metadata().uid);
                    self.changed(pod, false).await;
                }
                for uid in unlisted {
                    self.gone(uid, false).await;
                }
                self.on_contact().await;
            }
            Change::Changed { object, is_live } => self.changed(&object, is_live).await,
            Change::Gone { object, is_live } => {
                self.changed(&object, is_live).await;
                self.gone(object.metadata().uid.clone(), is_live).await;
            }
            Change::Open => self.on_contact().await,
            Change::Broken(error) => self.on_break(&error).await,
        }
    }

    async fn on_contact(&mut self) {
        if self.available == Some(false) {
            log::info!("watching the API again");
        }
        self.set_available(true).await;
    }

    async fn on_break(&mut self, error: &Error) {
        if self.set_available(false).await {
            log::warn!(
                "{}; until that passes, {UNSEEN_WITHOUT_API}",
                printable(&error.to_string())
            );
        }
    }

    /// True if that is a change.
    async fn set_available(&mut self, available: bool) -> bool {
        let changed = self.available.replace(available) != Some(available);
        if changed {
            self.outbox.send(Event::ApiAccess { available }).await;
        }
        changed
    }

    /// Most updates, such as those of readiness, change nothing that is kept.
    async fn changed(&mut self, pod: &Pod, watched: bool) {
        if pod.is_mirror() {
            return;
        }
        let object = if watched { self.cluster.explained(pod).await } else { pod.trimmed() };
        let mut digest = DefaultHasher::new();
        object.hash(&mut digest);
        if self.known.insert(object.pod.uid.clone(), digest.finish()) != Some(digest.finish()) {
            self.outbox.send(Event::ApiPod { object: Box::new(object), watched }).await;
        }
    }

    async fn gone(&mut self, uid: String, watched: bool) {
        if self.known.remove(&uid).is_some() {
            self.outbox.send(Event::ApiPodGone { uid, watched }).await;
        }
    }
}
