//! Posts the Events, each with tries of its own, so that one which fails holds up no other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kube::Api;
use tokio::sync::{Semaphore, mpsc};

use super::ledger::Ticket;
use crate::backoff::Backoff;
use crate::{Cluster, Error};
use termtrace_core::model::messages::Meaning;
use termtrace_core::model::text::printable;

/// Further Events wait in the queue.
pub const MOST_UNDER_WAY: usize = 64;
const TRIES: u32 = 12;
pub const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// As a multiple of the first.
const LONGEST_PAUSE: u32 = 30;

pub struct Queued {
    pub event: Event,
    pub ticket: Ticket,
}

pub struct Poster {
    pub cluster: Cluster,
    pub first_pause: Duration,
    pub dropped: Arc<AtomicU64>,
    /// Takes those that the API server never got to, so that they are news again.
    pub given_up: mpsc::Sender<Ticket>,
    pub is_failing: AtomicBool,
}

impl Poster {
    pub async fn run(self, mut queue: mpsc::Receiver<Queued>) {
        let (poster, room) = (Arc::new(self), Arc::new(Semaphore::new(MOST_UNDER_WAY)));
        while let Ok(place) = Arc::clone(&room).acquire_owned().await
            && let Some(queued) = queue.recv().await
        {
            let own = Arc::clone(&poster);
            let posting = tokio::spawn(async move {
                own.deliver(queued).await;
                drop(place);
            });
            // While the API server is well, Events go in order and over one connection.
            let _ = tokio::time::timeout(poster.first_pause, posting).await;
        }
    }

    async fn deliver(&self, Queued { event, ticket }: Queued) {
        let Err(error) = self.post(&event).await else {
            self.is_failing.store(false, Ordering::Relaxed);
            return;
        };
        if is_passing(&error) {
            // If there is no room, the pod gets its next Event when this one would have aged.
            let _ = self.given_up.try_send(ticket);
        }
        self.dropped.fetch_add(1, Ordering::Relaxed);
        // A namespace that is being deleted takes no Event, which is nothing to mend.
        let text = error.to_string();
        if error.code() != Some(404)
            && !Meaning::NamespaceTerminating.is_in(&text)
            && !self.is_failing.swap(true, Ordering::Relaxed)
        {
            log::warn!("cannot post an Event: {}", printable(&text));
        }
    }

    async fn post(&self, event: &Event) -> Result<(), Error> {
        let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
        let api = Api::<Event>::namespaced(self.cluster.client.clone(), namespace);
        let mut backoff = Backoff::new(self.first_pause, LONGEST_PAUSE * self.first_pause);
        let mut tries = 1;
        loop {
            match self.cluster.ask(api.create(&Default::default(), event)).await {
                Ok(_) => return Ok(()),
                // An earlier try was stored, and only its answer was lost.
                Err(Error::Refused(status)) if status.reason == "AlreadyExists" => return Ok(()),
                Err(error) if tries == TRIES || !is_passing(&error) => return Err(error),
                Err(_) => {}
            }
            backoff.pause().await;
            tries += 1;
        }
    }
}

/// A 401 is among them, since a token that has expired is read again.
fn is_passing(error: &Error) -> bool {
    error.code().is_none_or(|code| matches!(code, 401 | 408 | 429 | 500..))
}
