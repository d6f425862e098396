//! What a teardown that never ends costs a collector.
#![cfg(test)]

use termtrace_core::model::observation::{Call, CallId, Event, Method, Observation, Reply};
use termtrace_core::model::time::{Nanos, SECOND};
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::Runbook;
use termtrace_core::wire::recording::Reader;
use termtrace_export::otlp::spans::Traces;

const DAY: Nanos = 86_400 * SECOND;
/// How often the kubelet tried again in the recording.
const RETRY: Nanos = 135 * SECOND;
const GVISOR_HANG: &[u8] = include_bytes!(
    "../../core/tests/recordings/contributed/kubernetes-gvisor-containerd-2.0.1.jsonl.gz"
);

#[test]
fn a_week_of_being_stuck_sends_a_bounded_number_of_spans_a_day() {
    let mut reader = Reader::new(GVISOR_HANG).unwrap();
    let (mut engine, mut traces) =
        (Engine::new(reader.settings.for_the_core()), Traces::new(1, Runbook::default()));
    let mut observe = |at, event| {
        let mut output = Output::default();
        engine.observe(&Observation { at, event }, &mut output);
        output.reports.iter().map(|report| traces.spans(report).len()).sum::<usize>()
    };

    // The recording runs until the first spans go out, which is when the step is found stuck.
    let (mut kill, mut answer, mut stuck_at) = (None, None, 0);
    while let Some(Observation { at, event }) = reader.read().unwrap() {
        match &event {
            Event::Call(call) if call.method == Method::Kill => kill = Some(call.clone()),
            Event::Reply(reply) if reply.method == Method::Kill => answer = Some(reply.clone()),
            _ => {}
        }
        stuck_at = at;
        if observe(at, event) > 0 {
            break;
        }
    }

    let (kill, answer) = (kill.unwrap(), answer.unwrap());
    let mut spans_by_day = [0; 7];
    for retry in 1..7 * DAY / RETRY {
        let (at, id) = (stuck_at + retry * RETRY, CallId(0, retry as u32));
        let (call, reply) = (Call { id, ..kill.clone() }, Reply { id, ..answer.clone() });
        for event in [Event::Call(call), Event::Reply(reply), Event::Tick] {
            spans_by_day[(retry * RETRY / DAY) as usize] += observe(at, event);
        }
    }
    // A span for each retry, and a marker every quarter of an hour.
    assert!(spans_by_day.iter().all(|spans| (96..800).contains(spans)), "{spans_by_day:?}");
}
