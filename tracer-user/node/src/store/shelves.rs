//! Which recordings the folder holds, and which make room.
//!
//! One makes room only for a recording that is on the disk already, and only at the folder's own
//! limits. A full disk evicts nothing, since whatever has filled it would take the freed blocks too.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use termtrace_core::journal::{Standing, Story};
use termtrace_core::wire::recording::{RunSettings, Subject};
use termtrace_local::recordings::save;

use super::recordings::files;
use super::{BLOCK, FOLDERS, boot_id, claims};
use crate::clock;

/// So that listing the folder stays quick, whatever the size limit.
const MOST_FILES: u64 = 8192;

pub struct Shelves {
    root: PathBuf,
    settings: RunSettings,
    boot: String,
    most_bytes: u64,
    most_files: u64,
    /// In the order of [`FOLDERS`], which is that of eviction.
    shelves: [VecDeque<(PathBuf, u64)>; 3],
    bytes: u64,
}

/// The folder must never fill a small disk by itself, as nothing would make room then. A file
/// system that has no limit gives 0 as its `capacity`.
fn within_capacity(limit: u64, capacity: u64) -> u64 {
    if capacity == 0 { limit } else { limit.min(capacity - capacity / 4) }
}

pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn stem(sandbox: &str) -> String {
    sandbox.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(64).collect()
}

impl Shelves {
    /// `living` are the open recordings that can be taken up.
    pub fn read(root: &Path, living: &[PathBuf], most_bytes: u64, settings: RunSettings) -> Self {
        // What a reboot cut off will never end, and what is damaged cannot be taken up.
        for (path, _) in
            files(&root.join("open")).into_iter().filter(|(path, _)| !living.contains(path))
        {
            let _ =
                fs::rename(&path, root.join("troubled").join(path.file_name().unwrap_or_default()));
        }
        let shelves = FOLDERS.map(|(_, name)| VecDeque::from(files(&root.join(name))));
        let (disk_bytes, disk_files) = rustix::fs::statvfs(root)
            .map_or((0, 0), |disk| (disk.f_blocks.saturating_mul(disk.f_frsize), disk.f_files));
        Self {
            root: root.into(),
            settings,
            boot: boot_id(),
            most_bytes: within_capacity(most_bytes, disk_bytes),
            most_files: within_capacity(MOST_FILES, disk_files),
            bytes: shelves.iter().flatten().map(|(_, size)| size).sum(),
            shelves,
        }
    }

    pub fn open_path(&self, sandbox: &str) -> PathBuf {
        self.root.join(format!("open/{}.jsonl.gz", stem(sandbox)))
    }

    /// One sandbox can end several teardowns, as a container's stuck restart is one.
    fn ended_path(&self, sandbox: &str, standing: Standing, at: u64) -> PathBuf {
        self.root.join(format!("{}/{}-{at}.jsonl.gz", FOLDERS[standing as usize].1, stem(sandbox)))
    }

    /// Written aside and renamed, so that a crash or a full disk leaves the earlier version whole.
    /// An open recording comes with its lock, which it has before it has its name.
    pub fn write(&mut self, story: &Story, standing: Standing) -> io::Result<Option<File>> {
        let last = story.observations.last().map_or(0, |last| last.at);
        let path = match standing {
            Standing::Open => self.open_path(&story.sandbox),
            ended => self.ended_path(&story.sandbox, ended, last),
        };
        // Somebody may have cleared the folder out to gain space.
        make_folder(&self.root.join(FOLDERS[standing as usize].1))?;
        let partial = self.root.join("partial.gz");
        let placed = self.write_aside(story, &partial).and_then(|size| {
            let lock = if standing == Standing::Open { claims::lock(&partial) } else { None };
            fs::rename(&partial, &path).map(|()| (size, lock))
        });
        let (size, lock) = placed.inspect_err(|_| drop(fs::remove_file(&partial)))?;
        self.unlist(standing, &path);
        self.enlist(standing, path, size);
        self.keep_to_the_limits();
        Ok(lock)
    }

    /// Gives the space that it takes.
    fn write_aside(&self, story: &Story, path: &Path) -> io::Result<u64> {
        let subject = Subject {
            pod: story.pod.clone(),
            sandbox: story.sandbox.clone(),
            boot: self.boot.clone(),
        };
        let settings = RunSettings { subject: Some(subject), ..self.settings.clone() };
        save(path, &settings, story.observations.iter().map(|observation| &**observation))?;
        let size = fs::metadata(path)?.len().next_multiple_of(BLOCK);
        // It would evict all the others, and then itself.
        if size > self.most_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(size)
    }

    /// Takes a sandbox's recording out of `open`: to another shelf or, for `None`, away.
    pub fn retire(&mut self, sandbox: &str, to: Option<Standing>) -> io::Result<()> {
        let open = self.open_path(sandbox);
        if self.shelves[Standing::Open as usize].iter().all(|(listed, _)| *listed != open) {
            return Ok(());
        }
        let place = to.map(|standing| (standing, self.ended_path(sandbox, standing, clock::now())));
        let moved = match &place {
            Some((_, path)) => fs::rename(&open, path),
            None => fs::remove_file(&open),
        };
        match moved {
            Ok(()) => {
                if let (Some(size), Some((standing, path))) =
                    (self.unlist(Standing::Open, &open), place)
                {
                    self.enlist(standing, path, size);
                }
            }
            // Somebody has removed it already.
            Err(_) if matches!(open.try_exists(), Ok(false)) => {
                self.unlist(Standing::Open, &open);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn enlist(&mut self, standing: Standing, path: PathBuf, size: u64) {
        self.shelves[standing as usize].push_back((path, size));
        self.bytes += size;
    }

    fn unlist(&mut self, standing: Standing, path: &Path) -> Option<u64> {
        let shelf = &mut self.shelves[standing as usize];
        let (_, size) = shelf.remove(shelf.iter().rposition(|(listed, _)| listed == path)?)?;
        self.bytes -= size;
        Some(size)
    }

    /// Removes the oldest recordings of the least worth.
    fn keep_to_the_limits(&mut self) {
        while (self.bytes > self.most_bytes
            || self.shelves.iter().map(|shelf| shelf.len() as u64).sum::<u64>() > self.most_files)
            && let Some((path, size)) = self.shelves.iter_mut().find_map(VecDeque::pop_front)
        {
            self.bytes -= size;
            // Somebody may have removed it already.
            let _ = fs::remove_file(path);
        }
    }
}
