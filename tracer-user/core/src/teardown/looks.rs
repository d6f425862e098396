//! The two ways of looking at the node for one pod, and their pacing: examinations, which gather
//! all the evidence, and quick scans, which only ask what is left.

use crate::facts::{Container, Mark, Pod};
use crate::model::evidence::{PodState, Request, Subject};
use crate::model::time::{MILLISECOND, Nanos, SECOND};

/// A finding waits this long for its evidence, and then goes out on the events alone.
const EVIDENCE_WAIT: Nanos = 1800 * MILLISECOND;
/// What follows an event at once, such as the next plugin or the unmount of the netns, does so within this.
const SCAN_PAUSE: Nanos = 20 * MILLISECOND;
const LONGEST_SCAN_PAUSE: Nanos = 30 * SECOND;
/// A CNI plugin that runs for longer may have exited unseen.
const PLUGIN_WAIT: Nanos = 500 * MILLISECOND;

/// The answer to an examination.
pub struct Sample {
    pub at: Nanos,
    pub state: PodState,
}

/// What has become of an examination since the last judgement.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    Nothing,
    Evidence,
    TimedOut,
}

/// What an examination is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To find signs of a teardown. Only a container that shows one is looked at closely.
    Survey,
    /// To see a container's processes before its grace ends.
    Grace,
    /// To have evidence in hand when a slow step becomes late. Nothing waits for it.
    Reserve,
    Diagnosis,
}

#[derive(Default)]
pub struct Examinations {
    latest: Option<Sample>,
    previous: Option<Sample>,
    latest_is_new: bool,
    last_asked: Nanos,
    is_pending: bool,
}

impl Examinations {
    pub fn latest(&self) -> Option<&Sample> {
        self.latest.as_ref()
    }

    /// The latest evidence, if it was gathered at `at` or later.
    pub fn since(&self, at: Nanos) -> Option<&Sample> {
        self.latest().filter(|latest| latest.at >= at)
    }

    /// The evidence before the latest.
    pub fn previous(&self) -> Option<&Sample> {
        self.previous.as_ref()
    }

    pub fn last_asked(&self) -> Nanos {
        self.last_asked
    }

    /// When the examination that is under way will be given up.
    pub fn timeout(&self) -> Option<Nanos> {
        self.is_pending.then_some(self.last_asked + EVIDENCE_WAIT)
    }

    pub fn ask(&mut self, pod: &Pod, now: Nanos, purpose: Purpose) -> Request {
        self.last_asked = now;
        self.is_pending = purpose != Purpose::Reserve;
        let runs = pod.containers().flat_map(|container| container.runs.iter());
        Request::Examine(Subject {
            sandbox: pod.sandbox().clone(),
            containers: pod.containers().filter_map(Container::identity).cloned().collect(),
            stalled: purpose != Purpose::Survey,
            is_urgent: purpose == Purpose::Grace,
            runtime: runs.max_by_key(|run| run.started).map(|run| run.program.clone()),
        })
    }

    pub fn on_answer(&mut self, at: Nanos, state: &PodState) {
        // An answer to an earlier request leaves the latest one open.
        self.is_pending &= at < self.last_asked;
        if !state.unreadable {
            self.previous = self.latest.replace(Sample { at, state: state.clone() });
            self.latest_is_new = true;
        }
    }

    pub fn take_arrival(&mut self, now: Nanos) -> Arrival {
        if std::mem::take(&mut self.latest_is_new) {
            return Arrival::Evidence;
        }
        if self.timeout().is_some_and(|timeout| now >= timeout) {
            self.is_pending = false;
            return Arrival::TimedOut;
        }
        Arrival::Nothing
    }
}

/// No event says that a netns or a volume has gone, so a dead pod is scanned until nothing is left.
#[derive(Default)]
pub struct QuickScans {
    next: Nanos,
    last_activity: Nanos,
}

impl QuickScans {
    pub fn next(&self) -> Nanos {
        self.next
    }

    /// The last event that may have removed something of the pod.
    pub fn last_activity(&self) -> Nanos {
        self.last_activity
    }

    pub fn on_activity(&mut self, at: Nanos) {
        self.next = at + SCAN_PAUSE;
        self.last_activity = at;
    }

    /// A request, if one is due for a pod that has been `dead` since then. They thin out while
    /// nothing happens.
    pub fn take_due(&mut self, pod: &Pod, dead: Mark, now: Nanos) -> Option<Request> {
        self.next = self.next.max(dead.at + SCAN_PAUSE);
        // A scan reads the whole mount table, under a lock that the teardown itself needs. The
        // netns stays while a plugin runs, and the plugin's exit brings the next scan forward.
        if let Some(plugin) = pod.plugins.iter().rfind(|run| run.ended.is_none()) {
            self.next = self.next.max(plugin.started + PLUGIN_WAIT);
        }
        if now < self.next {
            return None;
        }
        let quiet_for = now.saturating_sub(self.last_activity.max(dead.at));
        self.next = now + (quiet_for / 2).clamp(SCAN_PAUSE, LONGEST_SCAN_PAUSE);
        Some(Request::QuickScan(pod.sandbox().clone()))
    }
}
