//! Go's own `pprof`, which is what `go tool pprof` runs.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::{Apt, cached};

/// It needs nothing else of Go, so only it is kept of the package's 330 MB.
pub fn pprof() -> Result<PathBuf> {
    let folder = cached("bookworm-pprof", |folder| {
        let go = tempfile::tempdir_in(folder)?;
        Apt::new(&["bookworm"])?.unpack(&["golang-1.19-go"], go.path())?;
        let program = go.path().join("usr/lib/go-1.19/pkg/tool/linux_amd64/pprof");
        Ok(fs::rename(program, folder.join("pprof"))?)
    })?;
    Ok(folder.join("pprof"))
}
