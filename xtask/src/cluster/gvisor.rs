//! gVisor's containerd shim, which Debian's runsc package leaves out.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::tools::{Apt, cached, run};

pub const SCRIPT: &str = include_str!("scripts/gvisor-shim.sh");

/// The shim is written for containerd 1.x, whose libraries only bookworm has at a version near enough.
const LIBRARIES: [&str; 3] = [
    "golang-github-burntsushi-toml-dev",
    "golang-github-cenkalti-backoff-dev",
    "golang-github-containerd-containerd-dev",
];

/// Builds it from the source of the runsc in `suite`.
pub fn shim(suite: &str) -> Result<PathBuf> {
    let digest = format!("{:x}", Sha256::digest(SCRIPT));
    let dir = cached(&format!("{suite}-gvisor-shim-{}", &digest[..16]), |dir| {
        let work = tempfile::tempdir_in(dir)?;
        Apt::for_sources(suite)?
            .upstream_source("golang-gvisor-gvisor", &work.path().join("gvisor.tar"))?;
        Apt::new(&["bookworm"])?.unpack_closure(&LIBRARIES, work.path())?;
        // bookworm's Go is too old for gVisor.
        Apt::new(&["trixie"])?.unpack(&["golang-1.24-go", "golang-1.24-src"], work.path())?;
        eprintln!("compiling gVisor's shim");
        run(Command::new("sh").args(["-ec", SCRIPT]).env("OUT", dir).current_dir(work.path()))?;
        Ok(())
    })?;
    Ok(dir.join("containerd-shim-runsc-v1"))
}
