//! Follows the deletions of a whole cluster, and decides when to look at each and what is news.
//!
//! It keeps only the objects that are being deleted. Its times are the wall clock's, in nanoseconds,
//! as a deletion's deadline is.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Conclusion, Held};
use crate::model::answer::Culprit;
use crate::model::api::ObjectName;
use crate::model::cause::{Cause, Certainty};
use crate::model::diagnosis::Basis;
use crate::model::objects::{Object, resource};
use crate::model::time::{Nanos, SECOND};

/// More deletions at once are dropped, and counted.
pub const MOST_FOLLOWED: usize = 10_000;
/// The others wait for the next look, the longest due first.
const MOST_IN_A_LOOK: usize = 250;
/// The pause between two looks at an object doubles from the first to the longest.
const FIRST_PAUSE: Nanos = 15 * SECOND;
const LONGEST_PAUSE: Nanos = 240 * SECOND;
/// That for an object which is overdue and has no finding, such as a pod that an agent sees to.
const LONGEST_QUIET_PAUSE: Nanos = 60 * SECOND;
/// A finding that a working cluster also shows for a moment must last this long.
const CONFIRMATION: Nanos = 20 * SECOND;
/// After an outage of the API, controllers need this long to elect a leader and fill their caches.
const CATCHING_UP: Nanos = 20 * SECOND;
/// A controller's own watch may back off for up to a minute more, so none is suspected before this.
const RECONNECTING: Nanos = 90 * SECOND;

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// It has become held, or by something else.
    Held(Held),
    /// Another look has found the same.
    Still(Held),
    /// It now waits only for something that is within its time.
    Moving(ObjectName),
    /// It was held, and has gone.
    Gone(Held),
}

impl Report {
    pub fn subject(&self) -> &ObjectName {
        match self {
            Self::Held(held) | Self::Still(held) | Self::Gone(held) => &held.subject,
            Self::Moving(subject) => subject,
        }
    }
}

/// What makes two findings the same.
#[derive(Clone, PartialEq)]
struct Blame(Cause, Certainty, Option<Culprit>);

impl Blame {
    fn of(held: &Held) -> Self {
        let diagnosis = &held.end.diagnosis;
        Self(diagnosis.cause, diagnosis.certainty(), diagnosis.culprit.clone())
    }
}

struct Subject {
    object: Object,
    next_look: Nanos,
    pause: Nanos,
    /// It has spent its own time waiting for another object, so its controller has had none yet.
    has_waited: bool,
    /// A finding that has yet to last, and when it was first made.
    unconfirmed: Option<(Blame, Nanos)>,
    /// How long that must last.
    confirmation: Nanos,
    /// The last finding that was reported.
    told: Option<Box<Held>>,
    /// Since then it has come to wait only for something that is within its time.
    is_moving: bool,
}

pub struct Watch {
    stuck_after: Nanos,
    /// By UID.
    subjects: BTreeMap<String, Subject>,
    /// When the API last came back from an outage.
    returned: Nanos,
    dropped: u64,
}

