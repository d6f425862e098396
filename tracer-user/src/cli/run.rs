//! One run of the core, and what is kept of its observations.

use std::path::PathBuf;

use super::Error;
use crate::export::recording::Writer;
use crate::flight::journal::Journals;
use crate::model::observation::{Event, Observation};
use crate::model::report::Report;
use crate::model::time::{Nanos, SECOND, WallClock, nanos};
use crate::node::clock;
use crate::teardown::{Engine, Output, Settings};

pub struct Run {
    pub engine: Engine,
    pub output: Output,
    pub journals: Option<Journals>,
    pub recorder: Option<(PathBuf, Writer)>,
    /// Why the recording stopped early.
    pub recording_error: Option<Error>,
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

    pub fn with_journals(settings: Settings) -> Self {
        Self {
            engine: Engine::new(settings).leaving_a_trail(),
            journals: Some(Journals::default()),
            ..Self::new(settings)
        }
    }

    pub fn observe(&mut self, at: Nanos, event: Event) {
        let (observation, earlier) = (Observation { at, event }, self.output.reports.len());
        self.record(|writer| writer.write(&observation));
        self.engine.observe(&observation, &mut self.output);
        if let Some(journals) = &mut self.journals {
            journals.add(&observation, self.engine.trail(), &self.output.reports[earlier..]);
        }
    }

    /// Anchors the core's times to the wall clock, at first and again if that is set.
    pub fn check_wall_clock(&mut self, at: Nanos) {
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
    pub fn recall(&mut self, observations: Vec<Observation>) -> Vec<Report> {
        observations.into_iter().for_each(|Observation { at, event }| self.observe(at, event));
        std::mem::take(&mut self.output).reports
    }

    /// Whatever has been reported is in the recording too.
    pub fn take_reports(&mut self) -> Vec<Report> {
        if !self.output.reports.is_empty() {
            self.flush();
        }
        std::mem::take(&mut self.output.reports)
    }

    pub fn flush(&mut self) {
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
