//! A cache of folders that is safe under concurrent callers, threads or processes.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// `$TERMTRACE_CACHE`, else `termtrace` in the user's cache folder.
pub fn cache_dir() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    let dir = variable("TERMTRACE_CACHE").unwrap_or_else(|| {
        variable("XDG_CACHE_HOME")
            .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"))
            .join("termtrace")
    });
    // Commands in a lab start from another working directory.
    std::path::absolute(&dir).unwrap_or(dir)
}

/// The cache entry `name`. If it is missing, `fill` makes it in an empty folder that is then renamed.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let entry = cache_dir().join(name);
    if entry.exists() {
        return Ok(entry);
    }
    let _lock = lock(name)?;
    if !entry.exists() {
        eprintln!("preparing {}", entry.display());
        let partial = tempfile::tempdir_in(cache_dir())?;
        fill(partial.path()).with_context(|| format!("preparing {name}"))?;
        // The cache's owner must be able to read what was made under sudo.
        fs::set_permissions(partial.path(), fs::Permissions::from_mode(0o755))?;
        fs::rename(partial.path(), &entry)?;
    }
    Ok(entry)
}

/// Holds an exclusive lock on `name` until the file is dropped.
pub(super) fn lock(name: &str) -> Result<File> {
    let dir = cache_dir();
    fs::create_dir_all(&dir).with_context(|| format!("creating {}", dir.display()))?;
    let path = dir.join(format!(".{name}.lock"));
    // A lock file that root made can still be opened for reading, which is enough.
    let file = File::open(&path)
        .or_else(|_| File::create(&path))
        .with_context(|| format!("opening {}", path.display()))?;
    file.lock()?;
    Ok(file)
}
