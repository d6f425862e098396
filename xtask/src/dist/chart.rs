//! The Helm chart, and the plain manifest that is made from it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{archive, workspace};
use crate::tools::{conda, run, which};

/// From conda-forge, else from PATH.
pub fn helm() -> Result<Command> {
    let program = match which("micromamba") {
        Ok(_) => conda("kubernetes-helm=4.2", false)?.join("bin/helm"),
        Err(_) => which("helm").context("install helm, or micromamba to have it fetched")?,
    };
    let mut helm = Command::new(program);
    // Nothing here needs a contributor's own cluster.
    helm.env("KUBECONFIG", "/dev/null");
    Ok(helm)
}

pub fn folder() -> PathBuf {
    workspace().join("deploy/helm/termtrace")
}

pub fn manifest_path() -> PathBuf {
    workspace().join("deploy/termtrace.yaml")
}

/// The release `termtrace` in the namespace `termtrace`. `args` go to `helm template`.
pub fn render(args: &[&str]) -> Result<String> {
    run(helm()?.args(["template", "termtrace", "--namespace=termtrace"]).arg(folder()).args(args))
}

/// What [`manifest_path`] must hold.
pub fn manifest() -> Result<String> {
    let rendered = render(&["--kube-version=1.30.0"])?;
    // Versions of helm differ in the blank lines that they leave.
    let lines = rendered.lines().filter(|line| !line.is_empty()).map(|line| format!("{line}\n"));
    Ok(include_str!("manifest-head.yaml").to_owned() + &lines.collect::<String>())
}

pub(super) fn package(destination: &Path) -> Result<()> {
    // helm copies each file's time into the package.
    let stage = tempfile::tempdir()?;
    let copy = stage.path().join("termtrace");
    run(Command::new("cp").arg("-R").arg(folder()).arg(&copy))?;
    let set_time = ["-exec", "touch", "--date", archive::TIMESTAMP, "{}", "+"];
    run(Command::new("find").arg(&copy).args(set_time))?;
    run(helm()?.arg("package").arg(&copy).arg("--destination").arg(destination)).map(drop)
}
