//! The engine: it takes each observation to its pod, and on each tick judges the pods that have
//! changed or whose time has come.

mod alarms;
mod culprits;
mod deadlines;
mod decide;
mod ending;
mod looks;
mod owners;
mod pacing;
mod partial;
mod registry;
mod route;
mod samples;
mod sampling;
mod step_view;
#[cfg(test)]
mod tests;
mod tracker;
mod trigger;
mod view;

use std::collections::BTreeSet;

use crate::diagnose::Circumstances;
use crate::facts::Coverage;
use crate::model::diagnosis::Diagnosis;
use crate::model::evidence::Request;
use crate::model::identity::PodName;
use crate::model::node::Pressure;
use crate::model::observation::{Event, Observation};
use crate::model::report::{Report, Teardown};
use crate::model::time::{Nanos, SECOND, WallClock};
use crate::steps::Conditions;
use culprits::Groups;
pub use decide::LEAST_UNDATED_AGE;
use registry::Registry;

/// A loss is noticed only after the events that followed it, by this much at most.
const LOSS_DELAY: Nanos = SECOND;
/// A node that was starved needs this long to work off what has piled up.
const PRESSURE_LASTS: Nanos = 20 * SECOND;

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

/// What the engine has to say, and what it wants to know.
#[derive(Default)]
pub struct Output {
    pub reports: Vec<Report>,
    pub requests: Vec<Request>,
}

/// Whom an observation concerned, so that each pod's story can be kept apart. Pods go by sandbox id.
#[derive(Debug)]
pub enum Trail {
    /// A container whose pod is not known yet.
    Unassigned {
        id: String,
        stopping: bool,
    },
    /// `stopping` says that the container or its pod is on its way out.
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
    /// What keeps a container that is within its grace.
    pub draining: Option<Diagnosis>,
    /// The last look did not come through all processes in its search for holders.
    pub search_is_cut: bool,
    /// What the last look could not read.
    pub gaps: Vec<String>,
}

/// What is known of the node as a whole, which every pod is judged against.
#[derive(Clone, Copy)]
struct Context {
    settings: Settings,
    clock: WallClock,
    /// The latest time of any observation.
    now: Nanos,
    /// When the kernel was last found to have skipped a probe.
    last_skip: Option<Nanos>,
    /// When events were last found lost that had passed the probes' filters.
    last_loss: Option<Nanos>,
    kubelet_started: Option<Nanos>,
    /// When the last outage of the API ended.
    api_returned: Option<Nanos>,
    /// When the node was last found short of something.
    pressure: Option<(Nanos, Pressure)>,
}

impl Context {
    /// A backlog is worked off in waves, so a calmer moment does not end it.
    fn on_pressure(&mut self, pressure: Pressure) {
        let had_backlog = self.circumstances().pressure.is_some_and(Pressure::has_backlog);
        if pressure.has_backlog() || !had_backlog {
            self.pressure = Some((self.now, pressure));
        }
    }

    fn circumstances(self) -> Circumstances {
        let recent = self.pressure.filter(|(at, _)| at + PRESSURE_LASTS >= self.now);
        Circumstances {
            now: self.now,
            stuck_after: self.settings.stuck_after,
            pressure: recent.map(|(_, pressure)| pressure),
        }
    }

    fn conditions(self) -> Conditions {
        Conditions {
            now: self.now,
            stuck_after: self.settings.stuck_after,
            kubelet_returned: self.kubelet_started.max(self.api_returned),
        }
    }

    fn coverage_since(self, start: Nanos) -> Coverage {
        let is_since = |noticed: Option<Nanos>| noticed.is_some_and(|at| at + LOSS_DELAY >= start);
        if is_since(self.last_loss) {
            Coverage::Lost
        } else if is_since(self.last_skip) {
            Coverage::Skipped
        } else {
            Coverage::Whole
        }
    }
}

