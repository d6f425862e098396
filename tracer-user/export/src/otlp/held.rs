//! An object that is held in the API, as a trace.
//!
//! Each look at it is a marker, and its end is a `teardown` span. None has a parent, since a watcher
//! keeps no state, and may not be the one that sees the end.

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_semantic_conventions::attribute as semconv;
use termtrace_core::holds::Held;
use termtrace_core::holds::watch::Report;
use termtrace_core::model::cause::{Outcome, StepName};
use termtrace_core::model::time::timestamp;
use termtrace_core::wire::Runbook;

use super::answer::explain;
use super::encode::{bare_span, flag, text, unix_nanos};
use super::spans::LONGEST_MARKER;

pub fn span(report: &Report, runbook: &Runbook) -> Option<Span> {
    match report {
        Report::Held(held) | Report::Still(held) => {
            let mut span = about(held, format!("{} stuck", StepName::ApiDelete));
            span.start_time_unix_nano = span.end_time_unix_nano - held.age.min(LONGEST_MARKER);
            span.attributes.extend([
                text("termtrace.step", StepName::ApiDelete),
                flag("termtrace.stuck", true),
                text("termtrace.stuck.since", timestamp(held.since())),
            ]);
            explain(&mut span, &held.diagnosis(), runbook);
            Some(span)
        }
        Report::Gone(held) => {
            let mut span = about(held, "teardown".into());
            span.attributes.push(text("termtrace.outcome", Outcome::Recovered));
            explain(&mut span, &held.diagnosis().for_the_past(), runbook);
            Some(span)
        }
        Report::Moving(_) => None,
    }
}

fn about(held: &Held, name: String) -> Span {
    let (subject, id) = (&held.subject, fastrand::u64(1..).to_be_bytes());
    let mut span = bare_span(held.trace_id(), id, name, unix_nanos(held.since()), held.age);
    span.attributes.extend([
        text("termtrace.object.kind", &subject.kind),
        text("termtrace.object.name", &subject.name),
        text("termtrace.object.uid", &subject.uid),
    ]);
    if !subject.home().is_empty() {
        span.attributes.push(text(semconv::K8S_NAMESPACE_NAME, subject.home()));
    }
    if subject.is_pod() {
        span.attributes.push(text(semconv::K8S_POD_NAME, &subject.name));
        span.attributes.push(text(semconv::K8S_POD_UID, &subject.uid));
    }
    span
}
