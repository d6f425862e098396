//! Runs a read that may never return, such as that of a blocked process's `cmdline`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

/// Threads that may be stuck at once. Past this, risky reads are not tried.
const MOST_THREADS: usize = 16;

/// What those threads are reading, and whether each is overdue. A second read of the same thing
/// would only hang as well.
static IN_FLIGHT: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());

fn in_flight() -> MutexGuard<'static, BTreeMap<String, bool>> {
    IN_FLIGHT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if `work` takes longer than `limit`. Its thread is then left behind until it returns.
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
    let own = subject.clone();
    let spawned = std::thread::Builder::new().name("risky-read".into()).spawn(move || {
        let result = work();
        in_flight().remove(&own);
        // The caller may have stopped waiting.
        let _ = sender.send(result);
    });
    if spawned.is_err() {
        in_flight().remove(&subject);
    }
    let result = receiver.recv_timeout(limit).ok();
    if result.is_none() {
        in_flight().entry(subject).and_modify(|overdue| *overdue = true);
    }
    result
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
}
