//! A Kubernetes cluster of one node in an emulated machine, driven from the host.
//!
//! etcd, kube-apiserver, kube-controller-manager, kube-scheduler, containerd and kubelet are
//! systemd units of those names, and log to the journal. The guest reaches nothing outside.

mod credentials;
mod disk;
mod gvisor;
mod initramfs;
mod machine;
mod options;
mod start;

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub use disk::fetch_kubernetes;
pub use machine::stop;
pub use options::{Driver, Options, Paths};

use crate::guest::qemu;
use crate::tools::{kubernetes, run};
use machine::Machine;

/// busybox, and also the pause image. With no command it idles, and exits 0 on SIGTERM.
pub const IMAGE: &str = "lab.invalid/busybox:1";

/// Besides the default, which is runc 1.3. `wrapped` runs /usr/local/bin/lab-runtime.
pub const RUNTIME_CLASSES: [&str; 4] = ["runc-old", "crun", "gvisor", "wrapped"];

/// Names the state folder of a running guest, for [`Cluster::from_env_or_boot`].
pub const CLUSTER_VARIABLE: &str = "TERMTRACE_CLUSTER";

const NODE_NAME: &str = "lab-node";

/// Fetches and builds all that [`Cluster::boot`] needs. It does not need root.
pub fn prepare() -> Result<()> {
    qemu::command(false)?;
    disk::prepare().map(drop)
}

/// A running cluster. One that this process booted ends when it is dropped, or with the process.
pub struct Cluster {
    dir: PathBuf,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    machine: Option<Machine>,
}

impl Cluster {
    /// Returns once pods can be created.
    pub fn boot(options: Options) -> Result<Self> {
        let machine = Machine::start()?;
        let mut cluster = Self::in_folder(machine.dir())?;
        cluster.machine = Some(machine);
        cluster.bring_up(options).with_context(|| cluster.last_words())?;
        Ok(cluster)
    }

    /// Uses a guest that `cargo xtask lab` left running, and leaves it running.
    pub fn attach(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        ensure!(
            machine::is_running(&dir),
            "no guest runs in {}: start one with `cargo xtask lab --detach`",
            dir.display()
        );
        Self::in_folder(&dir)
    }

    /// Attaches if `TERMTRACE_CLUSTER` is set, switching that guest to `options`. Else boots.
    pub fn from_env_or_boot(options: Options) -> Result<Self> {
        let Some(dir) = std::env::var_os(CLUSTER_VARIABLE).filter(|dir| !dir.is_empty()) else {
            return Self::boot(options);
        };
        let cluster = Self::attach(dir)?;
        cluster.reconfigure(options)?;
        Ok(cluster)
    }

    fn in_folder(dir: &Path) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            kubeconfig: dir.join("kubeconfig"),
            kubectl: kubernetes("kubectl")?,
            machine: None,
        })
    }

    /// Leaves the guest running after this process, until [`stop`].
    pub fn detach(mut self) -> Result<()> {
        self.machine.take().map_or(Ok(()), Machine::detach)
    }

    /// The state folder, for [`Cluster::attach`] and [`stop`].
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// An administrator's, for use on the host. The guest's is /root/.kube/config.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn node_name(&self) -> &'static str {
        NODE_NAME
    }

    /// The host's kubectl, set to use this cluster.
    pub fn kubectl_command(&self) -> Command {
        let mut kubectl = Command::new(&self.kubectl);
        kubectl.arg("--kubeconfig").arg(&self.kubeconfig);
        kubectl.arg("--cache-dir").arg(self.dir.join("kubectl-cache"));
        kubectl
    }

    /// Runs the host's kubectl, and returns its stdout without the final newline.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        output(self.kubectl_command().args(args))
    }

    /// Applies manifests, in YAML or JSON.
    pub fn apply(&self, yaml: &str) -> Result<()> {
        let mut manifests = tempfile::tempfile()?;
        manifests.write_all(yaml.as_bytes())?;
        manifests.rewind()?;
        // Validation would fetch the OpenAPI document, which is very slow under emulation.
        // A server-side apply refuses unknown fields all the same.
        let args =
            ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-"];
        run(self.kubectl_command().args(args).stdin(manifests)).map(drop)
    }

    /// Runs `script` as root with `bash -e`, and returns its stdout without the final newline.
    pub fn sh(&self, script: &str) -> Result<String> {
        output(&mut self.command(script))
    }

    /// A command with the streams and exit code of `script`, run as [`Cluster::sh`] runs it.
    /// Signals to the command do not reach the script: send those in the guest.
    pub fn command(&self, script: &str) -> Command {
        let mut ssh = self.ssh(&["-T"]);
        ssh.arg(format!("set -e\n{script}"));
        ssh
    }

    /// An interactive root shell.
    pub fn shell(&self) -> Command {
        self.ssh(&["-t"])
    }

    /// Copies a file with its mode, making its folder. It may replace a program that is running.
    pub fn copy_in(&self, host_path: impl AsRef<Path>, guest_path: &str) -> Result<()> {
        let host_path = host_path.as_ref();
        let file =
            File::open(host_path).with_context(|| format!("opening {}", host_path.display()))?;
        let mode = file.metadata()?.permissions().mode() & 0o777;
        // The name is hidden until the file is whole, as kubelet's static pod folder needs.
        let script = format!(
            r#"to='{}'; folder=$(dirname "$to"); mkdir -p "$folder"
            cat > "$folder/.$$"; chmod {mode:o} "$folder/.$$"; mv -T "$folder/.$$" "$to""#,
            guest_path.replace('\'', r"'\''")
        );
        run(self.command(&script).stdin(file)).map(drop)
    }

    fn ssh(&self, options: &[&str]) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.dir.join("ssh_config")).args(options).args(["--", NODE_NAME]);
        ssh
    }
}

fn output(command: &mut Command) -> Result<String> {
    Ok(run(command.stdin(Stdio::null()))?.trim_end_matches('\n').to_owned())
}
