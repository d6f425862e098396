//! The layout of an agent's state folder, of which a laptop may hold a copy.

use std::path::{Path, PathBuf};
use std::{fs, io};

use termtrace_core::journal::Standing;

pub const DEFAULT: &str = "/var/lib/termtrace";
pub const FOLDERS: [(Standing, &str); 3] =
    [(Standing::Clean, "clean"), (Standing::Troubled, "troubled"), (Standing::Open, "open")];
pub const LOCK: &str = "lock";
/// An earlier release may have left this file. It is not a recording, and nothing reads it.
const SPAN_SEED: &str = "span-seed";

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
