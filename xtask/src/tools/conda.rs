//! Packages from conda-forge.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::{cache_dir, lock};
use super::{run, which};

/// Installs `spec` (such as `rust-src=1.95.0`; separate several with spaces) and returns its prefix.
pub fn conda(spec: &str, with_deps: bool) -> Result<PathBuf> {
    let label = spec.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let name = format!("conda-{label}{}", if with_deps { "" } else { "-alone" });
    let prefix = cache_dir().join(&name);
    // A prefix is written into its files, so it cannot be renamed into place.
    let complete = prefix.join(".complete");
    let _lock = lock(&name)?;
    if complete.exists() {
        return Ok(prefix);
    }
    let micromamba = which("micromamba").with_context(|| {
        format!("{spec} comes from conda-forge: install micromamba and put it on PATH")
    })?;
    eprintln!("fetching {spec} from conda-forge");
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    run(Command::new(micromamba)
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args((!with_deps).then_some("--no-deps"))
        .args(spec.split_whitespace()))?;
    fs::write(complete, "")?;
    Ok(prefix)
}
