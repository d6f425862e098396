//! What `why` has found, on a node or in a flight recorder. `holds` adds the API.

pub mod target;

use crate::model::api::{ApiPod, ObjectName};
use crate::model::diagnosis::Diagnosis;
use crate::model::report::Teardown;
use crate::teardown::PodStatus;
use crate::wire::{self, Line};

/// How a warning of something that a node could not read ends. The plugin knows it by these words.
pub const MAY_BE_STUCK_UNSEEN: &str = "so a pod may be stuck unseen";

/// The whole of one answer.
#[derive(Default)]
pub struct Answer {
    pub stuck: Vec<Teardown>,
    /// What was asked about by name and is not stuck.
    pub not_stuck: Vec<NotStuck>,
    /// Teardowns that are over, oldest first.
    pub ended: Vec<Teardown>,
    /// What to say if there is nothing else.
    pub otherwise: String,
}

impl Answer {
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        for teardown in &self.stuck {
            for finding in &teardown.findings {
                lines.push(Line::Stuck(wire::Stuck::new(finding, teardown)));
            }
        }
        lines.extend(self.not_stuck.iter().map(NotStuck::line));
        lines.extend(self.ended.iter().map(|teardown| Line::Teardown(teardown.into())));
        lines
    }

    pub fn has_stuck(&self, uid: &str) -> bool {
        self.stuck.iter().any(|teardown| teardown.pod.uid == uid)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Running,
    Terminating,
    /// A pod that has ended, and that nobody has deleted.
    Finished,
}

/// How an object stands that is not stuck.
pub struct NotStuck {
    pub object: ObjectName,
    pub phase: Phase,
    summary: String,
    teardown: Option<Teardown>,
    /// What keeps a container that is within its grace.
    draining: Option<Diagnosis>,
}

impl NotStuck {
    pub fn new(object: ObjectName, phase: Phase, summary: &str) -> Self {
        Self { object, phase, summary: summary.into(), teardown: None, draining: None }
    }

    /// `has_api` says that the pod's object was read, so that it is known whether it was deleted.
    pub fn on_node(status: PodStatus, has_api: bool) -> Self {
        let (phase, summary) = match (&status.teardown, status.running_containers) {
            (Some(_), _) if has_api => (Phase::Terminating, "Nothing shows that it is stuck."),
            (Some(_), _) => (
                Phase::Terminating,
                "It is being torn down, or is still to start, and nothing shows that it is stuck.",
            ),
            (None, _) if has_api => (
                Phase::Running,
                "It has not been deleted, and the node shows no sign of a teardown.",
            ),
            (None, 0) => (
                Phase::Running,
                "Its sandbox runs, with no container: they may be restarting or still to start. If it is Terminating, the sandbox's Kill may be \
                 failing (kill-misdirected, runtime-kill-error, signal-denied), and `termtrace why --wait` will settle it.",
            ),
            (None, _) => (
                Phase::Running,
                "The node shows no sign of a teardown. A drain within its grace looks the same, and so does a Kill that failed without a trace: \
                 if it is Terminating past its grace, run `termtrace why --wait`.",
            ),
        };
        let object = ObjectName::of_pod(&status.pod);
        let summary = status.draining.as_ref().map_or(summary, |draining| &draining.summary);
        let not_stuck = Self::new(object, phase, summary);
        Self { teardown: status.teardown, draining: status.draining, ..not_stuck }
    }

    /// A pod that nobody has deleted.
    pub fn in_api(pod: &ApiPod) -> Self {
        let object = ObjectName::of_pod(&pod.pod);
        if !pod.finished {
            return Self::new(object, Phase::Running, "It has not been deleted.");
        }
        let summary = if !pod.reason.is_empty() {
            let terms: String = pod.unmatched.iter().map(|term| format!("; {term}")).collect();
            format!(
                "Nobody deleted it: the kubelet ended it ({}). {}{terms}",
                pod.reason, pod.message
            )
        } else if !pod.unmatched.is_empty() {
            format!(
                "It has ended, and nobody deleted it. A kubelet that restarts ends a pod whose node selector no longer matches, and this one's does not: {}.",
                pod.unmatched.join("; ")
            )
        } else {
            "It has ended, and its object stays until somebody deletes it.".into()
        };
        Self::new(object, Phase::Finished, &summary)
    }

    pub(crate) fn line(&self) -> Line {
        let mut status = wire::Status {
            pod: self.object.as_pod(),
            object: self.object.unless_pod(),
            summary: self.summary.clone(),
            blame: self.draining.as_ref().map(Into::into).unwrap_or_default(),
            ..wire::Status::default()
        };
        if let Some(teardown) = &self.teardown {
            let teardown = wire::Teardown::from(teardown);
            status.steps = teardown.steps;
            status.waiting = teardown.waiting;
            status.trigger_detail = teardown.trigger_detail;
        }
        match self.phase {
            Phase::Running => Line::Running(status),
            Phase::Terminating => Line::Terminating(status),
            Phase::Finished => Line::Finished(status),
        }
    }
}
