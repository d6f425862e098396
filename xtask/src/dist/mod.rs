//! The packages: a static binary, tarballs, an OCI image and the chart. None needs Docker.

mod archive;
mod binary;
pub mod chart;
mod image;
mod krew;
mod tarball;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use image::NAME as IMAGE;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const CHECKSUMS: &str = "SHA256SUMS";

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
            tarball: folder.join(format!("{}.tar.gz", release_name())),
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
pub fn release_name() -> String {
    format!("termtrace-{VERSION}-linux-amd64")
}

/// Fetches the tools that the image needs. It does not need root.
pub fn prepare() -> Result<()> {
    image::prepare()
}

/// Compiles termtrace and replaces all that is in [`folder`].
pub fn build() -> Result<Artifacts> {
    let (binary, folder) = (binary::compile()?, folder());
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    package(&binary, &folder)
}

/// The packages of the last [`build`].
pub fn find() -> Result<Artifacts> {
    let folder = folder();
    // It is written last.
    let is_whole = folder.join(CHECKSUMS).exists();
    ensure!(is_whole, "there are no packages in {}: run `cargo xtask dist`", folder.display());
    Ok(Artifacts::in_folder(&folder))
}

/// Packs a static binary into an empty folder. The same binary and sources give the same bytes.
pub fn package(binary: &Path, folder: &Path) -> Result<Artifacts> {
    let artifacts = Artifacts::in_folder(folder);
    fs::copy(binary, &artifacts.binary)?;
    tarball::write(binary, &artifacts.tarball).context("making the tarball")?;
    image::write(binary, &artifacts.image).context("making the image")?;
    krew::write(binary, folder).context("making the krew plugin")?;
    match chart::helm() {
        Ok(_) => chart::package(folder)?,
        Err(error) => eprintln!("warning: the chart is not packaged: {error:#}"),
    }
    write_checksums(folder)?;
    Ok(artifacts)
}

fn write_checksums(folder: &Path) -> Result<()> {
    let line = |name: &String| Ok(format!("{}  {name}\n", archive::sha256(&folder.join(name))?));
    let lines = archive::names_in(folder)?.iter().map(line).collect::<Result<String>>()?;
    Ok(fs::write(folder.join(CHECKSUMS), lines)?)
}
