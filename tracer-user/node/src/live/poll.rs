//! How often the ring and the API's queue are read.

use termtrace_core::model::observation::{CallId, Event, Method};
use termtrace_core::model::time::{MILLISECOND, Nanos, SECOND};

/// A wake-up for each event would be most of the tracer's cost. Events carry their own times, so
/// reading them late changes no duration.
pub const USUAL: Nanos = 500 * MILLISECOND;
/// A container's bundle is read once more when it has started, and it may be gone soon after.
const WHILE_STARTING: Nanos = 30 * MILLISECOND;
const LONGEST_START: Nanos = SECOND;
/// With more under way, the loop is in a hurry anyway.
const MOST_STARTS: usize = 256;

#[derive(Default)]
pub struct Poll {
    /// The Start calls that have no reply yet, and when each was sent.
    starts: Vec<(CallId, Nanos)>,
}

impl Poll {
    pub fn next(&mut self, now: Nanos) -> Nanos {
        self.starts.retain(|(_, sent)| sent + LONGEST_START > now);
        now + if self.starts.is_empty() { USUAL } else { WHILE_STARTING }
    }

    pub fn on_event(&mut self, at: Nanos, event: &Event) {
        match event {
            Event::Call(call)
                if call.method == Method::Start && self.starts.len() < MOST_STARTS =>
            {
                self.starts.push((call.id, at));
            }
            Event::Reply(reply) => self.starts.retain(|(id, _)| *id != reply.id),
            _ => {}
        }
    }
}