impl Watch {
    pub fn new(stuck_after: Nanos) -> Self {
        Self { stuck_after, subjects: BTreeMap::new(), returned: 0, dropped: 0 }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// The objects of one kind that are being deleted.
    pub fn deleted(&self, resource: &str) -> Vec<Object> {
        let objects = self.subjects.values().map(|subject| &subject.object);
        objects.filter(|object| object.name.resource == resource).cloned().collect()
    }

    /// An object that is being deleted is new, or has changed.
    pub fn on_change(&mut self, object: Object, now: Nanos) {
        let Some(deletion) = object.deletion else { return };
        let grace = Nanos::from(deletion.grace_seconds) * SECOND;
        let deadline = deletion.requested_unix_nanos().saturating_add(grace + self.stuck_after) + 1;
        let uid = object.name.uid.clone();
        if self.subjects.get(&uid).is_some_and(|known| known.object == object) {
            return;
        }
        if object.name.is_pod() {
            self.allow_for_grace(&object.name.namespace, grace);
        }
        self.look_at_those_behind(&uid, now);
        if let Some(known) = self.subjects.get_mut(&uid) {
            (known.object, known.pause) = (object, FIRST_PAUSE);
            known.next_look = deadline.max(now);
        } else if self.subjects.len() < MOST_FOLLOWED {
            let subject = Subject {
                object,
                next_look: deadline,
                pause: FIRST_PAUSE,
                has_waited: false,
                unconfirmed: None,
                confirmation: CONFIRMATION,
                told: None,
                is_moving: false,
            };
            self.subjects.insert(uid, subject);
        } else {
            self.dropped += 1;
        }
    }

    pub fn on_gone(&mut self, uid: &str, now: Nanos) -> Option<Report> {
        let subject = self.subjects.remove(uid)?;
        self.look_at_those_behind(uid, now);
        let held = *subject.told?;
        let age = now.saturating_sub(held.deletion.requested_unix_nanos());
        Some(Report::Gone(Held { age, ..held }))
    }

    /// A new list of one kind. What is not in it has gone meanwhile.
    pub fn on_list(&mut self, resource: &str, objects: Vec<Object>, now: Nanos) -> Vec<Report> {
        let mut gone: BTreeSet<String> =
            self.deleted(resource).into_iter().map(|object| object.name.uid).collect();
        for object in objects {
            gone.remove(&object.name.uid);
            self.on_change(object, now);
        }
        gone.iter().filter_map(|uid| self.on_gone(uid, now)).collect()
    }

    /// Nothing could finish a deletion while the API was away, so those under way get their time anew.
    pub fn on_api_return(&mut self, now: Nanos) {
        self.returned = now;
        for subject in self.subjects.values_mut() {
            subject.unconfirmed = None;
        }
    }

    fn namespace(&mut self, name: &str) -> Option<&mut Subject> {
        self.subjects.values_mut().find(|Subject { object, .. }| {
            object.name.resource == resource::NAMESPACE && object.name.name == name
        })
    }

    pub fn is_being_deleted(&mut self, namespace: &str) -> bool {
        self.namespace(namespace).is_some()
    }

    /// Once it has seen a pod, the namespace controller sleeps for half of that pod's grace, however
    /// soon the pod goes.
    fn allow_for_grace(&mut self, namespace: &str, grace: Nanos) {
        if let Some(subject) = self.namespace(namespace) {
            subject.confirmation = subject.confirmation.max(grace / 2 + CONFIRMATION);
        }
    }

    fn look_at_those_behind(&mut self, uid: &str, now: Nanos) {
        for subject in self.subjects.values_mut() {
            let Some(held) = subject.held() else { continue };
            let mut links = held.waiting.iter().chain(&held.end.diagnosis.chain);
            let is_in_chain =
                links.any(|link| link.object.as_ref().is_some_and(|its| its.uid == uid));
            if is_in_chain || held.end.object.uid == uid {
                (subject.next_look, subject.pause) = (now, FIRST_PAUSE);
            }
        }
    }

    /// The objects to look at now. Each is put off as if that look found nothing.
    pub fn take_due(&mut self, now: Nanos) -> Vec<ObjectName> {
        let (returned, excuse) = (self.returned, CATCHING_UP + self.stuck_after);
        let mut due: Vec<&mut Subject> = self.subjects.values_mut().collect();
        due.retain(|subject| {
            let requested = subject.object.deletion.unwrap_or_default().requested_unix_nanos();
            let is_excused = requested < returned && now < returned + excuse;
            subject.next_look <= now && !is_excused
        });
        due.sort_by_key(|subject| subject.next_look);
        due.truncate(MOST_IN_A_LOOK);
        for subject in &mut due {
            let is_held = subject.held().is_some();
            let longest = if is_held { LONGEST_PAUSE } else { LONGEST_QUIET_PAUSE };
            subject.next_look = now + subject.pause;
            subject.pause = (2 * subject.pause).min(longest);
        }
        due.into_iter().map(|subject| subject.object.name.clone()).collect()
    }

    /// What a look at `asked` has found. An object that it could not read stays as it was.
    pub fn on_look(&mut self, asked: &[ObjectName], found: Conclusion, now: Nanos) -> Vec<Report> {
        let mut findings: BTreeMap<String, Held> =
            found.held.into_iter().map(|held| (held.subject.uid.clone(), held)).collect();
        let mut reports = Vec::new();
        for ObjectName { uid, .. } in asked {
            let finding = findings.remove(uid);
            let may_pass = finding.as_ref().is_some_and(|held| self.may_pass(held));
            let Some(subject) = self.subjects.get_mut(uid) else { continue };
            reports.extend(match finding {
                Some(_) if may_pass && now < self.returned + RECONNECTING => None,
                Some(held) if !is_left_to_an_agent(&held) => subject.on_held(held, may_pass, now),
                Some(held) if held.is_doubtful => None,
                Some(_) => subject.on_moving(),
                None if found.in_time.contains(uid) => {
                    subject.has_waited = true;
                    subject.on_moving()
                }
                None => None,
            });
        }
        reports
    }

    /// Whether a deletion that works could show this finding for a moment.
    fn may_pass(&self, held: &Held) -> bool {
        let end = self.subjects.get(&held.end.object.uid);
        let has_waited = end.is_some_and(|end| end.has_waited && end.told.is_none());
        has_waited || held.is_doubtful || held.end.diagnosis.basis == Basis::Elimination
    }
}

fn is_left_to_an_agent(held: &Held) -> bool {
    let has_node = held.end.node.is_some() || held.end.waits_for_node;
    held.is_end() && has_node && !held.end.is_node_down
}

impl Subject {
    /// The finding that was reported, while it holds.
    fn held(&self) -> Option<&Held> {
        self.told.as_deref().filter(|_| !self.is_moving)
    }

    fn on_held(&mut self, held: Held, may_pass: bool, now: Nanos) -> Option<Report> {
        let blame = Blame::of(&held);
        let is_told = self.held().is_some_and(|told| Blame::of(told) == blame);
        // What has held it may just have let go, so the next thing in its way gets time too.
        if !is_told && (may_pass || self.told.is_some()) {
            let since = match &self.unconfirmed {
                Some((earlier, since)) if *earlier == blame => *since,
                _ => now,
            };
            self.unconfirmed = Some((blame, since));
            if now < since + self.confirmation {
                self.next_look = self.next_look.min(since + self.confirmation);
                return None;
            }
        }
        self.unconfirmed = None;
        (self.told, self.is_moving) = (Some(Box::new(held.clone())), false);
        Some(if is_told { Report::Still(held) } else { Report::Held(held) })
    }

    fn on_moving(&mut self) -> Option<Report> {
        self.unconfirmed = None;
        let subject = self.held()?.subject.clone();
        self.is_moving = true;
        Some(Report::Moving(subject))
    }
}
