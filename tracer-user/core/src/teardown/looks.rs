//! The two ways of looking at the node for one pod, and their pacing: examinations, which gather
//! all the evidence, and quick scans, which only ask what is left.

use crate::facts::{Container, Mark, Pod};
use crate::model::evidence::{PodState, Request, Subject};
use crate::model::time::{MILLISECOND, Nanos, SECOND};

/// A finding waits this long for its evidence, and then goes out on the events alone.
pub const EVIDENCE_WAIT: Nanos = 1800 * MILLISECOND;
/// A healthy teardown goes from one event to the next within this, and so is scanned only at its end.
const SCAN_PAUSE: Nanos = 250 * MILLISECOND;
const LONGEST_SCAN_PAUSE: Nanos = 30 * SECOND;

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
    /// To find what a slow step waits for, where no process shows that. It goes with a sample.
    Sample,
}

pub fn subject(pod: &Pod, purpose: Purpose) -> Subject {
    let runs = pod.containers().flat_map(|container| container.runs.iter());
    Subject {
        sandbox: pod.sandbox().clone(),
        containers: pod.containers().filter_map(Container::identity).cloned().collect(),
        stalled: purpose != Purpose::Survey,
        is_urgent: matches!(purpose, Purpose::Grace | Purpose::Sample),
        runtime: runs.max_by_key(|run| run.started).map(|run| run.program.clone()),
    }
}

#[derive(Default)]
pub struct Examinations {
    latest: Option<Sample>,
    previous: Option<Sample>,
    latest_is_new: bool,
    last_asked: Nanos,
    is_pending: bool,
    /// What has kept the last answer from showing anything.
    obstacles: Vec<String>,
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

    pub fn obstacles(&self) -> &[String] {
        &self.obstacles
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
        Request::Examine(subject(pod, purpose))
    }

    pub fn on_answer(&mut self, at: Nanos, state: &PodState) {
        // One that shows nothing is as good as none, so its request times out.
        if state.unreadable {
            self.obstacles.clone_from(&state.gaps);
            return;
        }
        // An answer to an earlier request leaves the latest one open.
        self.is_pending &= at < self.last_asked;
        self.previous = self.latest.replace(Sample { at, state: state.clone() });
        self.latest_is_new = true;
        self.obstacles.clear();
    }

    pub fn take_arrival(&mut self, now: Nanos) -> Arrival {
        if std::mem::take(&mut self.latest_is_new) {
            return Arrival::Evidence;
        }
        let Some(timeout) = self.timeout().filter(|timeout| now >= *timeout) else {
            return Arrival::Nothing;
        };
        self.is_pending = false;
        // A tick that is this late shows that the tracer was held up, and its look with it.
        if now > timeout + EVIDENCE_WAIT { Arrival::Nothing } else { Arrival::TimedOut }
    }
}

/// No event says that a netns or a volume has gone, so a dead pod is scanned until nothing is left.
#[derive(Default)]
pub struct QuickScans {
    next: Nanos,
    last_activity: Nanos,
    last_asked: Nanos,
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
        // The kubelet removes the cgroup last, so there is nothing more to wait for.
        let has_just_gone = pod.cgroup_removed().is_some_and(|at| at > self.last_asked);
        if now < self.next && !has_just_gone {
            return None;
        }
        self.last_asked = now;
        let quiet_for = now.saturating_sub(self.last_activity.max(dead.at));
        self.next = now + (quiet_for / 2).clamp(SCAN_PAUSE, LONGEST_SCAN_PAUSE);
        Some(Request::QuickScan(pod.sandbox().clone()))
    }
}
