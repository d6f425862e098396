//! Real recordings as the spans that a collector is sent.

use std::collections::HashSet;
use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use termtrace_core::holds::Conclusion;
use termtrace_core::holds::watch::Watch;
use termtrace_core::journal::Journals;
use termtrace_core::model::answer::{Casualties, Casualty, Culprit, Link};
use termtrace_core::model::cause::{Cause, StepName, StepState};
use termtrace_core::model::objects::Object;
use termtrace_core::model::observation::{Call, CallId, Event, Method, Observation, Reply};
use termtrace_core::model::report::{Report, Step, Teardown, Wait};
use termtrace_core::model::time::{MILLISECOND, Nanos, SECOND};
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::Runbook;
use termtrace_core::wire::recording::Reader;
use termtrace_export::otlp::held;
use termtrace_export::otlp::spans::Traces;

use crate::recordings;

const DAY: Nanos = 86_400 * SECOND;
/// How often the kubelet tried again in the recording.
const RETRY: Nanos = 135 * SECOND;
const GVISOR_HANG: &[u8] = include_bytes!(
    "../../../core/tests/recordings/contributed/kubernetes-gvisor-containerd-2.0.1.jsonl.gz"
);

fn traces() -> Traces {
    Traces::new(Runbook::default())
}

fn value<'a>(span: &'a Span, key: &str) -> Option<&'a Value> {
    span.attributes.iter().find(|pair| pair.key == key)?.value.as_ref()?.value.as_ref()
}

fn text<'a>(span: &'a Span, key: &str) -> Option<&'a str> {
    if let Value::StringValue(text) = value(span, key)? { Some(text) } else { None }
}

fn number(span: &Span, key: &str) -> Option<i64> {
    if let Value::IntValue(number) = value(span, key)? { Some(*number) } else { None }
}

fn is_marker(span: &Span) -> bool {
    value(span, "termtrace.stuck").is_some()
}

fn named<'a>(spans: &'a [Span], name: &str) -> Vec<&'a Span> {
    spans.iter().filter(|span| span.name == name).collect()
}

/// Tempo may store any one delivery apart from the others, and search it alone.
#[test]
fn each_delivery_is_one_tree_whose_root_names_the_pod_and_the_cause_or_has_the_outcome() {
    let (mut headings, mut ids) = (0, HashSet::new());
    for (name, reports) in recordings::ALL.iter() {
        let mut traces = traces();
        for report in reports {
            let spans = traces.spans(report);
            let Some((root, rest)) = spans.split_last() else {
                assert!(!matches!(report, Report::Finished(_)), "{name}");
                continue;
            };
            assert!(root.parent_span_id.is_empty(), "{name}");
            for (at, span) in rest.iter().enumerate() {
                let is_parent = |later: &Span| later.span_id == span.parent_span_id;
                assert!(spans[at + 1..].iter().any(is_parent), "{name}: {}", span.name);
            }
            assert!(spans.iter().all(|span| ids.insert(span.span_id.clone())), "{name}");

            if let Report::Finished(teardown) = report {
                assert_eq!(root.name, "teardown");
                assert_eq!(text(root, "termtrace.outcome"), Some(teardown.outcome.name()));
                continue;
            }
            headings += 1;
            assert!(rest.iter().any(is_marker) && !is_marker(root), "{name}");
            for marker in rest.iter().filter(|span| is_marker(span)) {
                for key in ["k8s.pod.name", "termtrace.cause"] {
                    assert!(
                        root.name.contains(text(marker, key).unwrap()),
                        "{name}: {}",
                        root.name
                    );
                }
            }
        }
    }
    assert!(headings > 200, "only {headings} deliveries were of stuck pods");
}

#[test]
fn a_restart_at_any_moment_repeats_no_id_and_leaves_no_step_out() {
    let reports = recordings::reports(GVISOR_HANG).unwrap();
    let all = |traces: &mut Traces, reports: &[Report]| -> Vec<Span> {
        reports.iter().flat_map(|report| traces.spans(report)).collect()
    };
    let steps = |spans: &[Span]| {
        spans.iter().filter(|it| value(it, "termtrace.step").is_some() && !is_marker(it)).count()
    };
    let unbroken = steps(&all(&mut traces(), &reports));
    for sent in 0..reports.len() {
        // The flight recorder may be behind what the first run has sent.
        for recorded in 0..=sent {
            let (mut spans, mut second) = (all(&mut traces(), &reports[..sent]), traces());
            second.resume(&reports[..recorded]);
            spans.extend(all(&mut second, &reports[recorded..]));
            let ids: HashSet<_> = spans.iter().map(|span| &span.span_id).collect();
            assert_eq!(ids.len(), spans.len());
            assert!(steps(&spans) == unbroken || (recorded < sent && steps(&spans) > unbroken));
        }
    }
}

/// The recorded hang, carried on with the kubelet's retries and the engine's own ticks.
struct Hang {
    engine: Engine,
    journals: Journals,
    traces: Traces,
    now: Nanos,
    spans: Vec<Span>,
}

