//! The thread that opens the state folder and writes the stories.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use termtrace_core::journal::{Standing, Story};
use termtrace_core::model::observation::Observation;
use termtrace_core::wire::recording::RunSettings;

use super::claims::{self, Claims};
use super::shelves::{Shelves, make_folder};
use super::{FOLDERS, LOCK, OpenError, list, locked};

/// A sandbox, and what an earlier agent has observed of its teardown. It is read ahead, so that the
/// agent never has to wait for the disk.
pub type LeftOpen = (String, Vec<Observation>);

#[derive(Default)]
pub struct Progress {
    pub dropped: AtomicU64,
    /// The last write has failed.
    pub is_failing: AtomicBool,
    busy_since: Mutex<Option<Instant>>,
}

impl Progress {
    pub fn stalled_for(&self) -> Option<Duration> {
        locked(&self.busy_since).map(|since| since.elapsed())
    }

    fn step<T>(&self, work: impl FnOnce() -> T) -> T {
        *locked(&self.busy_since) = Some(Instant::now());
        let result = work();
        *locked(&self.busy_since) = None;
        result
    }
}

pub struct Recorder {
    root: PathBuf,
    shelves: Shelves,
    claims: Claims,
    progress: Arc<Progress>,
    /// For each sandbox that may have an open file, where that goes once the teardown is over.
    /// `None` is for one that is not worth keeping.
    fates: BTreeMap<String, Option<Standing>>,
    /// The writes that have failed since the last one that worked.
    failures: u64,
    _lock: File,
}

impl Recorder {
    pub fn open(
        root: &Path,
        most_bytes: u64,
        settings: RunSettings,
        claims: Claims,
        progress: Arc<Progress>,
    ) -> Result<(Self, Vec<LeftOpen>), OpenError> {
        let lock = progress.step(|| take_folder(root))?;
        let (mut living, mut left_open) = (Vec::new(), Vec::new());
        for stored in progress.step(|| list(root, &[Standing::Open])) {
            if stored.can_go_on() {
                let observations = progress.step(|| stored.observations());
                left_open.push((stored.subject.sandbox, observations));
                living.push(stored.path);
            }
        }
        let shelves = progress.step(|| Shelves::read(root, &living, most_bytes, settings));
        let (root, fates) = (root.into(), BTreeMap::new());
        let recorder = Self { root, shelves, claims, progress, fates, failures: 0, _lock: lock };
        Ok((recorder, left_open))
    }

    pub fn work(mut self, stories: &Receiver<Story>) {
        let progress = Arc::clone(&self.progress);
        let mut next = stories.recv().ok();
        while let Some(story) = next {
            progress.step(|| self.put(&story));
            // With the queue empty, a teardown that is over has no story left to come. Its last one
            // was dropped, or its open file could not be moved at the time.
            let mut over = Vec::new();
            next = self.claims.with_under_way(|under_way| {
                let waiting = stories.try_recv().ok();
                if waiting.is_none() {
                    over.extend(self.fates.keys().filter(|it| !under_way.contains(*it)).cloned());
                }
                waiting
            });
            for sandbox in over {
                // It is tried again after the next story.
                let _ = progress.step(|| self.retire(&sandbox));
            }
            next = next.or_else(|| stories.recv().ok());
        }
    }

    fn put(&mut self, story: &Story) {
        let sandbox = &story.sandbox;
        let is_lost = story.standing.is_some_and(|standing| !self.write(story, standing));
        if story.standing == Some(Standing::Open) {
            self.fates.insert(sandbox.clone(), Some(Standing::Troubled));
            // The earlier version stands in, which may be an earlier agent's and so not locked yet.
            if is_lost && let Some(file) = claims::lock(&self.shelves.open_path(sandbox)) {
                self.claims.keep(sandbox, file);
            }
            return;
        }
        // Without the whole story, the open file has the pod's last known findings.
        self.fates.insert(sandbox.clone(), story.standing.filter(|_| is_lost));
        if let Err(error) = self.retire(sandbox) {
            let path = self.shelves.open_path(sandbox);
            log::warn!("{} stays, though its teardown is over: {error}", path.display());
        }
    }

    fn retire(&mut self, sandbox: &str) -> io::Result<()> {
        self.shelves.retire(sandbox, self.fates.get(sandbox).copied().flatten())?;
        self.fates.remove(sandbox);
        Ok(())
    }

    /// Says whether it worked. The log tells when writes begin to fail, and when they work again.
    fn write(&mut self, story: &Story, standing: Standing) -> bool {
        let root = self.root.display();
        match self.shelves.write(story, standing) {
            Ok(lock) => {
                if let Some(file) = lock {
                    self.claims.keep(&story.sandbox, file);
                }
                if self.failures > 0 {
                    log::info!("{root} can be written again; writes lost: {}", self.failures);
                }
                self.failures = 0;
            }
            Err(error) => {
                if self.failures == 0 {
                    log::warn!(
                        "cannot write to {root}: {error}; tracing goes on, the stored history stays, and new recordings are lost"
                    );
                }
                self.failures += 1;
                self.progress.dropped.fetch_add(1, Ordering::Relaxed);
            }
        }
        self.progress.is_failing.store(self.failures > 0, Ordering::Relaxed);
        self.failures == 0
    }
}

/// Makes the folders, and gives the lock that keeps other agents out.
fn take_folder(root: &Path) -> Result<File, OpenError> {
    for (_, name) in FOLDERS {
        make_folder(&root.join(name))?;
        fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o700))?;
    }
    let lock = File::options().append(true).create(true).mode(0o600).open(root.join(LOCK))?;
    // An agent that is ending may hold it for a moment longer.
    let has_lock = (0..20).any(|_| {
        lock.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(25))).is_ok()
    });
    if has_lock { Ok(lock) } else { Err(OpenError::InUse) }
}
