//! The live loop: probes and the node in, reports out.

mod begin;
mod pauses;
mod poll;

use std::os::fd::OwnedFd;
use std::time::Duration;

use termtrace_core::model::evidence::Request;
use termtrace_core::model::health::{Health, Trouble};
use termtrace_core::model::identity::PodName;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::Report;
use termtrace_core::model::time::{Nanos, SECOND};
use termtrace_local::signals::StopSignals;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use crate::inspect::workers::{Answer, Quick, Workers};
use crate::inspect::{NoRuntime, Roster, Runtimes, Survey, hangs, procfs};
use crate::kernel::{self, Losses, Probes, Role, TtrpcHook};
use crate::run::Run;
use crate::{Error, clock};
use pauses::Pauses;
use poll::Poll;

/// A survey reads every process, and a daemon may be in a crash loop.
const LEAST_BETWEEN_SURVEYS: Nanos = 2 * SECOND;
/// A loss that is noticed late would count against a teardown that began after it.
const LOSS_CHECK: Nanos = 3 * SECOND;
const HOUSEKEEPING: Nanos = 60 * SECOND;
/// A worker that gives no answer for this long hangs, even on a starved node.
const WORKER_PATIENCE: Duration = Duration::from_secs(15);

/// The loop's ends of a watch of the API.
pub struct ApiLink {
    pub observations: mpsc::Receiver<Observation>,
    /// Takes the pods that the core wants read again.
    pub confirmations: mpsc::Sender<PodName>,
}

/// Starts a watch, given some pods that are known to be on this node.
pub type StartWatch = Box<dyn FnOnce(Vec<PodName>) -> ApiLink>;

/// Attached probes, the workers that read the node, and the run that they feed.
pub struct Live {
    doorbell: AsyncFd<OwnedFd>,
    probes: Probes,
    pub run: Run,
    api: Option<ApiLink>,
    api_connected: bool,
    /// As of the last housekeeping.
    watched_processes: usize,
    has_runtime: bool,
    kubelet_starts: Vec<Event>,
    workers: Workers,
    answers: mpsc::Receiver<Answer>,
    stop_signals: StopSignals,
    is_told_to_stop: bool,
    poll: Poll,
    pauses: Pauses,
    /// Some folder does not answer, and its pods may have been missed.
    has_hung_folder: bool,
    dropped_confirmations: u64,
    losses: Losses,
    losses_checked: Nanos,
    has_unchecked_records: bool,
    /// A look for new daemons is wanted and, if true, for all pods as well.
    wanted_survey: Option<bool>,
    last_survey: Nanos,
    last_housekeeping: Nanos,
}

impl Live {
    /// It is an error if no runtime is running.
    pub fn start(probes: kernel::Options, run: Run) -> Result<Self, Error> {
        let live = Self::start_even_without_runtime(probes, run)?;
        if live.has_runtime { Ok(live) } else { Err(NoRuntime.into()) }
    }

    /// The probes tell of a runtime that starts later.
    pub fn start_even_without_runtime(probes: kernel::Options, run: Run) -> Result<Self, Error> {
        let stop_signals = StopSignals::new().map_err(Error::System)?;
        kernel::preflight::require_all()?;
        let runtimes = Runtimes::running();
        let probes = Probes::attach(probes)?;
        if probes.ttrpc_hook == TtrpcHook::Syscall {
            log::warn!("{}", TtrpcHook::SYSCALL_COST);
        }
        let (sender, answers) = mpsc::channel(1024);
        let mut live = Self {
            doorbell: probes.doorbell().map_err(Error::System)?,
            probes,
            run,
            api: None,
            api_connected: false,
            watched_processes: 0,
            has_runtime: false,
            kubelet_starts: Vec::new(),
            workers: Workers::start(runtimes.clone(), sender).map_err(Error::System)?,
            answers,
            stop_signals,
            is_told_to_stop: false,
            poll: Poll::default(),
            pauses: Pauses::default(),
            has_hung_folder: false,
            dropped_confirmations: 0,
            losses: Losses::default(),
            losses_checked: 0,
            has_unchecked_records: false,
            wanted_survey: None,
            last_survey: 0,
            last_housekeeping: 0,
        };
        // Before the survey, so that no pod falls between the two.
        live.trust(&runtimes.roster());
        Ok(live)
    }

