//! The versions of containerd and the OCI runtimes that a lab can run, all from Debian.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::tools_dir;
use crate::tools::{Apt, cached, debian};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Containerd {
    V1_6,
    V1_7,
    V2_1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Runc1_1,
    Runc1_3,
    /// It needs `CAP_SYS_RESOURCE`, which only a guest is sure to have, and refuses a hybrid cgroup layout.
    Crun,
}

impl Containerd {
    pub const ALL: [Self; 3] = [Self::V1_6, Self::V1_7, Self::V2_1];

    /// The folder with the daemon and its shim, fetched if need be. It does not need root.
    pub fn prepare(self) -> Result<PathBuf> {
        let root = match self {
            Self::V1_6 => tools_dir()?,
            Self::V1_7 => debian("trixie", &["containerd"])?,
            Self::V2_1 => debian("forky", &["containerd"])?,
        };
        Ok(root.join("usr/bin"))
    }
}

impl Runtime {
    /// How its version starts.
    pub fn name(self) -> &'static str {
        match self {
            Self::Runc1_1 => "runc 1.1",
            Self::Runc1_3 => "runc 1.3",
            Self::Crun => "crun 1.",
        }
    }

    /// Its binary, fetched if need be. It does not need root.
    pub fn prepare(self) -> Result<PathBuf> {
        Ok(match self {
            Self::Runc1_1 => tools_dir()?.join("usr/sbin/runc"),
            Self::Runc1_3 => recent_tools()?.join("bin/runc"),
            Self::Crun => recent_tools()?.join("bin/crun"),
        })
    }

    /// Libraries that must take the place of the machine's for it to start.
    pub(super) fn libraries(self) -> Result<Option<PathBuf>> {
        Ok(if self == Self::Runc1_1 { None } else { Some(recent_tools()?.join("lib")) })
    }
}

/// A cached folder with forky's runc, crun and conmon in `bin`, and what they link to in `lib`.
pub(crate) fn recent_tools() -> Result<PathBuf> {
    const PROGRAMS: [&str; 3] = ["runc", "crun", "conmon"];
    const LIBRARIES: [&str; 9] = [
        "libatomic1",
        "libblake3-0",
        "libc6",
        "libcap2",
        "libglib2.0-0t64",
        "libjson-c5",
        "libpcre2-8-0",
        "libseccomp2",
        "libsystemd0",
    ];
    cached("forky-runc_crun_conmon", |dir| {
        let unpacked = tempfile::tempdir_in(dir)?;
        Apt::new(&["forky"])?.unpack(&[&PROGRAMS[..], &LIBRARIES].concat(), unpacked.path())?;
        let usr = unpacked.path().join("usr");
        move_files(&usr.join("lib/x86_64-linux-gnu"), &dir.join("lib"), |_| true)?;
        for folder in ["bin", "sbin"] {
            move_files(&usr.join(folder), &dir.join("bin"), |name| PROGRAMS.contains(&name))?;
        }
        Ok(())
    })
}

fn move_files(from: &Path, to: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).into_iter().flatten() {
        let entry = entry?;
        if !entry.file_type()?.is_dir() && wanted(&entry.file_name().to_string_lossy()) {
            fs::rename(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
