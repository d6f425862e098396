//! Reads what is new in a log file, which may have been rotated, truncated or deleted meanwhile.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{Mode, OFlags};

use super::{Extent, MOST_BYTES, Unreadable};
use crate::inspect::procfs;
use crate::inspect::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::names::{file_name, parent};

/// Where the containers' own logs are, whose every byte a workload chooses.
const OF_CONTAINERS: [&str; 3] = ["/log/pods/", "/log/containers/", "/docker/containers/"];

/// Where a log file is.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub path: String,
    /// The daemon's descriptor, which still leads to the file when that is renamed or deleted.
    pub descriptor: Option<(Pid, u32)>,
}

/// How far a log has been read. The file is known by its content, not its inode, since a rotation
/// may copy it and then truncate it.
#[derive(Default)]
pub struct Position(Option<Bookmark>);

#[derive(Clone, Copy, PartialEq)]
struct Bookmark {
    offset: u64,
    /// A hash of the bytes before the offset.
    fingerprint: u64,
}

impl Bookmark {
    fn at(file: &File, offset: u64) -> io::Result<Self> {
        let mut bytes = vec![0; offset.min(1024) as usize];
        let start = offset - bytes.len() as u64;
        file.read_exact_at(&mut bytes, start)?;
        let mut hasher = DefaultHasher::new();
        hasher.write(&bytes);
        Ok(Self { offset, fingerprint: hasher.finish() })
    }

    fn is_in(self, file: &File) -> bool {
        Self::at(file, self.offset).is_ok_and(|found| found == self)
    }
}

impl Position {
    /// Gives each new line to `take`, oldest first.
    pub fn read(
        &mut self,
        root: Root,
        place: &Place,
        take: &mut dyn FnMut(&[u8]),
    ) -> Result<Extent, Unreadable> {
        self.try_read(root, place, take)
            .map_err(|source| Unreadable::File { path: place.path.clone(), source })
    }

    fn try_read(
        &mut self,
        root: Root,
        place: &Place,
        take: &mut dyn FnMut(&[u8]),
    ) -> io::Result<Extent> {
        let file = place.open(root)?;
        let size = file.metadata()?.len();
        let (start, before) = match self.0 {
            Some(bookmark) if bookmark.is_in(&file) => (bookmark.offset, Extent::Whole),
            _ => (0, self.read_rotated(root, place, MOST_BYTES.saturating_sub(size), take)),
        };
        let (end, extent) = read_lines(&file, start, MOST_BYTES, take)?;
        self.0 = Some(Bookmark::at(&file, end)?);
        Ok(if before == Extent::Cut { before } else { extent })
    }

    /// Reads what is still unread of the file that came before the present one.
    fn read_rotated(
        &self,
        root: Root,
        place: &Place,
        budget: u64,
        take: &mut dyn FnMut(&[u8]),
    ) -> Extent {
        let (file, start) = match (place.open_rotated(root), self.0) {
            (None, None) => return Extent::Whole,
            (Some(file), None) => (file, 0),
            (Some(file), Some(bookmark)) if bookmark.is_in(&file) => (file, bookmark.offset),
            (_, Some(_)) => return Extent::Cut,
        };
        read_lines(&file, start, budget, take).map_or(Extent::Cut, |(_, extent)| extent)
    }
}

/// Reads the whole lines after `start`, or those in the last `budget` bytes if that is less. Gives
/// the offset after the last one: a line that is still being written is left for the next read.
fn read_lines(
    mut file: &File,
    start: u64,
    budget: u64,
    take: &mut dyn FnMut(&[u8]),
) -> io::Result<(u64, Extent)> {
    let size = file.metadata()?.len();
    let mut offset = start.max(size.saturating_sub(budget));
    let extent = if offset > start { Extent::Cut } else { Extent::Whole };
    file.seek(SeekFrom::Start(offset))?;
    let mut reader = BufReader::with_capacity(64 << 10, file.take(size.saturating_sub(offset)));
    // A cut may fall inside a quoted command, whose rest could pass for a line.
    let mut is_partial = extent == Extent::Cut;
    let mut line = Vec::new();
    loop {
        line.clear();
        reader.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Ok((if is_partial { start } else { offset }, extent));
        }
        offset += line.len() as u64;
        if !is_partial {
            // A daemon that does not append leaves a hole of zeros when its log is truncated.
            take(&line[line.iter().take_while(|byte| **byte == 0).count()..]);
        }
        is_partial = false;
    }
}

impl Place {
    fn open(&self, root: Root) -> io::Result<File> {
        if let Some((pid, number)) = self.descriptor
            && procfs::exists(pid)
            && let Ok(file) = open(&format!("/proc/{pid}/fd/{number}"))
        {
            return Ok(file);
        }
        open_in(root, &self.path)
    }

    /// The newest of such as `x.log.1`, `x.log-20260101` and `x-2026-01-01T00-00-00.000.log`.
    fn open_rotated(&self, root: Root) -> Option<File> {
        let (folder, name) = (parent(&self.path), file_name(&self.path));
        let is_rotated = |other: &String| {
            let suffix = match other.strip_prefix(name) {
                Some(suffix) => Some(suffix),
                None => other.trim_end_matches(".log").strip_prefix(name.trim_end_matches(".log")),
            };
            let Some(date) = suffix.and_then(|suffix| suffix.strip_prefix(['.', '-'])) else {
                return false;
            };
            date.chars().all(|c| c.is_ascii_digit() || "-.T".contains(c))
        };
        let paths = root.files_in(folder).into_iter().filter(is_rotated);
        let paths = paths.map(|other| format!("{folder}/{other}"));
        let (_, newest) = paths.filter_map(|path| Some((root.modified(&path)?, path))).max()?;
        open_in(root, &newest).ok()
    }
}

pub fn open_in(root: Root, path: &str) -> io::Result<File> {
    root.with_path(path, open).unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()))
}

/// Opens only a regular file. To open a pipe would take the lines from their real reader.
fn open(path: &str) -> io::Result<File> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let own = format!("/proc/self/fd/{}", handle.as_raw_fd());
    if !fs::metadata(&own)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let target = fs::read_link(&own)?;
    if OF_CONTAINERS.iter().any(|folder| target.to_string_lossy().contains(folder)) {
        return Err(io::Error::other("it is a container's log"));
    }
    File::open(own)
}
