//! Sets cargo up to compile for a platform, and fetches the compilers that this takes.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Platform, workspace};
use crate::tools::{apt_install, cached, cargo, conda, run, rust_source, write_script};

/// `cargo verb` for `platform`. A Linux program that it links is static.
pub fn cargo_for(platform: Platform, verb: &str) -> Result<Command> {
    let target = platform.target();
    let mut cargo = cargo(&[verb, "--locked", "--target", target]);
    cargo.arg("--target-dir").arg(target_dir(platform));
    // Paths in the workspace are relative already, so only these would name the build machine's.
    let cargo_home = env::var_os("CARGO_HOME")
        .map_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"), PathBuf::from);
    let mut remapped = vec![(cargo_home, "/cargo"), (rustc(&["--print=sysroot"])?, "/rust")];
    if !has_standard_library(target)? {
        let source = rust_source()?;
        // These let stable Rust build it, as for the probes.
        cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", &source);
        cargo.arg("-Zbuild-std");
        remapped.push((source, "/rust/library"));
    }
    if let Some(compiler) = c_compiler(platform)? {
        let name = target.replace('-', "_");
        cargo.env(format!("CC_{name}"), &compiler);
        cargo.env(format!("CARGO_TARGET_{}_LINKER", name.to_uppercase()), compiler);
    }
    let mut flags =
        Vec::from_iter(platform.is_linux().then(|| "-Ctarget-feature=+crt-static".into()));
    for (from, to) in remapped {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

/// Where [`cargo_for`] leaves the programs of a profile, such as `release`.
pub fn output_folder(platform: Platform, profile: &str) -> PathBuf {
    target_dir(platform).join(platform.target()).join(profile)
}

/// Cross builds have one of their own. They set variables that build scripts watch, so in the
/// usual one each would undo the last build for this machine.
fn target_dir(platform: Platform) -> PathBuf {
    workspace().join(if platform == Platform::HOST { "target" } else { "target/cross" })
}

fn rustc(arguments: &[&str]) -> Result<PathBuf> {
    Ok(run(Command::new("rustc").args(arguments))?.trim().into())
}

/// It is added if rustup can fetch it.
fn has_standard_library(target: &str) -> Result<bool> {
    let folder = rustc(&["--print=target-libdir", "--target", target])?;
    let add = || run(Command::new("rustup").args(["target", "add", target]));
    Ok(folder.exists() || (add().is_ok() && folder.exists()))
}

/// It links, and compiles the C in the TLS library. `None` is this machine's own.
fn c_compiler(platform: Platform) -> Result<Option<PathBuf>> {
    let (packages, program): (&[&str], _) = match platform {
        _ if platform == Platform::HOST => return Ok(None),
        Platform::LinuxAmd64 => {
            (&["gcc-x86-64-linux-gnu", "libc6-dev-amd64-cross"], "x86_64-linux-gnu-gcc")
        }
        Platform::LinuxArm64 => {
            (&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"], "aarch64-linux-gnu-gcc")
        }
        Platform::WindowsAmd64 => (&["gcc-mingw-w64-x86-64-win32"], "x86_64-w64-mingw32-gcc"),
        Platform::DarwinAmd64 => return zig_cc("x86_64-macos").map(Some),
        Platform::DarwinArm64 => return zig_cc("aarch64-macos").map(Some),
    };
    apt_install(packages)?;
    Ok(Some(program.into()))
}

/// Zig has the headers of macOS's C library. It lacks Apple's frameworks, so it cannot link termtrace.
fn zig_cc(target: &str) -> Result<PathBuf> {
    let zig = zig()?;
    let write = |folder: &Path| {
        // Zig refuses the names that the callers give for the target.
        let script = format!(
            "#!/bin/sh\nfor word; do shift; case $word in --target=*) ;; *) set -- \"$@\" \"$word\" ;; esac; done\n\
             exec '{}' cc -target {target} \"$@\"\n",
            zig.display()
        );
        write_script(&folder.join("cc"), &script)
    };
    Ok(cached(&format!("zig-cc-{target}"), write)?.join("cc"))
}

pub fn zig() -> Result<PathBuf> {
    let prefix = conda("zig=0.15", true).context("the build for macOS takes Zig's C compiler")?;
    Ok(prefix.join("bin/zig"))
}
