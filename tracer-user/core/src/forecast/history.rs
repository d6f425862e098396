//! What the flight recorders have seen of a pod's workload.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::subjects::Subject;
use crate::diagnose::hazards::Hazard;
use crate::model::api::Workload;
use crate::model::cause::{Cause, Expect, Outcome};
use crate::model::diagnosis::Diagnosis;
use crate::model::outlook::Past;
use crate::model::text::counted;
use crate::model::time::{Nanos, SECOND};
use crate::profile::workload_of;

/// The causes of a forced kill that come from the workload, and so come again with its next pod.
const OWN_CAUSES: [Cause; 6] = [
    Cause::StopSignalUnhandled,
    Cause::StopSignalNotForwarded,
    Cause::ShutdownOverrun,
    Cause::ShutdownCrash,
    Cause::PrestopHang,
    Cause::Unknown,
];

pub struct History<'a> {
    /// By namespace and by the pattern of their pods' names, the latest first.
    by_name: BTreeMap<(&'a str, Workload), Vec<&'a Past>>,
    by_owner: BTreeMap<(&'a str, Workload), Vec<&'a Past>>,
}

impl<'a> History<'a> {
    pub fn of(all: &[&'a Past]) -> Self {
        let mut all = all.to_vec();
        all.sort_by_key(|past| Reverse(past.began_unix_nanos));
        let mut history = Self { by_name: BTreeMap::new(), by_owner: BTreeMap::new() };
        for past in all {
            let key = |owner| (past.pod.namespace.as_str(), workload_of(&past.pod, owner));
            history.by_name.entry(key(None)).or_default().push(past);
            if let Some(owner) = &past.workload {
                history.by_owner.entry(key(Some(owner))).or_default().push(past);
            }
        }
        history
    }

    /// Names stand in for the owner where the API has not named both.
    fn of_its_workload(&self, subject: &Subject<'a>) -> Vec<&'a Past> {
        let key = |owner| (subject.pod.namespace.as_str(), workload_of(subject.pod, owner));
        let owner = subject.workload();
        if let Some(found) = owner.and_then(|owner| self.by_owner.get(&key(Some(owner)))) {
            return found.clone();
        }
        let mut found = self.by_name.get(&key(None)).cloned().unwrap_or_default();
        found.retain(|past| owner.is_none() || past.workload.is_none());
        found
    }

    /// Only the latest teardown counts, so that a workload which has been mended is not accused.
    pub fn forced_again(&self, subject: &Subject<'a>) -> Option<Hazard> {
        let is_foreseen = subject.hazards.iter().any(|hazard| hazard.expect == Expect::Forced);
        if is_foreseen || !subject.may_run() {
            return None;
        }
        let all = self.of_its_workload(subject);
        let latest = all.iter().find(|past| has_run_its_course(past))?;
        let cause = still_applies(latest, subject)?;
        let forced = all.iter().filter(|past| past.outcome == Outcome::Forced.name()).count();
        let summary = format!(
            "The flight recorder has seen {forced} of its workload's last {} forced, and the latest was that of {}. {}",
            counted(all.len() as u64, "teardown"),
            latest.pod.name,
            latest.summary
        );
        Some(Hazard::new(Expect::Forced, Diagnosis::new(cause, summary, &latest.remedy)))
    }

    /// The longest of those that ended cleanly. A forced one says nothing of a pod that is sound.
    pub fn usual_duration(&self, subject: &Subject<'a>) -> Option<Nanos> {
        let all = self.of_its_workload(subject).into_iter();
        all.filter(|past| past.outcome == Outcome::Clean.name()).filter_map(|it| it.duration).max()
    }
}

fn has_run_its_course(past: &Past) -> bool {
    [Outcome::Clean.name(), Outcome::Forced.name()].contains(&past.outcome.as_str())
}

/// The cause for which a teardown was forced, unless this pod is seen to differ in just that.
fn still_applies(past: &Past, subject: &Subject) -> Option<Cause> {
    let cause = OWN_CAUSES.into_iter().find(|cause| cause.name() == past.cause)?;
    let prospect = &subject.prospect;
    // A forced deletion has less grace too.
    let had_less_grace = prospect.grace_seconds.is_some()
        && past.grace.is_some_and(|grace| grace + SECOND < prospect.grace());
    let mut containers = prospect.outlook.containers.iter();
    let has_handlers_now =
        containers.any(|it| it.first_process.is_some() && it.stop_signal.is_some());
    let is_mended = match cause {
        Cause::StopSignalUnhandled => past.is_proven && has_handlers_now,
        Cause::PrestopHang => prospect.pre_stops.is_empty(),
        _ => false,
    };
    (past.outcome == Outcome::Forced.name() && !had_less_grace && !is_mended).then_some(cause)
}
