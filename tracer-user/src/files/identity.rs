//! Tells whether two names or streams are one file.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

pub use system::Stream;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// What stays the same however a file is named.
#[derive(PartialEq)]
pub enum Identity {
    Existing(system::FileId),
    /// The name that it will have in a folder.
    Coming {
        folder: system::FileId,
        name: OsString,
    },
}

impl Identity {
    /// `None` for a terminal, `/dev/null` and their like, which any number of outputs may share.
    pub fn of_stream(stream: impl Stream) -> Option<Self> {
        system::of_stream(stream).map(Self::Existing)
    }

    /// `None` likewise.
    pub fn of_path(path: &Path) -> Option<Self> {
        if let Ok(file) = fs::metadata(path) {
            if !system::is_exclusive(&file) {
                return None;
            }
            return system::of_path(path).map(Self::Existing);
        }
        // Writing to a link that dangles makes the file at its end.
        let mut path = std::path::absolute(path).ok()?;
        for _ in 0..MOST_LINKS {
            let Ok(target) = fs::read_link(&path) else { break };
            path = path.parent()?.join(target);
        }
        let name = path.file_name()?;
        // The usual file systems of macOS and Windows ignore a name's case.
        let name = if cfg!(target_os = "linux") { name.into() } else { name.to_ascii_lowercase() };
        Some(Self::Coming { folder: system::of_path(path.parent()?)?, name })
    }
}

/// No path is opened, since opening a FIFO waits for its other end.
#[cfg(unix)]
mod system {
    use std::fs::{self, File, Metadata};
    pub use std::os::fd::AsFd as Stream;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    use std::path::Path;

    /// The device and the inode.
    pub type FileId = (u64, u64);

    pub fn is_exclusive(file: &Metadata) -> bool {
        file.is_file() || file.file_type().is_fifo()
    }

    pub fn of_path(path: &Path) -> Option<FileId> {
        let file = fs::metadata(path).ok()?;
        Some((file.dev(), file.ino()))
    }

    pub fn of_stream(stream: impl Stream) -> Option<FileId> {
        let file = File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()?;
        is_exclusive(&file).then(|| (file.dev(), file.ino()))
    }
}

#[cfg(windows)]
mod system {
    use std::fs::{File, Metadata};
    pub use std::os::windows::io::AsHandle as Stream;
    use std::path::Path;

    pub use same_file::Handle as FileId;

    pub fn is_exclusive(file: &Metadata) -> bool {
        file.is_file()
    }

    pub fn of_path(path: &Path) -> Option<FileId> {
        FileId::from_path(path).ok()
    }

    /// Windows gives no id for a console or a pipe.
    pub fn of_stream(stream: impl Stream) -> Option<FileId> {
        FileId::from_file(File::from(stream.as_handle().try_clone_to_owned().ok()?)).ok()
    }
}
