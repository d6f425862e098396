//! Packs a guest's whole file system.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::NamedTempFile;

use super::{GUEST_VARIABLE, Guest, arm64};
use crate::lab::{self, Assets, LIBRARIES};
use crate::tools::{cache_dir, copy_into, libraries, run, sibling, which, write_script};

/// Taken from this machine, because busybox lacks them or their options.
const HOST_PROGRAMS: [&str; 10] = [
    "unshare",
    "nsenter",
    "setsid",
    "setpriv",
    "mount",
    "umount",
    "losetup",
    "flock",
    "fsfreeze",
    "mkfs.ext4",
];

/// The part of the lab's tools that it runs; the rest would double the size.
pub const LAB_PROGRAMS: [&str; 9] = [
    "bin/busybox",
    "usr/bin/containerd",
    "usr/bin/containerd-shim-runc-v2",
    "usr/bin/ctr",
    "usr/sbin/runc",
    "usr/lib/cni/bridge",
    "usr/lib/cni/dhcp",
    "usr/lib/cni/host-local",
    "usr/lib/cni/loopback",
];

const ETC: [(&str, &str); 5] = [
    ("hostname", "guest\n"),
    ("hosts", "127.0.0.1 localhost guest\n"),
    ("resolv.conf", ""),
    ("passwd", "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
    ("group", "root:x:0:\nnogroup:x:65534:\n"),
];

pub fn pack(
    guest: &Guest,
    kernel: &Path,
    tests: &Path,
    args: &[&str],
    keeps_recordings: bool,
) -> Result<NamedTempFile> {
    let assets = lab::prepare()?;
    let busybox = assets.tools.join("bin/busybox");
    let tree = tempfile::tempdir()?;
    let root = tree.path();

    if guest.kernel.is_arm64() {
        arm64::add_programs(root)?;
    } else {
        add_system(root, &busybox)?;
        add_lab(root, &assets, tests)?;
    }
    for (name, text) in ETC {
        fs::create_dir_all(root.join("etc"))?;
        fs::write(root.join("etc").join(name), text)?;
    }
    for module in fs::read_dir(kernel.join("modules"))? {
        let module = module?;
        copy_into(root, &module.path(), Path::new("modules").join(module.file_name()))?;
    }

    let quoted: Vec<String> =
        args.iter().map(|a| format!("'{}'", a.replace('\'', r"'\''"))).collect();
    let init = include_str!("init.sh")
        .replace("@CGROUPS@", guest.cgroups.name())
        .replace("@GUEST@", &format!("{GUEST_VARIABLE}={}", guest.kernel.name()))
        .replace("@SERIAL@", guest.serial_ports())
        .replace("@KEEP@", if keeps_recordings { "/keep" } else { "" })
        .replace("@ARGS@", &quoted.join(" "));
    write_script(&root.join("init"), &init)?;

    let archive = NamedTempFile::new()?;
    run(Command::new("sh")
        .args(["-c", r#"find . | "$0" cpio -o -H newc -R 0:0"#])
        .arg(busybox)
        .current_dir(root)
        .stdout(archive.reopen()?))?;
    Ok(archive)
}

fn add_lab(root: &Path, assets: &Assets, tests: &Path) -> Result<()> {
    // With the cache filled, a lab in the guest has nothing to fetch or build.
    let in_cache =
        |path: &Path| anyhow::Ok(Path::new("cache").join(path.strip_prefix(cache_dir())?));
    copy_into(root, &assets.images, in_cache(&assets.images)?)?;
    for program in LAB_PROGRAMS.map(|program| assets.tools.join(program)) {
        add_program(root, &program, in_cache(&program)?)?;
    }
    let recent = lab::recent_tools()?;
    run(Command::new("cp").arg("-a").arg(&recent).arg(root.join(in_cache(&recent)?)))?;
    add_program(root, tests, "opt/tests")?;
    for name in ["termtrace", "lab-helper", "crio-stand-in"] {
        add_program(root, &sibling(name)?, format!("opt/{name}"))?;
    }
    Ok(())
}

fn add_system(root: &Path, busybox: &Path) -> Result<()> {
    copy_into(root, busybox, "bin/busybox")?;
    for applet in run(Command::new(busybox).arg("--list"))?.lines().filter(|a| *a != "busybox") {
        symlink("busybox", root.join("bin").join(applet))?;
    }
    // busybox's shell would prefer its own applets to the programs on PATH.
    add_program(root, &which("dash")?, "bin/sh")?;
    for name in HOST_PROGRAMS {
        add_program(root, &which(name)?, format!("usr/bin/{name}"))?;
    }
    Ok(())
}

fn add_program(root: &Path, program: &Path, to: impl AsRef<Path>) -> Result<()> {
    copy_into(root, program, to)?;
    for library in libraries(program)? {
        // The loader is a link into the folder of libraries, which a lab may lay newer ones over.
        let Ok(name) = library.strip_prefix("/lib64") else {
            copy_into(root, &library, &library)?;
            continue;
        };
        let (link, loader) = (root.join("lib64").join(name), Path::new(LIBRARIES).join(name));
        if !link.is_symlink() {
            copy_into(root, &library, &loader)?;
            fs::create_dir_all(root.join("lib64"))?;
            symlink(loader, link)?;
        }
    }
    Ok(())
}
