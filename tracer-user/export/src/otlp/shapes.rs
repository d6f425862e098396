//! Each part of a teardown as a span. None has a parent yet.

use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::{Link, SpanKind};
use opentelemetry_semantic_conventions::attribute as semconv;
use termtrace_core::model::answer::Casualties;
use termtrace_core::model::api::Workload;
use termtrace_core::model::cause::{Outcome, StepState};
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::names::file_name;
use termtrace_core::model::observation::RpcError;
use termtrace_core::model::report::{Finding, Operation, OperationKind, Step, Teardown};
use termtrace_core::model::signals::signal_name;
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{MILLISECOND, Nanos, timestamp};
use termtrace_core::wire::Runbook;

use super::answer::{explain, fail};
use super::encode::{bare_span, flag, list, number, text, unix_nanos};
use super::heading::LONGEST_MARKER;

pub fn root(teardown: &Teardown, runbook: &Runbook) -> Span {
    let mut span = span(teardown, "teardown".into(), unix_nanos(teardown.start), teardown.duration);
    span.attributes.extend([
        text("termtrace.outcome", teardown.outcome),
        text("termtrace.trigger", teardown.trigger),
        flag("termtrace.partial", teardown.partial),
    ]);
    if let Some(detail) = &teardown.trigger_detail {
        span.attributes.push(text("termtrace.trigger.detail", detail));
    }
    if let Some(grace) = teardown.grace {
        span.attributes.push(number("termtrace.grace_ms", grace / MILLISECOND));
    }
    span.attributes.extend(casualties(&teardown.casualties));
    if let Some(diagnosis) = &teardown.diagnosis {
        explain(&mut span, diagnosis, runbook);
    }
    span
}

fn casualties(casualties: &Casualties) -> Vec<KeyValue> {
    let mut attributes = Vec::new();
    if casualties.killed_processes() > 0 {
        let mut killed = Vec::new();
        for process in &casualties.processes {
            killed.push(format!("{} (pid {})", printable(&process.name), process.pid));
        }
        attributes.push(number("termtrace.casualties.processes", casualties.killed_processes()));
        attributes.push(list("termtrace.casualties.killed", &killed));
    }
    if casualties.connections_reset > 0 {
        let count = casualties.connections_reset;
        attributes.push(number("termtrace.casualties.connections_reset", count));
    }
    attributes
}

pub fn step(teardown: &Teardown, step: &Step, runbook: &Runbook) -> Span {
    let mut span = about_step(teardown, step, step.name.to_string());
    if let Some(diagnosis) = blame(teardown, step) {
        explain(&mut span, diagnosis, runbook);
    }
    span
}

pub fn marker(teardown: &Teardown, finding: &Finding, runbook: &Runbook) -> Span {
    let Finding { step, diagnosis } = finding;
    let mut span = about_step(teardown, step, format!("{} stuck", step.name));
    span.start_time_unix_nano = span.end_time_unix_nano - step.duration.min(LONGEST_MARKER);
    span.attributes.push(flag("termtrace.stuck", true));
    if step.dated {
        span.attributes.push(text("termtrace.stuck.since", timestamp(step.start)));
    }
    explain(&mut span, diagnosis, runbook);
    span
}

fn about_step(teardown: &Teardown, step: &Step, name: String) -> Span {
    let mut span = span(teardown, name, unix_nanos(step.start), step.duration);
    span.attributes.extend(container(step));
    if let Some(pid) = step.container.as_ref().and_then(|container| container.pid) {
        span.attributes.push(number(semconv::PROCESS_PID, pid));
    }
    span.attributes.extend([
        text("termtrace.step", step.name),
        text("termtrace.state", step.state),
        number("termtrace.attempts", step.attempts),
    ]);
    if !step.detail.is_empty() {
        span.attributes.push(text("termtrace.detail", &step.detail));
    }
    span
}

pub fn operation(teardown: &Teardown, step: &Step, operation: &Operation) -> Span {
    let step_end =
        step.start.checked_add(Duration::from_nanos(step.duration)).unwrap_or(step.start);
    let duration = operation
        .duration
        .unwrap_or_else(|| unix_nanos(step_end).saturating_sub(unix_nanos(operation.start)));
    let new = |name: String| span(teardown, name, unix_nanos(operation.start), duration);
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
            if let Some(error) = error.as_ref().filter(|error| error.code != RpcError::NOT_FOUND) {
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

fn blame<'a>(teardown: &'a Teardown, step: &Step) -> Option<&'a Diagnosis> {
    let is_at_fault =
        step.state == StepState::Recovered || (teardown.outcome == Outcome::Forced && step.ran_out);
    let finding = teardown.findings.iter().find(|finding| finding.step == *step);
    finding
        .map(|finding| &finding.diagnosis)
        .or(teardown.diagnosis.as_ref().filter(|_| is_at_fault))
}

pub fn span(teardown: &Teardown, name: String, start: u64, duration: Nanos) -> Span {
    let (pod, mut span) = (&teardown.pod, bare_span(teardown.trace_id, name, start, duration));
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

pub fn container(step: &Step) -> impl Iterator<Item = KeyValue> {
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
