//! What the logs have told so far, by container, sandbox and pod, within fixed bounds.

use std::collections::{HashMap, VecDeque};

use super::{Found, LogEntry, Said};
use crate::model::time::Nanos;

/// A stop that is retried for days keeps both its start and its present.
const FIRST_ENTRIES: usize = 6;
const LATEST_ENTRIES: usize = 14;
const MOST_IDS: usize = 4096;
const MOST_BYTES: usize = 4 << 20;
const MOST_CREATIONS: usize = 4096;

#[derive(Default)]
pub struct Book {
    entries: HashMap<String, Vec<LogEntry>>,
    bytes: usize,
    /// Each container's sandbox and name.
    creations: HashMap<String, (String, String)>,
    creation_order: VecDeque<String>,
    /// The latest entry that was dropped for lack of room although its stop had not ended.
    latest_loss: Option<Nanos>,
}

impl Book {
    pub fn add(&mut self, found: Found) {
        match found {
            Found::Entry(entry) => self.add_entry(entry),
            Found::Creation { container, sandbox, name } => {
                if self.creations.insert(container.clone(), (sandbox, name)).is_none() {
                    self.creation_order.push_back(container);
                }
                if self.creation_order.len() > MOST_CREATIONS
                    && let Some(oldest) = self.creation_order.pop_front()
                {
                    self.creations.remove(&oldest);
                }
            }
        }
    }

    /// The entries about any of these ids, oldest first.
    pub fn about(&self, ids: &[&str]) -> Vec<LogEntry> {
        let mut found = Vec::new();
        for (index, id) in ids.iter().enumerate() {
            if !ids[..index].contains(id) {
                found.extend(self.entries.get(*id).into_iter().flatten().cloned());
            }
        }
        found.sort_by_key(|entry| entry.at);
        found
    }

    pub fn creation_of(&self, container: &str) -> Option<(String, String)> {
        self.creations.get(container).cloned()
    }

    pub fn latest_loss(&self) -> Option<Nanos> {
        self.latest_loss
    }

    fn add_entry(&mut self, entry: LogEntry) {
        self.bytes += size(&entry);
        let entries = self.entries.entry(entry.about.clone()).or_default();
        entries.push(entry);
        if entries.len() > FIRST_ENTRIES + LATEST_ENTRIES {
            let spare = (FIRST_ENTRIES..entries.len()).find(|index| is_spare(&entries[*index..]));
            self.bytes -= size(&entries.remove(spare.unwrap_or(FIRST_ENTRIES)));
        }
        if self.entries.len() > MOST_IDS || self.bytes > MOST_BYTES {
            self.make_room();
        }
    }

    /// Forgets a quarter of the ids: first those that have stopped, then those longest silent.
    fn make_room(&mut self) {
        let mut ids = Vec::new();
        for last in self.entries.values().filter_map(|entries| entries.last()) {
            ids.push((last.says != Said::Stopped, last.at, last.about.clone()));
        }
        ids.sort_unstable();
        ids.truncate(ids.len().div_ceil(4));
        for (is_unfinished, at, id) in ids {
            self.bytes -= self.entries.remove(&id).iter().flatten().map(size).sum::<usize>();
            if is_unfinished {
                self.latest_loss = self.latest_loss.max(Some(at));
            }
        }
    }
}

/// Whether the first of these can go. The last failure of each duty stays, as a daemon that backs
/// off may not repeat it for many of its caller's retries.
fn is_spare(entries: &[LogEntry]) -> bool {
    match &entries[0].says {
        Said::Failed { duty, .. } => {
            entries[1..].iter().any(|later| later.failure_of(*duty).is_some())
        }
        _ => true,
    }
}

fn size(entry: &LogEntry) -> usize {
    let text = match &entry.says {
        Said::Failed { text, .. } => text.len(),
        _ => 0,
    };
    size_of::<LogEntry>() + entry.from.len() + entry.about.len() + text
}
