//! Lists, reads and writes recordings, for the agent and for `why`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use termtrace_core::journal::Standing;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::wire::recording::{ReadError, Reader, RunSettings, Subject, Writer};

use super::{BLOCK, FOLDERS, LOCK, SPAN_SEED};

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

/// The files on a state folder's shelves or, in a folder that has none, its own files.
pub fn recordings_in(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = FOLDERS.map(|(_, name)| root.join(name)).to_vec();
    folders.retain(|shelf| shelf.is_dir());
    if folders.is_empty() {
        folders.push(root.into());
    }
    let mut paths = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(folder)? {
            paths.push(entry?.path());
        }
    }
    paths.retain(|path| path.is_file() && !path.ends_with(LOCK) && !path.ends_with(SPAN_SEED));
    paths.sort();
    Ok(paths)
}

/// Every file that `why` may read, or that an agent needs.
pub(crate) fn all_files(root: &Path) -> Vec<PathBuf> {
    let recordings = FOLDERS.iter().flat_map(|(_, name)| files(&root.join(name)));
    recordings.map(|(path, _)| path).chain([root.join(LOCK)]).collect()
}

/// Readable by its owner alone, as it names the node's pods and processes.
pub fn create_recording(path: &Path, settings: &RunSettings) -> io::Result<Writer> {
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
