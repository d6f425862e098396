//! `termtrace replay`.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use termtrace_core::forecast;
use termtrace_core::holds::Inquiry;
use termtrace_core::model::inquiry::Question;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::Nanos;
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::recording::{ReadError, Reader, RunSettings};
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;
use termtrace_local::recordings;

use crate::Error;
use crate::cli::commands;
use crate::read_ahead::{self, Piece};

pub const TITLE: &str = "Recorded teardowns";

pub fn run(args: commands::Replay, console: Console) -> Result<ExitCode, Error> {
    if args.file.to_str() == Some("-") {
        return show(&args.file, std::io::stdin(), None, console);
    }
    if args.file.is_dir() {
        return Err(Error::Folder(args.file));
    }
    match File::open(&args.file) {
        Ok(file) => show(&args.file, file, None, console),
        Err(error) => Err(Error::Read { verb: "replay", path: args.file, source: error.into() }),
    }
}

/// `name` is the input's in messages. What is read is also saved to `copy`.
pub fn show(
    name: &Path,
    input: impl Read + Send + 'static,
    copy: Option<&Path>,
    console: Console,
) -> Result<ExitCode, Error> {
    let failed = |source| Error::Read { verb: "replay", path: name.into(), source };
    let reader = Reader::new(input).map_err(failed)?;
    let not_copied = |source| Error::record(copy.unwrap_or(name), source);
    let mut copy = copy
        .map(|path| recordings::create(path, &reader.settings))
        .transpose()
        .map_err(not_copied)?;
    let later = |line| format!("the recording at line {line} of {}", name.display());
    let mut outlets = outlets_for(&reader.settings, &console)?;
    let mut replay = Replay::new(name.display().to_string(), reader.settings.clone());
    let mut damage = None;
    for piece in read_ahead::start(reader).map_err(Error::System)? {
        match piece {
            Piece::Observations(batch) => {
                if let Some(writer) = &mut copy {
                    let written =
                        batch.iter().try_for_each(|observation| writer.write(observation));
                    written.and_then(|()| writer.flush()).map_err(not_copied)?;
                }
                for observation in batch {
                    replay.observe(observation, &mut outlets)?;
                }
            }
            Piece::Recording { line, settings } => {
                replay.warn_if_cut();
                replay.end(&mut outlets, &console)?;
                if !may_share_outlets(&replay.settings, &settings) {
                    outlets.finish().map_err(Error::Output)?;
                    outlets = outlets_for(&settings, &console)?;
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
    replay.end(&mut outlets, &console)?;
    outlets.finish().map_err(Error::Output)?;
    damage.map_or(Ok(ExitCode::SUCCESS), |error| Err(failed(error)))
}

fn outlets_for(settings: &RunSettings, console: &Console) -> Result<Outlets, Error> {
    if settings.question.is_some() {
        return Ok(Outlets::without_export(settings, console.clone()).without_summary());
    }
    Ok(Outlets::new(settings, console.clone())?)
}

/// So a whole flight recorder's files get one latency table, and not one each.
fn may_share_outlets(one: &RunSettings, next: &RunSettings) -> bool {
    (&one.node, &one.namespace, &one.pod) == (&next.node, &next.namespace, &next.pod)
        && one.question == next.question
}

/// The engine that a recording is for.
enum Analysis {
    Teardowns(Box<Engine>, Output),
    Holds(Inquiry),
}

/// One recording's run through an engine of its own.
struct Replay {
    name: String,
    settings: RunSettings,
    analysis: Analysis,
    last_at: Nanos,
    has_ended: bool,
}

impl Replay {
    fn new(name: String, settings: RunSettings) -> Self {
        let analysis = match &settings.question {
            Some(question) => {
                Analysis::Holds(Inquiry::new(question.clone(), settings.stuck_after_ns))
            }
            None => Analysis::Teardowns(
                Box::new(Engine::new(settings.for_the_core())),
                Output::default(),
            ),
        };
        Self { name, settings, analysis, last_at: 0, has_ended: false }
    }

    fn observe(&mut self, observation: Observation, outlets: &mut Outlets) -> Result<(), Error> {
        (self.last_at, self.has_ended) = (observation.at, observation.event == Event::End);
        let (engine, output) = match &mut self.analysis {
            Analysis::Teardowns(engine, output) => (engine, output),
            Analysis::Holds(inquiry) => {
                inquiry.observe(observation);
                return Ok(());
            }
        };
        engine.observe(&observation, output);
        // Their answers are in the recording.
        output.requests.clear();
        if !output.reports.is_empty() {
            outlets.wait_for_room();
        }
        output.reports.drain(..).try_for_each(|report| outlets.send(&report)).map_err(Error::Output)
    }

    fn warn_if_cut(&self) {
        if !self.has_ended {
            log::warn!("{} is cut short: this is what it holds", self.name);
        }
    }

    fn end(&mut self, outlets: &mut Outlets, console: &Console) -> Result<(), Error> {
        if !self.has_ended {
            self.observe(Observation { at: self.last_at, event: Event::End }, outlets)?;
        }
        let Analysis::Holds(inquiry) = &self.analysis else { return Ok(()) };
        let shown = match inquiry.question() {
            Question::Forecast(scope) => {
                forecast::answer(inquiry, scope).map(|answer| console.show_forecast(&answer))
            }
            question => inquiry.answer().map(|answer| console.show_merged(question, &answer)),
        };
        match shown {
            Ok(shown) => shown.map_err(Error::Output),
            Err(error) => {
                log::warn!("{} has no answer: {}", self.name, printable(&error.to_string()));
                Ok(())
            }
        }
    }
}
