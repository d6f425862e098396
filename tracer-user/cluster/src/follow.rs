//! Lists objects and then watches them. After a break the watch resumes, and only if it has expired
//! are they listed again.
//!
//! kube's `watcher` is not used, as it does not tell when a watch has resumed. Without that, an
//! outage has no end, and what happened during it would be dated by when it was heard.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use kube::api::{ListParams, VersionMatch, WatchEvent, WatchParams};
use tokio::sync::mpsc::Sender;

use crate::backoff::Backoff;
use crate::objects::Listed;
use crate::pages::Collection;
use crate::{Cluster, Error};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// The API server ends a watch after this, and it is then resumed at once.
const WATCH_SECONDS: u32 = 290;
/// It sends a bookmark every minute, so a watch that is silent for this long may be dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(100);
/// What a resumed watch tells this soon may have happened during the break.
const CATCHING_UP: Duration = Duration::from_secs(1);
const EXPIRED: u16 = 410;

pub enum Change<T> {
    /// A part of a list, which replaces all that was known.
    Page {
        items: Vec<T>,
        is_first: bool,
        is_last: bool,
    },
    /// `is_live` says that it has happened just now.
    Changed {
        object: T,
        is_live: bool,
    },
    Gone {
        object: T,
        is_live: bool,
    },
    /// The watch is open, for the first time or after a break.
    Open,
    /// A list or a watch could not be started. It is tried again.
    Broken(Error),
}

/// How the first list is made.
#[derive(Clone, Copy)]
pub enum Listing {
    /// From the API server's cache, which reads nothing from etcd and has an index of pods by node.
    /// It cannot be paged.
    Cached,
    /// In pages of this size, for a list that would not fit in memory.
    Paged(u32),
}

/// The pauses between tries at a list or a watch.
pub fn backoff() -> Backoff {
    Backoff::new(FIRST_PAUSE, LONGEST_PAUSE)
}

pub struct Follower<T, M> {
    pub cluster: Cluster,
    pub collection: Collection,
    pub fields: Option<String>,
    pub listing: Listing,
    pub sender: Sender<M>,
    /// Makes the receiver's message, which may say which kind it is about.
    pub message: Box<dyn Fn(Change<T>) -> M + Send + Sync>,
}

/// How a watch that was open has ended.
enum Ending {
    OnTime,
    Early,
    Expired,
}

impl<T: Listed, M: Send> Follower<T, M> {
    /// Runs until the receiver has gone.
    pub async fn run(self) {
        tokio::select! { () = self.keep_following() => {} () = self.sender.closed() => {} }
    }

    async fn send(&self, change: Change<T>) {
        // An error means that the receiver has gone, which ends `run`.
        let _ = self.sender.send((self.message)(change)).await;
    }

    async fn keep_following(&self) {
        let (mut backoff, mut version, mut must_list) = (backoff(), None, true);
        let mut is_behind = false;
        loop {
            let is_resumed = !must_list;
            if must_list {
                // A version that fails is not asked for again, as etcd may have been restored.
                match self.list(version.take()).await {
                    Ok(listed) => (version, must_list, is_behind) = (Some(listed), false, false),
                    Err(error) => {
                        self.send(Change::Broken(error)).await;
                        backoff.pause().await;
                        continue;
                    }
                }
            }
            let began = Instant::now();
            let ending = self.watch(version.get_or_insert_default(), is_behind).await;
            is_behind = !matches!(ending, Ok(Ending::OnTime));
            match ending {
                Ok(Ending::Expired) => must_list = true,
                Err(error) if error.code() == Some(EXPIRED) => must_list = true,
                Err(error) => self.send(Change::Broken(error)).await,
                Ok(Ending::OnTime | Ending::Early) => {}
            }
            if began.elapsed() > LONGEST_PAUSE {
                backoff.reset();
            }
            // After an outage the pause has grown long, and the receiver, which has heard `Open`,
            // would miss all that happens in it. A new list's version that expires does wait.
            let can_list_now = must_list && is_resumed;
            if is_behind && !can_list_now {
                backoff.pause().await;
            }
        }
    }

    /// Gives the list's resource version. A cache that is older than `known` is not used.
    async fn list(&self, known: Option<String>) -> Result<String, Error> {
        let all = ListParams { field_selector: self.fields.clone(), ..ListParams::default() };
        let mut params = match self.listing {
            Listing::Paged(size) => all.limit(size),
            Listing::Cached => {
                all.at(known.as_deref().unwrap_or("0")).matching(VersionMatch::NotOlderThan)
            }
        };
        loop {
            let page = self.cluster.page::<T>(&self.collection, &params).await?;
            let (version, is_first) = (page.resource_version(), params.continue_token.is_none());
            params.continue_token = page.next();
            let is_last = params.continue_token.is_none();
            self.send(Change::Page { items: page.into_items(), is_first, is_last }).await;
            if is_last {
                return Ok(version);
            }
        }
    }

    /// Keeps `version` at that of the last event.
    async fn watch(&self, version: &mut String, is_behind: bool) -> Result<Ending, Error> {
        let mut params = WatchParams::default().timeout(WATCH_SECONDS);
        params.field_selector.clone_from(&self.fields);
        let Collection(objects) = &self.collection;
        let request = if T::IS_METADATA {
            objects.watch_metadata(&params, version)
        } else {
            objects.watch(&params, version)
        };
        let opening =
            self.cluster.client.request_events::<T>(request.map_err(kube::Error::BuildRequest)?);
        let mut events = std::pin::pin!(self.cluster.ask(opening).await?);
        let opened = Instant::now();
        self.send(Change::Open).await;
        while let Ok(Some(Ok(event))) = tokio::time::timeout(LONGEST_SILENCE, events.next()).await {
            let is_live = !is_behind || opened.elapsed() > CATCHING_UP;
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    version.clone_from(&object.metadata().resource_version);
                    self.send(Change::Changed { object, is_live }).await;
                }
                WatchEvent::Deleted(object) => {
                    version.clone_from(&object.metadata().resource_version);
                    self.send(Change::Gone { object, is_live }).await;
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) if status.code == EXPIRED => return Ok(Ending::Expired),
                // It is from a newer state than etcd has, which waiting would not cure.
                WatchEvent::Error(status) if status.reason == "Timeout" => {
                    return Ok(Ending::Expired);
                }
                WatchEvent::Error(status) => return Err(Error::Refused(status)),
            }
        }
        let is_on_time = opened.elapsed().as_secs() + 1 >= WATCH_SECONDS.into();
        Ok(if is_on_time { Ending::OnTime } else { Ending::Early })
    }
}
