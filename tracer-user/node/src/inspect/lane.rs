//! A queue of jobs and the thread that does them. A thread that hangs in a read is replaced.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use super::hangs::Reading;
use super::procfs::Status;
use termtrace_core::model::Pid;

/// Several per pod on a full node. The core asks again for what is dropped.
const MOST_QUEUED: usize = 2048;
/// Threads that may hang at once. Past this, the jobs wait until one returns.
const MOST_GIVEN_UP: usize = 8;
/// Short enough that the other pods' findings still get their evidence in time.
const HUNG_AFTER: Duration = Duration::from_secs(1);

struct State<Job> {
    waiting: VecDeque<Job>,
    /// What the worker has taken, for its replacement to do again.
    in_hand: Vec<Job>,
    /// When it took those, or last gave an answer.
    progressed: Instant,
    /// Counts the workers. Only the latest is listened to.
    generation: u64,
    tid: Option<Pid>,
}

struct Shared<Job> {
    state: Mutex<State<Job>>,
    more: Condvar,
}

impl<Job> Shared<Job> {
    fn lock(&self) -> MutexGuard<'_, State<Job>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A worker's end of its lane.
pub struct Inbox<Job> {
    shared: Arc<Shared<Job>>,
    generation: u64,
}

impl<Job: Clone> Inbox<Job> {
    /// Waits up to `limit` for a job that is `wanted`. False if there is none by then.
    pub fn wait(&self, limit: Duration, wanted: impl Fn(&Job) -> bool) -> bool {
        let mut state = self.shared.lock();
        if state.generation != self.generation {
            return true;
        }
        state.in_hand.clear();
        let is_idle = |state: &mut State<Job>| {
            state.generation == self.generation && !state.waiting.iter().any(&wanted)
        };
        let waited = self.shared.more.wait_timeout_while(state, limit, is_idle);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// All the jobs that wait, so that they can share their reads. `None` when it is time to end.
    pub fn take(&self) -> Option<Vec<Job>> {
        let mut state = self.current()?;
        state.in_hand = state.waiting.drain(..).collect();
        Some(state.in_hand.clone())
    }

    /// Notes progress. False if this worker was given up, and its answers may be stale.
    pub fn may_answer(&self) -> bool {
        self.current().is_some()
    }

    fn current(&self) -> Option<MutexGuard<'_, State<Job>>> {
        let mut state = self.shared.lock();
        if state.generation != self.generation {
            return None;
        }
        state.progressed = Instant::now();
        Some(state)
    }
}

type Work<Job> = Arc<dyn Fn(&Inbox<Job>) + Send + Sync>;

pub struct Lane<Job> {
    name: &'static str,
    work: Work<Job>,
    shared: Arc<Shared<Job>>,
    reading: Reading,
    thread: Option<JoinHandle<()>>,
    given_up: Vec<JoinHandle<()>>,
    pub dropped: u64,
}

impl<Job: Clone + Send + 'static> Lane<Job> {
    pub fn start(
        name: &'static str,
        work: impl Fn(&Inbox<Job>) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let state = State {
            waiting: VecDeque::new(),
            in_hand: Vec::new(),
            progressed: Instant::now(),
            generation: 0,
            tid: None,
        };
        let mut lane = Self {
            name,
            work: Arc::new(work),
            shared: Arc::new(Shared { state: Mutex::new(state), more: Condvar::new() }),
            reading: Reading::default(),
            thread: None,
            given_up: Vec::new(),
            dropped: 0,
        };
        lane.replace_worker()?;
        Ok(lane)
    }

    pub fn add(&mut self, job: Job) {
        let mut state = self.shared.lock();
        if state.waiting.len() >= MOST_QUEUED {
            self.dropped += 1;
            return;
        }
        state.waiting.push_back(job);
        drop(state);
        self.shared.more.notify_all();
    }

    /// How long the worker has had jobs and given no answer.
    pub fn stalled_for(&self) -> Duration {
        let state = self.shared.lock();
        if state.in_hand.is_empty() { Duration::ZERO } else { state.progressed.elapsed() }
    }

