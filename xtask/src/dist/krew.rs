//! The kubectl plugin for krew. It has archives of its own, as krew refuses one with a link.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{Binaries, VERSION, archive, release_name, tarball, workspace};
use crate::tools::copy_into;

/// An index, and krew's validator, want a manifest that is named after its plugin.
const NAMES: [&str; 2] = ["krew.yaml", "plugins/termtrace.yaml"];

/// `base_url` is where the archives will be served, if that is known.
pub fn write(binaries: &Binaries, base_url: Option<&str>, folder: &Path) -> Result<()> {
    let mut manifest = fs::read_to_string(workspace().join("deploy/krew/termtrace.yaml"))?
        .replace("@VERSION@", VERSION);
    for (platform, binary) in binaries {
        let (stage, program) = (tempfile::tempdir()?, platform.program("kubectl-termtrace"));
        copy_into(stage.path(), binary, &program)?;
        tarball::copy_licences(stage.path())?;
        let name = format!("kubectl-{}.tar.gz", release_name(*platform));
        archive::pack(stage.path(), &folder.join(&name))?;

        let sha256 = archive::sha256(&folder.join(&name))?;
        let uri = match base_url {
            Some(url) => format!("{}/{name}", url.trim_end_matches('/')),
            None => name,
        };
        let entry = serde_json::json!({
            "selector": {"matchLabels": {"os": platform.os(), "arch": platform.arch()}},
            "uri": uri,
            "sha256": sha256,
            "bin": program,
        });
        // JSON is YAML too.
        writeln!(manifest, "    - {entry}")?;
    }
    NAMES.iter().try_for_each(|name| archive::put(folder, name, &manifest))
}
