//! When the core is done with a pod, or with a container whose stop was only a restart.

use crate::facts::{Container, Mark, Pod};
use crate::model::time::{MILLISECOND, Nanos, SECOND};
use crate::steps::StepSpan;

/// A cgroup's folder goes a moment before the event that dates its removal.
const CGROUP_EVENT_WAIT: Nanos = 100 * MILLISECOND;
/// A shim's Shutdown follows its last Delete within this, if it comes at all.
const SHUTDOWN_WAIT: Nanos = SECOND;
/// The status in which the kubelet says why it ended a pod comes within this of the end.
const STATUS_WAIT: Nanos = 15 * SECOND;
/// A sibling's preStop hook is invisible, and can delay the sandbox's stop by a whole grace.
const LONGEST_SANDBOX_WAIT: Nanos = 120 * SECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    UnderWay,
    /// Something is expected that would complete the story, until this time at the latest.
    Expecting(Nanos),
    Over,
}

/// `last_activity` is the last event that may have removed something of the pod.
pub fn progress(pod: &Pod, steps: &[StepSpan], last_activity: Nanos, now: Nanos) -> Progress {
    let nothing_is_left = if pod.is_only_in_api() {
        // Its sandbox never started, or is one without a task, which lives as long as its shim.
        pod.shims().all(|(_, shim)| shim.exited().is_some())
    } else {
        let Some(dead) = pod.dead() else { return Progress::UnderWay };
        if let Some(until) = expectations(pod, dead, last_activity).into_iter().find(|at| now < *at)
        {
            return Progress::Expecting(until);
        }
        !pod.has_leftovers()
    };
    if nothing_is_left && !steps.iter().any(StepSpan::is_open) {
        Progress::Over
    } else {
        Progress::UnderWay
    }
}

/// Until when each event that a dead pod still lacks may come.
fn expectations(pod: &Pod, dead: Mark, last_activity: Nanos) -> Vec<Nanos> {
    let mut until = Vec::new();
    if let Some(gone) = pod.remains().cgroup.found_gone()
        && pod.sandbox().cgroup.is_some()
        && pod.cgroup_removed().is_none()
    {
        until.push(gone + CGROUP_EVENT_WAIT);
    }
    if pod.shims().any(|(_, shim)| shim.shutdown().is_none() && shim.exited().is_none()) {
        until.push(dead.at + SHUTDOWN_WAIT);
    }
    if let Some(api) = pod.own_api()
        && !api.object().finished
        && api.deletion().is_none()
        && api.gone().is_none()
    {
        until.push(last_activity.max(dead.at) + STATUS_WAIT);
    }
    until
}

/// A deleted container is kept for a while, in case the sandbox stops too and makes its stop part
/// of a teardown. This says for how long.
pub struct Retention {
    /// Nothing shows that the pod as a whole is going.
    pub pod_lives_on: bool,
    /// When the last step ended, unless one is still open.
    pub quiet_since: Option<Nanos>,
    has_alarms: bool,
    /// When the newest container was created, if one has joined the pod since the last judgement.
    new_container: Option<Nanos>,
}

impl Retention {
    pub fn new(
        pod: &Pod,
        steps: &[StepSpan],
        has_alarms: bool,
        new_container: Option<Nanos>,
    ) -> Self {
        let last_end = steps.iter().filter_map(|step| step.end).map(|end| end.at).max();
        let is_quiet = !steps.iter().any(StepSpan::is_open);
        Self {
            pod_lives_on: !pod.sandbox_is_stopping() && !pod.is_deleted_in_api(),
            quiet_since: is_quiet.then_some(last_end.unwrap_or(0)),
            has_alarms,
            new_container,
        }
    }

    /// When to forget this container, with 0 for at once. `None` keeps it for now.
    pub fn expiry(&self, container: &Container) -> Option<Nanos> {
        container.exit.deleted()?;
        if !container.has_started() {
            return Some(0);
        }
        if !self.pod_lives_on {
            return None;
        }
        // A new container shows that the stops before it were restarts. It joins its pod only when
        // its bundle is read, which may be after its own stop and those of its siblings.
        let exit = container.exit_begun();
        let was_succeeded = exit.zip(self.new_container).is_some_and(|(exit, new)| exit.at < new);
        let is_still_stuck = self.has_alarms && self.quiet_since.is_none();
        if was_succeeded && !is_still_stuck {
            return Some(0);
        }
        Some(self.quiet_since? + self.sandbox_wait(container))
    }

    fn sandbox_wait(&self, container: &Container) -> Nanos {
        if self.has_alarms {
            LONGEST_SANDBOX_WAIT
        } else if container.is_restart() {
            // It may be in a crash loop, whose shortest back-off is 10 s.
            5 * SECOND
        } else if container.stop.is_requested() {
            LONGEST_SANDBOX_WAIT
        } else {
            15 * SECOND
        }
    }
}
