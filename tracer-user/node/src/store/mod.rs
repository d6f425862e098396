//! The state folder: a recording for each teardown, in `open`, `troubled` and `clean`.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use termtrace_core::journal::{Standing, Story};
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::wire::recording::{ReadError, Reader, RunSettings, Subject, Writer};

use crate::Error;

pub const DEFAULT_FOLDER: &str = "/var/lib/termtrace";
/// Stories that wait for the disk. A drain of a full node fits.
const MOST_QUEUED: usize = 1024;
/// So that listing the folder stays quick, whatever the size limit.
const MOST_FILES: usize = 8192;
const BLOCK: u64 = 4096;
const FOLDERS: [(Standing, &str); 3] =
    [(Standing::Clean, "clean"), (Standing::Troubled, "troubled"), (Standing::Open, "open")];

#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error("another agent uses it")]
    InUse,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A recording in the folder.
pub struct Stored {
    pub path: PathBuf,
    pub standing: Standing,
    pub subject: Subject,
    pub settings: RunSettings,
}

impl Stored {
    /// What can be read of it, with a warning if that is not all.
    pub fn observations(&self) -> Vec<Observation> {
        let mut all = Vec::new();
        let mut read = || {
            let mut reader = Reader::new(File::open(&self.path)?)?;
            while let Some(observation) = reader.read()? {
                all.push(observation);
            }
            Ok::<_, ReadError>(())
        };
        match read() {
            Err(error) => log::warn!("{}: {error}", self.path.display()),
            Ok(()) if all.pop_if(|last| last.event == Event::End).is_none() => {
                log::warn!("{} is cut short", self.path.display())
            }
            Ok(()) => {}
        }
        all
    }

    /// Times are monotonic, so those of another boot mean nothing in this one.
    pub fn can_go_on(&self) -> bool {
        self.standing == Standing::Open && self.subject.boot == boot_id()
    }
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

/// Oldest first, each with the space that it takes.
fn files(folder: &Path) -> Vec<(PathBuf, u64)> {
    let described = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((metadata.modified().ok()?, entry.path(), metadata.len().next_multiple_of(BLOCK)))
    });
    let mut files: Vec<_> = described.collect();
    files.sort();
    files.into_iter().map(|(_, path, size)| (path, size)).collect()
}

/// The recordings with one of these standings, oldest first within each.
pub fn list(root: &Path, wanted: &[Standing]) -> Vec<Stored> {
    let folders = FOLDERS.iter().filter(|(standing, _)| wanted.contains(standing));
    let paths = folders.flat_map(|(standing, name)| {
        files(&root.join(name)).into_iter().map(|(path, _)| (*standing, path))
    });
    let open = |(standing, path): (Standing, PathBuf)| {
        let settings = match File::open(&path).map_err(ReadError::from).and_then(Reader::new) {
            Ok(reader) => reader.settings,
            Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => {
                log::warn!("{} is left out: {error}", path.display());
                return None;
            }
        };
        Some(Stored { subject: settings.subject.clone()?, path, standing, settings })
    };
    paths.filter_map(open).collect()
}

/// Whether an agent is keeping the open recordings up to date.
pub fn is_kept(root: &Path) -> bool {
    File::open(root.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// Readable by its owner alone, as it names the node's pods and processes.
pub(crate) fn create_recording(path: &Path, settings: &RunSettings) -> io::Result<Writer> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    Writer::new(file, &path.to_string_lossy(), settings)
}

/// Writes a recording that ends with its last observation.
pub fn save<'a>(
    path: &Path,
    settings: &RunSettings,
    observations: impl IntoIterator<Item = &'a Observation>,
) -> io::Result<()> {
    let (mut writer, mut at) = (create_recording(path, settings)?, 0);
    for observation in observations {
        at = observation.at.max(at);
        writer.write(observation)?;
    }
    writer.write(&Observation { at, event: Event::End })?;
    writer.flush()
}

