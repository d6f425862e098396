//! Answers the core's requests off the main loop, which must never wait for the node.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Sender;

use super::lane::{Inbox, Lane};
use super::quick_scan::Scanner;
use super::runtimes::Roster;
use super::sampler::Sampler;
use super::{Inspector, Runtimes, Survey, hangs};
use crate::clock;
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::Subject;
use termtrace_core::model::identity::Sandbox;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::sample::SampleRequest;
use termtrace_core::model::time::Nanos;

/// Short, since a finding goes out without evidence that takes longer than 1.8 s.
const SEARCH_LIMIT: Duration = Duration::from_millis(600);
/// Longer than the time between two looks at a pod that is stuck.
const REST_AFTER: Duration = Duration::from_secs(90);
/// Requests that come soon after a look wait for each other, and share the next. The dearer the
/// look was, the longer they wait, up to what still leaves a finding time for its evidence.
const LEAST_BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const MOST_BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub enum Answer {
    Observation(Observation),
    /// A process that was hinted at is a daemon or a kubelet, or was one.
    DaemonChanged,
    Roster(Roster),
    Survey(Nanos, Survey),
}

#[derive(Clone)]
pub enum Quick {
    Identify {
        container: String,
        shim: Option<Pid>,
    },
    Scan(Sandbox),
    /// A process with a daemon's name has started or ended. Any process can take such a name.
    Hint(Pid),
    /// Looks for daemons, and then for pods if `all_pods` is set or a daemon is new.
    Survey {
        all_pods: bool,
    },
}

/// A thread each for quick reads, for evidence and for samples, so that a slow examination cannot
/// make termtrace miss a bundle, and no sample delays a finding.
pub struct Workers {
    pub quick: Lane<Quick>,
    pub evidence: Lane<Subject>,
    pub samples: Lane<SampleRequest>,
    unaffordable_samples: Arc<AtomicU64>,
}

/// As of the last survey. Samples take them from here, since finding them reads every process.
#[derive(Clone)]
struct KnownRuntimes(Arc<Mutex<Arc<Runtimes>>>);

