//! Keeps the recordings that tests make, when `TERMTRACE_KEEP_RECORDINGS` names a folder for them.
//! They help with a failure, and `cargo xtask record` makes the core's fixtures of them.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::Result;

pub const VARIABLE: &str = "TERMTRACE_KEEP_RECORDINGS";

pub fn folder() -> Option<PathBuf> {
    env::var_os(VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// Stores a recording as `TEST.SOURCE`, such as `causes.stopped_shim.why`. It is mostly called
/// while a value is dropped, so a failure is only printed.
pub fn recording(source: &str, read: impl FnOnce() -> Result<Vec<u8>>) {
    let Some(folder) = folder() else { return };
    // The test harness names each thread after its test.
    let test = thread::current().name().unwrap_or("main").replace("::", ".");
    let name = format!("{test}.{source}");
    if let Err(error) = read().and_then(|bytes| store(&folder, &name, &bytes)) {
        eprintln!("warning: the recording {name} was not kept: {error:#}");
    }
}

/// Keeps all that a flight recorder holds.
pub fn state_folder(root: &Path) {
    for shelf in ["open", "troubled", "clean"] {
        let entries = fs::read_dir(root.join(shelf)).into_iter().flatten().flatten();
        for entry in entries {
            recording(&format!("agent-{shelf}"), || Ok(fs::read(entry.path())?));
        }
    }
}

/// A test's later recordings from the same source are numbered from 2.
fn store(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut path = folder.join(name);
    let mut number = 1;
    while path.exists() {
        number += 1;
        path = folder.join(format!("{name}-{number}"));
    }
    Ok(fs::File::create_new(path)?.write_all(bytes)?)
}
