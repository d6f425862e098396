//! The live loop: probes and the node in, reports out.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::ClockId;
use termtrace_core::model::Pid;
use termtrace_core::model::api::UNSEEN_WITHOUT_API;
use termtrace_core::model::evidence::Request;
use termtrace_core::model::health::Health;
use termtrace_core::model::identity::PodName;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::Report;
use termtrace_core::model::time::{MILLISECOND, Nanos, SECOND};
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use crate::inspect::workers::{Answer, Workers};
use crate::inspect::{self, NoRuntime, Runtimes, Survey, procfs};
use crate::kernel::{self, Losses, Probes, Role, TtrpcHook};
use crate::run::Run;
use crate::signals::StopSignals;
use crate::{Error, clock};

/// The ring is polled, since a wake-up for each event would be most of the tracer's cost.
const IDLE_POLL: Nanos = 250 * MILLISECOND;
const BUSY_POLL: Nanos = 10 * MILLISECOND;
const BUSY_FOR: Nanos = SECOND;
/// Any process can hint at a new daemon by its name, so looking for one is rationed.
const LEAST_BETWEEN_SURVEYS: Nanos = 2 * SECOND;
/// A loss that is noticed late would count against a teardown that began after it.
const LOSS_CHECK: Nanos = 3 * SECOND;
const HOUSEKEEPING: Nanos = 60 * SECOND;
/// Tracing does not wait longer than this for the API's first list.
const API_WAIT: Duration = Duration::from_secs(5);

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
    kubelets: Vec<Pid>,
    workers: Workers,
    answers: mpsc::Receiver<Answer>,
    stop_signals: StopSignals,
    busy_until: Nanos,
    losses: Losses,
    losses_checked: Nanos,
    /// A look for new daemons is wanted and, if true, for all pods as well.
    wanted_survey: Option<bool>,
    last_survey: Nanos,
    last_housekeeping: Nanos,
}

/// Never ready without an API.
async fn next_of(api: &mut Option<ApiLink>) -> Option<Observation> {
    match api {
        Some(api) => api.observations.recv().await,
        None => std::future::pending().await,
    }
}