impl Hang {
    fn observe(&mut self, at: Nanos, event: Event) {
        let (observation, mut output) = (Observation { at, event }, Output::default());
        self.now = self.now.max(at);
        self.engine.observe(&observation, &mut output);
        self.journals.add(&observation, self.engine.trail(), &output.reports);
        self.spans.extend(output.reports.iter().flat_map(|report| self.traces.spans(report)));
    }

    fn until(&mut self, end: Nanos) {
        while let Some(tick) = self.engine.next_tick().filter(|tick| *tick < end) {
            self.observe(tick.max(self.now), Event::Tick);
        }
    }

    fn lasting(time: Nanos) -> Self {
        let mut reader = Reader::new(GVISOR_HANG).unwrap();
        let engine = Engine::new(reader.settings.for_the_core()).leaving_a_trail();
        let journals = Journals::default();
        let mut hang = Self { engine, journals, traces: traces(), now: 0, spans: Vec::new() };

        // The recording runs until the first spans go out, which is when the step is found stuck.
        let (mut kill, mut answer) = (None, None);
        while hang.spans.is_empty() {
            let Observation { at, event } = reader.read().unwrap().unwrap();
            match &event {
                Event::Call(call) if call.method == Method::Kill => kill = Some(call.clone()),
                Event::Reply(reply) if reply.method == Method::Kill => answer = Some(reply.clone()),
                _ => {}
            }
            hang.observe(at, event);
        }
        let (kill, answer, stuck_at) = (kill.unwrap(), answer.unwrap(), hang.now);
        for retry in 1..time / RETRY {
            let (at, id) = (stuck_at + retry * RETRY, CallId(0, retry as u32));
            hang.until(at);
            hang.observe(at, Event::Call(Call { id, ..kill.clone() }));
            hang.observe(at, Event::Reply(Reply { id, ..answer.clone() }));
        }
        hang
    }
}

/// It leaves 20 s for a marker to be delivered and stored.
fn assert_no_five_minutes_lack_one(markers: &[&Span]) {
    assert!(markers.len() > 300);
    for pair in markers.windows(2) {
        // Jaeger goes by the start of one, and the next exists only from its end on.
        let blind = pair[1].end_time_unix_nano - pair[0].start_time_unix_nano;
        assert!(blind <= 280 * SECOND, "{blind}");
    }
}

#[test]
fn any_five_minutes_have_a_marker_of_a_held_object_under_a_root_that_names_it() {
    let mut found = recordings::held().find(|held| held.end.node.is_none()).unwrap();
    let (name, deletion) = (found.subject.clone(), found.deletion);
    let expected = format!("{name} stuck: {}", found.end.diagnosis.cause);
    let (mut watch, mut markers) = (Watch::new(10 * SECOND), Vec::new());
    let deleted = deletion.requested_unix_nanos();
    watch.on_change(Object { name, deletion: Some(deletion), ..Object::default() }, deleted);
    for now in (deleted..deleted + DAY).step_by(5 * SECOND as usize) {
        found.age = now - deleted;
        let conclusion = Conclusion { held: vec![found.clone()], ..Conclusion::default() };
        let asked = watch.take_due(now);
        for report in watch.on_look(&asked, conclusion, now) {
            let [marker, root] = held::spans(&report, &Runbook::default()).try_into().unwrap();
            assert!(root.name == expected && root.parent_span_id.is_empty(), "{}", root.name);
            assert!(marker.name == "api-delete stuck" && marker.parent_span_id == root.span_id);
            markers.push(marker);
        }
    }
    assert_no_five_minutes_lack_one(&Vec::from_iter(&markers));
}

#[test]
fn any_five_minutes_of_a_week_have_a_marker_and_a_day_has_a_bounded_cost() {
    let hang = Hang::lasting(7 * DAY);
    let markers: Vec<&Span> = hang.spans.iter().filter(|span| is_marker(span)).collect();
    assert_no_five_minutes_lack_one(&markers);
    let first = markers[0].end_time_unix_nano;
    let (mut spans, mut bytes) = ([0; 7], [0; 7]);
    for span in &hang.spans {
        let day = (span.end_time_unix_nano.saturating_sub(first) / DAY) as usize;
        spans[day] += 1;
        bytes[day] += prost::Message::encoded_len(span);
    }
    // A span for each retry, and a marker with its heading every four minutes.
    assert!(spans.iter().all(|spans| (1340..1420).contains(spans)), "{spans:?}");
    assert!(bytes.iter().all(|bytes| *bytes < 1_000_000), "{bytes:?}");

    let sandbox = &hang.engine.pods()[0].sandbox;
    assert!(hang.journals.story(sandbox).unwrap().observations.len() <= 1024);
}

fn stuck_teardown() -> Teardown {
    let reports = recordings::reports(GVISOR_HANG).unwrap();
    let stuck = reports.into_iter().find_map(|report| match report {
        Report::Stuck { teardown, .. } => Some(teardown),
        _ => None,
    });
    stuck.unwrap()
}

