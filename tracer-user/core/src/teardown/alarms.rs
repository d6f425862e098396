//! The steps of one pod that have been found stuck, and when to remind of them.

use std::collections::BTreeMap;

use super::decide::Conclusion;
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::time::{Nanos, SECOND};
use crate::steps::{StepId, StepSpan};

const FIRST_REMINDER: Nanos = 15 * SECOND;
/// Each reminder is a marker in the trace, and a search of any five minutes must find one.
const LONGEST_REMINDER: Nanos = 240 * SECOND;
const LONGEST_BETWEEN_CULPRITS: Nanos = 900 * SECOND;

struct Alarm {
    diagnosis: Diagnosis,
    /// Since when this cause has held the step up, and when the step was last seen held up.
    since: Nanos,
    until: Nanos,
    /// The earlier cause that held it up the longest, and for how long.
    costliest_before: Option<(Diagnosis, Nanos)>,
    /// When the rules last gave this diagnosis.
    confirmed: Nanos,
    /// False after a restart of the tracer, until the new one has reported it too.
    is_reported: bool,
    told: Told,
}

/// The proven culprit that the reader of an alarm knows of.
#[derive(Default)]
struct Told {
    culprit: Option<Culprit>,
    attempts: u32,
    /// A lock may pass from one holder to the next for ever, so each change waits twice as long.
    quiet_until: Nanos,
    pause: Nanos,
}

impl Told {
    /// True if another process now holds the step up, which the caller must then report.
    fn take_change(&mut self, culprit: &Culprit, attempts: u32, now: Nanos) -> bool {
        let Some(told) = &self.culprit else { return false };
        // Each retry has new processes, and one of the same name is the same fault.
        let is_another = told.pid != culprit.pid
            && culprit.pid.is_some()
            && (attempts == self.attempts || told.name != culprit.name);
        if is_another && now < self.quiet_until {
            return false;
        }
        (self.culprit, self.attempts) = (Some(culprit.clone()), attempts);
        if is_another {
            self.pause = (2 * self.pause).clamp(FIRST_REMINDER, LONGEST_BETWEEN_CULPRITS);
            self.quiet_until = now + self.pause;
        }
        is_another
    }
}

impl Alarm {
    fn proven_culprit(&self) -> Option<Culprit> {
        self.diagnosis.culprit.clone().filter(|_| self.diagnosis.basis == Basis::Proof)
    }

    fn costliest(&self) -> (&Diagnosis, Nanos) {
        let earlier = self.costliest_before.as_ref().map(|(diagnosis, cost)| (diagnosis, *cost));
        let own = (&self.diagnosis, self.until.saturating_sub(self.since));
        earlier.filter(|earlier| weight(earlier) > weight(&own)).unwrap_or(own)
    }
}

/// A cause that is named counts before any time that is not explained, and a proven one before a guess.
fn weight((diagnosis, cost): &(&Diagnosis, Nanos)) -> (bool, bool, Nanos) {
    (diagnosis.cause != Cause::Unknown, diagnosis.basis == Basis::Proof, *cost)
}

/// An alarm stays when its step ends, since it makes the teardown `recovered`.
#[derive(Default)]
pub struct Alarms {
    by_step: BTreeMap<StepId, Alarm>,
    next_reminder: Nanos,
    reminder_interval: Nanos,
}

impl Alarms {
    pub fn is_empty(&self) -> bool {
        self.by_step.is_empty()
    }

    pub fn has(&self, step: &StepSpan) -> bool {
        self.by_step.contains_key(&step.id)
    }

    pub fn diagnosis(&self, step: &StepSpan) -> Option<&Diagnosis> {
        Some(&self.by_step.get(&step.id)?.diagnosis)
    }

    /// A step's alarm, and the time since the rules last agreed with it.
    pub fn standing(&self, step: &StepSpan, now: Nanos) -> Option<(Conclusion, Nanos)> {
        let alarm = self.by_step.get(&step.id)?;
        Some(((&alarm.diagnosis).into(), now.saturating_sub(alarm.confirmed)))
    }

