//! A recording, through the reader, the core and the JSON output, as `replay` runs it.
#![no_main]

use std::hint::black_box;
use std::io::Cursor;

use termtrace_core::holds::Inquiry;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::teardown::{Engine, Output, Settings};
use termtrace_core::wire::Line;
use termtrace_core::wire::recording::Reader;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(mut reader) = Reader::new(Cursor::new(input.to_vec())) else { return };
    if let Some(question) = reader.settings.question.clone() {
        let mut inquiry = Inquiry::new(question, reader.settings.stuck_after_ns);
        std::iter::from_fn(|| reader.read().ok().flatten()).for_each(|each| inquiry.observe(each));
        black_box(inquiry.answer().map(|answer| serde_json::to_string(&answer.lines)).is_ok());
        return;
    }
    let mut engine = Engine::new(Settings::tracing(reader.settings.stuck_after_ns));
    let observations = std::iter::from_fn(|| reader.read().ok().flatten());
    for observation in observations.chain([Observation { at: 0, event: Event::End }]) {
        let mut output = Output::default();
        engine.observe(&observation, &mut output);
        for report in &output.reports {
            black_box(Line::of_report(report).map(|line| serde_json::to_string(&line)));
        }
    }
});
