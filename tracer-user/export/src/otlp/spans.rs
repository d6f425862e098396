//! Teardowns as traces.
//!
//! OTLP carries only spans that have ended, and back ends disagree on an id that is sent twice. So
//! a trace is held until it ends or is stuck. From then on each finished span goes out at once, and
//! the stuck step is shown by markers, each a new span. The step itself and the root go last.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::{Link, SpanKind};
use opentelemetry_semantic_conventions::attribute as semconv;

use super::answer::{explain, fail};
use super::encode::{bare_span, flag, number, text, unix_nanos};
use termtrace_core::model::api::Workload;
use termtrace_core::model::cause::{Cause, Certainty, Outcome, StepName, StepState};
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::names::file_name;
use termtrace_core::model::observation::{RpcError, signal_name};
use termtrace_core::model::report::{Finding, Operation, OperationKind, Report, Step, Teardown};
use termtrace_core::model::time::{Nanos, SECOND, timestamp};
use termtrace_core::wire::Runbook;

/// Tempo's search misses a span that began more than two minutes ago.
pub(super) const LONGEST_MARKER: Nanos = 60 * SECOND;
const LEAST_BETWEEN_MARKERS: Nanos = 10 * SECOND;

type SpanId = [u8; 8];

/// The teardowns that are stuck and have not finished: no more than there are pods.
pub struct Traces {
    open: HashMap<[u8; 16], Trace>,
    seed: u64,
    runbook: Runbook,
}

#[derive(Default)]
struct Trace {
    seed: u64,
    runbook: Runbook,
    sent: HashSet<SpanId>,
    /// For each stuck step, its cause, certainty and age at the last marker.
    marked: HashMap<SpanId, (Cause, Certainty, Nanos)>,
}

impl Traces {
    /// Ids derive from `seed`, so a run with another one repeats none in a trace that it continues.
    pub fn new(seed: u64, runbook: Runbook) -> Self {
        Self { open: HashMap::new(), seed, runbook }
    }

    pub fn restart(&mut self, seed: u64) {
        self.open.clear();
        self.seed = seed;
    }

    pub fn runbook(&self) -> &Runbook {
        &self.runbook
    }

    pub fn forget_markers(&mut self) {
        self.open.values_mut().for_each(|trace| trace.marked.clear());
    }

    pub fn spans(&mut self, report: &Report) -> Vec<Span> {
        let (seed, runbook) = (self.seed, &self.runbook);
        // A container's stuck restart shares its trace with the pod's later teardown, but not its start.
        let new = |teardown: &Teardown| Trace {
            seed: hash((seed, teardown.trace_id, teardown.start)),
            runbook: runbook.clone(),
            ..Trace::default()
        };
        match report {
            Report::Stuck { teardown, .. } | Report::Progress(teardown) => {
                let trace = self.open.entry(teardown.trace_id).or_insert_with(|| new(teardown));
                let mut spans = trace.unsent(teardown, false);
                spans.extend(
                    teardown.findings.iter().filter_map(|finding| trace.marker(teardown, finding)),
                );
                spans
            }
            Report::Finished(teardown) => {
                let mut trace =
                    self.open.remove(&teardown.trace_id).unwrap_or_else(|| new(teardown));
                [trace.root(teardown)].into_iter().chain(trace.unsent(teardown, true)).collect()
            }
            Report::Ready { .. } | Report::Lost { .. } | Report::StepEnded { .. } => Vec::new(),
        }
    }
}

