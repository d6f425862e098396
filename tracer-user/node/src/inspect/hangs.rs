//! Keeps the workers away from a folder that does not answer.
//!
//! A read of a dead file system cannot be interrupted, so its thread is lost until it returns.
//! Each worker therefore shows what it is reading. Once a read counts as hung, the same folder is
//! refused to the other workers, which must then not take its files for absent.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::mounts::{self, Mounts};
use termtrace_core::model::kernel_functions::Activity;
use termtrace_core::model::{Pid, names};

#[derive(Clone, PartialEq)]
struct Read {
    began: Instant,
    /// The process in whose root the path is meant.
    root: Pid,
    path: String,
}

/// What one worker is reading now.
#[derive(Clone, Default)]
pub struct Reading(Arc<Mutex<Option<Read>>>);

struct Hung {
    reading: Reading,
    read: Read,
    folder: String,
}

/// One for each thread that was given up, and so bounded as those are.
static HUNG: Mutex<Vec<Hung>> = Mutex::new(Vec::new());

thread_local! {
    /// `None` on any thread but a worker's.
    static OWN: RefCell<Option<Reading>> = const { RefCell::new(None) };
    static REFUSED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Those that have not returned yet.
fn hung() -> MutexGuard<'static, Vec<Hung>> {
    let mut all = lock(&HUNG);
    all.retain(|hung| lock(&hung.reading.0).as_ref() == Some(&hung.read));
    all
}

impl Reading {
    /// Makes this the calling thread's.
    pub fn adopt(&self) {
        OWN.set(Some(self.clone()));
    }

    pub fn has_lasted(&self, limit: Duration) -> bool {
        lock(&self.0).as_ref().is_some_and(|read| read.began.elapsed() > limit)
    }

    /// Closes the read's folder until the read returns. Where a server has stopped answering, that
    /// is the whole mount. It reads the mount table, so it is not for the main loop.
    pub fn declare_hung(&self) {
        let Some(read) = lock(&self.0).clone() else { return };
        let mounts = Mounts::of(read.root);
        let mount = mounts.as_ref().and_then(|mounts| mounts.holding(&read.path));
        let folder = match mount {
            Some(mount) if Activity::of_clients(&mount.filesystem).is_some() => mount.path.clone(),
            _ => names::parent(&read.path).to_owned(),
        };
        log::warn!("{} does not answer, and is left alone until it does", folder.escape_debug());
        hung().push(Hung { reading: self.clone(), read, folder });
    }
}

/// Whether any folder is closed.
pub fn any() -> bool {
    !hung().is_empty()
}

/// Does `read`, which touches `path`, unless this is a worker and that path is known to hang.
pub fn guard<T>(root: Pid, path: &str, read: impl FnOnce() -> Option<T>) -> Option<T> {
    let Some(reading) = OWN.with_borrow(Clone::clone) else { return read() };
    if let Some(hung) = hung().iter().find(|hung| mounts::is_within(path, &hung.folder)) {
        let gap = format!("{} does not answer", hung.folder);
        REFUSED.with_borrow_mut(|refused| {
            if !refused.contains(&gap) {
                refused.push(gap);
            }
        });
        return None;
    }
    let outer = lock(&reading.0).replace(Read { began: Instant::now(), root, path: path.into() });
    let result = read();
    *lock(&reading.0) = outer;
    result
}

/// What this thread was refused since the last call, as sentences for the evidence.
pub fn take_refusals() -> Vec<String> {
    REFUSED.take()
}
