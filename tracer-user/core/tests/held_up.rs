//! Reads real teardowns again, with the loop or its worker held up at random moments.
//!
//! The probes' events are recorded ones. The loop and the node are stand-ins, which follow
//! `termtrace_node::live` and answer as the real node would have at the time of each reading.
#![cfg(test)]

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use termtrace_core::model::Pid;
use termtrace_core::model::cause::StepName;
use termtrace_core::model::evidence::{Leftovers, Request};
use termtrace_core::model::identity::{Identity, Sandbox};
use termtrace_core::model::observation::{Event, Method, Observation};
use termtrace_core::model::report::{Report, Step, Teardown};
use termtrace_core::model::time::{MILLISECOND, Nanos, SECOND};
use termtrace_core::teardown::{Engine, Output, Settings};
use termtrace_core::wire::recording::Reader;

const CLEAN: &[u8] =
    include_bytes!("recordings/live/teardowns.a_clean_teardown_has_every_step.trace.jsonl.gz");
const FORCED: &[u8] = include_bytes!(
    "recordings/live/teardowns.a_forced_stop_says_what_became_of_the_signal.trace.jsonl.gz"
);
const TWO_CONTAINERS: &[u8] = include_bytes!(
    "recordings/live/teardowns.containers_that_share_pids_stop_side_by_side.trace.jsonl.gz"
);
const SEEDS: u64 = 400;
const NEVER: Range<Nanos> = 0..0;
/// containerd removes a bundle about this long after the reply to Delete.
const BUNDLE_LINGERS: Nanos = 15 * MILLISECOND;

/// The first teardown of a recording, whose pod also started while it was traced.
struct Story {
    settings: Settings,
    /// What the probes saw until its teardown was reported.
    events: Vec<Observation>,
    bundles: Vec<Identity>,
    /// As a tracer that was never held up has reported it.
    whole: Teardown,
}

impl Story {
    fn new(recording: &'static [u8]) -> Self {
        let mut reader = Reader::new(recording).unwrap();
        let settings = reader.settings.for_the_core();
        let (mut engine, mut output) = (Engine::new(settings), Output::default());
        let (mut events, mut bundles) = (Vec::new(), Vec::new());
        loop {
            let observation = reader.read().unwrap().unwrap();
            engine.observe(&observation, &mut output);
            if let Some(whole) = teardowns(&mut output).pop() {
                assert!(!whole.partial);
                return Self { settings, events, bundles, whole };
            }
            match observation.event {
                Event::Identified(identity) => bundles.push(*identity),
                Event::Tick
                | Event::Found(_)
                | Event::Leftovers(_)
                | Event::Evidence(_)
                | Event::Clock { .. }
                | Event::Ready { .. } => {}
                _ => events.push(observation),
            }
        }
    }

    fn last(&self, wanted: impl Fn(&Event) -> bool) -> Option<Nanos> {
        self.events.iter().rfind(|observation| wanted(&observation.event)).map(|found| found.at)
    }

    fn exit_of(&self, process: Pid) -> Option<Nanos> {
        self.last(|event| {
            matches!(event, Event::Exited { pid, .. } | Event::Reapable { pid } if *pid == process)
        })
    }

    /// When the last process that is `wanted` exited, or 0 if there was none.
    fn end_of_last(&self, wanted: impl Fn(&Event) -> Option<Pid>) -> Nanos {
        let pid = self.events.iter().rev().find_map(|observation| wanted(&observation.event));
        pid.and_then(|pid| self.exit_of(pid)).unwrap_or(0)
    }

    /// What the node would have answered at `now`. No step is late, so none needs an examination.
    fn answer(&self, request: &Request, now: Nanos) -> Option<Event> {
        match request {
            Request::Identify { container, .. } => {
                Some(Event::Identified(Box::new(self.bundle(container, now)?)))
            }
            Request::QuickScan(sandbox) => Some(Event::Leftovers(self.leftovers(sandbox, now))),
            _ => None,
        }
    }

    /// A bundle is found through its shim, and names the first process only while that lives.
    fn bundle(&self, id: &str, now: Nanos) -> Option<Identity> {
        let identity = self.bundles.iter().rfind(|identity| identity.id == id)?;
        let deleted = self.last(|event| {
            matches!(event, Event::Reply(it) if it.method == Method::Delete && it.container == id)
        })?;
        let lives = |pid: &Pid| self.exit_of(*pid).is_none_or(|exit| now < exit);
        if now >= deleted + BUNDLE_LINGERS || !lives(&identity.shim?) {
            return None;
        }
        Some(Identity { pid: identity.pid.filter(lives), ..identity.clone() })
    }

