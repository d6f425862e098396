//! `termtrace replay`.

use std::fs::File;
use std::process::ExitCode;

use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::recording::{ReadError, Reader};
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;

use crate::cli::commands;
use crate::{Error, read_ahead};

pub const TITLE: &str = "Recorded teardowns";

pub fn run(args: commands::Replay, console: Console) -> Result<ExitCode, Error> {
    let failed = |source| Error::Replay { path: args.file.clone(), source };
    let opened = match args.file.to_str() {
        Some("-") => Reader::new(std::io::stdin()),
        _ => File::open(&args.file).map_err(ReadError::from).and_then(Reader::new),
    };
    let reader = opened.map_err(failed)?;
    let mut outlets = Outlets::new(&reader.settings, console)?;
    let mut engine = Engine::new(reader.settings.for_the_core());
    let mut output = Output::default();
    let mut observe = |observation: &Observation| {
        engine.observe(observation, &mut output);
        // Their answers are in the recording.
        output.requests.clear();
        if !output.reports.is_empty() {
            outlets.wait_for_room();
        }
        output.reports.drain(..).try_for_each(|report| outlets.send(&report)).map_err(Error::Output)
    };

    let (mut last_at, mut has_ended) = (0, false);
    let mut damage = None;
    for batch in read_ahead::start(reader).map_err(Error::System)? {
        let batch = match batch {
            Ok(batch) => batch,
            Err(error) => {
                damage = Some(error);
                break;
            }
        };
        for observation in &batch {
            (last_at, has_ended) = (observation.at, observation.event == Event::End);
            observe(observation)?;
        }
    }
    if !has_ended {
        if damage.is_none() {
            log::warn!("{} is cut short: this is what it holds", args.file.display());
        }
        observe(&Observation { at: last_at, event: Event::End })?;
    }
    outlets.finish().map_err(Error::Output)?;
    damage.map_or(Ok(ExitCode::SUCCESS), |error| Err(failed(error)))
}
