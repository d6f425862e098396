//! How an agent tells `why` which open recordings are of teardowns that still go on.
//!
//! It holds a lock on each of those. Giving up a lock needs no write, so it works where the file
//! can be neither replaced nor removed, and it happens by itself when the agent dies.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use super::locked;

/// Each takes a descriptor. For a teardown past this, `why` goes by whether the node has its pod.
const MOST_LOCKS: usize = 512;

/// Nothing touches the disk while this is locked, as the agent's loop waits for it.
#[derive(Default)]
struct Table {
    /// Sandboxes, and no more of them than the core follows.
    under_way: BTreeSet<String>,
    locks: BTreeMap<String, File>,
}

#[derive(Clone)]
pub struct Claims {
    table: Arc<Mutex<Table>>,
    /// One signal stands for any number of endings.
    endings: SyncSender<()>,
}

impl Claims {
    /// Locks are given up on a thread of their own: the recorder's may hang in a write, and even
    /// closing a file can hang the agent's.
    pub fn start() -> io::Result<Self> {
        let (table, (endings, signals)) = (Arc::<Mutex<Table>>::default(), mpsc::sync_channel(1));
        let shared = Arc::clone(&table);
        thread::Builder::new().name("recorder-locks".into()).spawn(move || {
            for () in signals {
                let ended: Vec<_> = {
                    let Table { under_way, locks } = &mut *locked(&shared);
                    locks.extract_if(.., |sandbox, _| !under_way.contains(sandbox)).collect()
                };
                drop(ended);
            }
        })?;
        Ok(Self { table, endings })
    }

    /// Notes how a teardown stands, in one step with `enqueue`, which may fail.
    pub fn note<T>(&self, sandbox: String, is_under_way: bool, enqueue: impl FnOnce() -> T) -> T {
        let mut table = locked(&self.table);
        if is_under_way {
            table.under_way.insert(sandbox);
        } else if table.under_way.remove(&sandbox) {
            let _ = self.endings.try_send(());
        }
        enqueue()
    }

    /// Runs `look` on the sandboxes that are under way, while no story can be enqueued.
    pub fn with_under_way<T>(&self, look: impl FnOnce(&BTreeSet<String>) -> T) -> T {
        look(&locked(&self.table).under_way)
    }

    /// Keeps a file from [`lock`] for as long as the teardown is under way.
    pub fn keep(&self, sandbox: &str, file: File) {
        let mut table = locked(&self.table);
        let has_room = table.locks.len() < MOST_LOCKS || table.locks.contains_key(sandbox);
        let spare = match has_room && table.under_way.contains(sandbox) {
            true => table.locks.insert(sandbox.into(), file),
            false => Some(file),
        };
        drop(table);
        drop(spare);
    }
}

/// `None` if the file is missing, or is locked already.
pub fn lock(path: &Path) -> Option<File> {
    // NFS locks a file only for a writer, and a read-only disk opens it only for a reader.
    let file = File::options().append(true).open(path).or_else(|_| File::open(path)).ok()?;
    file.try_lock().is_ok().then_some(file)
}

/// Whether a running agent says that this recording's teardown is under way.
pub fn is_claimed(path: &Path) -> bool {
    for _ in 0..3 {
        let Ok(file) = File::open(path) else { return false };
        if matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return true;
        }
        // With no name left, it has just been replaced, and the lock is on the newer version.
        if file.metadata().is_ok_and(|metadata| metadata.nlink() > 0) {
            break;
        }
    }
    false
}
