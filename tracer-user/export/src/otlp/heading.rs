//! The root of the spans that are sent about something while it is stuck.
//!
//! Tempo stores what arrives together as a fragment, and joins fragments only much later, if ever.
//! A search result takes its name from a span with no parent in the fragment that matched. So one
//! early root would not do: each delivery needs its own, whose name is all that a result shows.

use std::fmt::Display;

use opentelemetry_proto::tonic::trace::v1::Span;
use termtrace_core::model::cause::Cause;
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{Nanos, SECOND};

use super::encode::flag;

/// Jaeger finds a span only if it began in the range. Markers come up to four minutes apart, so
/// this leaves half a minute for the next one to arrive before a range of five has lost the last.
pub const LONGEST_MARKER: Nanos = 30 * SECOND;

/// Such as `prod/db-0 stuck: threaded-cgroup`.
pub fn name(subject: &impl Display, causes: impl IntoIterator<Item = Cause>) -> String {
    let mut names = Vec::new();
    for cause in causes {
        if !names.contains(&cause.name()) {
            names.push(cause.name());
        }
    }
    format!("{} stuck: {}", printable(&subject.to_string()), names.join(", "))
}

/// Makes `heading` the root of `spans`, and as long as they are together.
pub fn put_over(spans: Vec<Span>, mut heading: Span) -> Vec<Span> {
    let starts = spans.iter().map(|span| span.start_time_unix_nano);
    let ends = spans.iter().map(|span| span.end_time_unix_nano);
    heading.start_time_unix_nano = starts.min().unwrap_or(heading.start_time_unix_nano);
    heading.end_time_unix_nano = ends.max().unwrap_or(heading.end_time_unix_nano);
    heading.attributes.push(flag("termtrace.heading", true));
    under(heading, spans)
}

/// `parent` comes last, as the parent of each of `spans` that had none.
pub fn under(parent: Span, mut spans: Vec<Span>) -> Vec<Span> {
    for span in spans.iter_mut().filter(|span| span.parent_span_id.is_empty()) {
        span.parent_span_id.clone_from(&parent.span_id);
    }
    spans.push(parent);
    spans
}
