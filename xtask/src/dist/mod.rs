//! The packages: static binaries, tarballs, an OCI image and the chart. None needs Docker.

mod archive;
mod binary;
pub mod chart;
mod image;
mod krew;
mod platform;
mod tarball;
pub mod toolchain;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use binary::compile;
pub use image::NAME as IMAGE;
pub use platform::Platform;

use crate::tools::{apt_install, conda, run};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const CHECKSUMS: &str = "SHA256SUMS";

/// This machine's is always among them, as it prints the completions and the manual page.
pub type Binaries = BTreeMap<Platform, PathBuf>;

/// Those for this machine.
pub struct Artifacts {
    pub binary: PathBuf,
    pub tarball: PathBuf,
    /// An archive for `ctr images import`, skopeo, crane or `docker load`.
    pub image: PathBuf,
}

impl Artifacts {
    fn in_folder(folder: &Path) -> Self {
        Self {
            binary: folder.join("termtrace"),
            tarball: folder.join(format!("{}.tar.gz", release_name(Platform::HOST))),
            image: folder.join(format!("termtrace-{VERSION}-image.tar")),
        }
    }
}

/// Where the packages are put.
pub fn folder() -> PathBuf {
    workspace().join("target/dist")
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

/// The tarball's name, and that of the one folder in it.
pub fn release_name(platform: Platform) -> String {
    format!("termtrace-{VERSION}-{platform}")
}

/// Fetches the tools that the image needs. It does not need root.
pub fn prepare() -> Result<()> {
    image::prepare()
}

/// The folder with actionlint, and with the shellcheck that it runs on a workflow's scripts.
pub fn actionlint() -> Result<PathBuf> {
    Ok(conda("actionlint=1.7 shellcheck", true)?.join("bin"))
}

/// Compiles termtrace for this machine and for `others`, and replaces all that is in [`folder`].
pub fn build(others: &[Platform]) -> Result<Artifacts> {
    build_from(others.iter().map(|platform| (*platform, None)).collect(), None)
}

/// The same, where a platform may come with a binary that was built elsewhere.
pub fn build_from(
    chosen: Vec<(Platform, Option<PathBuf>)>,
    base_url: Option<&str>,
) -> Result<Artifacts> {
    apt_install(&["file"])?;
    // They are copied, since a given binary may be in the folder that is about to be replaced.
    let (stage, mut binaries) = (tempfile::tempdir()?, Binaries::new());
    let chosen: BTreeMap<_, _> = [(Platform::HOST, None)].into_iter().chain(chosen).collect();
    for (platform, given) in chosen {
        let binary = given.map_or_else(|| compile(platform), Ok)?;
        binary::require_fit(&binary, platform)?;
        let copy = stage.path().join(platform.to_string());
        fs::copy(binary, &copy)?;
        // A file that has been downloaded has lost its mode.
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o755))?;
        binaries.insert(platform, copy);
    }
    let folder = folder();
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    package(&binaries, base_url, &folder)
}

/// The packages of the last [`build`].
pub fn find() -> Result<Artifacts> {
    let folder = folder();
    // It is written last.
    let is_whole = folder.join(CHECKSUMS).exists();
    ensure!(is_whole, "there are no packages in {}: run `cargo xtask dist`", folder.display());
    Ok(Artifacts::in_folder(&folder))
}

/// Packs binaries into an empty folder. The same binaries and sources give the same bytes.
pub fn package(binaries: &Binaries, base_url: Option<&str>, folder: &Path) -> Result<Artifacts> {
    let artifacts = Artifacts::in_folder(folder);
    fs::copy(&binaries[&Platform::HOST], &artifacts.binary)?;
    for platform in binaries.keys() {
        tarball::write(binaries, *platform, folder).context("making a tarball")?;
    }
    image::write(binaries, &artifacts.image).context("making the image")?;
    krew::write(binaries, base_url, folder).context("making the krew plugin")?;
    match chart::helm() {
        Ok(_) => chart::package(folder)?,
        Err(error) => eprintln!("warning: the chart is not packaged: {error:#}"),
    }
    write_checksums(folder)?;
    Ok(artifacts)
}

fn write_checksums(folder: &Path) -> Result<()> {
    let mut names = archive::names_in(folder)?;
    names.retain(|name| folder.join(name).is_file());
    let lines = run(Command::new("sha256sum").args(names).current_dir(folder))?;
    Ok(fs::write(folder.join(CHECKSUMS), lines)?)
}
