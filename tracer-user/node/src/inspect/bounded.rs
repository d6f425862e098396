//! Runs a read that may never return, such as that of a blocked process's `cmdline`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::procfs::Status;
use crate::clock;

/// Threads that may be stuck at once. Past this, risky reads are not tried.
const MOST_THREADS: usize = 16;
/// A read that is slow and not blocked gets up to this many more periods.
const MOST_EXTENSIONS: usize = 20;
const EXTENSION: Duration = Duration::from_millis(250);

/// What those threads are reading, and whether each is overdue. A second read of the same thing
/// would only hang as well.
static IN_FLIGHT: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());

fn in_flight() -> MutexGuard<'static, BTreeMap<String, bool>> {
    IN_FLIGHT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if `work` is blocked after `limit`. Its thread is then left behind until it returns.
pub fn within<T: Send + 'static>(
    limit: Duration,
    subject: String,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    {
        let mut subjects = in_flight();
        if subjects.len() >= MOST_THREADS || subjects.contains_key(&subject) {
            return None;
        }
        subjects.insert(subject.clone(), false);
    }
    let (sender, receiver) = mpsc::sync_channel(1);
    let (own, reader) = (subject.clone(), Arc::new(AtomicU32::new(0)));
    let own_tid = Arc::clone(&reader);
    let spawned = std::thread::Builder::new().name("risky-read".into()).spawn(move || {
        own_tid.store(rustix::thread::gettid().as_raw_pid().unsigned_abs(), Ordering::Relaxed);
        let result = work();
        in_flight().remove(&own);
        // The caller may have stopped waiting.
        let _ = sender.send((result, clock::thread_cpu_time()));
    });
    if spawned.is_err() {
        in_flight().remove(&subject);
    }
    // On a starved node a read may only be waiting for a CPU, or not have begun.
    let is_held_up = || match reader.load(Ordering::Relaxed) {
        0 => false,
        tid => Status::read(tid).is_some_and(|status| status.state != 'R'),
    };
    let mut result = receiver.recv_timeout(limit);
    for _ in 0..MOST_EXTENSIONS {
        if !matches!(result, Err(RecvTimeoutError::Timeout)) || is_held_up() {
            break;
        }
        result = receiver.recv_timeout(limit.min(EXTENSION));
    }
    let Ok((result, cpu_time)) = result else {
        in_flight().entry(subject).and_modify(|overdue| *overdue = true);
        return None;
    };
    clock::charge_for_helper(cpu_time);
    Some(result)
}

/// The reads that were given up and still hang, for the evidence.
pub fn unanswered() -> Vec<String> {
    in_flight()
        .iter()
        .filter(|(_, overdue)| **overdue)
        .map(|(subject, _)| format!("{subject} did not answer in time"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_hangs_is_given_up_and_not_tried_again() {
        let (release, blocked) = mpsc::channel::<()>();
        assert_eq!(
            within(Duration::from_millis(10), "hung".into(), move || blocked.recv().is_ok()),
            None
        );
        assert_eq!(within(Duration::MAX, "hung".into(), || true), None);
        assert!(unanswered().contains(&"hung did not answer in time".to_owned()));
        assert_eq!(within(Duration::MAX, "other".into(), || true), Some(true));
        drop(release);
    }

    #[test]
    fn the_caller_is_charged_for_the_cpu_time_of_a_read() {
        const WORK: u64 = 50_000_000;
        let before = clock::thread_cpu_time();
        within(Duration::MAX, "dear".into(), || while clock::thread_cpu_time() < WORK {}).unwrap();
        assert!(clock::thread_cpu_time() - before >= WORK);
    }
}