/// `periods` has each one's start and length, in milliseconds into the step.
fn wait(step: &Step, summary: &str, periods: impl IntoIterator<Item = (u64, u64)>) -> Wait {
    let period =
        |(start, length)| (step.start + Duration::from_millis(start), length * MILLISECOND);
    Wait {
        summary: summary.into(),
        periods: periods.into_iter().map(period).collect(),
        ..Wait::default()
    }
}

#[test]
fn waits_go_only_with_their_step_and_are_no_errors() {
    let (mut teardown, mut traces) = (stuck_teardown(), traces());
    let at = teardown.steps.iter().position(|step| step.state == StepState::Stuck).unwrap();
    let step = &mut teardown.steps[at];
    let state = Some("stopped".into());
    let for_the_agent = Wait {
        cause: Some(Cause::CniDelBlocked),
        culprit: Some(Culprit::process("agent", 812)),
        chain: vec![Link { name: "agent".into(), pid: 812, state, ..Link::default() }],
        ..wait(step, "waits for \x1b[2Jagent", [(250, 500), (1000, 2000)])
    };
    step.waits = vec![for_the_agent, wait(step, Wait::NOT_SAMPLED, [(0, 250), (750, 250)])];
    teardown.findings[0].step = step.clone();
    let early = traces.spans(&Report::Progress(teardown.clone()));
    assert!(!early.is_empty() && named(&early, "wait").is_empty());

    let spans = traces.spans(&Report::Finished(teardown.clone()));
    let (waits, parent) = (named(&spans, "wait"), named(&spans, teardown.steps[at].name.name())[0]);
    let into_step = |time: u64| (time - parent.start_time_unix_nano) / MILLISECOND;
    let period =
        |it: &&Span| (into_step(it.start_time_unix_nano), into_step(it.end_time_unix_nano));
    assert_eq!(waits.iter().map(period).collect::<Vec<_>>(), [(250, 750), (1000, 3000)]);
    for span in waits {
        assert!(span.parent_span_id == parent.span_id && span.status.is_none());
        assert_eq!(
            ["termtrace.wait.summary", "termtrace.wait.cause", "termtrace.culprit.name"]
                .map(|key| text(span, key)),
            [Some(r"waits for \u{1b}[2Jagent"), Some("cni-del-blocked"), Some("agent")]
        );
        assert_eq!([text(span, "termtrace.cause"), text(span, "error.type")], [None, None]);
        assert_eq!(number(span, "termtrace.wait.total_ms"), Some(2500));
        assert!(value(span, "termtrace.chain").is_some());
    }
}

#[test]
fn the_waits_of_real_teardowns_lie_within_their_steps() {
    let mut count = 0;
    for (name, reports) in recordings::ALL.iter() {
        let mut traces = traces();
        for spans in reports.iter().map(|report| traces.spans(report)) {
            for wait in named(&spans, "wait") {
                let step = spans.iter().find(|span| span.span_id == wait.parent_span_id).unwrap();
                assert_eq!(text(step, "termtrace.step"), Some(&*step.name), "{name}");
                assert!(step.start_time_unix_nano <= wait.start_time_unix_nano, "{name}");
                assert!(wait.end_time_unix_nano <= step.end_time_unix_nano, "{name}");
                count += 1;
            }
        }
    }
    assert!(count >= 8, "the recordings have only {count} waits");
}

#[test]
fn a_step_with_many_periods_keeps_each_wait_and_counts_the_rest() {
    let mut teardown = stuck_teardown();
    teardown.steps.retain(|step| step.name == StepName::Grace);
    teardown.steps.truncate(1);
    let step = &mut teardown.steps[0];
    let often = wait(step, "often", (0..100).map(|at| (200 * at, 10 + at)));
    step.waits = vec![often, wait(step, "once", [(150, 1)])];
    let spans = traces().spans(&Report::Finished(teardown));
    let length = |span: &&Span| (span.end_time_unix_nano - span.start_time_unix_nano) / MILLISECOND;
    let lengths: Vec<u64> = named(&spans, "wait").iter().map(length).collect();
    assert_eq!(lengths, Vec::from_iter([1].into_iter().chain(95..110)));
    assert_eq!(number(named(&spans, "grace")[0], "termtrace.waits.dropped"), Some(85));
}

#[test]
fn the_teardown_span_has_the_grace_and_the_casualties_that_there_were() {
    let keys = ["grace_ms", "casualties.processes", "casualties.connections_reset"];
    let numbers = |grace, casualties| {
        let report = Report::Finished(Teardown { grace, casualties, ..stuck_teardown() });
        let root = traces().spans(&report).pop().unwrap();
        keys.map(|key| number(&root, &format!("termtrace.{key}")))
    };
    assert_eq!(numbers(None, Casualties::default()), [None; 3]);
    let processes = vec![Casualty { name: "worker".into(), pid: 7 }];
    let casualties = Casualties { processes, more_processes: 2, connections_reset: 40 };
    assert_eq!(numbers(Some(30 * SECOND), casualties), [30_000, 3, 40].map(Some));
}