    fn leftovers(&self, sandbox: &Sandbox, now: Nanos) -> Leftovers {
        let released = self.end_of_last(|event| match event {
            Event::PluginStarted { pid, .. } => Some(*pid),
            _ => None,
        });
        let unmounted = self.end_of_last(|event| match event {
            Event::UnmountStarted { pid, .. } => Some(*pid),
            _ => None,
        });
        let removed = self.last(|event| matches!(event, Event::CgroupRemoved(_))).unwrap();
        Leftovers {
            sandbox: sandbox.id.clone(),
            netns: sandbox.netns.is_some() && now < released,
            volumes: usize::from(now < unmounted),
            volumes_progressed: None,
            cgroup: sandbox.cgroup.is_some() && now < removed,
        }
    }

    /// A time from one event to a later one, or to a while after the last.
    fn any_pause(&self, random: &mut Rng) -> Range<Nanos> {
        let from = random.usize(..self.events.len());
        let until = self.events.get(random.usize(from..self.events.len() * 5 / 4));
        self.events[from].at..until.map_or(self.end() + SECOND, |event| event.at)
    }

    fn end(&self) -> Nanos {
        self.events.last().unwrap().at
    }

    /// The teardowns that a tracer reports whose threads do not run in these times.
    fn trace(&self, loop_pause: &Range<Nanos>, worker_pause: &Range<Nanos>) -> Vec<Teardown> {
        let mut live = Live::new(self.settings);
        let mut ring = self.events.iter().peekable();
        let afterwards = (1..30).map(|turn| self.end() + turn * 100 * MILLISECOND);
        let mut answers = Vec::new();
        for now in self.events.iter().map(|event| event.at).chain(afterwards) {
            if !loop_pause.contains(&now) {
                while let Some(event) = ring.next_if(|event| event.at <= now) {
                    live.observe(event);
                }
                answers.drain(..).for_each(|answer| live.observe(&answer));
                if live.engine.next_tick().is_some_and(|tick| tick <= now) {
                    live.observe(&Observation { at: now, event: Event::Tick });
                }
            }
            if !worker_pause.contains(&now) {
                let events = live.jobs.drain(..).filter_map(|job| self.answer(&job, now));
                answers.extend(events.map(|event| Observation { at: now, event }));
            }
        }
        teardowns(&mut live.output)
    }
}

struct Live {
    engine: Engine,
    output: Output,
    /// The requests that wait for the worker.
    jobs: Vec<Request>,
}

impl Live {
    fn new(settings: Settings) -> Self {
        Self { engine: Engine::new(settings), output: Output::default(), jobs: Vec::new() }
    }

    fn observe(&mut self, observation: &Observation) {
        self.engine.observe(observation, &mut self.output);
        for request in std::mem::take(&mut self.output.requests) {
            match request {
                Request::Adopt(identity) => self.observe(&Observation {
                    at: observation.at,
                    event: Event::Identified(identity),
                }),
                job => self.jobs.push(job),
            }
        }
    }
}

fn teardowns(output: &mut Output) -> Vec<Teardown> {
    let finished = |report| match report {
        Report::Finished(teardown) => Some(teardown),
        _ => None,
    };
    output.reports.drain(..).filter_map(finished).collect()
}

/// By the container's id, since only its bundle has its name.
fn steps(teardown: &Teardown) -> BTreeSet<(Option<String>, StepName)> {
    let owned = |step: &Step| (step.container.as_ref().map(|it| it.id.clone()), step.name);
    teardown.steps.iter().map(owned).collect()
}

/// Whatever is held up, the teardown is reported once, with its outcome and all its containers.
fn is_told_truly(recording: &'static [u8]) {
    let story = Story::new(recording);
    let verdict = |it: &Teardown| (it.outcome, it.diagnosis.as_ref().map(|why| why.cause));
    let mut partial = 0;
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (one, other) = (story.any_pause(&mut random), story.any_pause(&mut random));
        let told = match seed % 4 {
            0 => story.trace(&one, &one),
            1 => story.trace(&one, &NEVER),
            2 => story.trace(&NEVER, &one),
            _ => story.trace(&one, &other),
        };
        let [teardown] = &told[..] else { panic!("seed {seed}: {told:#?}") };
        assert_eq!(verdict(teardown), verdict(&story.whole), "seed {seed}");
        let mut expected = steps(&story.whole);
        if teardown.partial {
            partial += 1;
            // Only the sandbox's bundle names the pod's cgroup.
            expected.remove(&(None, StepName::PodCgroup));
        }
        assert!(steps(teardown).is_superset(&expected), "seed {seed}: {teardown:#?}");
    }
    // Some pauses must outlast the sandbox's bundle, and the others must cost nothing.
    assert!(partial > 0 && partial < SEEDS / 10, "{partial} are partial");
}

#[test]
fn a_clean_teardown_keeps_its_workload() {
    is_told_truly(CLEAN);
}

#[test]
fn a_forced_kill_does_not_pass_for_clean() {
    is_told_truly(FORCED);
}

#[test]
fn a_container_that_is_read_late_does_not_make_its_siblings_stop_a_restart() {
    is_told_truly(TWO_CONTAINERS);
}