fn hash(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

impl Trace {
    fn id(&self, of: impl Hash) -> SpanId {
        hash((self.seed, of)).max(1).to_be_bytes()
    }

    fn step_id(&self, step: &Step) -> SpanId {
        // These two can occur more than once for one owner.
        let start =
            matches!(step.name, StepName::Signal | StepName::ShimExit).then_some(step.start);
        self.id((step.name, step.container.as_ref().map(|container| &container.id), start))
    }

    fn root(&self, teardown: &Teardown) -> Span {
        let mut span = span(
            teardown,
            self.id("root"),
            "teardown".into(),
            unix_nanos(teardown.start),
            teardown.duration,
        );
        span.attributes.extend([
            text("termtrace.outcome", teardown.outcome),
            text("termtrace.trigger", teardown.trigger),
            flag("termtrace.partial", teardown.partial),
        ]);
        span.attributes.extend(
            teardown.trigger_detail.iter().map(|detail| text("termtrace.trigger.detail", detail)),
        );
        self.explain(&mut span, teardown.diagnosis.as_ref());
        span
    }

    /// Steps and operations that have ended or, at the very end, all of them.
    fn unsent(&mut self, teardown: &Teardown, is_last: bool) -> Vec<Span> {
        let mut spans = Vec::new();
        for step in &teardown.steps {
            let id = self.step_id(step);
            if step.ended() || is_last {
                let mut span = self.step(teardown, step, id, step.name.to_string());
                self.explain(&mut span, blame(teardown, step));
                spans.push(span);
            }
            for operation in
                step.operations.iter().filter(|operation| operation.duration.is_some() || is_last)
            {
                spans.push(Span {
                    parent_span_id: id.into(),
                    ..self.operation(teardown, step, operation)
                });
            }
        }
        // The core keeps a bounded history, and what has left it never comes back.
        let current = spans.iter().filter_map(|span| SpanId::try_from(&span.span_id[..]).ok());
        let sent: HashSet<SpanId> = current
            .chain(
                teardown
                    .steps
                    .iter()
                    .map(|step| self.step_id(step))
                    .filter(|id| self.sent.contains(id)),
            )
            .collect();
        spans.retain(|span| !self.sent.contains(&span.span_id[..]));
        self.sent = sent;
        spans
    }

    fn step(&self, teardown: &Teardown, step: &Step, id: SpanId, name: String) -> Span {
        let mut span = span(teardown, id, name, unix_nanos(step.start), step.duration);
        span.parent_span_id = self.id("root").into();
        span.attributes.extend(container(step));
        span.attributes.extend(
            step.container
                .as_ref()
                .and_then(|container| container.pid)
                .map(|pid| number(semconv::PROCESS_PID, pid)),
        );
        span.attributes.extend([
            text("termtrace.step", step.name),
            text("termtrace.state", step.state),
            number("termtrace.attempts", step.attempts),
        ]);
        span.attributes
            .extend((!step.detail.is_empty()).then(|| text("termtrace.detail", &step.detail)));
        span
    }

    fn marker(
        &mut self,
        teardown: &Teardown,
        Finding { step, diagnosis }: &Finding,
    ) -> Option<Span> {
        let step_id = self.step_id(step);
        let is_recent = |(cause, certainty, age): &(Cause, Certainty, Nanos)| {
            *cause == diagnosis.cause
                && *certainty == diagnosis.certainty()
                && step.duration.abs_diff(*age) < LEAST_BETWEEN_MARKERS
        };
        if self.marked.get(&step_id).is_some_and(is_recent) {
            return None;
        }
        self.marked.insert(step_id, (diagnosis.cause, diagnosis.certainty(), step.duration));
        let mut span = self.step(
            teardown,
            step,
            self.id((step_id, diagnosis.cause, diagnosis.certainty(), step.duration)),
            format!("{} stuck", step.name),
        );
        span.start_time_unix_nano = span.end_time_unix_nano - step.duration.min(LONGEST_MARKER);
        span.attributes.push(flag("termtrace.stuck", true));
        span.attributes
            .extend(step.dated.then(|| text("termtrace.stuck.since", timestamp(step.start))));
        self.explain(&mut span, Some(diagnosis));
        Some(span)
    }

    fn explain(&self, span: &mut Span, diagnosis: Option<&Diagnosis>) {
        if let Some(diagnosis) = diagnosis {
            explain(span, diagnosis, &self.runbook);
        }
    }

    fn operation(&self, teardown: &Teardown, step: &Step, operation: &Operation) -> Span {
        let step_end =
            step.start.checked_add(Duration::from_nanos(step.duration)).unwrap_or(step.start);
        let duration = operation
            .duration
            .unwrap_or_else(|| unix_nanos(step_end).saturating_sub(unix_nanos(operation.start)));
        let owner = step.container.as_ref().map(|container| &container.id);
        let new = |name: String| {
            span(
                teardown,
                self.id((operation.start, owner, &name)),
                name,
                unix_nanos(operation.start),
                duration,
            )
        };
        let mut span = match &operation.kind {
            OperationKind::Call { method, signal, error, traceparent } => {
                let mut span = Span {
                    kind: SpanKind::Client.into(),
                    links: traceparent.iter().filter_map(|header| link(header)).collect(),
                    ..new(method.clone())
                };
                span.attributes.extend([
                    text(semconv::RPC_SYSTEM_NAME, "ttrpc"),
                    text(semconv::RPC_METHOD, method),
                ]);
                span.attributes
                    .extend((*signal != 0).then(|| text("termtrace.signal", signal_name(*signal))));
                let code = error.as_ref().map_or(0, |error| error.code);
                span.attributes.extend(
                    operation
                        .duration
                        .map(|_| text(semconv::RPC_RESPONSE_STATUS_CODE, code_name(code))),
                );
                // NotFound is routine once a container has exited.
                if let Some(error) =
                    error.as_ref().filter(|error| error.code != RpcError::NOT_FOUND)
                {
                    fail(&mut span, code_name(code), &error.text);
                }
                span
            }
            OperationKind::Run { program, action, pid, failure } => {
                let mut span = new(format!("{} {action}", file_name(program)).trim_end().into());
                span.attributes.extend([
                    text(semconv::PROCESS_EXECUTABLE_PATH, program),
                    text(semconv::PROCESS_EXECUTABLE_NAME, file_name(program)),
                    number(semconv::PROCESS_PID, *pid),
                ]);
                if let Some(failure) = failure {
                    fail(&mut span, "exit-status", failure);
                }
                span
            }
        };
        span.attributes.extend(container(step));
        span.attributes
            .extend(operation.duration.is_none().then(|| flag("termtrace.unanswered", true)));
        span
    }
}

fn blame<'a>(teardown: &'a Teardown, step: &Step) -> Option<&'a Diagnosis> {
    let is_at_fault =
        step.state == StepState::Recovered || (teardown.outcome == Outcome::Forced && step.ran_out);
    let finding = teardown.findings.iter().find(|finding| finding.step == *step);
    finding
        .map(|finding| &finding.diagnosis)
        .or(teardown.diagnosis.as_ref().filter(|_| is_at_fault))
}

