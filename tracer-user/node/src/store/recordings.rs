//! Lists and reads the state folder's recordings, for the agent and for `why`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use termtrace_core::journal::Standing;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::wire::recording::{ReadError, Reader, RunSettings, Subject};

use super::{BLOCK, FOLDERS, LOCK};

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
pub(super) fn files(folder: &Path) -> Vec<(PathBuf, u64)> {
    let mut files = dated_files(folder);
    files.sort();
    files.into_iter().map(|(_, path, size)| (path, size)).collect()
}

fn dated_files(folder: &Path) -> Vec<(SystemTime, PathBuf, u64)> {
    let described = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((metadata.modified().ok()?, entry.path(), metadata.len().next_multiple_of(BLOCK)))
    });
    described.collect()
}

/// The recordings with one of these standings, oldest first within each.
pub fn list(root: &Path, wanted: &[Standing]) -> Vec<Stored> {
    let folders = FOLDERS.iter().filter(|(standing, _)| wanted.contains(standing));
    let paths = folders.flat_map(|(standing, name)| {
        files(&root.join(name)).into_iter().map(|(path, _)| (*standing, path))
    });
    paths.filter_map(|(standing, path)| open(standing, path)).collect()
}

/// The recordings of teardowns that are over, the latest first. Each is opened when it is taken.
pub fn latest_ended(root: &Path) -> impl Iterator<Item = Stored> + use<> {
    let mut all = Vec::new();
    for (standing, name) in FOLDERS.into_iter().filter(|(it, _)| *it != Standing::Open) {
        let files = dated_files(&root.join(name)).into_iter();
        all.extend(files.map(|(written, path, _)| (written, standing, path)));
    }
    all.sort();
    all.into_iter().rev().filter_map(|(_, standing, path)| open(standing, path))
}

fn open(standing: Standing, path: PathBuf) -> Option<Stored> {
    let settings = match File::open(&path).map_err(ReadError::from).and_then(Reader::new) {
        Ok(reader) => reader.settings,
        Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => return None,
        Err(error) => {
            log::warn!("{} is left out: {error}", path.display());
            return None;
        }
    };
    Some(Stored { subject: settings.subject.clone()?, path, standing, settings })
}

/// Every file that `why` may read, or that an agent needs.
pub(crate) fn all_files(root: &Path) -> Vec<PathBuf> {
    let recordings = FOLDERS.iter().flat_map(|(_, name)| files(&root.join(name)));
    recordings.map(|(path, _)| path).chain([root.join(LOCK)]).collect()
}