    /// Waits for reports, or for a while. `None` once it is time to stop.
    pub async fn next(&mut self, until: Nanos) -> Option<Vec<Report>> {
        let now = clock::now();
        if now >= until || self.is_told_to_stop {
            return None;
        }
        let poll = self.poll.next(now);
        let wake = self.next_tick().map_or(poll, |tick| tick.min(poll)).min(until);
        let answer = tokio::select! {
            biased;
            () = self.stop_signals.arrived() => {
                self.is_told_to_stop = true;
                return None;
            }
            answer = self.answers.recv() => answer,
            ready = self.doorbell.readable() => {
                ready.into_iter().for_each(|mut guard| guard.clear_ready());
                None
            }
            () = tokio::time::sleep(Duration::from_nanos(wake.saturating_sub(now))) => None,
        };
        self.turn(answer);
        Some(self.run.take_reports())
    }

    pub fn finish(&mut self) -> Vec<Report> {
        self.turn(None);
        self.observe(clock::now(), Event::End);
        self.run.take_reports()
    }

    fn next_tick(&self) -> Option<Nanos> {
        let earliest = if self.api.is_some() { self.pauses.api_is_read_by() } else { 0 };
        Some(self.run.engine.next_tick()?.max(earliest))
    }

    fn turn(&mut self, first: Option<Answer>) {
        // Answers are taken before the ring is read and observed after it, so that the events
        // that explain a state always come first.
        let answers: Vec<Answer> = first
            .into_iter()
            .chain(std::iter::from_fn(|| self.answers.try_recv().ok()).take(1024))
            .chain(
                std::iter::from_fn(|| {
                    self.api.as_mut()?.observations.try_recv().ok().map(Answer::Observation)
                })
                .take(256),
            )
            .collect();
        let now = clock::now();
        self.pauses.on_turn(now);
        let caught_up = self.read_ring(now);
        answers.into_iter().for_each(|answer| self.take(answer));
        if caught_up && self.next_tick().is_some_and(|tick| tick <= now) {
            if self.has_unchecked_records || now >= self.losses_checked + poll::USUAL {
                self.check_losses(now);
            }
            self.run.check_wall_clock(now);
            self.observe(now, Event::Tick);
        }
        self.keep_up_with_the_node(now);
    }

    fn take(&mut self, answer: Answer) {
        match answer {
            Answer::Observation(mut observation) => {
                self.pauses.doubt_if_read_late(&mut observation);
                self.observe(observation.at, observation.event);
            }
            Answer::DaemonChanged => drop(self.wanted_survey.get_or_insert(false)),
            Answer::Roster(roster) => self.follow(roster),
            Answer::Survey(at, survey) => self.adopt(at, survey),
        }
    }

