//! QEMU 10 or later. Under 7.2 a guest panics when probes attach or detach under load.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::tools::{Apt, cached, host_suite, run, which};

/// The machine's QEMU if it is recent enough, else one unpacked into the cache.
pub fn command(is_arm64: bool) -> Result<Command> {
    let program = if is_arm64 { "qemu-system-aarch64" } else { "qemu-system-x86_64" };
    ensure!(cfg!(target_arch = "x86_64"), "guests run this machine's programs, and need x86-64");
    // QEMU must not outlive a caller that is killed.
    let mut command = Command::new(which("setpriv")?);
    command.args(["--pdeathsig", "KILL"]);
    if let Some(installed) = which(program).ok().filter(|path| major_version(path) >= Some(10)) {
        command.arg(installed);
        return Ok(command);
    }
    let root = unpack(is_arm64)?;
    let libraries = root.join("usr/lib/x86_64-linux-gnu");
    let search = [libraries.clone(), root.join("lib/x86_64-linux-gnu")];
    command
        .arg(root.join("usr/bin").join(program))
        .env("LD_LIBRARY_PATH", std::env::join_paths(search)?)
        .env("QEMU_MODULE_DIR", libraries.join("qemu"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(root.join(firmware));
    }
    Ok(command)
}

fn major_version(program: &Path) -> Option<u32> {
    let banner = run(Command::new(program).arg("--version")).ok()?;
    banner.split_once("version ")?.1.split('.').next()?.parse().ok()
}

fn unpack(is_arm64: bool) -> Result<PathBuf> {
    // It runs against the machine's libraries, so it comes from the machine's release.
    let host = host_suite()?;
    let suites = match host.as_str() {
        "bookworm" => vec!["bookworm-backports", "bookworm"],
        other => vec![other],
    };
    let (name, package) =
        if is_arm64 { ("qemu-arm", "qemu-system-arm") } else { ("qemu", "qemu-system-x86") };
    cached(&format!("{host}-{name}"), |dir| {
        let packages = [package, "qemu-system-common", "qemu-system-data", "seabios"];
        Apt::new(&suites)?.unpack_with_deps(suites[0], &packages, dir)
    })
}
