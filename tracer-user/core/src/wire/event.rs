//! Reads a finding back from the message of an Event that an agent of any release has posted.

use crate::model::cause::{Cause, StepName};

/// The key of the annotation that has the Event's culprit, as JSON.
pub const CULPRIT_ANNOTATION: &str = "termtrace-culprit";

/// The kubelet's own limit on a message is close to this.
pub const LONGEST_MESSAGE: usize = 1024;

/// Each of these begins a part that follows the summary.
const LABELS: [&str; 5] = [" Culprit: ", " More: <", " Chain: ", " Fix: ", " For the fix, run "];

/// The parts of `Stuck at STEP (container NAME): CAUSE (CERTAINTY). SUMMARY Fix: ...`.
#[derive(Debug, PartialEq)]
pub struct StuckEvent<'a> {
    pub step: StepName,
    /// Its name, or `sandbox`.
    pub container: Option<&'a str>,
    pub cause: Cause,
    pub summary: &'a str,
    /// All that follows the summary.
    pub rest: &'a str,
}

impl<'a> StuckEvent<'a> {
    /// A cause that only a newer agent knows is read as `unknown`.
    pub fn parse(message: &'a str) -> Option<Self> {
        let (place, said) = message.strip_prefix("Stuck at ")?.split_once(": ")?;
        let (step, container) = match place.split_once(" (") {
            Some((step, owner)) => {
                (step, Some(owner.strip_suffix(')')?.trim_start_matches("container ")))
            }
            None => (place, None),
        };
        let step = *StepName::ALL.iter().find(|known| known.name() == step)?;
        let (verdict, text) = said.split_once(". ")?;
        let cause = verdict.split(' ').next()?;
        let cause = Cause::ALL.iter().find(|known| known.name() == cause);
        let end = LABELS.iter().filter_map(|label| text.find(label)).min().unwrap_or(text.len());
        let (summary, rest) = text.split_at(end);
        let cause = cause.copied().unwrap_or(Cause::Unknown);
        Some(Self { step, container, cause, summary, rest: rest.trim_start() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_message_is_read_too() {
        let event = StuckEvent::parse(
            "Stuck at delete (container app): rootfs-busy. sleep holds it. Fix: kill 7",
        );
        let expected = StuckEvent {
            step: StepName::Delete,
            container: Some("app"),
            cause: Cause::RootfsBusy,
            summary: "sleep holds it.",
            rest: "Fix: kill 7",
        };
        assert_eq!(event, Some(expected));
    }

    #[test]
    fn no_message_makes_it_panic_or_lose_text() {
        let pieces =
            ["Stuck at ", "exit", " (", "sandbox", ")", ": ", ". ", "é", " Fix: ", "unknown"];
        let (mut random, mut read) = (fastrand::Rng::with_seed(12), 0);
        for _ in 0..20_000 {
            let mut message =
                String::from(if random.bool() { "Stuck at exit: " } else { "Stuck at " });
            message.extend((0..random.usize(..8)).filter_map(|_| random.choice(pieces)));
            if let Some(event) = StuckEvent::parse(&message) {
                assert!(
                    message.ends_with(event.rest) && message.contains(event.summary),
                    "{message}"
                );
                read += 1;
            }
        }
        assert!(read > 1000, "{read}");
    }
}
