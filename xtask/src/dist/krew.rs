//! The kubectl plugin for krew. It has an archive of its own, as krew refuses one with a link.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{VERSION, archive, release_name, tarball, workspace};
use crate::tools::copy_into;

pub fn write(binary: &Path, folder: &Path) -> Result<()> {
    let stage = tempfile::tempdir()?;
    copy_into(stage.path(), binary, "kubectl-termtrace")?;
    tarball::copy_licences(stage.path())?;
    let name = format!("kubectl-{}.tar.gz", release_name());
    archive::pack(stage.path(), &folder.join(&name))?;

    let manifest = fs::read_to_string(workspace().join("deploy/krew/termtrace.yaml"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHIVE@", &name)
        .replace("@SHA256@", &archive::sha256(&folder.join(&name))?);
    Ok(fs::write(folder.join("krew.yaml"), manifest)?)
}
