//! `termtrace watch`: follows a cluster's deletions, and looks at those that become overdue.

mod kinds;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use termtrace_core::holds::watch::{MOST_FOLLOWED, Report, Watch};
use termtrace_core::holds::{self, Conclusion};
use termtrace_core::model::answer::Gap;
use termtrace_core::model::api::ObjectName;
use termtrace_core::model::inquiry::{Batch, Query, Question, Reply, Select};
use termtrace_core::model::objects::{Kinds, resource};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::nanos;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::asking::{Asking, unix_nanos};
use crate::events::Events;
use crate::follow::Change;
use crate::{Cluster, Error, discovery};
use kinds::{FollowedKinds, Message, State};

/// When either queue is full its senders wait, and nothing is dropped.
const MOST_CHANGES: usize = 8;
const MOST_NEWS: usize = 1024;
const TURN: Duration = Duration::from_secs(1);
/// Each look begins with discovery, so those that come due close together share one.
const LEAST_BETWEEN_LOOKS: Duration = Duration::from_secs(3);
const DISCOVERY_EVERY: Duration = Duration::from_secs(60);
/// A new definition is served a moment after it is stored. A discovery that fails waits as long.
const DISCOVERY_SOON: Duration = Duration::from_secs(3);
/// A gap is told once. When this many are remembered, all are forgotten.
const MOST_GAPS: usize = 1024;

pub struct Options {
    pub stuck_after: Duration,
    /// Further kinds, in any spelling that kubectl takes.
    pub kinds: Vec<String>,
    pub sends_dry_runs: bool,
}

#[expect(clippy::large_enum_variant, reason = "the queue of them is short")]
pub enum News {
    /// Each kind has been listed once, or has failed to be.
    Ready {
        kinds: Vec<String>,
    },
    Report(Report),
    /// Those that have not been told before.
    Gaps(Vec<Gap>),
    /// It comes every second.
    Status(Status),
}

#[derive(Clone, Copy, Default)]
pub struct Status {
    pub is_connected: bool,
    pub unwatched_kinds: usize,
    pub dropped_objects: u64,
    pub dropped_events: u64,
}

/// It runs until the receiver is dropped.
pub fn start(cluster: &Cluster, options: Options, events: Option<Events>) -> mpsc::Receiver<News> {
    let (news, receiver) = mpsc::channel(MOST_NEWS);
    let (sender, changes) = mpsc::channel(MOST_CHANGES);
    let watcher = Watcher {
        cluster: cluster.clone(),
        watch: Watch::new(nanos(options.stuck_after)),
        kinds: FollowedKinds::new(options.kinds.clone(), sender),
        options,
        events,
        news,
        work: JoinSet::new(),
        next_discovery: Some(Instant::now()),
        next_look: Some(Instant::now()),
        is_ready: false,
        is_cut_off: false,
        gaps: BTreeSet::new(),
    };
    cluster.spawn(watcher.run(changes));
    receiver
}

/// The result of work that the loop does not wait for.
enum Done {
    Discovery(Result<Kinds, Error>),
    Look(Vec<ObjectName>, Box<Result<Conclusion, holds::Error>>),
}

struct Watcher {
    cluster: Cluster,
    options: Options,
    watch: Watch,
    kinds: FollowedKinds,
    events: Option<Events>,
    news: mpsc::Sender<News>,
    work: JoinSet<Done>,
    /// Each of these two is `None` while one is under way.
    next_discovery: Option<Instant>,
    next_look: Option<Instant>,
    is_ready: bool,
    /// No kind at all can be watched.
    is_cut_off: bool,
    gaps: BTreeSet<Gap>,
}

impl Watcher {
    async fn run(mut self, mut changes: mpsc::Receiver<Message>) {
        let mut turn = tokio::time::interval(TURN);
        turn.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !self.news.is_closed() {
            tokio::select! {
                Some((resource, change)) = changes.recv() => self.on_change(&resource, change).await,
                Some(done) = self.work.join_next() => match done {
                    Ok(Done::Discovery(kinds)) => self.on_discovery(kinds).await,
                    Ok(Done::Look(asked, found)) => self.on_look(&asked, *found).await,
                    // Ending closes the news, and so the process, which is then restarted.
                    Err(_panic) => return,
                },
                _ = turn.tick() => self.turn().await,
            }
        }
    }

    async fn tell(&mut self, news: News) {
        // An error means that the main loop has ended, which ends `run`.
        let _ = self.news.send(news).await;
    }

    async fn turn(&mut self) {
        let now = Instant::now();
        if self.next_discovery.take_if(|due| *due <= now).is_some() {
            let cluster = self.cluster.clone();
            self.work.spawn(async move { Done::Discovery(discovery::kinds(&cluster).await) });
        }
        let is_connected = self.kinds.count(State::Watched) > 0;
        if !self.is_ready && is_connected && self.kinds.count(State::Starting) == 0 {
            self.is_ready = true;
            let followed = self.kinds.by_resource.values();
            let watched = followed.filter(|followed| followed.state == State::Watched);
            let kinds = watched.map(|followed| followed.kind.qualified_plural()).collect();
            self.tell(News::Ready { kinds }).await;
        }
        if self.is_ready && is_connected && self.next_look.is_some_and(|due| due <= now) {
            self.look();
        }
        let status = Status {
            is_connected,
            unwatched_kinds: self.kinds.count(State::Broken),
            dropped_objects: self.watch.dropped(),
            dropped_events: self.events.as_ref().map_or(0, Events::dropped),
        };
        self.tell(News::Status(status)).await;
    }

