//! Answers the core's requests off the main loop, which must never wait for the node.

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Sender;

use super::lane::{Inbox, Lane};
use super::quick_scan::Scanner;
use super::runtimes::Roster;
use super::{Inspector, Runtimes, Survey, hangs};
use crate::clock;
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::Subject;
use termtrace_core::model::identity::Sandbox;
use termtrace_core::model::observation::{Event, Observation};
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

/// One thread for quick reads and one for evidence, so that a slow examination cannot make
/// termtrace miss a bundle.
pub struct Workers {
    pub quick: Lane<Quick>,
    pub evidence: Lane<Subject>,
}

impl Workers {
    pub fn start(runtimes: Runtimes, answers: Sender<Answer>) -> io::Result<Self> {
        let evidence = answers.clone();
        let answer_quickly = move |inbox: &Inbox<Quick>| {
            let mut worker =
                QuickWorker { runtimes: runtimes.clone(), scanner: Scanner::default() };
            worker.work(inbox, &answers);
        };
        Ok(Self {
            quick: Lane::start("node-quick", answer_quickly)?,
            evidence: Lane::start("node-evidence", move |inbox| examine(inbox, &evidence))?,
        })
    }

    pub fn supervise(&mut self) {
        self.quick.supervise();
        self.evidence.supervise();
    }

    pub fn dropped(&self) -> u64 {
        self.quick.dropped + self.evidence.dropped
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
    runtimes: Runtimes,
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
        let mut wants_survey = None;
        for job in jobs {
            // An answer is stamped with the start of its reading: what came later may be missing.
            let at = clock::now();
            let event = match job {
                Quick::Identify { container, shim } => {
                    let found = self.runtimes.identify(&container, shim);
                    found.map(|identity| Event::Identified(Box::new(identity)))
                }
                Quick::Scan(sandbox) => {
                    self.scanner.scan(&self.runtimes, &sandbox).map(Event::Leftovers)
                }
                Quick::Hint(pid) => {
                    if self.runtimes.is_changed_by(pid) {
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
        let earlier = std::mem::replace(&mut self.runtimes, Runtimes::running());
        send(Answer::Roster(self.runtimes.roster()));
        let is_new = |pid: Pid| earlier.daemons.iter().all(|known| known.pid != pid);
        if all_pods || self.runtimes.daemons.iter().any(|daemon| is_new(daemon.pid)) {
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
