//! A recording, through the reader, the core and the JSON output, as `replay` runs it.
#![no_main]

use std::hint::black_box;
use std::io::Cursor;

use termtrace::export::json;
use termtrace::export::recording::Reader;
use termtrace::model::observation::{Event, Observation};
use termtrace::teardown::{Engine, Output, Settings};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(mut reader) = Reader::new(Cursor::new(input.to_vec())) else { return };
    let mut engine = Engine::new(Settings::tracing(reader.settings.stuck_after_ns));
    let observations = std::iter::from_fn(|| reader.read().ok().flatten());
    for observation in observations.chain([Observation { at: 0, event: Event::End }]) {
        let mut output = Output::default();
        engine.observe(&observation, &mut output);
        for report in &output.reports {
            black_box(json::report(report));
        }
    }
});