/// The agent's side. A thread does the writing, so a disk that hangs never holds up tracing.
pub struct Store {
    root: PathBuf,
    queue: SyncSender<Story>,
    drained: mpsc::Receiver<()>,
    dropped: Arc<AtomicU64>,
    _lock: File,
}

impl Store {
    /// `None` if `most_bytes` is 0. A folder that cannot be used costs the history and not the
    /// tracing, so that gives `None` too, unless another agent has it.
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

    /// The teardowns that were under way when the last agent ended.
    pub(crate) fn left_open(&self) -> Vec<Stored> {
        list(&self.root, &[Standing::Open])
    }

    fn try_open(root: &Path, most_bytes: u64, settings: RunSettings) -> Result<Self, OpenError> {
        for (_, name) in FOLDERS {
            DirBuilder::new().recursive(true).mode(0o700).create(root.join(name))?;
            fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o700))?;
        }
        let lock = File::options().append(true).create(true).mode(0o600).open(root.join("lock"))?;
        // `why` holds it for a moment, to see whether an agent runs.
        let has_lock = (0..20).any(|_| {
            lock.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(25))).is_ok()
        });
        if !has_lock {
            return Err(OpenError::InUse);
        }
        let mut shelves = Shelves::read(root, most_bytes, settings);
        let (queue, stories) = mpsc::sync_channel::<Story>(MOST_QUEUED);
        let (done, drained) = mpsc::channel();
        let dropped = Arc::<AtomicU64>::default();
        let failures = Arc::clone(&dropped);
        std::thread::Builder::new().name("recorder".into()).spawn(move || {
            let mut is_failing = false;
            for story in stories {
                let result = shelves.put(&story);
                failures.fetch_add(result.is_err().into(), Ordering::Relaxed);
                if let (false, Err(error)) =
                    (std::mem::replace(&mut is_failing, result.is_err()), result)
                {
                    log::warn!(
                        "cannot write to {}: {error}; tracing goes on without it",
                        shelves.root.display()
                    );
                }
            }
            drop(done);
        })?;
        Ok(Self { root: root.into(), queue, drained, dropped, _lock: lock })
    }

    pub fn put(&self, story: Story) {
        self.dropped.fetch_add(self.queue.try_send(story).is_err().into(), Ordering::Relaxed);
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    /// What the spans' ids derive from. It outlives a crash, so that the spans from before find
    /// their parents, but not an orderly exit, which has sent those.
    pub fn span_seed(&self) -> u64 {
        let path = self.root.join("span-seed");
        fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok()).unwrap_or_else(
            || {
                let seed = fastrand::u64(..);
                // Without it, a trace that goes on after a crash only has some spans with no parent.
                let file =
                    File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
                let _ = file.and_then(|mut file| {
                    io::Write::write_all(&mut file, seed.to_string().as_bytes())
                });
                seed
            },
        )
    }

    /// Waits briefly for what is queued.
    pub fn close(self) {
        let _ = fs::remove_file(self.root.join("span-seed"));
        drop(self.queue);
        let _ = self.drained.recv_timeout(Duration::from_millis(700));
    }
}

struct Shelves {
    root: PathBuf,
    settings: RunSettings,
    boot: String,
    most_bytes: u64,
    /// In the order of [`FOLDERS`], which is that of eviction.
    shelves: [VecDeque<(PathBuf, u64)>; 3],
    bytes: u64,
}

impl Shelves {
    fn read(root: &Path, most_bytes: u64, settings: RunSettings) -> Self {
        // What a reboot cut off will never end, and what is damaged cannot be taken up.
        let living: Vec<PathBuf> = list(root, &[Standing::Open])
            .into_iter()
            .filter(Stored::can_go_on)
            .map(|stored| stored.path)
            .collect();
        for (path, _) in
            files(&root.join("open")).into_iter().filter(|(path, _)| !living.contains(path))
        {
            let _ =
                fs::rename(&path, root.join("troubled").join(path.file_name().unwrap_or_default()));
        }
        let shelves = FOLDERS.map(|(_, name)| VecDeque::from(files(&root.join(name))));
        let bytes = shelves.iter().flatten().map(|(_, size)| size).sum();
        Self { root: root.into(), settings, boot: boot_id(), most_bytes, shelves, bytes }
    }

