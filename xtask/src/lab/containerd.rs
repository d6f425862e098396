//! Configures, starts and restarts the lab's containerd.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Result, bail, ensure};

use super::journal::Output;
use super::{Assets, Daemon, Lab, PATIENCE, image, shims, wait_for};
use crate::tools::{run, write_script};

pub(super) const LOG: &str = "/var/log/daemon.log";

/// How containerd logs, and where to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Logging {
    pub output: Output,
    pub is_debug: bool,
    pub is_json: bool,
}

impl Lab {
    pub fn containerd_pid(&self) -> u32 {
        self.containerd_pid.load(Ordering::Relaxed)
    }

    pub fn containerd_socket(&self) -> &Path {
        &self.socket
    }

    /// Kills containerd, if it still runs, and starts it again. Shims and pods live on.
    pub fn restart_containerd(&self) -> Result<()> {
        self.kill_containerd()?;
        match self.daemon {
            Daemon::Crio(_) => self.start_real_crio(),
            _ => self.start_containerd(),
        }
    }

    pub fn kill_containerd(&self) -> Result<()> {
        let pid = self.containerd_pid();
        self.sh(&format!("kill -KILL {pid} || true"))?;
        wait_for("containerd to end", PATIENCE, || {
            ensure!(!self.path(format!("/proc/{pid}")).exists(), "it still runs");
            Ok(())
        })
    }

    pub fn containerd_log(&self) -> Result<String> {
        match self.logging.output {
            Output::File => self.node.read(LOG),
            _ => self.sh("journalctl --identifier containerd --output cat"),
        }
    }

    pub fn containerd_log_tail(&self) -> String {
        let log = self.containerd_log().unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(25)..].join("\n");
        format!("the daemon's log ends:\n{tail}")
    }

    pub(super) fn bundle_of(&self, id: &str) -> PathBuf {
        match self.daemon {
            Daemon::Containerd(_) => {
                self.state_dir.join("io.containerd.runtime.v2.task/k8s.io").join(id)
            }
            Daemon::CrioStandIn | Daemon::Crio(_) => super::crio::bundle_of(id),
        }
    }

    pub(super) fn set_up_containerd(&self, assets: &Assets) -> Result<()> {
        self.write_wrappers(&assets.tools, &self.bundle_of("$id").to_string_lossy(), "init.pid")?;
        if let Some(shim) = self.shim {
            self.install_stand_in(shim)?;
        }
        self.write_config()?;
        if self.logging.output != Output::File {
            self.start_journald()?;
        }
        self.start_containerd()?;
        self.import(&assets.images, &[image::PAUSE, image::APP, image::APP_SIGUSR1])
    }

    pub(super) fn import(&self, archive: &Path, names: &[&str]) -> Result<()> {
        run(self
            .command("ctr")
            .arg("--address")
            .arg(&self.socket)
            .args(["--namespace", "k8s.io", "images", "import"])
            .arg(archive))?;
        // The CRI plugin learns of them from an event, a moment later.
        names.iter().try_for_each(|name| wait_for(name, PATIENCE, || self.cri.require_image(name)))
    }

    /// Sets up CNI and the runtime's wrapper. `bundle` is a container's, with `$id` for its id.
    pub(super) fn write_wrappers(&self, tools: &Path, bundle: &str, pid_file: &str) -> Result<()> {
        let dir = self.path("/run/lab");
        for folder in ["cni/bin", "cni/net.d", "pids", "sabotage-runtime", "sabotage-cni"] {
            fs::create_dir_all(dir.join(folder))?;
        }
        for plugin in ["bridge", "host-local", "loopback"] {
            symlink(tools.join("usr/lib/cni").join(plugin), dir.join("cni/bin").join(plugin))?;
        }
        write_script(&dir.join("cni/bin/lab-plugin"), include_str!("scripts/lab-plugin.sh"))?;
        fs::write(dir.join("cni/net.d/lab.conflist"), include_str!("scripts/lab.conflist"))?;

        let wrapper = include_str!("scripts/lab-runtime.sh")
            .replace("@RUNC@", &self.runtime.prepare()?.to_string_lossy())
            .replace("@BUNDLE@", bundle)
            .replace("@PID_FILE@", pid_file);
        write_script(&dir.join("lab-runtime"), &wrapper)
    }

    fn write_config(&self) -> Result<()> {
        let runtime = match self.shim {
            Some(shim) => format!("runtime_type = '{}'", shim.runtime_type()),
            None => "runtime_type = 'io.containerd.runc.v2'\noptions = { BinaryName = '/run/lab/lab-runtime' }".into(),
        };
        let config = include_str!("scripts/containerd.toml")
            .replace("@RUNTIME@", &runtime)
            .replace("@STATE@", &self.state_dir.to_string_lossy())
            .replace("@SOCKET@", &self.socket.to_string_lossy())
            .replace("@PAUSE@", image::PAUSE);
        let level = if self.logging.is_debug { "debug" } else { "info" };
        let format = if self.logging.is_json { "json" } else { "text" };
        let config = format!("{config}\n[debug]\nlevel = \"{level}\"\nformat = \"{format}\"\n");
        Ok(fs::write(self.path("/run/lab/containerd.toml"), config)?)
    }

    fn start_containerd(&self) -> Result<()> {
        let Daemon::Containerd(version) = self.daemon else { bail!("this lab has no containerd") };
        // containerd finds its shim on PATH.
        let script = format!(
            "PATH={}:'{}':$PATH; {}",
            shims::FOLDER,
            version.prepare()?.display(),
            self.logging.output.script("containerd --config /run/lab/containerd.toml")
        );
        self.containerd_pid.store(self.spawn(&script)?, Ordering::Relaxed);
        wait_for("containerd to answer", PATIENCE, || self.cri.require_ready())
    }
}
