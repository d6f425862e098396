//! What a step has waited for, as its child spans.

use std::cmp::Reverse;
use std::time::SystemTime;

use opentelemetry_proto::tonic::trace::v1::Span;
use termtrace_core::model::report::{Step, Teardown, Wait};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{MILLISECOND, Nanos};

use super::answer::culprit_and_chain;
use super::encode::{number, text, unix_nanos};
use super::shapes;

const MOST_IN_A_STEP: usize = 16;

struct Period<'a> {
    wait: &'a Wait,
    start: SystemTime,
    duration: Nanos,
    is_its_longest: bool,
}

/// A span for each period, earliest first. Time that was not sampled stays a gap. Those for which
/// there is no room are counted on `of_step`.
pub fn spans(teardown: &Teardown, step: &Step, of_step: &mut Span) -> Vec<Span> {
    let mut periods = Vec::new();
    for wait in step.waits.iter().filter(|wait| wait.is_sampled()) {
        let longest = wait.periods.iter().max_by_key(|(_, duration)| duration);
        for period @ &(start, duration) in &wait.periods {
            periods.push(Period { wait, start, duration, is_its_longest: Some(period) == longest });
        }
    }
    if periods.len() > MOST_IN_A_STEP {
        let left_out = (periods.len() - MOST_IN_A_STEP) as u64;
        of_step.attributes.push(number("termtrace.waits.dropped", left_out));
        // Each wait gets one span before any gets a second, and the costliest waits go first.
        periods.sort_by_cached_key(|period| {
            let weight =
                if period.is_its_longest { period.wait.duration() } else { period.duration };
            Reverse((period.is_its_longest, weight))
        });
        periods.truncate(MOST_IN_A_STEP);
    }
    periods.sort_by_key(|period| period.start);
    periods.iter().map(|period| span(teardown, step, period)).collect()
}

/// A wait is no error. So its cause has a key of its own, which no search for faults matches.
fn span(teardown: &Teardown, step: &Step, period: &Period) -> Span {
    let wait = period.wait;
    let mut span = shapes::span(teardown, "wait".into(), unix_nanos(period.start), period.duration);
    span.attributes.extend(shapes::container(step));
    span.attributes.extend([
        text("termtrace.wait.summary", printable(&wait.summary)),
        number("termtrace.wait.total_ms", wait.duration() / MILLISECOND),
    ]);
    if let Some(cause) = wait.cause {
        span.attributes.push(text("termtrace.wait.cause", cause));
    }
    span.attributes.extend(culprit_and_chain(wait.culprit.as_ref(), &wait.chain));
    span
}
