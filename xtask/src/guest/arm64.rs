//! The programs of an arm64 guest, none of which this machine can lend it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::initramfs::LAB_PROGRAMS;
use crate::dist::toolchain::cargo_for;
use crate::dist::{self, Platform};
use crate::lab;
use crate::tools::{Apt, cache_dir, cached, copy_into, run};
use crate::tracer::json_lines;

/// What busybox lacks, and the libraries of containerd and runc. `ldd` is a script for bash.
const SYSTEM: [&str; 8] =
    ["bash", "busybox-static", "dash", "libc-bin", "libseccomp2", "mount", "tar", "util-linux"];

/// Debian's packages for arm64, laid out as the guest's root, with the lab's cache in `cache`.
pub fn system() -> Result<PathBuf> {
    cached("bookworm-arm64-guest", |root| {
        let apt = Apt::for_architecture(&["bookworm"], "arm64")?;
        apt.unpack_closure(&SYSTEM, root)?;
        fs::remove_dir_all(root.join("usr/share"))?;
        fs::remove_dir_all(root.join("usr/lib/aarch64-linux-gnu/gconv"))?;

        let unpacked = tempfile::tempdir()?;
        apt.unpack(&[&lab::PACKAGES[..], &["tini"]].concat(), unpacked.path())?;
        // The lab there looks for them under the names that its own architecture has here.
        let tools = Path::new("cache").join(lab::tools_dir()?.strip_prefix(cache_dir())?);
        for program in LAB_PROGRAMS {
            copy_into(root, &unpacked.path().join(program), tools.join(program))?;
        }
        let tini = "usr/bin/tini-static";
        copy_into(root, &unpacked.path().join(tini), format!("cache/bookworm-tini/{tini}"))?;

        // Both builds of busybox have the same applets.
        let applets = run(Command::new(lab::tools_dir()?.join("bin/busybox")).arg("--list"))?;
        for path in applets.lines().map(|applet| root.join("bin").join(applet)) {
            if fs::symlink_metadata(&path).is_err() {
                symlink("busybox", path)?;
            }
        }
        Ok(())
    })
}

/// Fills a guest's root. termtrace is the binary of the packages.
pub fn add_programs(root: &Path) -> Result<()> {
    run(Command::new("cp").arg("-a").arg(system()?.join(".")).arg(root))?;
    copy_into(root, &dist::compile(Platform::LinuxArm64)?, "opt/termtrace")?;

    let mut build = cargo_for(Platform::LinuxArm64, "test")?;
    build.args([
        "--package=xtask",
        "--test=guest",
        "--no-run",
        "--message-format=json-render-diagnostics",
    ]);
    let messages = json_lines(run(build.stderr(Stdio::inherit()))?.as_bytes())?;
    for (name, to) in [("guest", "opt/tests"), ("lab-helper", "opt/lab-helper")] {
        let built = messages.iter().filter(|message| message["target"]["name"] == name);
        let path = built.filter_map(|message| message["executable"].as_str()).next_back();
        copy_into(root, Path::new(path.with_context(|| format!("cargo built no {name}"))?), to)?;
    }
    Ok(())
}
