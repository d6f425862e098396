//! Compiles the release binary, which on Linux is static.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::toolchain::{cargo_for, output_folder};
use super::{Platform, archive, workspace};
use crate::tools::{run, show};

const RESOLVER: &str = "xtask/src/dist/resolver.c";

pub fn compile(platform: Platform) -> Result<PathBuf> {
    ensure!(
        platform.os() != "darwin",
        "only Apple's SDK can link for macOS: run `cargo build --release` on a Mac, and give the result as {platform}=FILE"
    );
    let mut cargo = cargo_for(platform, "rustc")?;
    cargo.args(["--release", "--package=termtrace", "--bin=termtrace", "--"]);
    if platform.is_linux() {
        // The linker is the C compiler. The digest makes cargo link again when the source changes.
        cargo.arg(format!("-Clink-arg=-DDIGEST={}", archive::sha256(&workspace().join(RESOLVER))?));
        cargo.args([&format!("-Clink-arg={RESOLVER}"), "-Clink-arg=-l:libc.a"]);
    }
    show(&mut cargo)?;
    Ok(output_folder(platform, "release").join(platform.program("termtrace")))
}

/// A package with another platform's program in it, or one that needs libraries, would fail only
/// on a user's machine.
pub fn require_fit(binary: &Path, platform: Platform) -> Result<()> {
    let description =
        run(Command::new("file").args(["--brief", "--dereference", "-E"]).arg(binary))?;
    let marks: &[&str] = match platform {
        Platform::LinuxAmd64 => &["ELF", "x86-64", "static"],
        Platform::LinuxArm64 => &["ELF", "aarch64", "static"],
        Platform::DarwinAmd64 => &["Mach-O", "x86_64"],
        Platform::DarwinArm64 => &["Mach-O", "arm64"],
        Platform::WindowsAmd64 => &["PE32+", "x86-64"],
    };
    let kind = if platform.is_linux() { "static program" } else { "program" };
    ensure!(
        marks.iter().all(|mark| description.contains(mark)),
        "{} is no {kind} for {platform}, but: {}",
        binary.display(),
        description.trim()
    );
    Ok(())
}
