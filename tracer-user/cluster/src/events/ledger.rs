//! Which findings have had their Event, so that only news gets another.

use std::collections::{BTreeMap, HashMap, HashSet};

use termtrace_core::model::Pid;
use termtrace_core::model::answer::Culprit;
use termtrace_core::model::cause::{Cause, Certainty};
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::time::{Nanos, SECOND};

/// The API server keeps an Event for an hour, so what stays stuck gets another.
pub const REPEAT_AFTER: Nanos = 1500 * SECOND;
/// A starved node holds up one pod after another, with pauses that do not end the episode.
const LONGEST_PAUSE: Nanos = 60 * SECOND;

#[derive(Default)]
pub struct Ledger {
    /// By sandbox, while its teardown lasts.
    pods: HashMap<String, Posted>,
    /// One for each thing that the node is short of.
    episodes: BTreeMap<Culprit, Episode>,
}

#[derive(Clone, Copy)]
struct Posted {
    cause: Cause,
    certainty: Certainty,
    culprit: Option<Pid>,
    at: Nanos,
}

/// Names one entry of the ledger.
pub struct Ticket {
    sandbox: String,
    shortage: Option<Culprit>,
    at: Nanos,
}

/// A time in which the node itself holds pods up.
#[derive(Default)]
struct Episode {
    posted: Option<Posted>,
    /// The sandboxes that it holds now.
    held: HashSet<String>,
    last_held: Nanos,
}

impl Ledger {
    /// Takes note of what holds a sandbox up now, if anything does.
    pub fn observe(&mut self, sandbox: &str, diagnosis: Option<&Diagnosis>, now: Nanos) {
        self.episodes.retain(|_, episode| {
            if episode.held.remove(sandbox) {
                episode.last_held = now;
            }
            !episode.held.is_empty() || now < episode.last_held + LONGEST_PAUSE
        });
        if let Some(shortage) = diagnosis.and_then(shortage) {
            self.episodes.entry(shortage.clone()).or_default().held.insert(sandbox.into());
        }
    }

    /// The core has made a finding anew. If it proves another process, the last Event is outdated.
    pub fn on_finding(&mut self, sandbox: &str, diagnosis: &Diagnosis) {
        let Some(pid) = proven_pid(diagnosis) else { return };
        if self.pods.get(sandbox).is_some_and(|posted| posted.culprit != Some(pid)) {
            self.pods.remove(sandbox);
        }
    }

    pub fn is_news(&self, sandbox: &str, diagnosis: &Diagnosis, now: Nanos) -> bool {
        let posted = match shortage(diagnosis) {
            Some(shortage) => self.episodes.get(shortage).and_then(|episode| episode.posted),
            None => self.pods.get(sandbox).copied().filter(|told| told.cause == diagnosis.cause),
        };
        let Some(posted) = posted else { return true };
        let is_newly_proven =
            posted.certainty == Certainty::Likely && diagnosis.certainty() == Certainty::Proven;
        is_newly_proven || now >= posted.at + REPEAT_AFTER
    }

    pub fn posted(&mut self, sandbox: &str, diagnosis: &Diagnosis, now: Nanos) -> Ticket {
        let posted = Posted {
            cause: diagnosis.cause,
            certainty: diagnosis.certainty(),
            culprit: proven_pid(diagnosis),
            at: now,
        };
        if let Some(shortage) = shortage(diagnosis) {
            self.episodes.entry(shortage.clone()).or_default().posted = Some(posted);
        } else {
            self.pods.insert(sandbox.into(), posted);
        }
        Ticket { sandbox: sandbox.into(), shortage: shortage(diagnosis).cloned(), at: now }
    }

    /// The Event never arrived, so its finding is news again, unless a later one has replaced it.
    pub fn take_back(&mut self, ticket: &Ticket) {
        if let Some(shortage) = &ticket.shortage {
            if let Some(episode) = self.episodes.get_mut(shortage) {
                episode.posted.take_if(|posted| posted.at == ticket.at);
            }
        } else if self.pods.get(&ticket.sandbox).is_some_and(|posted| posted.at == ticket.at) {
            self.pods.remove(&ticket.sandbox);
        }
    }

