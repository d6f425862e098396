//! What the core concludes. The exporters give it its shapes: text, JSON and spans.

use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::Pid;
use super::answer::{Casualties, Culprit, Link};
use super::api::Workload;
use super::cause::{Cause, Outcome, StepName, StepState, Trigger};
use super::diagnosis::Diagnosis;
use super::identity::PodName;
use super::observation::RpcError;
use super::text::place;
use super::time::Nanos;

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "reports are few, and none is kept")]
pub enum Report {
    Ready {
        pods: usize,
        ttrpc_hook: String,
        api: bool,
    },
    Lost {
        count: u64,
    },
    /// A step has become stuck, or its cause has changed.
    Stuck {
        finding: Finding,
        teardown: Teardown,
    },
    /// A teardown that has been stuck has moved, or is stuck still. Sent with back-off.
    Progress(Teardown),
    /// A step with a known start has ended. Each comes once.
    StepEnded {
        pod: PodName,
        step: StepName,
        duration: Nanos,
    },
    Finished(Teardown),
}

impl Report {
    pub fn pod(&self) -> Option<&PodName> {
        match self {
            Self::Ready { .. } | Self::Lost { .. } => None,
            Self::StepEnded { pod, .. } => Some(pod),
            Self::Stuck { teardown, .. } | Self::Progress(teardown) | Self::Finished(teardown) => {
                Some(&teardown.pod)
            }
        }
    }
}

/// Derived, so that a restarted tracer continues the same trace.
pub fn derived_trace_id(uid: &str, sandbox: &str) -> [u8; 16] {
    let digest = Sha256::new().chain_update(uid).chain_update("/").chain_update(sandbox).finalize();
    std::array::from_fn(|at| digest[at])
}

/// A stuck step with its diagnosis.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub step: Step,
    pub diagnosis: Diagnosis,
}

/// One pod's teardown as far as it has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Teardown {
    pub pod: PodName,
    pub workload: Option<Workload>,
    pub sandbox: String,
    pub trace_id: [u8; 16],
    pub outcome: Outcome,
    pub trigger: Trigger,
    /// What set it off, where that takes explaining.
    pub trigger_detail: Option<String>,
    pub partial: bool,
    pub start: SystemTime,
    pub duration: Nanos,
    pub steps: Vec<Step>,
    /// How long its containers were given to stop, where the API or the stop request shows that.
    pub grace: Option<Nanos>,
    pub casualties: Casualties,
    /// Steps that cannot begin yet.
    pub waiting: Vec<&'static str>,
    /// The steps that are stuck now, earliest first.
    pub findings: Vec<Finding>,
    /// Why the outcome is not clean.
    pub diagnosis: Option<Diagnosis>,
}

impl Teardown {
    /// Whether its duration is that of a whole teardown.
    pub fn is_measured(&self) -> bool {
        self.outcome != Outcome::Unfinished && !self.partial
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerName {
    pub id: String,
    pub name: String,
    pub is_sandbox: bool,
    pub pid: Option<Pid>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub name: StepName,
    pub container: Option<ContainerName>,
    /// When it began or, if `dated` is false, when it was first seen.
    pub start: SystemTime,
    pub dated: bool,
    /// So far, while it has not ended.
    pub duration: Nanos,
    pub state: StepState,
    pub attempts: u32,
    /// A grace that ended in SIGKILL, or a hook that used the grace up.
    pub ran_out: bool,
    /// A few words on what happened, such as `SIGTERM, handled`.
    pub detail: String,
    pub operations: Vec<Operation>,
    /// Where its time went, longest first. They add up to its duration, and a quick step has none.
    pub waits: Vec<Wait>,
}

impl Step {
    pub fn stuck_since(name: StepName, start: SystemTime, now: SystemTime) -> Self {
        Self {
            name,
            container: None,
            start,
            dated: true,
            duration: now.duration_since(start).map_or(0, super::time::nanos),
            state: StepState::Stuck,
            attempts: 1,
            ran_out: false,
            detail: String::new(),
            operations: Vec::new(),
            waits: Vec::new(),
        }
    }

    /// Such as `delete (container compute)`.
    pub fn place(&self) -> String {
        match &self.container {
            Some(container) => place(self.name.name(), Some(&container.name), container.is_sandbox),
            None => self.name.to_string(),
        }
    }

    pub fn ended(&self) -> bool {
        matches!(self.state, StepState::Done | StepState::Recovered)
    }
}

/// All the time that a step spent waiting for one thing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wait {
    /// It names no pid, so that it reads the same in each pod of a workload.
    pub summary: String,
    /// Only where the wait is a fault that the runbook has a section on.
    pub cause: Option<Cause>,
    pub culprit: Option<Culprit>,
    pub chain: Vec<Link>,
    /// The start and the length of each stretch, earliest first. Those of one step never overlap.
    pub periods: Vec<(SystemTime, Nanos)>,
}

impl Wait {
    /// The summary of the time that no sample stands for.
    pub const NOT_SAMPLED: &str = "not sampled";

    pub fn duration(&self) -> Nanos {
        self.periods.iter().map(|(_, duration)| duration).sum()
    }

    pub fn is_sampled(&self) -> bool {
        self.summary != Self::NOT_SAMPLED
    }
}

/// A shim call, or the run of a runtime, a plugin or `umount`.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub kind: OperationKind,
    pub start: SystemTime,
    /// `None` while there is no reply or exit.
    pub duration: Option<Nanos>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OperationKind {
    Call { method: String, signal: u32, error: Option<RpcError>, traceparent: Option<String> },
    Run { program: String, action: &'static str, pid: Pid, failure: Option<String> },
}
