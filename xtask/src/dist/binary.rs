//! Compiles the static release binary.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{archive, workspace};
use crate::tools::{libraries, run};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const RESOLVER: &str = "xtask/src/dist/resolver.c";

pub fn compile() -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .current_dir(workspace())
        .env("CARGO_ENCODED_RUSTFLAGS", flags()?.join("\x1f"))
        .args(["rustc", "--locked", "--release", "--package=termtrace", "--bin=termtrace"])
        .args(["--target", TARGET, "--target-dir=target", "--"])
        // The linker is the C compiler. The digest makes cargo link again when the source changes.
        .arg(format!("-Clink-arg=-DDIGEST={}", archive::sha256(&workspace().join(RESOLVER))?))
        .args([&format!("-Clink-arg={RESOLVER}"), "-Clink-arg=-l:libc.a"]);
    // Build scripts watch the variables that `cargo run` sets, and would all run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let status = cargo.status().context("starting cargo")?;
    ensure!(status.success(), "cargo ended with {status}");

    let binary = workspace().join("target").join(TARGET).join("release/termtrace");
    ensure!(libraries(&binary)?.is_empty(), "{} is not static", binary.display());
    Ok(binary)
}

/// Paths in the workspace are relative already, so only these two would name the build machine's.
fn flags() -> Result<[String; 3]> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"), PathBuf::from);
    let sysroot = run(Command::new("rustc").args(["--print", "sysroot"]))?;
    Ok([
        "-Ctarget-feature=+crt-static".into(),
        format!("--remap-path-prefix={}=/cargo", cargo_home.display()),
        format!("--remap-path-prefix={}=/rust", sysroot.trim()),
    ])
}