    fn read_ring(&mut self, now: Nanos) -> bool {
        const MOST_ROUNDS: usize = 16;
        let mut observations = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let (records, is_empty) = self.probes.drain(&mut observations);
            observations.drain(..).for_each(|Observation { at, event }| self.observe(at, event));
            for pid in self.probes.take_hints() {
                self.workers.quick.add(Quick::Hint(pid));
            }
            if records > 0 {
                self.has_unchecked_records = true;
                self.check_ring_losses(now);
            }
            if is_empty {
                return true;
            }
        }
        false
    }

    fn observe(&mut self, at: Nanos, event: Event) {
        if let Event::Found(identity) | Event::Identified(identity) = &event
            && !identity.is_from_events
        {
            identity.pid.into_iter().for_each(|pid| self.probes.watch(pid, Role::Init));
            identity.shim.into_iter().for_each(|pid| self.probes.watch(pid, Role::Shim));
        }
        if let Event::ApiAccess { available } = event {
            self.api_connected = available;
        }
        self.poll.on_event(at, &event);
        self.run.observe(at, event);
        for request in self.run.take_requests() {
            self.ask(at, request);
        }
    }

    fn ask(&mut self, at: Nanos, request: Request) {
        match request {
            Request::Identify { container, shim } => {
                self.workers.quick.add(Quick::Identify { container, shim });
            }
            Request::Adopt(identity) => self.observe(at, Event::Identified(identity)),
            Request::QuickScan(sandbox) => self.workers.quick.add(Quick::Scan(sandbox)),
            Request::Examine(subject) => self.workers.evidence.add(subject),
            Request::Sample(request) => self.workers.samples.add(request),
            Request::Confirm(pod) => {
                let api = self.api.as_ref();
                let is_sent = api.is_some_and(|api| api.confirmations.try_send(pod).is_ok());
                self.dropped_confirmations += u64::from(!is_sent);
            }
        }
    }

    fn follow(&mut self, roster: Roster) {
        self.trust(&roster);
        let known = std::mem::take(&mut self.kubelet_starts);
        for Observation { at, event } in roster.kubelet_starts {
            self.kubelet_starts.push(event.clone());
            if !known.contains(&event) {
                self.observe(at, event);
            }
        }
    }

    fn trust(&mut self, roster: &Roster) {
        self.has_runtime = !roster.daemons.is_empty() || !roster.shims.is_empty();
        self.probes.trust_namespaces(&roster.trusted_namespaces);
        roster.daemons.iter().for_each(|pid| self.probes.watch(*pid, Role::Daemon));
        roster.shims.iter().for_each(|pid| self.probes.watch(*pid, Role::Shim));
    }

    fn adopt(&mut self, at: Nanos, survey: Survey) {
        survey.into_events().for_each(|event| self.observe(at, event));
    }

    fn check_ring_losses(&mut self, now: Nanos) {
        if self.probes.ring_overflowed() {
            self.check_losses(now);
        }
    }

    fn check_losses(&mut self, now: Nanos) {
        let earlier = std::mem::replace(&mut self.losses, self.probes.losses());
        (self.losses_checked, self.has_unchecked_records) = (now, false);
        let count = self.losses.events().saturating_sub(earlier.events());
        if count > 0 {
            self.observe(
                now,
                Event::Lost {
                    count,
                    skipped: count == self.losses.skipped.saturating_sub(earlier.skipped),
                },
            );
            self.wanted_survey = Some(true);
        }
    }

    fn keep_up_with_the_node(&mut self, now: Nanos) {
        self.workers.supervise();
        if std::mem::replace(&mut self.has_hung_folder, hangs::any()) && !self.has_hung_folder {
            log::info!("the node answers again");
            self.wanted_survey = Some(true);
        }
        if now >= self.last_survey + LEAST_BETWEEN_SURVEYS
            && let Some(all_pods) = self.wanted_survey.take()
        {
            self.last_survey = now;
            self.workers.quick.add(Quick::Survey { all_pods });
        }
        if now >= self.losses_checked + LOSS_CHECK {
            self.check_losses(now);
        }
        if now >= self.last_housekeeping + HOUSEKEEPING {
            self.last_housekeeping = now;
            kernel::release_memory();
            self.watched_processes = self.probes.forget_unless(procfs::exists);
            self.run.check_wall_clock(now);
            self.run.flush();
            if !self.has_runtime {
                // A runtime that is built into another program gives no hint of its start.
                self.wanted_survey.get_or_insert(false);
            }
        }
    }

    /// Cheap enough for each turn.
    pub fn troubles(&self) -> Vec<Trouble> {
        let node_hangs = self.has_hung_folder || self.workers.stalled_for() > WORKER_PATIENCE;
        let all = [
            (!self.has_runtime).then_some(Trouble::NoRuntime),
            node_hangs.then_some(Trouble::Node),
            (self.api.is_some() && !self.api_connected).then_some(Trouble::Api),
        ];
        all.into_iter().flatten().collect()
    }

    pub fn health(&self) -> Health {
        let own = [
            ("node-requests", self.workers.dropped() + self.dropped_confirmations),
            ("samples", self.workers.dropped_samples()),
            ("containers", self.run.engine.dropped()),
            ("unidentified", self.run.engine.unidentified()),
        ];
        Health {
            dropped: self.probes.losses().by_reason().into_iter().chain(own).collect(),
            probe_time: self.probes.run_time(),
            held_up_time: self.pauses.held_up_time,
            troubles: self.troubles(),
            api_connected: self.api_connected,
            watched_processes: self.watched_processes,
            ..own_usage()
        }
    }
}

/// This process's CPU time and memory, and nothing else.
pub fn own_usage() -> Health {
    let pages = procfs::text("/proc/self/statm")
        .and_then(|sizes| sizes.split(' ').nth(1)?.parse::<u64>().ok());
    Health {
        cpu_time: clock::own_cpu_time(),
        resident_bytes: pages.unwrap_or(0) * rustix::param::page_size() as u64,
        ..Health::default()
    }
}
