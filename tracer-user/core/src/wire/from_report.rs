//! Makes lines of the JSON output from the core's reports.

use super::line::{Blame, Line, Ready, Step, Stuck, Teardown, Wait};
use super::values::{Milliseconds, Name, Timestamp};
use crate::model::diagnosis::Diagnosis;
use crate::model::report::{self, Finding, Report};
use crate::model::text::hex;

impl Line {
    /// `None` for the reports that only feed spans and metrics.
    pub fn of_report(report: &Report) -> Option<Self> {
        Some(match report {
            Report::Ready { pods, ttrpc_hook, api } => Self::Ready(Ready {
                pods: *pods,
                ttrpc_hook: ttrpc_hook.clone(),
                api: *api,
                ..Ready::default()
            }),
            Report::Lost { count } => Self::Lost { events: *count, newer: Default::default() },
            Report::Stuck { finding, teardown } => Self::Stuck(Stuck::new(finding, teardown)),
            Report::Finished(teardown) => Self::Teardown(teardown.into()),
            Report::Progress(_) | Report::StepEnded { .. } => return None,
        })
    }
}

impl Stuck {
    pub fn new(finding: &Finding, teardown: &report::Teardown) -> Self {
        let step = Step::from(&finding.step);
        let has_trace = teardown.trace_id != [0; 16];
        Self {
            pod: teardown.pod.clone(),
            container: step.container,
            container_id: step.container_id,
            step: step.name,
            since: step.start,
            attempts: step.attempts,
            trace_id: has_trace.then(|| hex(&teardown.trace_id)),
            sandbox_id: teardown.sandbox.clone(),
            workload: teardown.workload.clone(),
            trigger: Name::Known(teardown.trigger),
            trigger_detail: teardown.trigger_detail.clone(),
            steps: teardown.steps.iter().map(Step::from).collect(),
            waiting: teardown.waiting.iter().map(ToString::to_string).collect(),
            ..Self::of_diagnosis(&finding.diagnosis)
        }
    }

    pub(crate) fn of_diagnosis(diagnosis: &Diagnosis) -> Self {
        let mut line = Self::default();
        line.explain(diagnosis);
        line
    }

    pub(crate) fn explain(&mut self, diagnosis: &Diagnosis) {
        self.cause = Name::Known(diagnosis.cause);
        self.candidates = diagnosis.candidates.iter().copied().map(Name::Known).collect();
        self.summary.clone_from(&diagnosis.summary);
        self.evidence.clone_from(&diagnosis.evidence);
        self.remedy = diagnosis.remedy();
        self.blame = diagnosis.into();
        self.runbook = diagnosis.cause.runbook();
    }
}

impl Teardown {
    pub(crate) fn of_diagnosis(diagnosis: &Diagnosis) -> Self {
        Self {
            cause: Some(Name::Known(diagnosis.cause)),
            summary: Some(diagnosis.summary.clone()),
            evidence: diagnosis.evidence.clone(),
            remedy: Some(diagnosis.remedy()),
            blame: diagnosis.into(),
            runbook: Some(diagnosis.cause.runbook()),
            ..Self::default()
        }
    }
}

impl From<&report::Teardown> for Teardown {
    fn from(teardown: &report::Teardown) -> Self {
        let explained = match &teardown.diagnosis {
            Some(diagnosis) => Self::of_diagnosis(diagnosis),
            None => Self { summary: teardown.trigger_detail.clone(), ..Self::default() },
        };
        let mut line = Self {
            pod: teardown.pod.clone(),
            outcome: Name::Known(teardown.outcome),
            trigger: Name::Known(teardown.trigger),
            trigger_detail: teardown.trigger_detail.clone(),
            workload: teardown.workload.clone(),
            partial: teardown.partial,
            start: Timestamp(teardown.start),
            duration_ms: Milliseconds { nanos: teardown.duration },
            trace_id: hex(&teardown.trace_id),
            sandbox_id: teardown.sandbox.clone(),
            steps: teardown.steps.iter().map(Step::from).collect(),
            grace_ms: teardown.grace.map(|nanos| Milliseconds { nanos }),
            casualties: teardown.casualties.clone(),
            waiting: teardown.waiting.iter().map(ToString::to_string).collect(),
            ..explained
        };
        line.evidence.extend(teardown.trigger_detail.clone());
        line
    }
}

impl From<&Diagnosis> for Blame {
    fn from(diagnosis: &Diagnosis) -> Self {
        Self {
            certainty: Some(Name::Known(diagnosis.certainty())),
            culprit: diagnosis.culprit.clone(),
            chain: diagnosis.chain.clone(),
            quotes: diagnosis.quotes.clone(),
            commands: diagnosis.commands(),
        }
    }
}

impl From<&report::Step> for Step {
    fn from(step: &report::Step) -> Self {
        let container = step.container.as_ref();
        Self {
            name: Name::Known(step.name),
            container: container.map(|container| container.name.clone()),
            container_id: container.map(|container| container.id.clone()),
            start: step.dated.then_some(Timestamp(step.start)),
            duration_ms: Milliseconds { nanos: step.duration },
            state: Name::Known(step.state),
            attempts: step.attempts,
            detail: step.detail.clone(),
            ran_out: step.ran_out,
            waits: step.waits.iter().map(Wait::from).collect(),
            ..Self::default()
        }
    }
}

impl From<&report::Wait> for Wait {
    fn from(wait: &report::Wait) -> Self {
        let periods = wait.periods.iter();
        Self {
            duration_ms: Milliseconds { nanos: wait.duration() },
            summary: wait.summary.clone(),
            culprit: wait.culprit.clone(),
            chain: wait.chain.clone(),
            cause: wait.cause.map(Name::Known),
            periods: periods.map(|&(at, nanos)| (Timestamp(at), Milliseconds { nanos })).collect(),
            ..Self::default()
        }
    }
}
