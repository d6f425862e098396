//! Reads what the runtime's daemon and the kubelet have logged about the stop of pods.
//!
//! `source` finds where a daemon's output goes, `file` and `journal` read what is new there, and the
//! core's parser decides what is kept.

mod file;
mod follower;
mod journal;
mod source;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::bounded;
use super::root::Root;
use crate::clock;
use follower::Follower;
pub use journal::exec_journalctl;
use termtrace_core::model::Pid;
use termtrace_core::model::daemon_log::{Book, LogEntry, Writer};
use termtrace_core::model::time::{Nanos, SECOND};

/// The most that one read takes from the end of a log.
const MOST_BYTES: u64 = 8 << 20;

/// A one-shot `why` has only the first read. A read that takes longer than its wait goes on, and
/// what it finds is there for the next look.
const FIRST_WAIT: Duration = Duration::from_secs(4);
const LATER_WAIT: Duration = Duration::from_millis(700);

/// For how long lines that were passed over count as a gap. A stop that still fails has been
/// logged again by then.
const LOSS_MATTERS_FOR: Nanos = 600 * SECOND;

/// One node's logs. It is kept between looks, so that each reads only what is new.
pub struct Logs {
    book: Arc<Mutex<Book>>,
    followers: [Arc<Mutex<Follower>>; 2],
    wait: Duration,
    gaps: Vec<String>,
}

impl Default for Logs {
    fn default() -> Self {
        let follower = |writer| Arc::new(Mutex::new(Follower::new(writer)));
        Self {
            book: Arc::default(),
            followers: [Writer::Runtime, Writer::Kubelet].map(follower),
            wait: FIRST_WAIT,
            gaps: Vec::new(),
        }
    }
}

impl Logs {
    /// Reads what has been logged since the last call. It never blocks for long.
    pub fn refresh(&mut self, root: Root, daemon: Option<Pid>, kubelet: Option<Pid>) {
        let [of_runtime, of_kubelet] = &self.followers;
        let read_kubelets = || self.read(of_kubelet, Writer::Kubelet, root, kubelet);
        // Side by side, so that two logs on one disk that hangs cost one wait.
        self.gaps = std::thread::scope(|scope| {
            let beside = std::thread::Builder::new().spawn_scoped(scope, read_kubelets);
            let mut gaps = self.read(of_runtime, Writer::Runtime, root, daemon);
            match beside {
                Ok(thread) => gaps.extend(thread.join().unwrap_or_default()),
                Err(_) => gaps.extend(read_kubelets()),
            }
            gaps
        });
        self.wait = LATER_WAIT;
    }

    /// The entries about any of these containers, sandboxes and pod UIDs, oldest first.
    pub fn about(&self, ids: &[&str]) -> Vec<LogEntry> {
        lock(&self.book).about(ids)
    }

    /// The id of a container's sandbox and the container's name, if its creation is in the log.
    pub fn creation_of(&self, container: &str) -> Option<(String, String)> {
        lock(&self.book).creation_of(container)
    }

    /// What could not be read, as sentences for the evidence. A read that hangs is in
    /// [`bounded::unanswered`], and is not repeated here.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = self.gaps.clone();
        if lock(&self.book).latest_loss().is_some_and(is_recent) {
            gaps.push("the daemons have logged more unfinished stops than are kept".into());
        }
        gaps
    }

    /// Reads one log, and gives its gaps.
    fn read(
        &self,
        follower: &Arc<Mutex<Follower>>,
        writer: Writer,
        root: Root,
        pid: Option<Pid>,
    ) -> Vec<String> {
        let subject = match pid {
            Some(pid) => format!("{} (pid {pid})", title(writer)),
            None => title(writer).to_owned(),
        };
        let (follower, book) = (follower.clone(), self.book.clone());
        let work = move || lock(&follower).catch_up(root, pid, &book);
        if let Some(gaps) = bounded::within(self.wait, subject.clone(), work) {
            return gaps;
        }
        if bounded::unanswered().iter().any(|sentence| sentence.starts_with(&subject)) {
            return Vec::new();
        }
        vec![format!("{subject} could not be read in time")]
    }
}

fn title(writer: Writer) -> &'static str {
    match writer {
        Writer::Runtime => "the runtime's log",
        Writer::Kubelet => "the kubelet's log",
    }
}

fn is_recent(loss: Nanos) -> bool {
    clock::now().saturating_sub(loss) < LOSS_MATTERS_FOR
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why a log cannot be read. Each completes a sentence that begins with the log's title.
#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error("was not found, and the daemon is not running")]
    NoDaemon,
    #[error("goes to {0}, where it cannot be read")]
    Elsewhere(String),
    #[error("cannot be read from {path}: {source}")]
    File { path: String, source: std::io::Error },
    #[error("is in the journal, but the node has no journalctl")]
    NoJournalctl,
    #[error("is in the journal, but journalctl cannot be run: {0}")]
    Spawn(std::io::Error),
    #[error("is in the journal, but journalctl failed ({0})")]
    Journalctl(std::process::ExitStatus),
    #[error("is in the journal, but journalctl did not answer in time")]
    JournalHangs,
}

/// Whether a read has covered all that was new.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Extent {
    Whole,
    /// Older lines were passed over, or had been rotated out of reach.
    Cut,
}