impl KnownRuntimes {
    fn get(&self) -> Arc<Runtimes> {
        Arc::clone(&self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn set(&self, runtimes: Arc<Runtimes>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = runtimes;
    }
}

impl Workers {
    pub fn start(runtimes: Runtimes, answers: Sender<Answer>) -> io::Result<Self> {
        let first = Arc::new(runtimes);
        let runtimes = KnownRuntimes(Arc::new(Mutex::new(Arc::clone(&first))));
        let (evidence, samples, for_samples) = (answers.clone(), answers.clone(), runtimes.clone());
        let unaffordable_samples = Arc::<AtomicU64>::default();
        let unaffordable = Arc::clone(&unaffordable_samples);
        let take_samples = move |inbox: &Inbox<SampleRequest>| {
            sample(inbox, &for_samples, &samples, &unaffordable);
        };
        let answer_quickly = move |inbox: &Inbox<Quick>| {
            let mut worker = QuickWorker {
                runtimes: runtimes.clone(),
                surveyed: Arc::clone(&first),
                scanner: Scanner::default(),
            };
            worker.work(inbox, &answers);
        };
        Ok(Self {
            quick: Lane::start("node-quick", answer_quickly)?,
            evidence: Lane::start("node-evidence", move |inbox| examine(inbox, &evidence))?,
            samples: Lane::start("node-samples", take_samples)?,
            unaffordable_samples,
        })
    }

    pub fn supervise(&mut self) {
        self.quick.supervise();
        self.evidence.supervise();
        self.samples.supervise();
    }

    pub fn dropped(&self) -> u64 {
        self.quick.dropped + self.evidence.dropped
    }

    pub fn dropped_samples(&self) -> u64 {
        self.samples.dropped + self.unaffordable_samples.load(Ordering::Relaxed)
    }

    pub fn stalled_for(&self) -> Duration {
        self.quick.stalled_for().max(self.evidence.stalled_for())
    }
}

fn send<Job: Clone>(inbox: &Inbox<Job>, answers: &Sender<Answer>, answer: Answer) {
    if inbox.may_answer() {
        // Only a loop that is ending takes no answer, and its jobs end with it.
        let _ = answers.blocking_send(answer);
    }
}

struct QuickWorker {
    runtimes: KnownRuntimes,
    /// It is this worker's own, since the one that it has replaced may have hung in a survey.
    surveyed: Arc<Runtimes>,
    scanner: Scanner,
}

impl QuickWorker {
    fn work(&mut self, inbox: &Inbox<Quick>, answers: &Sender<Answer>) {
        while inbox.wait(Duration::MAX, |_| true)
            && let Some(jobs) = inbox.take()
        {
            self.answer(jobs, |answer| send(inbox, answers, answer));
        }
    }

    fn answer(&mut self, jobs: Vec<Quick>, mut send: impl FnMut(Answer)) {
        let (runtimes, mut wants_survey) = (self.runtimes.get(), None);
        for job in jobs {
            // An answer is stamped with the start of its reading: what came later may be missing.
            let at = clock::now();
            let event = match job {
                Quick::Identify { container, shim } => {
                    let found = runtimes.identify(&container, shim);
                    found.map(|identity| Event::Identified(Box::new(identity)))
                }
                Quick::Scan(sandbox) => {
                    self.scanner.scan(&runtimes, &sandbox).map(Event::Leftovers)
                }
                Quick::Hint(pid) => {
                    if runtimes.is_changed_by(pid) {
                        send(Answer::DaemonChanged);
                    }
                    None
                }
                Quick::Survey { all_pods } => {
                    wants_survey = wants_survey.max(Some(all_pods));
                    None
                }
            };
            if hangs::take_refusals().is_empty()
                && let Some(event) = event
            {
                send(Answer::Observation(Observation { at, event }));
            }
        }
        self.scanner.end_batch();
        if let Some(all_pods) = wants_survey {
            self.survey(all_pods, send);
        }
    }

    fn survey(&mut self, all_pods: bool, mut send: impl FnMut(Answer)) {
        log::debug!("looking for daemons");
        let runtimes = Arc::new(Runtimes::running());
        let earlier = std::mem::replace(&mut self.surveyed, Arc::clone(&runtimes));
        self.runtimes.set(Arc::clone(&runtimes));
        send(Answer::Roster(runtimes.roster()));
        let is_new = |pid: Pid| earlier.daemons.iter().all(|known| known.pid != pid);
        if all_pods || runtimes.daemons.iter().any(|daemon| is_new(daemon.pid)) {
            let (at, (_, mut survey)) = (clock::now(), super::survey());
            if !hangs::take_refusals().is_empty() {
                // A pod whose bundles could not be read would pass for one that has lost them.
                survey.remains.clear();
            }
            send(Answer::Survey(at, survey));
        }
    }
}

fn examine(inbox: &Inbox<Subject>, answers: &Sender<Answer>) {
    let (mut inspector, mut has_work_left) = (Inspector::new(SEARCH_LIMIT), false);
    inspector.read_the_logs();
    let mut next_look = Instant::now();
    loop {
        if !inbox.wait(if has_work_left { Duration::ZERO } else { REST_AFTER }, |_| true) {
            if has_work_left {
                has_work_left = inspector.go_on();
            } else {
                inspector.rest();
            }
            continue;
        }
        inbox.wait(next_look.saturating_duration_since(Instant::now()), |it| it.is_urgent);
        let Some(subjects) = inbox.take() else { return };
        let began = Instant::now();
        inspector.examine(&each_pod_once(subjects), |observation| {
            send(inbox, answers, Answer::Observation(observation));
        });
        has_work_left = true;
        next_look = began + (20 * began.elapsed()).clamp(LEAST_BETWEEN_LOOKS, MOST_BETWEEN_LOOKS);
    }
}

fn sample(
    inbox: &Inbox<SampleRequest>,
    runtimes: &KnownRuntimes,
    answers: &Sender<Answer>,
    unaffordable: &AtomicU64,
) {
    let (mut sampler, mut patience) = (Sampler::default(), Duration::MAX);
    loop {
        if !inbox.wait(patience, |_| true) {
            sampler.rest();
            patience = Duration::MAX;
            continue;
        }
        let Some(mut requests) = inbox.take() else { return };
        // A pod that has asked twice while the last round ran gets one sample.
        let mut pods = HashSet::new();
        requests.reverse();
        requests
            .retain(|request| pods.insert(request.sandbox.id.clone()) || request.closely.is_some());
        let left_out = sampler.sample(&runtimes.get(), &requests, |observation| {
            send(inbox, answers, Answer::Observation(observation));
        });
        unaffordable.fetch_add(left_out, Ordering::Relaxed);
        patience = REST_AFTER;
    }
}

/// The urgent ones first. The core asks again when an answer is slow, so a pod may be there many times.
fn each_pod_once(subjects: Vec<Subject>) -> Vec<Subject> {
    let mut latest: Vec<Subject> = Vec::new();
    for subject in subjects {
        match latest.iter_mut().find(|earlier| earlier.sandbox.id == subject.sandbox.id) {
            Some(earlier) => {
                *earlier = Subject { stalled: earlier.stalled || subject.stalled, ..subject }
            }
            None => latest.push(subject),
        }
    }
    latest.sort_by_key(|subject| !subject.is_urgent);
    latest
}
