//! One run of the core, and what is kept of its observations.

use std::io::Write;
use std::path::{Path, PathBuf};

use termtrace_core::journal::{self, Journals};
use termtrace_core::model::evidence::Request;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::Report;
use termtrace_core::model::time::{Nanos, SECOND, WallClock, nanos};
use termtrace_core::teardown::{Engine, Output, Settings};
use termtrace_core::wire::recording::{RunSettings, Writer};

use crate::store::Store;
use crate::{Error, clock};

pub struct Run {
    pub(crate) engine: Engine,
    output: Output,
    journals: Option<Journals>,
    recorder: Option<(PathBuf, Writer)>,
    /// Why the recording stopped early.
    recording_error: Option<Error>,
}

impl Run {
    pub fn new(settings: Settings) -> Self {
        Self {
            engine: Engine::new(settings),
            output: Output::default(),
            journals: None,
            recorder: None,
            recording_error: None,
        }
    }

    /// One that also keeps each pod's observations apart, for the flight recorder.
    pub fn with_journals(settings: Settings) -> Self {
        Self {
            engine: Engine::new(settings).leaving_a_trail(),
            journals: Some(Journals::default()),
            ..Self::new(settings)
        }
    }

    /// Writes every observation from now on to a recording. `file` is the one at `path`, and must
    /// never block.
    pub fn record_to(
        &mut self,
        path: &Path,
        file: impl Write + 'static,
        settings: &RunSettings,
    ) -> Result<(), Error> {
        let writer = Writer::new(file, &path.to_string_lossy(), settings);
        let writer = writer.map_err(|source| Error::Record { path: path.into(), source })?;
        self.recorder = Some((path.into(), writer));
        Ok(())
    }

    /// Closes the recording, and says if it had to stop early.
    pub fn finish_recording(&mut self) -> Result<(), Error> {
        self.recorder = None;
        self.recording_error.take().map_or(Ok(()), Err)
    }

    /// Takes up the teardowns that were under way when the last agent ended, and gives what that
    /// agent has reported of them.
    pub fn resume(&mut self, store: &Store) -> Vec<Report> {
        let (sandboxes, recordings): (Vec<_>, Vec<_>) = store.left_open().into_iter().unzip();
        let earlier = self.recall(journal::merge(recordings));
        for sandbox in sandboxes {
            self.observe(clock::now(), Event::Resumed { sandbox });
        }
        earlier
    }

    /// Hands what has changed to the flight recorder. With none, the changes are only dropped.
    pub fn save(&mut self, store: Option<&Store>) {
        let Some(journals) = &mut self.journals else { return };
        for story in journals.take_changes() {
            if let Some(store) = store {
                store.put(story);
            }
        }
    }

    pub fn journals(&self) -> Option<&Journals> {
        self.journals.as_ref()
    }

    pub(crate) fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.output.requests)
    }

    pub(crate) fn observe(&mut self, at: Nanos, event: Event) {
        let (observation, earlier) = (Observation { at, event }, self.output.reports.len());
        self.record(|writer| writer.write(&observation));
        self.engine.observe(&observation, &mut self.output);
        if let Some(journals) = &mut self.journals {
            journals.add(&observation, self.engine.trail(), &self.output.reports[earlier..]);
        }
    }

    /// Anchors the core's times to the wall clock, at first and again if that is set.
    pub(crate) fn check_wall_clock(&mut self, at: Nanos) {
        let (now, unix_nanos, wall) = (clock::now(), clock::unix_nanos(), self.engine.clock());
        let expected = wall.time(now).duration_since(std::time::UNIX_EPOCH).map_or(0, nanos);
        if expected.abs_diff(unix_nanos) > SECOND {
            if wall != WallClock::default() {
                log::warn!(
                    "the wall clock was set; times follow it, and durations are not affected"
                );
            }
            self.observe(at, Event::Clock { unix_nanos: unix_nanos.saturating_sub(now - at) });
        }
    }

    /// Takes in what an earlier run observed, and gives what that run made of it.
    pub(crate) fn recall(&mut self, observations: Vec<Observation>) -> Vec<Report> {
        observations.into_iter().for_each(|Observation { at, event }| self.observe(at, event));
        std::mem::take(&mut self.output).reports
    }

    /// Whatever has been reported is in the recording too.
    pub(crate) fn take_reports(&mut self) -> Vec<Report> {
        if !self.output.reports.is_empty() {
            self.flush();
        }
        std::mem::take(&mut self.output.reports)
    }

    pub(crate) fn flush(&mut self) {
        self.record(Writer::flush);
    }

    /// A full disk ends the recording, not the tracing.
    fn record(&mut self, write: impl FnOnce(&mut Writer) -> std::io::Result<()>) {
        if let Some(Err(source)) = self.recorder.as_mut().map(|(_, writer)| write(writer))
            && let Some((path, _)) = self.recorder.take()
        {
            let error = Error::Record { path, source };
            log::warn!("{error}; tracing goes on without it");
            self.recording_error = Some(error);
        }
    }
}
