//! The packages of `cargo xtask dist`, and the files in deploy/.

mod agent;
mod capabilities;
mod chart;
mod dns;
mod image;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use xtask::dist::{self, Platform};
use xtask::faults::healthy;
use xtask::lab::Lab;
use xtask::tools::run;
use xtask::tracer::Tracer;

use crate::{delete, verdict};

fn tar(options: &str, archive: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.arg(options).arg(archive);
    tar
}

fn checksums(folder: &Path) -> Result<String> {
    Ok(fs::read_to_string(folder.join(dist::CHECKSUMS))?)
}

#[test]
fn the_checksums_hold_and_cover_every_package() -> Result<()> {
    dist::find()?;
    let mut check = Command::new("sha256sum");
    let report = run(check.args(["--check", dist::CHECKSUMS]).current_dir(dist::folder()))?;
    let files = fs::read_dir(dist::folder())?.flatten().filter(|entry| entry.path().is_file());
    assert_eq!(report.lines().count() + 1, files.count(), "{report}");
    Ok(())
}

#[test]
fn packing_twice_gives_the_same_bytes() -> Result<()> {
    let (binary, folders) = (dist::find()?.binary, [tempfile::tempdir()?, tempfile::tempdir()?]);
    for folder in &folders {
        dist::package(&[(Platform::HOST, binary.clone())].into(), None, folder.path())?;
        // Archives keep times to the second.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    assert_eq!(checksums(folders[0].path())?, checksums(folders[1].path())?);
    Ok(())
}

#[test]
fn the_binary_names_no_folder_of_the_build_machine() -> Result<()> {
    let binary = String::from_utf8_lossy(&fs::read(dist::find()?.binary)?).into_owned();
    let workspace = format!("{}/", dist::workspace().display());
    for folder in [&workspace, "/.cargo/", "/.rustup/"] {
        assert!(!binary.contains(folder), "it names {folder}");
    }
    Ok(())
}

#[test]
fn the_unpacked_tarball_traces_a_teardown() -> Result<()> {
    let (tarball, folder) = (dist::find()?.tarball, tempfile::tempdir()?);
    run(tar("-xf", &tarball).current_dir(&folder))?;
    let root = folder.path().join(dist::release_name(Platform::HOST));
    for (file, text) in [
        ("share/man/man1/termtrace.1", "TERMTRACE WHY"),
        ("share/bash-completion/completions/termtrace", "--stuck-after"),
        ("lib/systemd/system/termtrace.service", "termtrace agent"),
        ("docs/runbook.md", "threaded-cgroup"),
        ("LICENSE-MIT", "The termtrace authors"),
    ] {
        assert!(fs::read_to_string(root.join(file))?.contains(text), "{file}");
    }
    let help = run(Command::new(root.join("bin/kubectl-termtrace")).arg("--help"))?;
    assert!(help.contains("Usage: kubectl termtrace"), "{help}");

    let lab = Lab::start()?;
    let mut command = lab.observer("env");
    command.args(["--ignore-environment", "--chdir=/"]).arg(root.join("bin/termtrace"));
    let tracer = Tracer::start_with(command, &["--no-api"])?;
    assert_eq!(verdict(&delete(&lab, &tracer, &lab.run_pod(&healthy("web"))?)?), "clean");
    Ok(())
}

/// krew has no package, so this is a stand-in for its validator, with the rules of its source.
#[test]
fn the_krew_manifest_is_valid_and_matches_its_archives() -> Result<()> {
    dist::find()?;
    let text = fs::read_to_string(dist::folder().join("krew.yaml"))?;
    let manifest: Value = serde_saphyr::from_str(&text)?;
    let in_an_index = format!("plugins/{}.yaml", manifest["metadata"]["name"].as_str().unwrap());
    assert_eq!(fs::read_to_string(dist::folder().join(in_an_index))?, text);
    assert_eq!(manifest["spec"]["version"], format!("v{}", dist::VERSION));
    assert!(!manifest["spec"]["shortDescription"].as_str().unwrap().contains('\n'));

    let mut selected = Vec::new();
    for entry in manifest["spec"]["platforms"].as_array().unwrap() {
        let field = |name: &str| entry[name].as_str().unwrap();
        let labels = &entry["selector"]["matchLabels"];
        let platform =
            format!("{}-{}", labels["os"].as_str().unwrap(), labels["arch"].as_str().unwrap());
        assert!(field("uri").contains(&platform) && !selected.contains(&platform), "{entry}");
        selected.push(platform);
        let line = format!("{}  {}\n", field("sha256"), field("uri"));
        assert!(checksums(&dist::folder())?.contains(&line), "{line}");

        let listing = run(&mut tar("-tvf", &dist::folder().join(field("uri"))))?;
        assert!(
            listing.lines().all(|line| line.starts_with('-')),
            "krew takes no links: {listing}"
        );
        let is_program = |line: &str| line.starts_with("-rwx") && line.ends_with(field("bin"));
        assert!(listing.lines().any(is_program), "{listing}");
        assert!(listing.lines().any(|line| line.ends_with(" LICENSE")), "{listing}");
    }
    assert!(selected.contains(&Platform::HOST.to_string()), "{selected:?}");
    Ok(())
}

#[test]
fn the_release_workflow_passes_actionlint() -> Result<()> {
    let workflow = dist::workspace().join(".github/workflows/release.yaml");
    let tools = dist::actionlint()?;
    let mut lint = Command::new(tools.join("actionlint"));
    let output = lint.arg("-shellcheck").arg(tools.join("shellcheck")).arg(workflow).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    Ok(())
}

/// The workflow runs it on each platform.
#[test]
fn the_binary_passes_the_smoke_test() -> Result<()> {
    run(Command::new(dist::workspace().join(".ci/smoke")).arg(dist::find()?.binary)).map(drop)
}

#[test]
fn the_systemd_unit_is_valid_and_keeps_the_nodes_mount_namespace() -> Result<()> {
    let unit = fs::read_to_string(dist::workspace().join("deploy/systemd/termtrace.service"))?;
    let namespacing = ["Protect", "Private", "Read", "Bind", "Inaccessible", "Dynamic", "Mount"];
    for line in unit.lines() {
        assert!(!namespacing.iter().any(|option| line.starts_with(option)), "{line}");
    }
    let (binary, folder) = (dist::find()?.binary, tempfile::tempdir()?);
    let copy = folder.path().join("termtrace.service");
    fs::write(&copy, unit.replace("/usr/local/bin/termtrace", &binary.to_string_lossy()))?;
    let output = Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(copy).output()?;
    // An unknown option is only a warning.
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !complaints.contains("termtrace"), "{complaints}");
    Ok(())
}