fn span(teardown: &Teardown, id: SpanId, name: String, start: u64, duration: Nanos) -> Span {
    let (pod, mut span) = (&teardown.pod, bare_span(teardown.trace_id, id, name, start, duration));
    span.attributes.extend([
        text(semconv::K8S_NAMESPACE_NAME, &pod.namespace),
        text(semconv::K8S_POD_NAME, &pod.name),
        text(semconv::K8S_POD_UID, &pod.uid),
    ]);
    span.attributes.extend(teardown.workload.iter().flat_map(workload));
    span
}

fn workload(Workload { kind, name }: &Workload) -> impl Iterator<Item = KeyValue> {
    let conventional_key = match kind.as_str() {
        "DaemonSet" => Some(semconv::K8S_DAEMONSET_NAME),
        "Deployment" => Some(semconv::K8S_DEPLOYMENT_NAME),
        "Job" => Some(semconv::K8S_JOB_NAME),
        "ReplicaSet" => Some(semconv::K8S_REPLICASET_NAME),
        "StatefulSet" => Some(semconv::K8S_STATEFULSET_NAME),
        _ => None,
    };
    let conventional = conventional_key.map(|key| text(key, name));
    [text("termtrace.workload.kind", kind), text("termtrace.workload.name", name)]
        .into_iter()
        .chain(conventional)
}

fn container(step: &Step) -> impl Iterator<Item = KeyValue> {
    step.container.iter().flat_map(|container| {
        let kind = if container.is_sandbox {
            flag("termtrace.sandbox", true)
        } else {
            text(semconv::K8S_CONTAINER_NAME, &container.name)
        };
        [kind, text(semconv::CONTAINER_ID, &container.id)]
    })
}

/// From a W3C `traceparent`: `version-trace-span-flags`.
fn link(traceparent: &str) -> Option<Link> {
    let [_, trace, span, _] = traceparent.split('-').collect::<Vec<_>>()[..] else { return None };
    let trace_id =
        u128::from_str_radix(trace, 16).ok().filter(|id| trace.len() == 32 && *id != 0)?;
    let span_id = u64::from_str_radix(span, 16).ok().filter(|id| span.len() == 16 && *id != 0)?;
    Some(Link {
        trace_id: trace_id.to_be_bytes().into(),
        span_id: span_id.to_be_bytes().into(),
        ..Default::default()
    })
}

fn code_name(code: i32) -> &'static str {
    const NAMES: &str = "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED \
        RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED";
    NAMES.split(' ').nth(code as usize).unwrap_or("UNKNOWN")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_makes_a_link() {
        let found = link("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01").unwrap();
        assert_eq!(
            (termtrace_core::model::text::hex(&found.trace_id), found.span_id[0]),
            ("0af7651916cd43dd8448eb211c80319c".into(), 0xb7)
        );
        assert!(
            ["", "00-0af7-b7ad-01", "00-00000000000000000000000000000000-b7ad6b7169203331-01"]
                .iter()
                .all(|bad| link(bad).is_none())
        );
    }
}
