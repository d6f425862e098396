//! Whether a late step is an alarm. All the reasons for doubt meet in the one function `decide`.

use crate::facts::Coverage;
use crate::model::cause::Cause;
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::time::{Nanos, SECOND};

/// containerd's longest back-off between two retries. The kubelet's is shorter.
const LONGEST_RETRY_PAUSE: Nanos = 300 * SECOND;
/// The least that an undated step must last, if nothing but elimination explains it.
pub const LEAST_UNDATED_AGE: Nanos = 2 * SECOND;

/// What the rules have made of a step, without the words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conclusion {
    pub cause: Cause,
    pub basis: Basis,
    /// It names whom the step's owner waits for, which shows only while an attempt runs.
    pub has_chain: bool,
}

impl Conclusion {
    fn strength(self) -> (Basis, bool) {
        (self.basis, self.has_chain)
    }
}

impl From<&Diagnosis> for Conclusion {
    fn from(diagnosis: &Diagnosis) -> Self {
        Self {
            cause: diagnosis.cause,
            basis: diagnosis.basis,
            has_chain: diagnosis.chain.len() > 1,
        }
    }
}

/// How far a conclusion is supported by looks at the node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    /// The node has not answered since the step became late.
    EventsOnly,
    OneLook,
    /// The look before it led to the same cause.
    TwoLooks,
}

/// A step that is past its deadline by `--stuck-after`.
#[derive(Clone, Copy, Debug)]
pub struct LateStep {
    pub coverage: Coverage,
    pub conclusion: Conclusion,
    pub support: Support,
    /// The time since it began or, if it is undated, since it was first seen.
    pub age: Nanos,
    /// How long an undated step must last to be stuck.
    pub undated_after: Nanos,
    /// Its deadline is a guess, or the kubelet has good reason to be slow.
    pub is_excused: bool,
    /// It waits for the object to leave the API, and the API has not spoken since the deadline.
    pub awaits_the_api: bool,
    /// The search for holders has been cut short, and goes on in the next look.
    pub awaits_the_search: bool,
    /// Only a look can end it, and the events show that the kubelet has gone on.
    pub may_have_ended: bool,
    /// It waits for a stop signal, which leaves no trace in the process once it has been taken.
    pub awaits_a_stop_signal: bool,
    /// Its alarm is for a limit or a full disk, and the last error is still the one that this caused.
    pub echoes_a_shortage: bool,
    /// The alarm that it has already, and the time since a diagnosis last agreed with that.
    pub alarm: Option<(Conclusion, Nanos)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// Too little is known yet, so look again later.
    Wait,
    /// The step is not late at all: it is the event of its signal that is missing.
    AssumeSignalSent,
    /// Report the step as stuck, for the first time, with a new cause, or now with proof.
    Raise,
    /// Its alarm still holds, and takes the new evidence.
    Confirm,
    /// Its alarm explains more than the new diagnosis does, and stays as it is.
    KeepAlarm,
}