/// The same observations in the same order always give the same output.
pub struct Engine {
    context: Context,
    registry: Registry,
    /// The pods that must be judged even if nothing happens to them, and when.
    agenda: BTreeSet<(Nanos, String)>,
    groups: Groups,
    /// `None` until the API has been tried.
    api_available: Option<bool>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        let context = Context {
            settings,
            clock: WallClock::default(),
            now: 0,
            last_skip: None,
            last_loss: None,
            kubelet_started: None,
            api_returned: None,
            pressure: None,
        };
        Self {
            context,
            registry: Registry::default(),
            agenda: BTreeSet::new(),
            groups: Groups::default(),
            api_available: None,
        }
    }

    pub fn leaving_a_trail(mut self) -> Self {
        self.registry.start_trail();
        self
    }

    /// Since the last call.
    pub fn trail(&mut self) -> impl Iterator<Item = Trail> {
        self.registry.take_trail()
    }

    /// For going on from another run's observations with settings of one's own.
    pub fn change_settings(&mut self, settings: Settings) {
        self.context.settings = settings;
    }

    pub fn observe(&mut self, observation: &Observation, out: &mut Output) {
        let (at, context) = (observation.at, &mut self.context);
        context.now = context.now.max(at);
        match &observation.event {
            Event::Clock { unix_nanos } => context.clock = WallClock::anchored(at, *unix_nanos),
            Event::Ready { ttrpc_hook } => out.reports.push(Report::Ready {
                pods: self.registry.trackers().len(),
                ttrpc_hook: ttrpc_hook.clone(),
                api: self.api_available == Some(true),
            }),
            Event::Tick => self.tick(out),
            Event::Lost { count, skipped } => {
                self.on_loss(at, *skipped);
                out.reports.push(Report::Lost { count: *count });
            }
            Event::ApiAccess { available } => {
                if *available && self.api_available == Some(false) {
                    context.api_returned = Some(at);
                }
                self.api_available = Some(*available);
            }
            Event::KubeletStarted { .. } => {
                context.kubelet_started = context.kubelet_started.max(Some(at));
            }
            Event::Pressure(pressure) => context.on_pressure(*pressure),
            Event::Sample(sample) => {
                let context = *context;
                self.registry.annotate(&sample.sandbox, |it| it.on_sample(at, sample, context));
            }
            Event::End => {
                for tracker in self.registry.trackers_mut() {
                    tracker.end(*context, out);
                }
            }
            event => {
                let is_a_look = matches!(event, Event::Evidence(_) | Event::Leftovers(_));
                self.registry.set_news((!is_a_look && !event.is_poll()).then_some(context.now));
                route::route(&mut self.registry, at, event, context.clock, &mut out.requests);
            }
        }
    }

    /// When the engine next needs a tick, if nothing else happens. 0 means at once.
    pub fn next_tick(&self) -> Option<Nanos> {
        if self.registry.has_changes() {
            return Some(0);
        }
        self.agenda.first().map(|(at, _)| *at)
    }

    pub fn clock(&self) -> WallClock {
        self.context.clock
    }

    pub fn pods(&self) -> Vec<PodStatus> {
        self.registry.trackers().map(|tracker| tracker.status(self.context)).collect()
    }

    /// Containers and pods that were not followed, for want of room.
    pub fn dropped(&self) -> u64 {
        self.registry.dropped()
    }

    /// Containers of pods that came and went with nothing to tell whose they were.
    pub fn unidentified(&self) -> u64 {
        self.registry.unidentified()
    }

    fn on_loss(&mut self, at: Nanos, is_only_a_skip: bool) {
        let (last_time, coverage) = if is_only_a_skip {
            (&mut self.context.last_skip, Coverage::Skipped)
        } else {
            (&mut self.context.last_loss, Coverage::Lost)
        };
        *last_time = Some(at);
        self.registry.update_all(|tracker| tracker.on_loss(coverage));
    }

    fn tick(&mut self, out: &mut Output) {
        let mut keys = self.registry.take_changed();
        let due = self.agenda.iter().take_while(|(at, _)| *at <= self.context.now);
        keys.extend(due.map(|(_, key)| key.clone()));
        for key in keys {
            self.judge(key, out);
        }
    }

    fn judge(&mut self, key: String, out: &mut Output) {
        let Some(tracker) = self.registry.tracker_mut(&key) else { return };
        if let Some(at) = tracker.wake() {
            self.agenda.remove(&(at, key.clone()));
        }
        let verdict = tracker.judge(self.context, out);
        let blocker = tracker.blocker().filter(|_| !verdict.pod_is_gone);
        let change = self.groups.place(&key, blocker, verdict.was_looked_at);
        tracker.set_follower(self.groups.is_follower(&key), self.context.now);
        if let Some(at) = tracker.wake()
            && !verdict.pod_is_gone
        {
            self.agenda.insert((at, key.clone()));
        }
        self.registry.on_judged(self.context.now, &key, verdict);
        let now = self.context.now;
        if let Some(leader) = change.new_leader {
            self.registry.reschedule(leader, |tracker| tracker.set_follower(false, now));
        }
        for follower in change.released {
            self.registry.reschedule(follower, |tracker| tracker.forget_blocker(now));
        }
    }
}