    async fn on_discovery(&mut self, found: Result<Kinds, Error>) {
        let kinds = match found {
            Ok(kinds) => kinds,
            Err(error) => {
                self.next_discovery = Some(Instant::now() + DISCOVERY_SOON);
                return self.cut_off_if_alone(&error);
            }
        };
        self.next_discovery = Some(Instant::now() + DISCOVERY_EVERY);
        if self.kinds.by_resource.is_empty() {
            for word in self.kinds.lacking(&kinds) {
                log::info!(
                    "the cluster has no kind {}; it is watched once it does",
                    printable(word)
                );
            }
        }
        for resource in self.kinds.update(&self.cluster, &kinds) {
            let reports = self.watch.on_list(&resource, Vec::new(), unix_nanos());
            self.report(reports).await;
        }
    }

    /// While any kind is watched, the failure of another is a gap and no outage.
    fn cut_off_if_alone(&mut self, error: &Error) {
        if self.kinds.count(State::Watched) == 0 && !std::mem::replace(&mut self.is_cut_off, true) {
            let reason = printable(&error.to_string());
            log::warn!("{reason}; until that passes, what is held is taken to stay so");
        }
    }

    async fn on_change(&mut self, resource: &str, change: Change<crate::objects::OnlyMetadata>) {
        let Some(followed) = self.kinds.by_resource.get_mut(resource) else { return };
        let now = unix_nanos();
        if resource == resource::DEFINITION
            && matches!(change, Change::Changed { .. } | Change::Gone { .. })
            && let Some(due) = &mut self.next_discovery
        {
            *due = (*due).min(Instant::now() + DISCOVERY_SOON);
        }
        match change {
            Change::Page { items, is_first, is_last } => {
                if is_first {
                    followed.listed.clear();
                }
                let deleted = items.iter().filter(|item| item.metadata.deletion().is_some());
                followed
                    .listed
                    .extend(deleted.map(|item| item.metadata.object(&followed.kind, None)));
                // One more than fits, so that the excess is counted.
                followed.listed.truncate(MOST_FOLLOWED + 1);
                if is_last {
                    let reports =
                        self.watch.on_list(resource, std::mem::take(&mut followed.listed), now);
                    self.report(reports).await;
                }
            }
            Change::Changed { object, .. } if object.metadata.deletion().is_some() => {
                self.watch.on_change(object.metadata.object(&followed.kind, None), now);
            }
            Change::Changed { .. } => {}
            Change::Gone { object, .. } => {
                let report = self.watch.on_gone(&object.metadata.uid, now);
                self.report(report.into_iter().collect()).await;
            }
            Change::Open => {
                followed.state = State::Watched;
                if std::mem::take(&mut self.is_cut_off) {
                    log::info!("watching the API again");
                    self.watch.on_api_return(now);
                    self.gaps.clear();
                }
            }
            Change::Broken(error) => {
                let was_broken =
                    std::mem::replace(&mut followed.state, State::Broken) == State::Broken;
                let gap = Gap { reason: error.failure().words, ..Gap::of_kind(&followed.kind) };
                // A definition that is deleted ends its watch before discovery shows that.
                if !was_broken && error.code() != Some(404) {
                    self.gaps(vec![gap]).await;
                }
                if error.code() != Some(403) {
                    self.cut_off_if_alone(&error);
                }
            }
        }
    }

    fn look(&mut self) {
        let objects = self.watch.take_due(unix_nanos());
        if objects.is_empty() {
            return;
        }
        self.next_look = None;
        let resources = self.kinds.by_resource.keys().cloned().collect();
        let question = Question::Objects { objects: objects.clone(), resources };
        let mut asking = Asking::new(question, self.options.stuck_after, false)
            .sending_dry_runs(self.options.sends_dry_runs);
        // The watches know what is being deleted, which saves a list of each kind.
        for (resource, followed) in &self.kinds.by_resource {
            if followed.state == State::Watched {
                let query = Query::List {
                    resource: resource.clone(),
                    namespace: None,
                    select: Select::Deleted,
                };
                asking.hear(&query, Reply::Objects(Batch::whole(self.watch.deleted(resource))));
            }
        }
        let cluster = self.cluster.clone();
        self.work.spawn(async move {
            asking.run(&cluster).await;
            Done::Look(objects, Box::new(asking.inquiry.conclude()))
        });
    }

    async fn on_look(&mut self, asked: &[ObjectName], found: Result<Conclusion, holds::Error>) {
        self.next_look = Some(Instant::now() + LEAST_BETWEEN_LOOKS);
        let mut found = match found {
            Ok(found) => found,
            Err(error) => return self.gaps(vec![Gap::new("kinds", &error.to_string())]).await,
        };
        let gaps = std::mem::take(&mut found.gaps);
        let reports = self.watch.on_look(asked, found, unix_nanos());
        self.report(reports).await;
        self.gaps(gaps).await;
    }

    async fn report(&mut self, reports: Vec<Report>) {
        for report in reports {
            self.post(&report);
            self.tell(News::Report(report)).await;
        }
    }

    fn post(&mut self, report: &Report) {
        let (Some(events), subject) = (&mut self.events, report.subject()) else { return };
        // A namespace that is being deleted takes no Event, and gets one of its own.
        if self.watch.is_being_deleted(&subject.namespace)
            && matches!(report, Report::Held(_) | Report::Still(_))
        {
            return;
        }
        let kind = self.kinds.by_resource.get(&subject.resource).map(|followed| &followed.kind);
        events.add_held(
            report,
            &kind.map(|kind| kind.api_version()).unwrap_or_default(),
            unix_nanos(),
        );
    }

    async fn gaps(&mut self, mut gaps: Vec<Gap>) {
        if self.gaps.len() >= MOST_GAPS {
            self.gaps.clear();
        }
        gaps.retain(|gap| self.gaps.insert(gap.clone()));
        if !gaps.is_empty() {
            self.tell(News::Gaps(gaps)).await;
        }
    }
}
