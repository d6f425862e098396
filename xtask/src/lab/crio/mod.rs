//! A stand-in for CRI-O, which no Debian suite has. It is not CRI-O: it drives real conmon and
//! real crun with the arguments, files, cgroups and order of calls that CRI-O's source shows, for
//! the cgroupfs driver on cgroup v2.

mod bundle;
mod container;
mod daemon;
mod network;
pub(super) mod wire;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};

pub use daemon::serve;

use super::containerd::LOG;
use super::{Assets, Lab, PATIENCE, recent_tools, wait_for};
use crate::guest::in_guest;
use crate::tools::sibling;

pub(super) const SOCKET: &str = "/run/crio/crio.sock";
const BUNDLES: &str = "/run/containers/storage/overlay-containers";
const LAYERS: &str = "/var/lib/containers/storage/overlay";
const CONMON: &str = "/run/lab/conmon";

pub(super) fn bundle_of(id: &str) -> PathBuf {
    format!("{BUNDLES}/{id}/userdata").into()
}

impl Lab {
    pub(super) fn set_up_crio(&self, assets: &Assets) -> Result<()> {
        ensure!(in_guest(), "crun needs privileges that only a guest is sure to give");
        self.write_wrappers(&assets.tools, &bundle_of("$id").to_string_lossy(), "pidfile")?;
        symlink(recent_tools()?.join("bin/conmon"), self.path(CONMON))?;
        // A process is named after the path that it was run by.
        symlink(sibling("crio-stand-in")?, self.path("/run/lab/crio"))?;
        fs::create_dir_all(self.path(format!("{LAYERS}/image/diff")))?;
        let images = assets.images.display();
        self.sh(&format!("tar -xOf '{images}' layer.tar | tar -x -C {LAYERS}/image/diff"))?;

        let pid = self.spawn(&format!("cd /; exec /run/lab/crio >> {LOG} 2>&1"))?;
        self.containerd_pid.store(pid, Ordering::Relaxed);
        wait_for("the stand-in for CRI-O to answer", PATIENCE, || self.cri.require_ready())
    }
}