    /// The sandbox's teardown has ended.
    pub fn forget(&mut self, sandbox: &str, now: Nanos) {
        self.pods.remove(sandbox);
        self.observe(sandbox, None, now);
    }
}

fn proven_pid(diagnosis: &Diagnosis) -> Option<Pid> {
    diagnosis.culprit.as_ref()?.pid.filter(|_| diagnosis.certainty() == Certainty::Proven)
}

fn shortage(diagnosis: &Diagnosis) -> Option<&Culprit> {
    diagnosis.culprit.as_ref().filter(|culprit| culprit.is_node())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posts(ledger: &mut Ledger, sandbox: &str, diagnosis: &Diagnosis, seconds: u64) -> bool {
        ledger.observe(sandbox, Some(diagnosis), seconds * SECOND);
        let is_news = ledger.is_news(sandbox, diagnosis, seconds * SECOND);
        if is_news {
            ledger.posted(sandbox, diagnosis, seconds * SECOND);
        }
        is_news
    }

    #[test]
    fn a_pod_gets_another_event_for_a_proof_a_new_cause_or_an_old_event() {
        let likely = Diagnosis::new(Cause::CniDelBlocked, String::new(), "");
        let proven = likely.clone().proven(Culprit::process("agent", 812));
        let other = Diagnosis::new(Cause::VolumeBusy, String::new(), "");
        let mut ledger = Ledger::default();
        for (sandbox, diagnosis, at, expected) in [
            ("a", &likely, 0, true),
            ("a", &likely, 1, false),
            ("a", &proven, 2, true),
            ("b", &proven, 2, true),
            ("a", &likely, 3, false),
            ("a", &proven, 4, false),
            ("a", &other, 5, true),
            ("a", &other, 1505, true),
        ] {
            assert_eq!(posts(&mut ledger, sandbox, diagnosis, at), expected, "{sandbox} at {at}");
        }
    }

    #[test]
    fn a_new_culprit_is_news_only_once_the_core_has_announced_it() {
        let held_by = |pid| {
            Diagnosis::new(Cause::CniDelBlocked, String::new(), "")
                .proven(Culprit::process("agent", pid))
        };
        let mut ledger = Ledger::default();
        assert!(posts(&mut ledger, "a", &held_by(812), 0));
        ledger.on_finding("a", &held_by(812));
        assert!(!posts(&mut ledger, "a", &held_by(813), 1));
        ledger.on_finding("a", &held_by(813));
        assert!(posts(&mut ledger, "a", &held_by(813), 2));
    }

    #[test]
    fn an_event_that_is_taken_back_is_news_unless_another_has_followed() {
        for culprit in [Culprit::process("agent", 812), Culprit::node("cpu")] {
            let diagnosis = Diagnosis::new(Cause::Unknown, String::new(), "").proven(culprit);
            let mut ledger = Ledger::default();
            let [first, second] = [1, 2].map(|at| ledger.posted("a", &diagnosis, at));
            ledger.take_back(&first);
            assert!(!ledger.is_news("a", &diagnosis, 3));
            ledger.take_back(&second);
            assert!(ledger.is_news("a", &diagnosis, 3));
        }
    }

    #[test]
    fn a_starved_node_gets_one_event_for_each_episode() {
        let short_of = |what| {
            Diagnosis::new(Cause::NodeStarved, String::new(), "").proven(Culprit::node(what))
        };
        let (cpu, mut ledger) = (short_of("cpu"), Ledger::default());
        let pods: Vec<String> = (0..100).map(|number| number.to_string()).collect();
        assert_eq!(pods.iter().filter(|pod| posts(&mut ledger, pod, &cpu, 100)).count(), 1);
        assert!(posts(&mut ledger, "other", &short_of("memory"), 100));

        ledger.forget("0", 110 * SECOND);
        assert!(!posts(&mut ledger, "1", &cpu, 400), "it outlasts the pod that got the Event");
        pods.iter().for_each(|pod| ledger.forget(pod, 500 * SECOND));
        assert!(!posts(&mut ledger, "late", &cpu, 530), "a pause does not end it");
        ledger.forget("late", 540 * SECOND);
        assert!(posts(&mut ledger, "next", &cpu, 700));
    }
}
