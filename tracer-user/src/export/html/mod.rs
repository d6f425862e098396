//! The HTML report: one page that needs no network, made from the objects of the JSON output.

mod document;
mod entry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::io;

use serde_json::{Value, json};

use entry::{Entry, Status};

/// Bounds both the file and the memory of a long trace.
pub const MOST_TEARDOWNS: usize = 5000;

/// Sorts what is dropped first to the front: the least telling status, then the oldest.
type Place = (Status, u64);

#[derive(Default)]
pub struct Page {
    entries: BTreeMap<Place, Entry>,
    /// The entries that a later object can still supersede, by trace id.
    open: HashMap<String, Place>,
    added: u64,
    dropped: BTreeMap<Status, u64>,
    lost_events: u64,
    ttrpc_hook: Option<String>,
}

impl Page {
    /// Takes one object of the JSON output. Types that it does not know are ignored.
    pub fn add(&mut self, object: &Value) {
        match object["type"].as_str() {
            Some("ready") => self.ttrpc_hook = Some(entry::text(&object["ttrpc_hook"])),
            Some("lost") => {
                let events = object["events"].as_u64().unwrap_or(0);
                self.lost_events = self.lost_events.saturating_add(events);
            }
            Some("stuck" | "teardown" | "running" | "terminating") => self.add_entry(object),
            _ => {}
        }
    }

    fn add_entry(&mut self, object: &Value) {
        // What only the API shows has no trace, and each such finding stands alone.
        let trace_id = object["trace_id"].as_str();
        let earlier = trace_id.and_then(|id| self.entries.remove(&self.open.remove(id)?));
        let entry = Entry::new(object, earlier);
        self.added += 1;
        let place = (entry.status, self.added);
        if let Some(id) = trace_id.filter(|_| object["type"] == "stuck") {
            self.open.insert(id.to_owned(), place);
        }
        self.entries.insert(place, entry);

        if self.entries.len() > MOST_TEARDOWNS
            && let Some((place, _)) = self.entries.pop_first()
        {
            *self.dropped.entry(place.0).or_default() += 1;
            self.open.retain(|_, open| *open != place);
        }
    }

    pub fn write(&self, out: &mut impl io::Write, title: &str) -> io::Result<()> {
        let run = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "ttrpcHook": self.ttrpc_hook,
            "lostEvents": self.lost_events,
            "most": MOST_TEARDOWNS,
            "dropped": self.dropped,
        });
        document::write(out, title, &run, self.entries.values().rev())
    }
}
