//! Stand-ins for the shims that have no package. Each is containerd's real shim for runc under
//! another name, and a test adds the marks that its upstream's source shows.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::Result;

use super::{Lab, tools_dir};
use crate::tools::write_script;

/// It comes first on the daemon's PATH.
pub(super) const FOLDER: &str = "/run/lab/shims";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StandInShim {
    Kata,
    Runwasi,
    /// It listens in a folder of another name, as with containerd 2.3's `socket_dir`.
    WithSocketDir,
}

impl StandInShim {
    /// containerd finds the program by this.
    pub(super) fn runtime_type(self) -> &'static str {
        match self {
            Self::Kata => "io.containerd.kata.v2",
            Self::Runwasi => "io.containerd.wasmtime.v1",
            Self::WithSocketDir => "io.containerd.moved.v2",
        }
    }
}

impl Lab {
    pub(super) fn install_stand_in(&self, shim: StandInShim) -> Result<()> {
        let name = match shim {
            StandInShim::Kata => "containerd-shim-kata-v2",
            StandInShim::Runwasi => "containerd-shim-wasmtime-v1",
            StandInShim::WithSocketDir => "containerd-shim-runc-v2",
        };
        self.install_shim_as(name)?;
        if shim == StandInShim::WithSocketDir {
            let starter = self.path(format!("{FOLDER}/containerd-shim-moved-v2"));
            write_script(&starter, include_str!("scripts/moved-shim.sh"))?;
        }
        Ok(())
    }

    /// Gives its path. It is a copy, since a process shows the target of a link as its program.
    pub(super) fn install_shim_as(&self, name: &str) -> Result<String> {
        let (real, path) =
            (tools_dir()?.join("usr/bin/containerd-shim-runc-v2"), format!("{FOLDER}/{name}"));
        fs::create_dir_all(self.path(FOLDER))?;
        self.sh(&format!("cp '{}' {path}", real.display()))?;
        // With no options, the shim takes the runc on its PATH.
        symlink("/run/lab/lab-runtime", self.path(format!("{FOLDER}/runc")))?;
        Ok(path)
    }
}
