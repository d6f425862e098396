//! CRI-O in a lab. No Debian suite has it, so unless a contributor supplies it, a stand-in takes its
//! place. That drives a real conmon and runtime with the arguments, files, cgroups and order of calls
//! that the source of CRI-O 1.36 shows, for the cgroupfs driver on cgroup v2.

mod bundle;
mod container;
mod daemon;
mod network;
mod real;
pub(super) mod wire;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;

pub use daemon::serve;
pub use real::{Monitor, VARIABLE, supplied};

use super::containerd::LOG;
use super::{Assets, Daemon, Lab, PATIENCE, recent_tools, wait_for};
use crate::tools::sibling;

pub(super) const SOCKET: &str = "/run/crio/crio.sock";
const BUNDLES: &str = "/run/containers/storage/overlay-containers";
const LAYERS: &str = "/var/lib/containers/storage/overlay";
const CONMON: &str = "/run/lab/conmon";

pub(super) fn bundle_of(id: &str) -> PathBuf {
    format!("{BUNDLES}/{id}/userdata").into()
}

/// The bundle's twin that outlasts a reboot.
fn folder_on_disk(id: &str) -> PathBuf {
    format!("/var/lib/containers/storage/overlay-containers/{id}/userdata").into()
}

impl Lab {
    pub(super) fn set_up_crio(&self, assets: &Assets) -> Result<()> {
        let pid_file =
            if self.daemon == Daemon::Crio(Monitor::VmShim) { "init.pid" } else { "pidfile" };
        self.write_wrappers(&assets.tools, &bundle_of("$id").to_string_lossy(), pid_file)?;
        symlink(recent_tools()?.join("bin/conmon"), self.path(CONMON))?;
        if let Daemon::Crio(monitor) = self.daemon {
            return self.set_up_real_crio(assets, monitor);
        }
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