pub fn decide(step: LateStep) -> Decision {
    let is_unknown = step.conclusion.cause == Cause::Unknown;
    let is_by_elimination = step.conclusion.basis == Basis::Elimination;

    if step.alarm.is_none() {
        // A watch that hangs looks like one with nothing to tell.
        if step.awaits_the_api {
            return Decision::Wait;
        }
        // What has not been found yet may be the culprit.
        if step.awaits_the_search && step.conclusion.basis != Basis::Proof {
            return Decision::Wait;
        }
        // An event that was missed looks like a step that never happened.
        let may_have_ended = step.may_have_ended || !step.coverage.is_whole();
        if may_have_ended && step.support == Support::EventsOnly {
            return Decision::Wait;
        }
        let has_lost_events = matches!(step.coverage, Coverage::Skipped | Coverage::Lost);
        if has_lost_events && step.awaits_a_stop_signal && is_unknown {
            return Decision::AssumeSignalSent;
        }
        // It may have begun a moment ago. So it must persist, and the longer the less is explained.
        if step.coverage == Coverage::Undated {
            let is_too_young = step.age < step.undated_after.max(LEAST_UNDATED_AGE);
            if step.support != Support::TwoLooks || (is_by_elimination && is_too_young) {
                return Decision::Wait;
            }
        }
    }
    if is_unknown && step.is_excused {
        return Decision::Wait;
    }

    let Some((alarm, unconfirmed_for)) = step.alarm else { return Decision::Raise };
    // Between two retries, and once a fault is lifted, there is less to see than during an attempt.
    let (new, may_await_a_retry) = (step.conclusion, unconfirmed_for < LONGEST_RETRY_PAUSE);
    if alarm.cause != new.cause {
        let is_weaker = new.basis < alarm.basis || step.echoes_a_shortage;
        let explains_less = is_unknown || (is_weaker && may_await_a_retry);
        return if explains_less { Decision::KeepAlarm } else { Decision::Raise };
    }
    if new.strength() < alarm.strength() && may_await_a_retry {
        return Decision::KeepAlarm;
    }
    let is_now_proven = new.basis == Basis::Proof && alarm.basis != Basis::Proof;
    // Whether a starved process is caught waiting for a CPU is chance, and no news.
    if is_now_proven && new.cause != Cause::NodeStarved {
        Decision::Raise
    } else {
        Decision::Confirm
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::*;
    use super::Support::*;
    use super::*;
    use crate::facts::Coverage::*;

    const fn conclusion(cause: Cause, basis: Basis) -> Conclusion {
        Conclusion { cause, basis, has_chain: false }
    }

    const MAYBE_BUSY: Conclusion = conclusion(Cause::RootfsBusy, Basis::Symptom);
    const CHAINED: Conclusion = Conclusion { has_chain: true, ..BUSY };
    const BUSY: Conclusion = conclusion(Cause::RootfsBusy, Basis::Proof);
    const FROZEN: Conclusion = conclusion(Cause::FrozenCgroup, Basis::Proof);
    const IDLE: Conclusion = conclusion(Cause::DaemonStalled, Basis::Elimination);
    const NO_DEL: Conclusion = conclusion(Cause::CniDelError, Basis::Elimination);
    const UNKNOWN: Conclusion = conclusion(Cause::Unknown, Basis::Elimination);

    fn step(coverage: Coverage, conclusion: Conclusion, support: Support) -> LateStep {
        LateStep {
            coverage,
            conclusion,
            support,
            age: SECOND,
            undated_after: SECOND,
            is_excused: false,
            awaits_the_api: false,
            awaits_the_search: false,
            may_have_ended: false,
            awaits_a_stop_signal: false,
            echoes_a_shortage: false,
            alarm: None,
        }
    }

    #[test]
    fn the_less_the_events_cover_the_more_the_node_must_show() {
        // For each: with events only, with one look, and with two.
        for (coverage, conclusion, expected) in [
            (Whole, BUSY, [Raise, Raise, Raise]),
            (Whole, UNKNOWN, [Raise, Raise, Raise]),
            (Skipped, BUSY, [Wait, Raise, Raise]),
            (Lost, UNKNOWN, [Wait, Raise, Raise]),
            (JoinedLate, IDLE, [Wait, Raise, Raise]),
            (Undated, BUSY, [Wait, Wait, Raise]),
            (Undated, IDLE, [Wait, Wait, Wait]),
        ] {
            let decided = [EventsOnly, OneLook, TwoLooks]
                .map(|support| decide(step(coverage, conclusion, support)));
            assert_eq!(decided, expected, "{coverage:?} {conclusion:?}");
        }
    }

    #[test]
    fn each_reason_for_doubt_holds_back_what_it_should_and_no_more() {
        let seen = |coverage, conclusion| step(coverage, conclusion, TwoLooks);
        let excused = |conclusion| LateStep { is_excused: true, ..seen(Whole, conclusion) };
        let signal = |coverage, conclusion| LateStep {
            awaits_a_stop_signal: true,
            ..seen(coverage, conclusion)
        };
        let aged = |age, undated_after| LateStep {
            age: age * SECOND,
            undated_after: undated_after * SECOND,
            ..seen(Undated, IDLE)
        };
        for (late, expected) in [
            (excused(UNKNOWN), Wait),
            (excused(BUSY), Raise),
            (LateStep { awaits_the_api: true, ..seen(Whole, BUSY) }, Wait),
            (LateStep { awaits_the_search: true, ..seen(Whole, MAYBE_BUSY) }, Wait),
            (LateStep { awaits_the_search: true, ..seen(Whole, BUSY) }, Raise),
            (signal(Skipped, UNKNOWN), AssumeSignalSent),
            (signal(Lost, UNKNOWN), AssumeSignalSent),
            (signal(Lost, BUSY), Raise),
            (signal(Whole, UNKNOWN), Raise),
            (signal(JoinedLate, UNKNOWN), Raise),
            (LateStep { support: EventsOnly, ..signal(Lost, UNKNOWN) }, Wait),
            (LateStep { may_have_ended: true, ..step(Whole, UNKNOWN, EventsOnly) }, Wait),
            (LateStep { may_have_ended: true, ..seen(Whole, BUSY) }, Raise),
            (aged(2, 1), Raise),
            (aged(9, 10), Wait),
            (aged(10, 10), Raise),
        ] {
            assert_eq!(decide(late), expected, "{late:?}");
        }
    }

    #[test]
    fn the_error_that_a_lifted_limit_leaves_behind_is_no_new_cause() {
        let alarm = Some((conclusion(Cause::LimitReached, Basis::Proof), SECOND));
        let refused = conclusion(Cause::RuntimeKillError, Basis::Proof);
        let late = LateStep { alarm, ..step(Whole, refused, OneLook) };
        assert_eq!(decide(late), Raise);
        assert_eq!(decide(LateStep { echoes_a_shortage: true, ..late }), KeepAlarm);
    }

    #[test]
    fn an_alarm_gives_way_only_to_what_explains_more() {
        for (alarm, unconfirmed_seconds, conclusion, expected) in [
            (BUSY, 1, BUSY, Confirm),
            (BUSY, 1, FROZEN, Raise),
            (MAYBE_BUSY, 1, BUSY, Raise),
            (BUSY, 299, MAYBE_BUSY, KeepAlarm),
            (FROZEN, 299, MAYBE_BUSY, KeepAlarm),
            (CHAINED, 299, BUSY, KeepAlarm),
            (CHAINED, 300, BUSY, Confirm),
            (BUSY, 1, CHAINED, Confirm),
            (BUSY, 299, IDLE, KeepAlarm),
            (BUSY, 300, IDLE, Raise),
            (BUSY, 9999, UNKNOWN, KeepAlarm),
            (IDLE, 1, NO_DEL, Raise),
            (IDLE, 1, UNKNOWN, KeepAlarm),
            (UNKNOWN, 1, IDLE, Raise),
            (UNKNOWN, 1, UNKNOWN, Confirm),
        ] {
            // What keeps a first alarm back does not apply to a step that has one.
            let late = LateStep {
                alarm: Some((alarm, unconfirmed_seconds * SECOND)),
                awaits_the_api: true,
                ..step(Undated, conclusion, OneLook)
            };
            assert_eq!(decide(late), expected, "{late:?}");
        }
    }
}