    /// The diagnosis that cost the teardown the most time.
    pub fn costliest(&self) -> Option<&Diagnosis> {
        Some(self.by_step.values().rev().map(Alarm::costliest).max_by_key(weight)?.0)
    }

    /// Gives the step an alarm with a new cause or a new proof, which has yet to be reported.
    pub fn raise(&mut self, step: &StepSpan, diagnosis: Diagnosis, now: Nanos) {
        let (since, costliest_before) = match self.by_step.remove(&step.id) {
            None => (step.deadline, None),
            Some(earlier) if earlier.diagnosis.cause == diagnosis.cause => {
                (earlier.since, earlier.costliest_before)
            }
            Some(earlier) => {
                let (costliest, cost) = earlier.costliest();
                (earlier.until, Some((costliest.clone(), cost)))
            }
        };
        let alarm = Alarm {
            diagnosis,
            since,
            until: now,
            costliest_before,
            confirmed: now,
            is_reported: false,
            told: Told::default(),
        };
        self.by_step.insert(step.id.clone(), alarm);
    }

    pub fn confirm(&mut self, step: &StepSpan, diagnosis: Diagnosis, now: Nanos) {
        if let Some(alarm) = self.by_step.get_mut(&step.id) {
            alarm.diagnosis = diagnosis;
            (alarm.confirmed, alarm.until) = (now, now);
        }
    }

    /// The step was held up until then, and nothing explains that better than its alarm.
    pub fn keep(&mut self, step: &StepSpan, until: Nanos) {
        if let Some(alarm) = self.by_step.get_mut(&step.id) {
            alarm.until = until;
        }
    }

    /// Looks at another pod have shown until now that the alarm holds.
    pub fn vouch_for(&mut self, step: &StepId, now: Nanos) {
        if let Some(alarm) = self.by_step.get_mut(step) {
            (alarm.confirmed, alarm.until) = (now, now);
        }
    }

    /// True if the step's alarm or a new culprit has yet to be reported, which the caller must then do.
    pub fn take_news(&mut self, step: &StepSpan, attempts: u32, now: Nanos) -> bool {
        let Some(alarm) = self.by_step.get_mut(&step.id) else { return false };
        let culprit = alarm.proven_culprit();
        if alarm.is_reported {
            return culprit.is_some_and(|culprit| alarm.told.take_change(&culprit, attempts, now));
        }
        alarm.is_reported = true;
        alarm.told = Told { culprit, attempts, ..Told::default() };
        self.remind_after(now, FIRST_REMINDER);
        true
    }

    pub fn report_all_again(&mut self) {
        for alarm in self.by_step.values_mut() {
            alarm.is_reported = false;
        }
    }

    pub fn next_reminder(&self) -> Nanos {
        self.next_reminder
    }

    /// True if a reminder is due, which the caller must then give. Each waits twice as long as the last.
    pub fn take_reminder(&mut self, now: Nanos) -> bool {
        if now < self.next_reminder {
            return false;
        }
        self.remind_after(now, (2 * self.reminder_interval).min(LONGEST_REMINDER));
        true
    }

    fn remind_after(&mut self, now: Nanos, interval: Nanos) {
        self.next_reminder = now + interval;
        self.reminder_interval = interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_culprit_is_told_ever_more_seldom_and_a_retrys_own_process_never() {
        let first = Culprit::process("plugin", 1);
        let mut told = Told { culprit: Some(first), attempts: 1, ..Told::default() };
        for (name, pid, attempts, second, expected) in [
            ("plugin", 1, 1, 1, false),
            ("plugin", 2, 2, 2, false),
            ("agent", 3, 3, 3, true),
            ("agent", 4, 3, 17, false),
            ("agent", 4, 3, 18, true),
            ("agent", 5, 3, 47, false),
            ("agent", 5, 3, 48, true),
        ] {
            let is_news = told.take_change(&Culprit::process(name, pid), attempts, second * SECOND);
            assert_eq!(is_news, expected, "at {second}");
        }
    }
}