    /// Replaces a worker that hangs or has panicked. It never blocks.
    pub fn supervise(&mut self) {
        self.given_up.retain(|thread| !thread.is_finished());
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) {
            // Its jobs would only end the next worker too.
            self.dropped += std::mem::take(&mut self.shared.lock().in_hand).len() as u64;
        } else if !self.is_hung() || self.given_up.len() == MOST_GIVEN_UP {
            return;
        }
        if let Err(error) = self.replace_worker() {
            log::debug!("cannot start {}: {error}", self.name);
        }
    }

    /// On a starved node a read may only be waiting for a CPU.
    fn is_hung(&self) -> bool {
        if !self.reading.has_lasted(HUNG_AFTER) {
            return false;
        }
        let tid = self.shared.lock().tid;
        tid.and_then(Status::read).is_some_and(|thread| thread.state != 'R')
    }

    fn replace_worker(&mut self) -> io::Result<()> {
        // Held throughout, so that the new worker finds itself the latest.
        let mut state = self.shared.lock();
        let inbox = Inbox { shared: Arc::clone(&self.shared), generation: state.generation + 1 };
        let (work, reading) = (Arc::clone(&self.work), Reading::default());
        let (own, earlier) = (reading.clone(), self.reading.clone());
        let thread = Builder::new().name(self.name.into()).spawn(move || {
            inbox.shared.lock().tid = Some(rustix::thread::gettid().as_raw_pid().unsigned_abs());
            earlier.declare_hung();
            own.adopt();
            work(&inbox);
        })?;
        state.generation += 1;
        for job in std::mem::take(&mut state.in_hand).into_iter().rev() {
            state.waiting.push_front(job);
        }
        self.reading = reading;
        self.given_up.extend(self.thread.replace(thread));
        Ok(())
    }
}

impl<Job> Drop for Lane<Job> {
    fn drop(&mut self) {
        self.shared.lock().generation += 1;
        self.shared.more.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;
    use crate::inspect::hangs;

    /// A lock that the test holds is a stand-in for a file system that does not answer.
    #[test]
    fn a_read_that_hangs_costs_only_its_own_folder_and_a_panic_only_its_jobs() {
        let (gate, (sender, answers)) = (Arc::new(Mutex::new(())), channel());
        let (closed, own_gate) = (gate.lock().unwrap(), Arc::clone(&gate));
        let mut lane = Lane::start("test", move |inbox: &Inbox<&str>| {
            while inbox.wait(Duration::MAX, |_| true)
                && let Some(paths) = inbox.take()
            {
                for path in paths {
                    assert!(!path.is_empty(), "a panic, on purpose");
                    let read = || Some(!path.contains("dead") || own_gate.lock().is_ok());
                    let is_read = hangs::guard(std::process::id(), path, read).is_some();
                    if inbox.may_answer() {
                        sender.send((path, is_read, hangs::take_refusals().concat())).unwrap();
                    }
                }
            }
        })
        .unwrap();
        let ask = |lane: &mut Lane<&'static str>, path| {
            lane.add(path);
            loop {
                lane.supervise();
                if let Ok(answer) = answers.recv_timeout(Duration::from_millis(20)) {
                    return answer;
                }
            }
        };
        let refused = |path| (path, false, "/proc/dead does not answer".to_owned());
        assert_eq!(ask(&mut lane, "/proc/dead/a"), refused("/proc/dead/a"));
        assert_eq!(ask(&mut lane, "/proc/dead/b"), refused("/proc/dead/b"));
        assert_eq!(ask(&mut lane, "/proc/other/a"), ("/proc/other/a", true, String::new()));

        drop(closed);
        while hangs::any() {
            std::thread::yield_now();
        }
        lane.add("");
        while lane.dropped == 0 {
            lane.supervise();
            std::thread::yield_now();
        }
        assert_eq!(ask(&mut lane, "/proc/dead/c"), ("/proc/dead/c", true, String::new()));
    }
}
