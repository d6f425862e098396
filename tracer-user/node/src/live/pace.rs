//! How often the loop reads the ring, and whether it has been kept from doing so.

use termtrace_core::model::observation::{Event, Observation, PodCgroup};
use termtrace_core::model::time::{MILLISECOND, Nanos, SECOND, human};

/// The ring is polled, since a wake-up for each event would be most of the tracer's cost. Events
/// carry their own times, so reading them late changes no duration.
const IDLE_POLL: Nanos = 250 * MILLISECOND;
/// Only a new container is in a hurry: its bundle must be read before it is gone again.
const STARTING_POLL: Nanos = 25 * MILLISECOND;
const LONGEST_START: Nanos = SECOND;
const MOST_STARTING: usize = 256;
/// A longer pause between two turns means that the process was stopped or starved.
const HELD_UP_AFTER: Nanos = 3 * SECOND;
/// What has piled up in the API's connection meanwhile is read within this of the pause's end.
const CATCH_UP: Nanos = SECOND;
const LEAST_BETWEEN_WARNINGS: Nanos = 60 * SECOND;

#[derive(Default)]
pub struct Pace {
    /// Containers with a cgroup whose bundle has not been read, and when to stop hurrying for each.
    starting: Vec<(String, Nanos)>,
    last_turn: Option<Nanos>,
    /// When the last long pause ended.
    resumed: Option<Nanos>,
    next_warning: Nanos,
    pub held_up_time: Nanos,
}

impl Pace {
    pub fn next_poll(&mut self, now: Nanos) -> Nanos {
        self.starting.retain(|(_, until)| *until > now);
        now + if self.starting.is_empty() { IDLE_POLL } else { STARTING_POLL }
    }

    pub fn on_event(&mut self, at: Nanos, event: &Event) {
        match event {
            Event::CgroupMade(PodCgroup { container: Some(id), .. })
                if self.starting.len() < MOST_STARTING =>
            {
                self.starting.push((id.clone(), at + LONGEST_START));
            }
            Event::Identified(identity) => self.starting.retain(|(id, _)| *id != identity.id),
            _ => {}
        }
    }

    pub fn on_turn(&mut self, now: Nanos) {
        let pause = now - self.last_turn.replace(now).unwrap_or(now);
        if pause < HELD_UP_AFTER {
            return;
        }
        self.resumed = Some(now);
        self.held_up_time += pause;
        if now >= self.next_warning {
            self.next_warning = now + LEAST_BETWEEN_WARNINGS;
            log::warn!(
                "termtrace was held up for {}, and could not look at the node",
                human(pause)
            );
        }
    }

    /// The API's events are stamped when they are read. After a pause, that is not when they happened.
    pub fn doubt_if_read_late(&self, observation: &mut Observation) {
        if self.resumed.is_some_and(|resumed| resumed.abs_diff(observation.at) < CATCH_UP)
            && let Event::ApiPod { watched, .. } | Event::ApiPodGone { watched, .. } =
                &mut observation.event
        {
            *watched = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_api_says_right_after_a_long_pause_loses_its_date() {
        let is_dated = |pace: &Pace, seconds| {
            let event = Event::ApiPodGone { uid: "uid".into(), watched: true };
            let mut observation = Observation { at: seconds * SECOND, event: event.clone() };
            pace.doubt_if_read_late(&mut observation);
            observation.event == event
        };
        let mut pace = Pace::default();
        pace.on_turn(100 * SECOND);
        pace.on_turn(101 * SECOND);
        assert!(is_dated(&pace, 101));
        pace.on_turn(126 * SECOND);
        assert_eq!([101, 126, 128].map(|at| is_dated(&pace, at)), [true, false, true]);
        assert_eq!(pace.held_up_time, 25 * SECOND);
    }
}
