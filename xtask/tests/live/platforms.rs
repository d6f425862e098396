//! The packages for other platforms than this machine's. The arm64 guests trace with theirs.

mod windows;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use xtask::dist::{self, Platform, toolchain};
use xtask::lab::Lab;
use xtask::tools::{run, show};

/// Gives the folder with its programs.
fn unpack(platform: Platform, folder: &Path) -> Result<PathBuf> {
    let name = dist::release_name(platform);
    run(Command::new("tar")
        .arg("-xf")
        .arg(dist::folder().join(format!("{name}.tar.gz")))
        .current_dir(folder))?;
    Ok(folder.join(name).join("bin"))
}

fn smoke_test() -> PathBuf {
    dist::workspace().join(".ci/smoke")
}

#[test]
fn the_arm64_tarball_gives_the_same_answers() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let binary = unpack(Platform::LinuxArm64, folder.path())?.join("termtrace");
    run(Command::new(smoke_test()).arg("qemu-aarch64-static").arg(binary)).map(drop)
}

#[test]
fn containerd_takes_each_architectures_own_binary_from_the_one_image() -> Result<()> {
    let (lab, folder) = (Lab::start()?, tempfile::tempdir()?);
    lab.sh(&format!(
        "ctr images import --all-platforms --no-unpack {}",
        dist::find()?.image.display()
    ))?;
    for platform in [Platform::LinuxAmd64, Platform::LinuxArm64] {
        let (arch, image) = (platform.arch(), dist::IMAGE);
        lab.sh(&format!(
            "mkdir /run/{arch}; ctr images mount --platform linux/{arch} {image}:latest /run/{arch}"
        ))?;
        let in_the_image = fs::read(lab.path(format!("/run/{arch}/usr/local/bin/termtrace")))?;
        assert!(
            in_the_image == fs::read(unpack(platform, folder.path())?.join("termtrace"))?,
            "{arch}"
        );
    }
    Ok(())
}

#[test]
fn krew_has_an_archive_for_each_platform() -> Result<()> {
    let manifest: Value =
        serde_saphyr::from_str(&fs::read_to_string(dist::folder().join("krew.yaml"))?)?;
    let programs: Vec<&Value> =
        manifest["spec"]["platforms"].as_array().unwrap().iter().map(|it| &it["bin"]).collect();
    assert_eq!(programs, ["kubectl-termtrace", "kubectl-termtrace", "kubectl-termtrace.exe"]);
    Ok(())
}

/// Without Apple's SDK nothing can be linked, so for macOS this is as far as it goes.
#[test]
fn the_code_for_other_platforms_passes_clippy() -> Result<()> {
    for platform in [Platform::DarwinArm64, Platform::WindowsAmd64, Platform::LinuxArm64] {
        let mut clippy = toolchain::cargo_for(platform, "clippy")?;
        show(clippy.args(["--package=termtrace", "--", "-D", "warnings"]))?;
    }
    Ok(())
}
