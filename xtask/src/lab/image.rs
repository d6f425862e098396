//! The lab's container images: one layer of busybox, tini and lab-helper, under three configurations.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::tools::{cached, copy_into, debian, libraries, run, sibling};

pub const PAUSE: &str = "lab.invalid/pause:1";
pub const APP: &str = "lab.invalid/app:1";
pub const APP_SIGUSR1: &str = "lab.invalid/app-sigusr1:1";

/// The images in the format of `docker save`, built once for each build of lab-helper.
pub fn archive(tools: &Path) -> Result<PathBuf> {
    let helper = sibling("lab-helper")?;
    let dir = cached(&format!("images-{}", &digest(&helper)?[..16]), |dir| {
        let root = tempfile::tempdir()?;
        fill_root(&tools.join("bin/busybox"), &helper, root.path())?;
        let images = [
            (PAUSE, json!({"Entrypoint": ["/pause", "pause"]})),
            (APP, json!({"Env": ["PATH=/bin"]})),
            (APP_SIGUSR1, json!({"Env": ["PATH=/bin"], "StopSignal": "SIGUSR1"})),
        ];
        pack(root.path(), &images, &dir.join("images.tar"))
    })?;
    Ok(dir.join("images.tar"))
}

/// Makes an archive of images that all have `root` as their one layer, each with its configuration.
pub(super) fn pack(root: &Path, images: &[(&str, Value)], archive: &Path) -> Result<()> {
    let parts = tempfile::tempdir()?;
    let layer = parts.path().join("layer.tar");
    tar(root, &layer)?;
    write_manifest(parts.path(), images, &digest(&layer)?)?;
    tar(parts.path(), archive)
}

fn fill_root(busybox: &Path, helper: &Path, root: &Path) -> Result<()> {
    copy_into(root, busybox, "bin/busybox")?;
    for applet in run(Command::new(busybox).arg("--list"))?.lines().filter(|a| *a != "busybox") {
        symlink("busybox", root.join("bin").join(applet))?;
    }
    copy_into(root, &debian("bookworm", &["tini"])?.join("usr/bin/tini-static"), "bin/tini")?;
    copy_into(root, helper, "bin/lab-helper")?;
    // The sandbox's process has the name that it has on a real node.
    symlink("bin/lab-helper", root.join("pause"))?;
    for library in libraries(helper)? {
        copy_into(root, &library, &library)?;
    }
    Ok(fs::create_dir(root.join("tmp"))?)
}

fn write_manifest(dir: &Path, images: &[(&str, Value)], layer_digest: &str) -> Result<()> {
    let mut manifest = Vec::new();
    for (index, (name, config)) in images.iter().enumerate() {
        let image = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer_digest}")]},
        });
        let file = format!("{index}.json");
        fs::write(dir.join(&file), image.to_string())?;
        manifest.push(json!({"Config": file, "RepoTags": [name], "Layers": ["layer.tar"]}));
    }
    Ok(fs::write(dir.join("manifest.json"), json!(manifest).to_string())?)
}

fn tar(dir: &Path, archive: &Path) -> Result<()> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name()));
    run(Command::new("tar")
        .args(["--owner=0", "--group=0", "--numeric-owner", "-cf"])
        .arg(archive)
        .args(names.collect::<Result<Vec<_>>>()?)
        .current_dir(dir))?;
    Ok(())
}

fn digest(file: &Path) -> Result<String> {
    Ok(format!("{:x}", Sha256::digest(fs::read(file)?)))
}
