//! Runs one inquiry of the `holds` engine against the API server.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use termtrace_core::holds::Inquiry;
use termtrace_core::model::inquiry::{Failure, Query, Question, Reply};
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::time::{Nanos, nanos};
use termtrace_core::wire::recording::RunSettings;

use crate::{Cluster, replies};

const AT_ONCE: usize = 16;
/// After a reply this slow the engine is asked again, as it may no longer want those like it.
const SLOW: Duration = Duration::from_secs(1);
/// No further dry run is sent this long after the first.
const LONGEST_DRY_RUNS: Duration = Duration::from_secs(30);
/// Progress is first told after this, and then after pauses that double up to the longest.
const FIRST_PROGRESS: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

pub(crate) fn unix_nanos() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)
}

/// An inquiry, with all that it has been told.
pub struct Asking {
    pub inquiry: Inquiry,
    /// Kept only for a recording.
    observations: Option<Vec<Observation>>,
    sends_dry_runs: bool,
    began: Instant,
}

impl Asking {
    pub fn new(question: Question, stuck_after: Duration, is_recorded: bool) -> Self {
        let mut asking = Self {
            inquiry: Inquiry::new(question, nanos(stuck_after)),
            observations: is_recorded.then(Vec::new),
            sends_dry_runs: true,
            began: Instant::now(),
        };
        asking.observe(Event::Clock { unix_nanos: unix_nanos() });
        asking
    }

    pub fn sending_dry_runs(self, sends_dry_runs: bool) -> Self {
        Self { sends_dry_runs, ..self }
    }

    /// The header and the observations of its recording.
    pub fn recording(&self) -> (RunSettings, &[Observation]) {
        let settings = RunSettings {
            stuck_after_ns: self.inquiry.stuck_after(),
            question: Some(self.inquiry.question().clone()),
            ..RunSettings::default()
        };
        (settings, self.observations.as_deref().unwrap_or_default())
    }

    pub fn hear(&mut self, query: &Query, reply: Reply) {
        for part in reply.split() {
            self.observe(Event::Replied { query: Box::new(query.clone()), reply: Box::new(part) });
        }
    }

    fn observe(&mut self, event: Event) {
        let observation = Observation { at: nanos(self.began.elapsed()), event };
        if let Some(kept) = &mut self.observations {
            kept.push(observation.clone());
        }
        self.inquiry.observe(observation);
    }

    /// Fetches replies until the engine lacks none.
    pub async fn run(&mut self, cluster: &Cluster) {
        let (mut queue, mut sent) = (VecDeque::new(), BTreeSet::new());
        let (mut under_way, mut answered) = (FuturesUnordered::new(), 0);
        let (mut kinds, mut first_dry_run, mut is_outdated) = (None, None, true);
        let is_awaited = !matches!(self.inquiry.question(), Question::Objects { .. });
        let mut progress = Progress::new();
        loop {
            if is_outdated || (queue.is_empty() && under_way.is_empty()) {
                queue = self
                    .inquiry
                    .wanted()
                    .into_iter()
                    .filter(|query| !sent.contains(query))
                    .collect();
                kinds = kinds.or_else(|| self.inquiry.kinds().cloned().map(Arc::new));
            }
            while under_way.len() < AT_ONCE
                && let Some(query) = queue.pop_front()
            {
                sent.insert(query.clone());
                let (kinds, refusal) = (kinds.clone(), self.refusal(&query, &mut first_dry_run));
                under_way.push(async move {
                    let began = Instant::now();
                    let reply = match refusal {
                        Some(failure) => Reply::Failed(failure),
                        None => replies::fetch(cluster, kinds.as_deref(), &query).await,
                    };
                    (query, reply, began.elapsed())
                });
            }
            is_outdated = false;
            tokio::select! {
                next = under_way.next() => {
                    let Some((query, reply, took)) = next else { return };
                    self.hear(&query, reply);
                    answered += 1;
                    is_outdated = took > SLOW && matches!(query, Query::DryRun { .. });
                }
                () = progress.is_due(), if is_awaited => {
                    let what = if first_dry_run.is_some() { "requests and dry runs" } else { "requests" };
                    let all = sent.len() + queue.len();
                    log::info!("asking the API server: {answered} of {all} {what} are answered");
                }
            }
        }
    }

    /// Why a query is not sent, if it is not.
    fn refusal(&self, query: &Query, first_dry_run: &mut Option<Instant>) -> Option<Failure> {
        if !matches!(query, Query::DryRun { .. }) {
            return None;
        }
        if !self.sends_dry_runs {
            // As for a missing right, another try would change nothing.
            return Some(Failure { code: Some(403), ..Failure::saying("dry runs are turned off") });
        }
        let is_late = first_dry_run.get_or_insert_with(Instant::now).elapsed() > LONGEST_DRY_RUNS;
        is_late.then(|| Failure::saying("none was sent, as those before it have taken too long"))
    }
}

/// Tells when to say that long work goes on.
pub(crate) struct Progress {
    next: tokio::time::Instant,
    pause: Duration,
}

impl Progress {
    pub fn new() -> Self {
        Self { next: tokio::time::Instant::now() + FIRST_PROGRESS, pause: FIRST_PROGRESS }
    }

    pub async fn is_due(&mut self) {
        tokio::time::sleep_until(self.next).await;
        self.next += self.pause;
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
    }
}
