//! The HTML report: one page that needs no network, made from the lines of the JSON output.

mod document;
mod entry;
mod step;
#[cfg(test)]
mod tests;
mod workloads;

use std::collections::{BTreeMap, HashMap};
use std::io;

use serde_json::json;
use termtrace_core::model::text::printable;
use termtrace_core::wire::Line;

use entry::{Entry, Status};
use workloads::Workloads;

/// Bounds both the file and the memory of a long trace.
pub const MOST_TEARDOWNS: usize = 5000;

/// Sorts what is dropped first to the front: the least telling status, then the oldest.
type Place = (Status, u64);

#[derive(Default)]
pub struct Page {
    entries: BTreeMap<Place, Entry>,
    /// The entries that a later line can still supersede, by trace id.
    open: HashMap<String, Place>,
    added: u64,
    dropped: BTreeMap<Status, u64>,
    lost_events: u64,
    ttrpc_hook: Option<String>,
    /// An answer has no more of these than it has made requests.
    gaps: Vec<String>,
    workloads: Workloads,
}

impl Page {
    pub fn add(&mut self, line: &Line) {
        match line {
            Line::Ready(ready) => self.ttrpc_hook = Some(printable(&ready.ttrpc_hook)),
            Line::Lost { events, .. } => {
                self.lost_events = self.lost_events.saturating_add(*events)
            }
            Line::Stuck(stuck) => {
                // What only the API shows has no trace, and each such finding stands alone.
                let trace_id = stuck.trace_id.as_deref();
                let earlier = trace_id.and_then(|id| self.take_open(id));
                self.insert(Entry::of_stuck(stuck, earlier), trace_id);
            }
            Line::Teardown(teardown) => {
                let earlier = self.take_open(&teardown.trace_id);
                self.insert(Entry::of_teardown(teardown, earlier), None);
            }
            Line::Running(status) => self.insert(Entry::of_status(status, Status::Running), None),
            Line::Terminating(status) => {
                self.insert(Entry::of_status(status, Status::Terminating), None)
            }
            Line::Finished(status) => self.insert(Entry::of_status(status, Status::Finished), None),
            Line::Gap(gap) => {
                self.gaps.push(printable(&format!("{}: {}", gap.title(), gap.reason)))
            }
            Line::Profile(profile) => self.workloads.add(profile),
            Line::Check(_)
            | Line::Explanation(_)
            | Line::Forecast(_)
            | Line::Drain(_)
            | Line::Newer(_) => {}
        }
    }

    fn take_open(&mut self, trace_id: &str) -> Option<Entry> {
        self.entries.remove(&self.open.remove(trace_id)?)
    }

    /// With a trace id, a later line of that trace takes the entry's place.
    fn insert(&mut self, entry: Entry, trace_id: Option<&str>) {
        self.added += 1;
        let place = (entry.status, self.added);
        if let Some(id) = trace_id {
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
        let (workloads, left_out) = self.workloads.lines()?;
        let run = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "ttrpcHook": self.ttrpc_hook,
            "lostEvents": self.lost_events,
            "gaps": self.gaps,
            "most": MOST_TEARDOWNS,
            "dropped": self.dropped,
            "leftOut": left_out,
            "mostWorkloads": termtrace_core::profile::MOST_WORKLOADS,
            "mostProfileBytes": workloads::MOST_BYTES,
        });
        document::write(out, title, &run, self.entries.values().rev(), &workloads)
    }
}
