//! Notices when the loop was kept from running, as by SIGSTOP or for want of a CPU.

use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::time::{Nanos, SECOND, human};

/// A longer pause between two turns means that the process was stopped or starved.
const HELD_UP_AFTER: Nanos = 3 * SECOND;
/// What has piled up in the API's connection meanwhile is read within this of the pause's end.
const CATCH_UP: Nanos = SECOND;
const LEAST_BETWEEN_WARNINGS: Nanos = 60 * SECOND;

#[derive(Default)]
pub struct Pauses {
    last_turn: Option<Nanos>,
    /// When the last long pause ended.
    resumed: Option<Nanos>,
    /// When the loop will have caught up with the API, if it is waiting for that.
    caught_up: Option<Nanos>,
    next_warning: Nanos,
    pub held_up_time: Nanos,
}

impl Pauses {
    pub fn on_turn(&mut self, now: Nanos) {
        let pause = now - self.last_turn.replace(now).unwrap_or(now);
        let was_catching_up = self.caught_up.take_if(|at| *at <= now).is_some();
        if pause < HELD_UP_AFTER {
            return;
        }
        // A loop that is held up at every turn must still judge at some.
        if !was_catching_up {
            self.caught_up = Some(now + CATCH_UP);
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

    /// The ring is read at once after a pause, and the API a moment later. A pod that was judged
    /// before this time could end with no sign of its deletion.
    pub fn api_is_read_by(&self) -> Nanos {
        self.caught_up.unwrap_or(0)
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
    fn the_api_is_waited_for_after_a_pause_but_not_after_each() {
        let mut pauses = Pauses::default();
        let waits = [100, 101, 110, 111, 120, 130, 140].map(|seconds| {
            pauses.on_turn(seconds * SECOND);
            pauses.api_is_read_by() / SECOND
        });
        assert_eq!(waits, [0, 0, 111, 0, 121, 0, 141]);
    }

    #[test]
    fn only_what_the_api_says_right_after_a_long_pause_loses_its_date() {
        let is_dated = |pauses: &Pauses, seconds| {
            let event = Event::ApiPodGone { uid: "uid".into(), watched: true };
            let mut observation = Observation { at: seconds * SECOND, event: event.clone() };
            pauses.doubt_if_read_late(&mut observation);
            observation.event == event
        };
        let mut pauses = Pauses::default();
        pauses.on_turn(100 * SECOND);
        pauses.on_turn(101 * SECOND);
        assert!(is_dated(&pauses, 101));
        pauses.on_turn(126 * SECOND);
        assert_eq!([101, 126, 128].map(|at| is_dated(&pauses, at)), [true, false, true]);
        assert_eq!(pauses.held_up_time, 25 * SECOND);
    }
}