impl Live {
    pub fn start(probes: kernel::Options, run: Run) -> Result<Self, Error> {
        let stop_signals = StopSignals::new()?;
        kernel::preflight::require_all()?;
        let runtimes = Runtimes::running();
        if runtimes.is_empty() {
            return Err(NoRuntime.into());
        }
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
            kubelets: Vec::new(),
            workers: Workers::start(runtimes.clone(), sender).map_err(Error::System)?,
            answers,
            stop_signals,
            busy_until: 0,
            losses: Losses::default(),
            losses_checked: 0,
            wanted_survey: None,
            last_survey: 0,
            last_housekeeping: 0,
        };
        // Before the survey, so that no pod falls between the two.
        live.trust(&runtimes);
        Ok(live)
    }

    /// Finds the pods that are already there, and says that tracing has begun.
    pub async fn begin(&mut self, watch: Option<StartWatch>) {
        let at = clock::now();
        self.run.check_wall_clock(at);
        let (runtimes, survey) = inspect::survey();
        self.follow(&runtimes);
        self.api = watch.map(|start| start(survey.pods()));
        self.adopt(at, survey);
        let has_api = self.api.is_some();
        let first_list = async {
            while let Some(Observation { at, event }) = next_of(&mut self.api).await {
                let is_last = matches!(event, Event::ApiAccess { .. });
                self.observe(at, event);
                if is_last {
                    break;
                }
            }
        };
        let is_listed =
            tokio::time::timeout(if has_api { API_WAIT } else { Duration::ZERO }, first_list)
                .await
                .is_ok();
        if has_api && !is_listed {
            log::warn!("the API server has not answered yet; until it does, {UNSEEN_WITHOUT_API}");
        }
        self.observe(at, Event::Ready { ttrpc_hook: self.probes.ttrpc_hook.to_string() });
    }

    /// Waits for reports, or for a while. `None` once it is time to stop.
    pub async fn next(&mut self, until: Nanos) -> Option<Vec<Report>> {
        let now = clock::now();
        if now >= until {
            return None;
        }
        let poll = now + if now < self.busy_until { BUSY_POLL } else { IDLE_POLL };
        let wake = self.run.engine.next_tick().map_or(poll, |tick| tick.min(poll)).min(until);
        let answer = tokio::select! {
            biased;
            () = self.stop_signals.arrived() => return None,
            Some(observation) = next_of(&mut self.api) => Some(Answer::Observation(observation)),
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
        let caught_up = self.read_ring(now);
        for answer in answers {
            match answer {
                Answer::Observation(Observation { at, event }) => self.observe(at, event),
                Answer::Runtimes(runtimes) => self.follow(&runtimes),
                Answer::Survey(at, survey) => self.adopt(at, survey),
            }
        }
        if caught_up && self.run.engine.next_tick().is_some_and(|tick| tick <= now) {
            self.check_losses(now);
            self.run.check_wall_clock(now);
            self.observe(now, Event::Tick);
        }
        self.keep_up_with_the_node(now);
    }

    fn read_ring(&mut self, now: Nanos) -> bool {
        const MOST_ROUNDS: usize = 16;
        let mut observations = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let (records, is_empty) = self.probes.drain(&mut observations);
            if observations.iter().any(|observation| !observation.event.is_poll()) {
                self.busy_until = now + BUSY_FOR;
            }
            observations.drain(..).for_each(|Observation { at, event }| self.observe(at, event));
            if records > 0 {
                self.check_ring_losses(now);
            }
            if is_empty {
                return true;
            }
        }
        false
    }

    fn observe(&mut self, at: Nanos, event: Event) {
        if let Event::Found(identity) | Event::Identified(identity) = &event {
            identity.pid.into_iter().for_each(|pid| self.probes.watch(pid, Role::Init));
            identity.shim.into_iter().for_each(|pid| self.probes.watch(pid, Role::Shim));
        }
        if let Event::ApiAccess { available } = event {
            self.api_connected = available;
        }
        self.run.observe(at, event);
        for request in self.run.take_requests() {
            match (request, &self.api) {
                (Request::Confirm(pod), Some(api)) => {
                    self.workers.dropped += u64::from(api.confirmations.try_send(pod).is_err())
                }
                (request, _) => self.workers.ask(request),
            }
        }
    }

    fn follow(&mut self, runtimes: &Runtimes) {
        self.trust(runtimes);
        let known = std::mem::replace(
            &mut self.kubelets,
            runtimes.kubelets.iter().map(|kubelet| kubelet.pid).collect(),
        );
        runtimes
            .kubelet_starts(&known)
            .for_each(|Observation { at, event }| self.observe(at, event));
    }

    fn trust(&mut self, runtimes: &Runtimes) {
        self.probes.trust_namespaces(&runtimes.trusted_namespaces());
        runtimes.daemons.iter().for_each(|daemon| self.probes.watch(daemon.pid, Role::Daemon));
        runtimes.shims.iter().for_each(|shim| self.probes.watch(shim.member.pid, Role::Shim));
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
        self.losses_checked = now;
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
        if self.probes.take_daemon_change() {
            self.wanted_survey.get_or_insert(false);
        }
        if now >= self.last_survey + LEAST_BETWEEN_SURVEYS
            && let Some(all_pods) = self.wanted_survey.take()
        {
            self.last_survey = now;
            self.workers.survey(all_pods);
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
        }
    }

    pub fn health(&self) -> Health {
        let own =
            [("node-requests", self.workers.dropped), ("containers", self.run.engine.dropped())];
        let pages = procfs::text("/proc/self/statm")
            .and_then(|sizes| sizes.split(' ').nth(1)?.parse::<u64>().ok());
        Health {
            dropped: self.probes.losses().by_reason().into_iter().chain(own).collect(),
            cpu_time: clock::read(ClockId::ProcessCPUTime),
            probe_time: self.probes.run_time(),
            api_connected: self.api_connected,
            watched_processes: self.watched_processes,
            resident_bytes: pages.unwrap_or(0) * rustix::param::page_size() as u64,
        }
    }
}
