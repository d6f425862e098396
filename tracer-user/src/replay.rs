//! `termtrace replay`.

use std::fs::File;
use std::process::ExitCode;

use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::time::Nanos;
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::recording::{ReadError, Reader, RunSettings};
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;

use crate::Error;
use crate::cli::commands;
use crate::read_ahead::{self, Piece};

pub const TITLE: &str = "Recorded teardowns";

pub fn run(args: commands::Replay, console: Console) -> Result<ExitCode, Error> {
    let failed = |source| Error::Replay { path: args.file.clone(), source };
    let opened = match args.file.to_str() {
        Some("-") => Reader::new(std::io::stdin()),
        _ => File::open(&args.file).map_err(ReadError::from).and_then(Reader::new),
    };
    let reader = opened.map_err(failed)?;
    let input = args.file.display();
    let later = |line| format!("the recording at line {line} of {input}");
    let mut outlets = Outlets::new(&reader.settings, console.clone())?;
    let mut replay = Replay::new(input.to_string(), reader.settings.clone());
    let mut damage = None;
    for piece in read_ahead::start(reader).map_err(Error::System)? {
        match piece {
            Piece::Observations(batch) => batch
                .iter()
                .try_for_each(|observation| replay.observe(observation, &mut outlets))?,
            Piece::Recording { line, settings } => {
                replay.warn_if_cut();
                replay.end(&mut outlets)?;
                if !may_share_outlets(&replay.settings, &settings) {
                    outlets.finish().map_err(Error::Output)?;
                    outlets = Outlets::new(&settings, console.clone())?;
                }
                replay = Replay::new(later(line), *settings);
            }
            Piece::CutHeader { line } => {
                log::warn!("{} is cut short within its first line", later(line))
            }
            Piece::Damage(error) => damage = Some(error),
        }
    }
    if matches!(damage, None | Some(ReadError::Later { .. })) {
        replay.warn_if_cut();
    }
    replay.end(&mut outlets)?;
    outlets.finish().map_err(Error::Output)?;
    damage.map_or(Ok(ExitCode::SUCCESS), |error| Err(failed(error)))
}

/// So a whole flight recorder's files get one latency table, and not one each.
fn may_share_outlets(one: &RunSettings, next: &RunSettings) -> bool {
    (&one.node, &one.namespace, &one.pod) == (&next.node, &next.namespace, &next.pod)
}

/// One recording's run through an engine of its own.
struct Replay {
    name: String,
    settings: RunSettings,
    engine: Engine,
    output: Output,
    last_at: Nanos,
    has_ended: bool,
}

impl Replay {
    fn new(name: String, settings: RunSettings) -> Self {
        let engine = Engine::new(settings.for_the_core());
        Self { name, settings, engine, output: Output::default(), last_at: 0, has_ended: false }
    }

    fn observe(&mut self, observation: &Observation, outlets: &mut Outlets) -> Result<(), Error> {
        (self.last_at, self.has_ended) = (observation.at, observation.event == Event::End);
        self.engine.observe(observation, &mut self.output);
        // Their answers are in the recording.
        self.output.requests.clear();
        if !self.output.reports.is_empty() {
            outlets.wait_for_room();
        }
        let mut reports = self.output.reports.drain(..);
        reports.try_for_each(|report| outlets.send(&report)).map_err(Error::Output)
    }

    fn warn_if_cut(&self) {
        if !self.has_ended {
            log::warn!("{} is cut short: this is what it holds", self.name);
        }
    }

    fn end(&mut self, outlets: &mut Outlets) -> Result<(), Error> {
        if self.has_ended {
            return Ok(());
        }
        self.observe(&Observation { at: self.last_at, event: Event::End }, outlets)
    }
}
