//! Teardowns as traces: which spans go out when, and under which parent.
//!
//! OTLP carries only spans that have ended, and back ends disagree on an id that is sent twice. So
//! a trace is held until it ends or is stuck. A stuck step is shown by markers, each a new span, and
//! whatever has ended meanwhile goes with them. The step itself goes once it has ended.
//!
//! Each delivery is a whole tree, under a heading or under the last span, `teardown`. No span then
//! lacks its parent, whatever an outage or a restart has lost.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use opentelemetry_proto::tonic::trace::v1::Span;
use termtrace_core::model::cause::{Cause, Certainty, StepName};
use termtrace_core::model::report::{Finding, Operation, OperationKind, Report, Step, Teardown};
use termtrace_core::model::time::{Nanos, SECOND};
use termtrace_core::wire::Runbook;

use super::heading::{self, under};
use super::{shapes, waits};

const LEAST_BETWEEN_MARKERS: Nanos = 10 * SECOND;

/// Tells a step or an operation from the others of its teardown.
type Key = u64;

/// The teardowns that are stuck and have not finished: no more than there are pods.
pub struct Traces {
    open: HashMap<[u8; 16], Trace>,
    runbook: Runbook,
}

#[derive(Default)]
struct Trace {
    /// The core keeps a bounded history, and what has left that is forgotten here too.
    sent: HashSet<Key>,
    /// For each stuck step, its cause, certainty and age at the last marker.
    marked: HashMap<Key, (Cause, Certainty, Nanos)>,
}

impl Traces {
    pub fn new(runbook: Runbook) -> Self {
        Self { open: HashMap::new(), runbook }
    }

    /// Goes on from an earlier run, which has sent the spans of `reports`.
    pub fn resume(&mut self, reports: &[Report]) {
        for report in reports {
            self.spans(report);
        }
        for trace in self.open.values_mut() {
            trace.marked.clear();
        }
    }

    pub fn runbook(&self) -> &Runbook {
        &self.runbook
    }

    /// One tree with its root last, or nothing.
    pub fn spans(&mut self, report: &Report) -> Vec<Span> {
        match report {
            Report::Stuck { teardown, .. } | Report::Progress(teardown) => {
                self.open.entry(teardown.trace_id).or_default().while_stuck(teardown, &self.runbook)
            }
            Report::Finished(teardown) => {
                let trace = self.open.remove(&teardown.trace_id).unwrap_or_default();
                trace.finish(teardown, &self.runbook)
            }
            Report::Ready { .. } | Report::Lost { .. } | Report::StepEnded { .. } => Vec::new(),
        }
    }
}

impl Trace {
    fn while_stuck(&mut self, teardown: &Teardown, runbook: &Runbook) -> Vec<Span> {
        let due: Vec<&Finding> =
            teardown.findings.iter().filter(|finding| self.take_marker(finding)).collect();
        if due.is_empty() {
            return Vec::new();
        }
        let mut spans = Vec::new();
        for step in teardown.steps.iter().filter(|step| step.ended()) {
            spans.extend(self.whole_step(teardown, step, false, runbook));
        }
        for finding in due {
            // The marker stands in for its step as the parent of the retries.
            let retries = self.operations(teardown, &finding.step, false);
            spans.extend(under(shapes::marker(teardown, finding, runbook), retries));
        }
        let current: HashSet<Key> = teardown.steps.iter().flat_map(keys).collect();
        self.sent.retain(|key| current.contains(key));

        let causes = teardown.findings.iter().map(|finding| finding.diagnosis.cause);
        let name = heading::name(&teardown.pod, causes);
        heading::put_over(spans, shapes::span(teardown, name, 0, 0))
    }

    fn finish(mut self, teardown: &Teardown, runbook: &Runbook) -> Vec<Span> {
        let mut spans = Vec::new();
        for step in &teardown.steps {
            spans.extend(self.whole_step(teardown, step, true, runbook));
        }
        under(shapes::root(teardown, runbook), spans)
    }

    /// True if the finding is due a marker, which the caller must then send.
    fn take_marker(&mut self, Finding { step, diagnosis }: &Finding) -> bool {
        let key = step_key(step);
        if let Some((cause, certainty, age)) = self.marked.get(&key)
            && (*cause, *certainty) == (diagnosis.cause, diagnosis.certainty())
            && step.duration.abs_diff(*age) < LEAST_BETWEEN_MARKERS
        {
            return false;
        }
        self.marked.insert(key, (diagnosis.cause, diagnosis.certainty(), step.duration));
        true
    }

    /// What has not been sent of a step that is over. A call can outlast its step, and then comes alone.
    fn whole_step(
        &mut self,
        teardown: &Teardown,
        step: &Step,
        is_last: bool,
        runbook: &Runbook,
    ) -> Vec<Span> {
        let mut children = self.operations(teardown, step, is_last);
        if !self.sent.insert(step_key(step)) {
            return children;
        }
        let mut span = shapes::step(teardown, step, runbook);
        // A step's waits change for as long as it lasts, so none goes before it.
        children.extend(waits::spans(teardown, step, &mut span));
        under(span, children)
    }

    /// Those not yet sent that have ended or, at the very end, all of them.
    fn operations(&mut self, teardown: &Teardown, step: &Step, is_last: bool) -> Vec<Span> {
        let mut spans = Vec::new();
        for operation in &step.operations {
            let is_ready = operation.duration.is_some() || is_last;
            if is_ready && self.sent.insert(operation_key(step, operation)) {
                spans.push(shapes::operation(teardown, step, operation));
            }
        }
        spans
    }
}

fn keys(step: &Step) -> impl Iterator<Item = Key> {
    let operations = step.operations.iter().map(|operation| operation_key(step, operation));
    operations.chain([step_key(step)])
}

fn step_key(step: &Step) -> Key {
    // These two can occur more than once for one owner.
    let start = matches!(step.name, StepName::Signal | StepName::ShimExit).then_some(step.start);
    hash((step.name, owner(step), start))
}

fn operation_key(step: &Step, operation: &Operation) -> Key {
    let name = match &operation.kind {
        OperationKind::Call { method, .. } => method,
        OperationKind::Run { program, .. } => program,
    };
    hash((operation.start, owner(step), name))
}

fn owner(step: &Step) -> Option<&str> {
    step.container.as_ref().map(|container| container.id.as_str())
}

fn hash(of: impl Hash) -> Key {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}
