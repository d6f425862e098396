//! Sorts the stream of observations by pod, so that each pod's own replays alone.

use std::collections::{BTreeMap, VecDeque};
use std::mem::discriminant;
use std::sync::Arc;

use crate::model::cause::Outcome;
use crate::model::identity::PodName;
use crate::model::observation::{Event, Observation};
use crate::model::report::Report;
use crate::teardown::Trail;

/// A teardown of one container has about a hundred. Past this, those at `MIDDLE` make room.
const MOST_ENTRIES: usize = 1024;
const MIDDLE: usize = 768;
/// Evidence is large, and is gathered for as long as a step is stuck. What raised an alarm stays too.
const RECENT_EVIDENCE: usize = 3;
const MOST_PINNED: usize = 16;
/// Observations about containers whose bundle is still being read. The oldest makes room.
const MOST_UNPLACED: usize = 1024;

#[derive(Clone)]
struct Entry {
    observation: Arc<Observation>,
    container: Option<String>,
    pinned: bool,
}

impl Entry {
    fn is_evidence(&self) -> bool {
        matches!(self.observation.event, Event::Evidence(_))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    #[default]
    Clean,
    Troubled,
    Open,
}

/// One pod's observations.
#[derive(Clone, Default)]
pub struct Story {
    pub sandbox: String,
    pub pod: PodName,
    /// `None` once nothing of it is worth keeping.
    pub standing: Option<Standing>,
    pub observations: Vec<Arc<Observation>>,
}

#[derive(Default)]
struct Journal {
    entries: Vec<Entry>,
    pod: PodName,
    is_under_way: bool,
    /// It has a story out that says `Open`.
    was_told: bool,
    changed: bool,
}

#[derive(Default)]
pub struct Journals {
    /// By sandbox, for as long as the core follows the pod.
    pods: BTreeMap<String, Journal>,
    unplaced: VecDeque<Entry>,
    /// The latest of each kind that concerns every pod.
    shared: Vec<Arc<Observation>>,
    finished: Vec<Story>,
    dropped: u64,
}

impl Journals {
    /// `trail` and `reports` are what the core made of this observation.
    pub fn add(
        &mut self,
        observation: &Observation,
        trail: impl Iterator<Item = Trail>,
        reports: &[Report],
    ) {
        let mut copy = None;
        let mut entry = |container| Entry {
            observation: Arc::clone(copy.get_or_insert_with(|| Arc::new(observation.clone()))),
            container,
            pinned: false,
        };
        match observation.event {
            Event::Clock { .. } | Event::ApiAccess { .. } | Event::KubeletStarted { .. } => {
                let entry = entry(None);
                self.shared.retain(|earlier| {
                    discriminant(&earlier.event) != discriminant(&observation.event)
                });
                self.shared.push(Arc::clone(&entry.observation));
                self.tell_all(entry);
            }
            Event::Lost { .. } => self.tell_all(entry(None)),
            Event::Pressure(_) => {
                let (entry, journals) = (entry(None), self.pods.values_mut());
                // A pod that has just been found may turn out to be under way.
                let concerned =
                    journals.filter(|journal| journal.is_under_way || journal.awaits_evidence());
                self.dropped += concerned.map(|journal| journal.push(entry.clone())).sum::<u64>();
            }
            _ => {}
        }
        let mut forgotten = Vec::new();
        for mark in trail {
            match mark {
                Trail::Unassigned { stopping: false, .. }
                | Trail::Container { stopping: false, .. }
                    if observation.event.is_poll() => {}
                Trail::Unassigned { id, .. } => self.hold(entry(Some(id))),
                Trail::Container { pod, id, .. } => self.push(&pod, entry(Some(id))),
                Trail::Pod(pod) => self.push(&pod, entry(None)),
                Trail::Judged { pod, name, is_under_way } => {
                    self.push(&pod, entry(None));
                    let journal = self.journal(&pod);
                    (journal.pod, journal.is_under_way) = (name, is_under_way);
                }
                Trail::ContainerForgotten { .. } | Trail::PodForgotten(_) => forgotten.push(mark),
            }
        }
        reports.iter().for_each(|report| self.note(report));
        forgotten.into_iter().for_each(|mark| self.forget(mark));
    }

    /// The teardowns that have ended since the last call, and those under way that have changed.
    pub fn take_changes(&mut self) -> Vec<Story> {
        let mut stories = std::mem::take(&mut self.finished);
        for (sandbox, journal) in self.pods.iter_mut().filter(|(_, journal)| journal.changed) {
            journal.changed = false;
            if journal.is_under_way {
                stories.push(journal.story(sandbox, Some(Standing::Open)));
            } else if journal.was_told {
                // What looked like a teardown was a restart, so its open recording must go.
                stories.push(journal.story(sandbox, None));
            }
            journal.was_told = journal.is_under_way;
        }
        stories
    }

    /// The observations that were left out for want of room.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn story(&self, sandbox: &str) -> Option<Story> {
        Some(self.pods.get(sandbox)?.story(sandbox, Some(Standing::Open)))
    }

    fn journal(&mut self, sandbox: &str) -> &mut Journal {
        let shared = self.shared.iter().map(|observation| Entry {
            observation: Arc::clone(observation),
            container: None,
            pinned: false,
        });
        self.pods
            .entry(sandbox.into())
            .or_insert_with(|| Journal { entries: shared.collect(), ..Journal::default() })
    }

