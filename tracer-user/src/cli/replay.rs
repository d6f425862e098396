//! `termtrace replay`.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use super::outlets::Outlets;
use super::{Console, Error, read_ahead};
use crate::export::recording::{ReadError, Reader};
use crate::model::observation::{Event, Observation};
use crate::teardown::{Engine, Output};

#[derive(clap::Args)]
pub struct Args {
    /// A file from `trace --record`, compressed or not; - for standard input
    file: PathBuf,
}

pub fn run(args: Args, console: Console) -> Result<ExitCode, Error> {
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
        if let Some(exporter) = outlets.exporter.as_ref().filter(|_| !output.reports.is_empty()) {
            exporter.wait_for_room();
        }
        output.reports.drain(..).try_for_each(|report| outlets.send(&report))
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
    outlets.finish()?;
    damage.map_or(Ok(ExitCode::SUCCESS), |error| Err(failed(error)))
}
