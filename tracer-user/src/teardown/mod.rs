//! The core: observations in, reports and requests out. It does no I/O and reads no clock, so a
//! recording replays to exactly the live result.

mod container;
pub mod facts;
mod judge;
mod present;
mod registry;
mod route;
pub mod steps;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeSet;

use crate::model::evidence::Request;
use crate::model::identity::PodName;
use crate::model::observation::{Event, Observation};
use crate::model::report::{Report, Teardown};
use crate::model::time::{Nanos, WallClock};
use judge::Context;
pub use present::worker_on;
use registry::Registry;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How far past its deadline a step is stuck.
    pub stuck_after: Nanos,
    /// The same for a step that was already open at the start, whose age nothing tells.
    pub undated_after: Nanos,
}

impl Settings {
    /// While tracing there is time to wait, so an undated step is timed from when it was first seen.
    pub fn tracing(stuck_after: Nanos) -> Self {
        Self { stuck_after, undated_after: stuck_after }
    }
}

#[derive(Default)]
pub struct Output {
    pub reports: Vec<Report>,
    pub requests: Vec<Request>,
}

/// A pod as it stands.
pub struct PodStatus {
    pub pod: PodName,
    pub running_containers: usize,
    /// `None` while nothing of it is stopping.
    pub teardown: Option<Teardown>,
    /// A step is open whose age is unknown, and it has been neither cleared nor found stuck.
    pub undecided: bool,
}

pub struct Engine {
    settings: Settings,
    clock: WallClock,
    now: Nanos,
    registry: Registry,
    /// The pods that must be judged, and when.
    agenda: BTreeSet<(Nanos, String)>,
    last_loss: Option<Nanos>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            clock: WallClock::default(),
            now: 0,
            registry: Registry::default(),
            agenda: BTreeSet::new(),
            last_loss: None,
        }
    }

    pub fn observe(&mut self, observation: &Observation, out: &mut Output) {
        let at = observation.at;
        self.now = self.now.max(at);
        match &observation.event {
            Event::Clock { unix_nanos } => self.clock = WallClock::anchored(at, *unix_nanos),
            Event::Ready { ttrpc_hook } => out.reports.push(Report::Ready {
                pods: self.registry.pods.len(),
                ttrpc_hook: ttrpc_hook.clone(),
            }),
            Event::Tick => self.tick(out),
            Event::Lost { count } => {
                self.last_loss = Some(at);
                self.registry.distrust_the_past();
                out.reports.push(Report::Lost { count: *count });
            }
            Event::End => self.end(out),
            event => self.registry.route(at, event, &mut out.requests),
        }
    }

    /// When the core next needs a tick, if nothing else happens. 0 means at once.
    pub fn next_tick(&self) -> Option<Nanos> {
        if self.registry.changed.is_empty() {
            self.agenda.first().map(|(at, _)| *at)
        } else {
            Some(0)
        }
    }

    pub fn pods(&self) -> Vec<PodStatus> {
        self.registry.pods.values().map(|tracked| tracked.status(self.context())).collect()
    }

    /// Containers and pods that were not followed, for want of room.
    pub fn dropped(&self) -> u64 {
        self.registry.dropped
    }

    fn context(&self) -> Context {
        Context {
            settings: self.settings,
            clock: self.clock,
            now: self.now,
            last_loss: self.last_loss,
        }
    }

    fn tick(&mut self, out: &mut Output) {
        let context = self.context();
        let mut keys = std::mem::take(&mut self.registry.changed);
        keys.extend(
            self.agenda.iter().take_while(|(at, _)| *at <= context.now).map(|(_, key)| key.clone()),
        );
        for key in keys {
            let Some(tracked) = self.registry.pods.get_mut(&key) else { continue };
            if let Some(at) = tracked.wake.take() {
                self.agenda.remove(&(at, key.clone()));
            }
            let verdict = tracked.judge(context, out);
            if let Some(at) = tracked.wake.filter(|_| !verdict.pod_is_gone) {
                self.agenda.insert((at, key.clone()));
            }
            self.registry.forget(context.now, &key, verdict);
        }
    }

    fn end(&mut self, out: &mut Output) {
        let context = self.context();
        for tracked in self.registry.pods.values_mut() {
            tracked.end(context, out);
        }
    }
}