    fn put(&mut self, story: &Story) -> io::Result<()> {
        let stem: String = story
            .sandbox
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || *c == '-')
            .take(64)
            .collect();
        let open = self.root.join(format!("open/{stem}.jsonl.gz"));
        if let Some(standing) = story.standing {
            // One sandbox can end several teardowns, as a container's stuck restart is one.
            let last = story.observations.last().map_or(0, |last| last.at);
            let finished = || {
                self.root.join(format!("{}/{stem}-{last}.jsonl.gz", FOLDERS[standing as usize].1))
            };
            self.write(
                story,
                standing,
                if standing == Standing::Open { open.clone() } else { finished() },
            )?;
        }
        if story.standing != Some(Standing::Open) && self.unlist(Standing::Open, &open) {
            fs::remove_file(open)?;
        }
        Ok(())
    }

    /// Written aside and renamed, so that a crash leaves the earlier version whole.
    fn write(&mut self, story: &Story, standing: Standing, path: PathBuf) -> io::Result<()> {
        let partial = self.root.join("partial.gz");
        let subject = Subject {
            pod: story.pod.clone(),
            sandbox: story.sandbox.clone(),
            boot: self.boot.clone(),
        };
        let settings = RunSettings { subject: Some(subject), ..self.settings.clone() };
        let attempt = || {
            save(&partial, &settings, story.observations.iter().map(|observation| &**observation))
        };
        let mut written = attempt();
        while written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::StorageFull)
            && self.evict(standing.min(Standing::Troubled))
        {
            written = attempt();
        }
        written.inspect_err(|_| drop(fs::remove_file(&partial)))?;
        let size = fs::metadata(&partial)?.len().next_multiple_of(BLOCK);
        fs::rename(&partial, &path)?;
        self.unlist(standing, &path);
        self.shelves[standing as usize].push_back((path, size));
        self.bytes += size;
        while (self.bytes > self.most_bytes
            || self.shelves.iter().map(VecDeque::len).sum::<usize>() > MOST_FILES)
            && self.evict(Standing::Open)
        {}
        Ok(())
    }

    fn unlist(&mut self, standing: Standing, path: &Path) -> bool {
        let shelf = &mut self.shelves[standing as usize];
        let listed =
            shelf.iter().rposition(|(listed, _)| listed == path).and_then(|at| shelf.remove(at));
        listed.map(|(_, size)| self.bytes -= size).is_some()
    }

    /// Removes the oldest recording of the least worth, if that is `up_to` or less.
    fn evict(&mut self, up_to: Standing) -> bool {
        let Some((path, size)) =
            self.shelves[..=up_to as usize].iter_mut().find_map(VecDeque::pop_front)
        else {
            return false;
        };
        self.bytes -= size;
        // Somebody may have removed it already.
        let _ = fs::remove_file(path);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_and_clean_teardowns_make_room_first() {
        let root = tempfile::tempdir().unwrap();
        FOLDERS.iter().for_each(|(_, name)| fs::create_dir(root.path().join(name)).unwrap());
        let mut shelves = Shelves::read(root.path(), 4 * BLOCK, RunSettings::default());
        let standing = |number| match number {
            0 => Standing::Open,
            1 => Standing::Troubled,
            _ => Standing::Clean,
        };
        for number in 0..20 {
            shelves
                .put(&Story {
                    sandbox: number.to_string(),
                    standing: Some(standing(number)),
                    ..Story::default()
                })
                .unwrap();
        }
        let mut kept: Vec<String> = list(root.path(), &FOLDERS.map(|(standing, _)| standing))
            .into_iter()
            .map(|stored| stored.subject.sandbox)
            .collect();
        kept.sort();
        assert_eq!(kept, ["0", "1", "18", "19"]);
    }
}
