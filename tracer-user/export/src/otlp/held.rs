//! An object that is held in the API, as a trace.
//!
//! Each look at it is a marker under a heading, and its end is a `teardown` span. Each stands
//! alone, since a watcher keeps no state, and may not be the one that sees the end.

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_semantic_conventions::attribute as semconv;
use termtrace_core::holds::Held;
use termtrace_core::holds::watch::Report;
use termtrace_core::model::cause::{Outcome, StepName};
use termtrace_core::model::time::timestamp;
use termtrace_core::wire::Runbook;

use super::answer::explain;
use super::encode::{bare_span, flag, text, unix_nanos};
use super::heading::{self, LONGEST_MARKER};

pub fn spans(report: &Report, runbook: &Runbook) -> Vec<Span> {
    match report {
        Report::Held(held) | Report::Still(held) => {
            let mut span = about(held, format!("{} stuck", StepName::ApiDelete));
            span.start_time_unix_nano = span.end_time_unix_nano - held.age.min(LONGEST_MARKER);
            span.attributes.extend([
                text("termtrace.step", StepName::ApiDelete),
                flag("termtrace.stuck", true),
                text("termtrace.stuck.since", timestamp(held.since())),
            ]);
            let diagnosis = held.diagnosis();
            explain(&mut span, &diagnosis, runbook);
            let name = heading::name(&held.subject, [diagnosis.cause]);
            heading::put_over(vec![span], about(held, name))
        }
        Report::Gone(held) => {
            let mut span = about(held, "teardown".into());
            span.attributes.push(text("termtrace.outcome", Outcome::Recovered));
            explain(&mut span, &held.diagnosis().for_the_past(), runbook);
            vec![span]
        }
        Report::Moving(_) => Vec::new(),
    }
}

fn about(held: &Held, name: String) -> Span {
    let subject = &held.subject;
    let mut span = bare_span(held.trace_id(), name, unix_nanos(held.since()), held.age);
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
