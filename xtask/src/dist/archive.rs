//! Archives whose bytes depend on nothing but the names and contents of their files.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::tools::run;

/// The time of every file. It is not zero, because tar warns of that when it unpacks.
pub const TIMESTAMP: &str = "2000-01-01T00:00:00Z";

/// Packs all that is in `folder`, compressed if the name of `archive` ends in `.gz`.
pub fn pack(folder: &Path, archive: &Path) -> Result<()> {
    let is_gzip = archive.extension().is_some_and(|extension| extension == "gz");
    run(Command::new("tar")
        .env_remove("TAR_OPTIONS")
        .env_remove("GZIP")
        .args(["--create", "--format=ustar", "--sort=name", "--mtime", TIMESTAMP])
        .args(["--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX,a-s"])
        .args(is_gzip.then_some("--use-compress-program=gzip --no-name"))
        .arg("--file")
        .arg(archive)
        .arg("--directory")
        .arg(folder)
        .args(names_in(folder)?))
    .map(drop)
}

/// Writes the file `path` of the tree at `root`, and the folders above it.
pub fn put(root: &Path, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
    let target = root.join(path);
    fs::create_dir_all(target.parent().unwrap_or(root))?;
    Ok(fs::write(target, content)?)
}

/// Sorted.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).with_context(|| format!("listing {}", folder.display()))?;
    let mut names = entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

pub fn sha256(file: &Path) -> Result<String> {
    Ok(format!("{:x}", Sha256::digest(fs::read(file)?)))
}
