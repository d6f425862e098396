//! Runs recordings through the core one at a time, and adds up the teardowns in them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use termtrace_core::model::answer::Gap;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::Report;
use termtrace_core::model::time::Nanos;
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::recording::{ReadError, Reader, RunSettings};
use termtrace_export::selection::Selection;
use termtrace_local::state_folder;

use super::Gathered;
use crate::Error;
use crate::cli::commands::Profiling;
use crate::read_ahead::{self, Piece};

/// Past this many recordings that cannot be read, one gap stands for the rest.
const MOST_GAPS: usize = 32;

pub struct Reading {
    namespace: Option<String>,
    /// Teardowns that ended before this are left out.
    since: Option<SystemTime>,
    gathered: Gathered,
    unread: usize,
}

/// One recording's run through an engine of its own.
struct Run {
    engine: Engine,
    output: Output,
    selection: Selection,
    last_at: Nanos,
    has_ended: bool,
}

impl Run {
    fn new(settings: &RunSettings) -> Self {
        Self {
            engine: Engine::new(settings.for_the_core()),
            output: Output::default(),
            selection: Selection::of(settings),
            last_at: 0,
            has_ended: false,
        }
    }
}

impl Reading {
    pub fn new(profiling: &Profiling) -> Self {
        Self {
            namespace: profiling.namespace.clone(),
            since: profiling.since.and_then(|age| SystemTime::now().checked_sub(age)),
            gathered: Gathered::default(),
            unread: 0,
        }
    }

    pub fn flight_recorder(mut self, folder: &Path) -> Result<Gathered, Error> {
        self.folder(folder).map_err(|source| Error::Recorder { path: folder.into(), source })?;
        Ok(self.finish())
    }

    /// A file that was named must open. One that is damaged further on gives what it holds.
    pub fn named(mut self, paths: &[PathBuf]) -> Result<Gathered, Error> {
        for path in paths {
            let Err(error) = self.one_named(path) else { continue };
            if !error.leaves_results() {
                return Err(error);
            }
            if let Some(earlier) = self.gathered.failure.replace(error) {
                log::warn!("{earlier}");
            }
        }
        Ok(self.finish())
    }

    fn one_named(&mut self, path: &Path) -> Result<(), Error> {
        let failed = |source| Error::Read { verb: "profile", path: path.into(), source };
        if path.to_str() == Some("-") {
            return self.input(path, io::stdin()).map_err(failed);
        }
        if !path.is_dir() {
            return self.file(path).map_err(failed);
        }
        match self.folder(path).map_err(|error| failed(error.into()))? {
            0 => Err(Error::NoRecording(path.into())),
            _ => Ok(()),
        }
    }

    /// A state folder or a copy of one, or else any folder of recordings. It says how many of its
    /// files are recordings, or were too old to be opened.
    fn folder(&mut self, folder: &Path) -> io::Result<usize> {
        let paths = state_folder::recordings_in(folder)?;
        let mut recordings = paths.len();
        for path in paths {
            // Nothing in a recording has happened after it was written.
            let written = fs::metadata(&path).and_then(|file| file.modified());
            if self.since.is_some_and(|since| written.is_ok_and(|written| written < since)) {
                continue;
            }
            let read = self.file(&path);
            if matches!(read, Err(ReadError::NoHeader | ReadError::NotARecording(_))) {
                recordings -= 1;
            }
            match read {
                Ok(()) => {}
                // The agent has made room meanwhile.
                Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if self.gathered.gaps.len() < MOST_GAPS => {
                    let gap = Gap::new(&path.to_string_lossy(), &error.to_string());
                    self.gathered.gaps.push(gap);
                }
                Err(_) => self.unread += 1,
            }
        }
        Ok(recordings)
    }

    fn file(&mut self, path: &Path) -> Result<(), ReadError> {
        self.input(path, File::open(path)?)
    }

    fn input(&mut self, name: &Path, input: impl Read + Send + 'static) -> Result<(), ReadError> {
        let reader = Reader::new(input)?;
        let mut run = Run::new(&reader.settings);
        let (mut result, mut is_cut) = (Ok(()), false);
        for piece in read_ahead::start(reader)? {
            match piece {
                Piece::Observations(batch) => {
                    batch.iter().for_each(|observation| self.observe(&mut run, observation));
                }
                Piece::Recording { settings, .. } => {
                    is_cut |= self.end(std::mem::replace(&mut run, Run::new(&settings)));
                }
                Piece::CutHeader { .. } => is_cut = true,
                Piece::Damage(error) => result = Err(error),
            }
        }
        is_cut |= self.end(run);
        if is_cut && result.is_ok() {
            log::warn!("{} is cut short: this is what it holds", name.display());
        }
        result
    }

    /// True if the recording had no end of its own.
    fn end(&mut self, mut run: Run) -> bool {
        let (is_cut, at) = (!run.has_ended, run.last_at);
        if is_cut {
            self.observe(&mut run, &Observation { at, event: Event::End });
        }
        is_cut
    }

    fn observe(&mut self, run: &mut Run, observation: &Observation) {
        (run.last_at, run.has_ended) = (observation.at, observation.event == Event::End);
        run.engine.observe(observation, &mut run.output);
        // Their answers are in the recording.
        run.output.requests.clear();
        for report in run.output.reports.drain(..) {
            let Report::Finished(teardown) = report else { continue };
            let end = teardown.start.checked_add(Duration::from_nanos(teardown.duration));
            let is_wanted = run.selection.has(&teardown.pod)
                && self.namespace.as_ref().is_none_or(|only| *only == teardown.pod.namespace)
                && end >= self.since;
            if is_wanted {
                self.gathered.profiler.add(&teardown);
            }
        }
    }

    fn finish(mut self) -> Gathered {
        if self.unread > 0 {
            let more = format!("{} more recordings", self.unread);
            self.gathered.gaps.push(Gap::new(&more, "they cannot be read either"));
        }
        self.gathered
    }
}
