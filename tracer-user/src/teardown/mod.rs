//! The core: observations in, reports and requests out. It does no I/O and reads no clock, so a
//! recording replays to exactly the live result.

mod alarms;
pub mod api;
mod api_steps;
mod container;
mod crio;
pub mod facts;
mod judge;
mod present;
mod registry;
mod route;
mod step_view;
pub mod steps;
#[cfg(test)]
mod tests;
mod trigger;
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

/// Whom an observation concerned, so that each pod's story can be kept apart. Pods go by sandbox id.
#[derive(Debug)]
pub enum Trail {
    /// A container whose pod is not known yet.
    Stranger(String),
    Container {
        pod: String,
        id: String,
        stopping: bool,
    },
    Pod(String),
    Judged {
        pod: String,
        name: PodName,
        is_under_way: bool,
    },
    ContainerForgotten {
        pod: String,
        id: String,
    },
    PodForgotten(String),
}

/// A pod as it stands.
pub struct PodStatus {
    pub pod: PodName,
    pub sandbox: String,
    pub running_containers: usize,
    /// `None` while nothing of it is stopping.
    pub teardown: Option<Teardown>,
    /// A step is open whose age is unknown, and it has been neither cleared nor found stuck.
    pub undecided: bool,
}

pub struct Engine {
    pub settings: Settings,
    now: Nanos,
    registry: Registry,
    /// The pods that must be judged, and when.
    agenda: BTreeSet<(Nanos, String)>,
    last_loss: Option<Nanos>,
    last_drop: Option<Nanos>,
    kubelet_started: Option<Nanos>,
    /// `None` until the API has been tried.
    api_available: Option<bool>,
    api_returned: Option<Nanos>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            now: 0,
            registry: Registry::default(),
            agenda: BTreeSet::new(),
            last_loss: None,
            last_drop: None,
            kubelet_started: None,
            api_available: None,
            api_returned: None,
        }
    }

    pub fn leaving_a_trail(mut self) -> Self {
        self.registry.trail = Some(Vec::new());
        self
    }

    /// Since the last call.
    pub fn trail(&mut self) -> impl Iterator<Item = Trail> {
        self.registry.trail.iter_mut().flat_map(|trail| trail.drain(..))
    }

    pub fn observe(&mut self, observation: &Observation, out: &mut Output) {
        let at = observation.at;
        self.now = self.now.max(at);
        match &observation.event {
            Event::Clock { unix_nanos } => {
                self.registry.clock = WallClock::anchored(at, *unix_nanos)
            }
            Event::Ready { ttrpc_hook } => out.reports.push(Report::Ready {
                pods: self.registry.pods.len(),
                ttrpc_hook: ttrpc_hook.clone(),
                api: self.api_available == Some(true),
            }),
            Event::Tick => self.tick(out),
            Event::Lost { count, skipped } => {
                self.last_loss = Some(at);
                self.last_drop = if *skipped { self.last_drop } else { Some(at) };
                self.registry.distrust_the_past();
                out.reports.push(Report::Lost { count: *count });
            }
            Event::ApiAccess { available } => {
                if self.api_available.replace(*available) == Some(false) && *available {
                    self.api_returned = Some(at);
                }
            }
            Event::KubeletStarted { .. } => {
                self.kubelet_started = self.kubelet_started.max(Some(at))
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

    pub fn clock(&self) -> WallClock {
        self.registry.clock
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
            clock: self.registry.clock,
            now: self.now,
            last_loss: self.last_loss,
            last_drop: self.last_drop,
            kubelet_started: self.kubelet_started,
            api_returned: self.api_returned,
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
            if let Some(trail) = &mut self.registry.trail {
                trail.push(Trail::Judged {
                    pod: key.clone(),
                    name: tracked.pod.sandbox.pod.clone(),
                    is_under_way: verdict.is_under_way,
                });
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
