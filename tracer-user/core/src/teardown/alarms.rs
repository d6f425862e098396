//! The steps of one pod that have been found stuck, and when to remind of them.

use std::collections::BTreeMap;

use super::decide::Conclusion;
use crate::model::cause::Cause;
use crate::model::diagnosis::Diagnosis;
use crate::model::time::{Nanos, SECOND};
use crate::steps::{StepId, StepSpan};

const FIRST_REMINDER: Nanos = 15 * SECOND;
const LONGEST_REMINDER: Nanos = 900 * SECOND;

struct Alarm {
    diagnosis: Diagnosis,
    raised: Nanos,
    /// When the rules last gave this diagnosis.
    confirmed: Nanos,
    /// False after a restart of the tracer, until the new one has reported it too.
    is_reported: bool,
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

    /// The earliest diagnosis that names a cause, or else the earliest.
    pub fn first_diagnosis(&self) -> Option<&Diagnosis> {
        let rank = |alarm: &&Alarm| (alarm.diagnosis.cause == Cause::Unknown, alarm.raised);
        Some(&self.by_step.values().min_by_key(rank)?.diagnosis)
    }

    /// Gives the step an alarm with a new cause, which has yet to be reported.
    pub fn raise(&mut self, step: &StepSpan, diagnosis: Diagnosis, now: Nanos) {
        let raised = self.by_step.get(&step.id).map_or(now, |earlier| earlier.raised);
        let alarm = Alarm { diagnosis, raised, confirmed: now, is_reported: false };
        self.by_step.insert(step.id.clone(), alarm);
    }

    pub fn confirm(&mut self, step: &StepSpan, diagnosis: Diagnosis, now: Nanos) {
        if let Some(alarm) = self.by_step.get_mut(&step.id) {
            alarm.diagnosis = diagnosis;
            alarm.confirmed = now;
        }
    }

    /// True if the step's alarm has yet to be reported, which the caller must then do.
    pub fn take_news(&mut self, step: &StepSpan, now: Nanos) -> bool {
        let Some(alarm) = self.by_step.get_mut(&step.id) else { return false };
        if alarm.is_reported {
            return false;
        }
        alarm.is_reported = true;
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