    fn tell_all(&mut self, entry: Entry) {
        self.dropped +=
            self.pods.values_mut().map(|journal| journal.push(entry.clone())).sum::<u64>();
    }

    fn hold(&mut self, entry: Entry) {
        if self
            .unplaced
            .back()
            .is_some_and(|last| Arc::ptr_eq(&last.observation, &entry.observation))
        {
            return;
        }
        if self.unplaced.len() == MOST_UNPLACED {
            self.unplaced.pop_front();
        }
        self.unplaced.push_back(entry);
    }

    fn push(&mut self, sandbox: &str, entry: Entry) {
        let mut entries = VecDeque::new();
        if matches!(entry.observation.event, Event::Identified(_) | Event::Found(_)) {
            (entries, self.unplaced) =
                self.unplaced.drain(..).partition(|held| held.container == entry.container);
        }
        let journal = self.journal(sandbox);
        self.dropped +=
            entries.into_iter().chain([entry]).map(|entry| journal.push(entry)).sum::<u64>();
    }

    fn note(&mut self, report: &Report) {
        match report {
            Report::Stuck { teardown, .. } => {
                let entries = &mut self.journal(&teardown.sandbox).entries;
                if entries.iter().filter(|entry| entry.pinned).count() < MOST_PINNED {
                    entries
                        .iter_mut()
                        .rev()
                        .filter(|entry| entry.is_evidence())
                        .take(2)
                        .for_each(|entry| entry.pinned = true);
                }
            }
            Report::Finished(teardown) if teardown.outcome != Outcome::Unfinished => {
                let standing = if matches!(teardown.outcome, Outcome::Clean | Outcome::Unknown) {
                    Standing::Clean
                } else {
                    Standing::Troubled
                };
                let journal = self.journal(&teardown.sandbox);
                (journal.was_told, journal.is_under_way) = (false, false);
                let story = journal.story(&teardown.sandbox, Some(standing));
                self.finished.push(story);
            }
            _ => {}
        }
    }

    fn forget(&mut self, mark: Trail) {
        match mark {
            Trail::PodForgotten(sandbox) => {
                let told = self.pods.remove(&sandbox).filter(|journal| journal.was_told);
                self.finished.extend(told.map(|journal| journal.story(&sandbox, None)));
            }
            // A restart. Without this, a pod in a crash loop would fill its journal.
            Trail::ContainerForgotten { pod, id } => {
                let Some(journal) = self.pods.get_mut(&pod) else { return };
                let is_stale = |entry: &Entry| match &entry.container {
                    Some(container) => *container == id,
                    None => {
                        !journal.is_under_way
                            && matches!(
                                entry.observation.event,
                                Event::Tick | Event::Evidence(_) | Event::Sample(_)
                            )
                    }
                };
                journal.entries.retain(|entry| !is_stale(entry));
            }
            _ => {}
        }
    }
}

/// Interleaves recordings of one boot. Each keeps its own order, which is not quite that of time:
/// an answer is stamped with the start of its reading.
pub fn merge(recordings: impl IntoIterator<Item = Vec<Observation>>) -> Vec<Observation> {
    let mut all = Vec::new();
    for recording in recordings {
        let mut latest = 0;
        for observation in recording {
            latest = observation.at.max(latest);
            all.push((latest, observation));
        }
    }
    all.sort_by_key(|(latest, _)| *latest);
    all.into_iter().map(|(_, observation)| observation).collect()
}

impl Journal {
    /// Says how many entries it dropped for want of room.
    fn push(&mut self, entry: Entry) -> u64 {
        let last = self.entries.last().map(|last| &last.observation);
        if last.is_some_and(|last| Arc::ptr_eq(last, &entry.observation)) {
            return 0;
        }
        // A pod that is merely looked at again is not worth writing again.
        self.changed |= !matches!(entry.observation.event, Event::Leftovers(_) | Event::Sample(_))
            && (entry.observation.event != Event::Tick || !self.was_told || self.follows_news());
        if entry.is_evidence() {
            self.make_room_for_evidence();
        }
        let is_full = self.entries.len() == MOST_ENTRIES;
        if is_full {
            let spare = self.entries[MIDDLE..].iter().position(|entry| !entry.pinned);
            self.entries.remove(MIDDLE + spare.unwrap_or(0));
        }
        self.entries.push(entry);
        is_full.into()
    }

    fn make_room_for_evidence(&mut self) {
        let is_loose = |at: &usize| self.entries[*at].is_evidence() && !self.entries[*at].pinned;
        let oldest = (0..self.entries.len()).rev().filter(is_loose).nth(RECENT_EVIDENCE - 1);
        if let Some(oldest) = oldest {
            self.entries.remove(oldest);
        }
    }

    fn awaits_evidence(&self) -> bool {
        let mut events = self.entries.iter().rev().map(|entry| &entry.observation.event);
        matches!(
            events.find(|event| **event != Event::Tick),
            Some(Event::Found(_) | Event::FoundRemains(_))
        )
    }

    fn follows_news(&self) -> bool {
        self.entries.last().is_some_and(|last| {
            !matches!(last.observation.event, Event::Tick | Event::Leftovers(_) | Event::Sample(_))
        })
    }

    fn story(&self, sandbox: &str, standing: Option<Standing>) -> Story {
        let observations =
            self.entries.iter().map(|entry| Arc::clone(&entry.observation)).collect();
        Story { sandbox: sandbox.into(), pod: self.pod.clone(), standing, observations }
    }
}
