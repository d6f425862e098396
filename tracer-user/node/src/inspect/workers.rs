//! Answers the core's requests off the main loop, which must never wait for the node.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::Builder;
use std::time::Duration;

use tokio::sync::mpsc::Sender;

use super::{Inspector, Runtimes, Survey};
use crate::clock;
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::{Request, Subject};
use termtrace_core::model::identity::Sandbox;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::time::Nanos;

/// Several per pod on a full node. The core asks again for what is dropped.
const MOST_QUEUED: usize = 2048;
/// Short, since a finding goes out without evidence that takes longer than 1.8 s.
const SEARCH_LIMIT: Duration = Duration::from_millis(600);
/// Longer than the time between two looks at a pod that is stuck.
const REST_AFTER: Duration = Duration::from_secs(90);

pub enum Answer {
    Observation(Observation),
    Runtimes(Runtimes),
    Survey(Nanos, Survey),
}

enum Quick {
    Identify { container: String, shim: Option<Pid> },
    Scan(Sandbox),
    Survey { all_pods: bool },
}

/// One thread for quick reads and one for evidence, so that a slow examination cannot make
/// termtrace miss a bundle.
pub struct Workers {
    quick: SyncSender<Quick>,
    slow: SyncSender<Subject>,
    pub dropped: u64,
}

impl Workers {
    pub fn start(mut runtimes: Runtimes, answers: Sender<Answer>) -> io::Result<Self> {
        let ((quick, jobs), (slow, subjects)) =
            (sync_channel(MOST_QUEUED), sync_channel(MOST_QUEUED));
        let evidence = answers.clone();
        let answer_jobs = move || {
            while let Ok(first) = jobs.recv() {
                for answer in answer_quickly(&mut runtimes, batch(first, &jobs)) {
                    // Only a loop that is ending takes no answer, and its jobs end with it.
                    let _ = answers.blocking_send(answer);
                }
            }
        };
        Builder::new().name("node-quick".into()).spawn(answer_jobs)?;
        Builder::new().name("node-evidence".into()).spawn(move || examine(&subjects, &evidence))?;
        Ok(Self { quick, slow, dropped: 0 })
    }

    pub fn ask(&mut self, request: Request) {
        let queued = match request {
            Request::Examine(subject) => self.slow.try_send(subject).is_ok(),
            Request::Identify { container, shim } => {
                self.quick.try_send(Quick::Identify { container, shim }).is_ok()
            }
            Request::Confirm(_) => false,
            Request::QuickScan(sandbox) => self.quick.try_send(Quick::Scan(sandbox)).is_ok(),
        };
        self.dropped += u64::from(!queued);
    }

    /// Looks for daemons, and then for pods if `all_pods` is set or a daemon is new.
    pub fn survey(&mut self, all_pods: bool) {
        self.dropped += u64::from(self.quick.try_send(Quick::Survey { all_pods }).is_err());
    }
}

fn answer_quickly(runtimes: &mut Runtimes, jobs: Vec<Quick>) -> Vec<Answer> {
    let (mut answers, mut scans, mut wants_survey) = (Vec::new(), Vec::new(), None);
    for job in jobs {
        match job {
            Quick::Identify { container, shim } => {
                answers.extend(observed(|| {
                    runtimes
                        .identify(&container, shim)
                        .map(|found| Event::Identified(Box::new(found)))
                }));
            }
            Quick::Scan(sandbox) => scans.push(sandbox),
            Quick::Survey { all_pods } => wants_survey = wants_survey.max(Some(all_pods)),
        }
    }
    answers.extend(observed(|| runtimes.quick_scan(&scans).into_iter().map(Event::Leftovers)));
    if let Some(all_pods) = wants_survey {
        let earlier = std::mem::replace(runtimes, Runtimes::running());
        answers.push(Answer::Runtimes(runtimes.clone()));
        if all_pods
            || runtimes
                .daemons
                .iter()
                .any(|daemon| earlier.daemons.iter().all(|known| known.pid != daemon.pid))
        {
            answers.push(Answer::Survey(clock::now(), super::survey().1));
        }
    }
    answers
}

/// Stamped with the start of the reading: whatever happened later may be missing from it.
fn observed<I: IntoIterator<Item = Event>>(read: impl FnOnce() -> I) -> Vec<Answer> {
    let at = clock::now();
    read().into_iter().map(|event| Answer::Observation(Observation { at, event })).collect()
}

fn examine(subjects: &Receiver<Subject>, answers: &Sender<Answer>) {
    let mut inspector = Inspector::new(SEARCH_LIMIT);
    loop {
        let first = match subjects.recv_timeout(REST_AFTER) {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) => {
                inspector.rest();
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        // The core asks again when an answer is slow, so a pod may be in the queue many times.
        let mut latest: Vec<Subject> = Vec::new();
        for subject in batch(first, subjects) {
            match latest.iter_mut().find(|earlier| earlier.sandbox.id == subject.sandbox.id) {
                Some(earlier) => {
                    *earlier = Subject { stalled: earlier.stalled || subject.stalled, ..subject }
                }
                None => latest.push(subject),
            }
        }
        inspector.examine(&latest, |observation| {
            let _ = answers.blocking_send(Answer::Observation(observation));
        });
    }
}

/// Jobs that are queued together are done together, so that they share their reads.
fn batch<Job>(first: Job, queue: &Receiver<Job>) -> Vec<Job> {
    [first].into_iter().chain(queue.try_iter().take(MOST_QUEUED)).collect()
}
