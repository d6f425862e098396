//! The state folder: a recording for each teardown, in `open`, `troubled` and `clean`.

mod claims;
mod recorder;
mod recordings;
mod shelves;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use termtrace_core::journal::{Standing, Story};
use termtrace_core::wire::recording::RunSettings;
use termtrace_local::state_folder::{FOLDERS, LOCK};

use crate::Error;
use claims::Claims;
pub(crate) use claims::is_claimed;
use recorder::{LeftOpen, Progress, Recorder};
pub(crate) use recordings::all_files;
pub use recordings::{Stored, boot_id, latest_ended, list};

/// Stories that wait for the disk. A drain of a full node fits.
const MOST_QUEUED: usize = 1024;
const BLOCK: u64 = 4096;
/// At the start, a disk hangs if one step takes this long, or all of them take the second time.
const LONGEST_STEP: Duration = Duration::from_secs(5);
const LONGEST_START: Duration = Duration::from_secs(20);
const CLOSE_WAIT: Duration = Duration::from_millis(700);

#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error("another agent uses it")]
    InUse,
    #[error("its disk does not answer")]
    Hangs,
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The agent's side. Only other threads touch the disk, so one that hangs never holds up tracing.
pub struct Store {
    root: PathBuf,
    queue: SyncSender<Story>,
    claims: Claims,
    progress: Arc<Progress>,
    is_overflowing: Cell<bool>,
    left_open: RefCell<Vec<LeftOpen>>,
    /// The recorder's thread holds the sender until it is done.
    recorder_is_done: Receiver<()>,
}

impl Store {
    /// `None` if `most_bytes` is 0. A folder that cannot be used or that hangs costs the history
    /// and not the tracing, so that gives `None` too, unless another agent has it.
    pub fn open(
        root: &Path,
        most_bytes: u64,
        settings: RunSettings,
    ) -> Result<Option<Self>, Error> {
        if most_bytes == 0 {
            return Ok(None);
        }
        match Self::try_open(root, most_bytes, settings) {
            Ok(store) => Ok(Some(store)),
            Err(OpenError::InUse) => Err(Error::StateInUse(root.into())),
            Err(error) => {
                log::warn!(
                    "cannot use {}: {error}; tracing goes on without a flight recorder",
                    root.display()
                );
                Ok(None)
            }
        }
    }

    fn try_open(root: &Path, most_bytes: u64, settings: RunSettings) -> Result<Self, OpenError> {
        let (claims, progress) = (Claims::start()?, Arc::<Progress>::default());
        let (queue, stories) = mpsc::sync_channel(MOST_QUEUED);
        let (reply, replies) = mpsc::sync_channel(1);
        let (done, recorder_is_done) = mpsc::channel::<()>();
        let (folder, its_claims, its_progress) =
            (root.to_owned(), claims.clone(), Arc::clone(&progress));
        thread::Builder::new().name("recorder".into()).spawn(move || {
            match Recorder::open(&folder, most_bytes, settings, its_claims, its_progress) {
                // If the agent has given up, the queue is closed, and this ends at once.
                Ok((recorder, left_open)) => {
                    drop(reply.send(Ok(left_open)));
                    recorder.work(&stories);
                }
                Err(error) => drop(reply.send(Err(error))),
            }
            drop(done);
        })?;
        let left_open = await_start(&replies, &progress)?;
        Ok(Self {
            root: root.into(),
            queue,
            claims,
            progress,
            is_overflowing: Cell::new(false),
            left_open: RefCell::new(left_open),
            recorder_is_done,
        })
    }

    /// The teardowns that were under way when the last agent ended. They are given only once.
    pub(crate) fn left_open(&self) -> Vec<LeftOpen> {
        self.left_open.take()
    }

    pub fn put(&self, story: Story) {
        let (sandbox, is_open) = (story.sandbox.clone(), story.standing == Some(Standing::Open));
        let is_dropped = self.claims.note(sandbox, is_open, || self.queue.try_send(story).is_err());
        self.progress.dropped.fetch_add(is_dropped.into(), Ordering::Relaxed);
        if !self.is_overflowing.replace(is_dropped) && is_dropped {
            log::warn!(
                "{} does not keep up: recordings are dropped while {MOST_QUEUED} wait for it",
                self.root.display()
            );
        }
    }

    /// The stories that were not written, for want of room in the queue or on the disk.
    pub fn dropped(&self) -> u64 {
        self.progress.dropped.load(Ordering::Relaxed)
    }

    /// How long the write that is under way has taken. `None` when there is none.
    pub fn stalled_for(&self) -> Option<Duration> {
        self.progress.stalled_for()
    }

    pub fn is_failing(&self) -> bool {
        self.progress.is_failing.load(Ordering::Relaxed)
    }

    /// Waits briefly for what is queued.
    pub fn close(self) {
        drop(self.queue);
        if self.recorder_is_done.recv_timeout(CLOSE_WAIT) == Err(RecvTimeoutError::Timeout) {
            log::warn!("{} is still busy, so the last recordings may be lost", self.root.display());
        }
    }
}

fn await_start(
    replies: &Receiver<Result<Vec<LeftOpen>, OpenError>>,
    progress: &Progress,
) -> Result<Vec<LeftOpen>, OpenError> {
    let began = Instant::now();
    while began.elapsed() < LONGEST_START && progress.stalled_for() < Some(LONGEST_STEP) {
        match replies.recv_timeout(LONGEST_STEP / 20) {
            Ok(reply) => return reply,
            Err(RecvTimeoutError::Timeout) => {}
            Err(error) => return Err(io::Error::other(error).into()),
        }
    }
    Err(OpenError::Hangs)
}
