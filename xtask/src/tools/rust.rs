//! cargo, and the source of Rust's standard library.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{conda, run, which};
use crate::dist::workspace;

/// `cargo` in the workspace.
pub fn cargo(args: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(workspace()).args(args);
    // Build scripts watch the variables that `cargo run` sets, and would all run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// For a target that has no compiled standard library.
pub fn rust_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let rustc = |flag| anyhow::Ok(run(Command::new("rustc").arg(flag))?.trim().to_owned());
    let own = Path::new(&rustc("--print=sysroot")?).join(LIBRARY);
    if own.exists() {
        return Ok(own);
    }
    if which("micromamba").is_err() {
        eprintln!("adding rust-src with rustup");
        run(Command::new("rustup").args(["component", "add", "rust-src"]))?;
        return Ok(own);
    }
    let version = rustc("--version")?;
    let number = version.split(' ').nth(1).context("no version")?;
    Ok(conda(&format!("rust-src={number}"), false)?.join(LIBRARY))
}
