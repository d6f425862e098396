//! A file that a command writes at its end.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// It is opened first, so that a bad path does not cost a long run, and emptied only at the end.
/// One that is dropped before then leaves the path as it was.
pub struct OutputFile {
    file: File,
    /// Its path, while it is new and holds nothing.
    unused: Option<PathBuf>,
}

impl OutputFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let unused = (!path.exists()).then(|| path.to_owned());
        let file = termtrace_local::private_file().truncate(false).open(path)?;
        Ok(Self { file, unused })
    }

    pub fn emptied(mut self) -> io::Result<File> {
        self.unused = None;
        // Not every path is a file that can be emptied.
        let _ = self.file.set_len(0);
        self.file.try_clone()
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if let Some(path) = &self.unused {
            let _ = fs::remove_file(path);
        }
    }
}
