//! A Kubernetes node without a kubelet: real containerd, runc and CNI plugins in private
//! namespaces, driven over CRI as kubelet would. Many labs can run side by side.
//!
//! Pids and paths are the lab's own, unless a name says "host".

pub mod api_server;
mod containerd;
mod cri;
pub mod crio;
mod deletion;
mod image;
pub mod journal;
mod messages;
mod node;
mod pod;
pub mod programs;
mod requests;
mod runtimes;
mod sabotage;
mod shims;
mod spec;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sched::{CloneFlags, setns};

pub use deletion::Deletion;
pub use messages::ExecSyncResponse;
pub use nix::sys::signal::Signal;
pub(crate) use node::LIBRARIES;
pub use node::{host_pid, signal};
pub use pod::{Container, Pod};
pub(crate) use runtimes::recent_tools;
pub use runtimes::{Containerd, Runtime};
pub use shims::StandInShim;
pub use spec::{CgroupNaming, ContainerSpec, PodSpec, Qos, VolumeKind};

use crate::tools;
use containerd::Logging;
use cri::Cri;
use node::{Node, Supervisor};

/// How long start-up steps may take. It allows for an emulated guest on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// What a lab is made from, in the cache.
pub struct Assets {
    /// Debian's packages, unpacked.
    pub tools: PathBuf,
    /// The container images, as an archive for `ctr`.
    pub images: PathBuf,
}

/// Fetches and builds all that `Lab::start` needs. It does not need root.
pub fn prepare() -> Result<Assets> {
    let tools = tools_dir()?;
    let images = image::archive(&tools)?;
    Ok(Assets { tools, images })
}

pub(crate) const PACKAGES: [&str; 4] =
    ["containerd", "runc", "containernetworking-plugins", "busybox-static"];

pub(crate) fn tools_dir() -> Result<PathBuf> {
    // bookworm's, whatever the machine runs: the threaded-cgroup hang needs runc 1.1.
    tools::debian("bookworm", &PACKAGES)
}

pub const CONTAINERD_ROOT: &str = "/var/lib/containerd";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Daemon {
    Containerd(Containerd),
    CrioStandIn,
    Crio(crio::Monitor),
}

#[derive(Clone, Debug)]
pub struct Builder {
    state_dir: PathBuf,
    socket: Option<PathBuf>,
    cgroup_prefix: String,
    root_on_disk: bool,
    daemon: Daemon,
    runtime: Runtime,
    logging: Logging,
    shim: Option<StandInShim>,
}

impl Builder {
    /// containerd's state folder, under /run. The default is /run/containerd.
    pub fn state_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.state_dir = dir.into();
        self
    }

    /// containerd's socket, under /run. The default is containerd.sock in the state folder.
    pub fn socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.socket = Some(path.into());
        self
    }

    /// A cgroup to put above kubepods, as kubelet's `--cgroup-root` does.
    pub fn cgroup_prefix(mut self, prefix: &str) -> Self {
        self.cgroup_prefix = prefix.to_owned();
        self
    }

    /// Puts [`CONTAINERD_ROOT`], and so the snapshots, on ext4 in place of tmpfs: for guests only.
    pub fn root_on_disk(mut self) -> Self {
        self.root_on_disk = true;
        self
    }

    /// The default is containerd 1.6 with runc 1.1.
    pub fn runtimes(mut self, containerd: Containerd, runtime: Runtime) -> Self {
        (self.daemon, self.runtime) = (Daemon::Containerd(containerd), runtime);
        self
    }

    /// CRI-O with conmon, in place of containerd: the real one if it has been supplied, and
    /// otherwise the stand-in.
    pub fn crio(mut self, runtime: Runtime) -> Self {
        let real = crio::supplied().map(|_| Daemon::Crio(crio::Monitor::Conmon));
        (self.daemon, self.runtime) = (real.unwrap_or(Daemon::CrioStandIn), runtime);
        self.socket(crio::SOCKET)
    }

    /// The real CRI-O, which must have been supplied.
    pub fn real_crio(self, runtime: Runtime, monitor: crio::Monitor) -> Self {
        Self { daemon: Daemon::Crio(monitor), ..self.crio(runtime) }
    }

    pub fn stand_in_shim(mut self, shim: StandInShim) -> Self {
        self.shim = Some(shim);
        self
    }

    /// Where containerd's output goes. The default is /var/log/daemon.log.
    pub fn output(mut self, output: journal::Output) -> Self {
        self.logging.output = output;
        self
    }

    /// Has containerd log at its debug level, at which it quotes commands and environments.
    pub fn debug_log(mut self) -> Self {
        self.logging.is_debug = true;
        self
    }

    pub fn json_log(mut self) -> Self {
        self.logging.is_json = true;
        self
    }

    pub fn start(self) -> Result<Lab> {
        ensure!(
            tools::is_root(),
            "the lab needs root, to make namespaces and run containers: use `cargo xtask` or sudo"
        );
        let socket = self.socket.unwrap_or_else(|| self.state_dir.join("containerd.sock"));
        for path in [&self.state_dir, &socket] {
            // Anywhere else could be the host's own file.
            ensure!(path.starts_with("/run"), "{} is not under /run", path.display());
        }
        let assets = prepare()?;
        let (node, supervisor) = Node::start(&assets.tools)?;
        if let Some(libraries) = self.runtime.libraries()? {
            node.prefer_libraries(&libraries)?;
        }
        let lab = Lab {
            cri: Cri::new(&node.path(&socket), self.daemon)?,
            node,
            socket,
            state_dir: self.state_dir,
            cgroup_prefix: self.cgroup_prefix,
            daemon: self.daemon,
            runtime: self.runtime,
            logging: self.logging,
            shim: self.shim,
            containerd_pid: AtomicU32::new(0),
            dropped: Arc::default(),
            holds_deletions: Arc::default(),
            _supervisor: supervisor,
        };
        if self.root_on_disk {
            lab.mount_disk(CONTAINERD_ROOT)?;
        }
        match self.daemon {
            Daemon::Containerd(_) => lab.set_up_containerd(&assets),
            Daemon::CrioStandIn | Daemon::Crio(_) => lab.set_up_crio(&assets),
        }
        .with_context(|| lab.containerd_log_tail())?;
        Ok(lab)
    }
}

/// A running lab. Dropping it, or the end of this process, removes everything in it.
pub struct Lab {
    node: Node,
    cri: Cri,
    socket: PathBuf,
    state_dir: PathBuf,
    cgroup_prefix: String,
    daemon: Daemon,
    runtime: Runtime,
    logging: Logging,
    shim: Option<StandInShim>,
    containerd_pid: AtomicU32,
    dropped: Arc<AtomicBool>,
    holds_deletions: Arc<AtomicBool>,
    _supervisor: Supervisor,
}

impl Lab {
    pub fn start() -> Result<Self> {
        Self::builder().start()
    }

    pub fn builder() -> Builder {
        Builder {
            state_dir: "/run/containerd".into(),
            socket: None,
            cgroup_prefix: String::new(),
            root_on_disk: false,
            daemon: Daemon::Containerd(Containerd::V1_6),
            runtime: Runtime::Runc1_1,
            logging: Logging::default(),
            shim: None,
        }
    }

    /// A command that runs in all of the lab's namespaces. See also [`host_pid`] and [`signal`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.node.command(program)
    }

    /// A command that sees the lab's processes and files, but keeps the host's network.
    pub fn observer(&self, program: impl AsRef<OsStr>) -> Command {
        self.node.enter(&["--mount", "--pid"], program)
    }

    /// Runs `script` with `sh -e`, and returns its stdout without the final newline.
    pub fn sh(&self, script: &str) -> Result<String> {
        let output = tools::run(self.command("sh").args(["-ec", script]))?;
        Ok(output.trim_end_matches('\n').to_owned())
    }

    /// Starts `script` as a child of the lab's pid 1, and returns the pid of its shell.
    /// Its output goes to /var/log/spawned.log.
    pub fn spawn(&self, script: &str) -> Result<u32> {
        let script = format!("echo $$; exec >> /var/log/spawned.log 2>&1\n{script}");
        let mut command = self.command("setsid");
        let pid = tools::run(command.args(["-f", "sh", "-c", &script]).stdin(Stdio::null()))?;
        pid.trim().parse().with_context(|| format!("cannot start {script:?}"))
    }

    /// Does `work` on a thread in the lab's network namespace. The sockets that it makes, and the
    /// threads that it starts, stay there.
    pub fn in_its_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let network = fs::File::open(self.path("/proc/1/ns/net"))?;
        let inside = || {
            setns(network, CloneFlags::CLONE_NEWNET)?;
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join()).map_err(|_| anyhow!("it has panicked"))?
    }

    /// Where this process finds a path of the lab.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.node.path(path)
    }

    fn mount_disk(&self, path: &str) -> Result<()> {
        ensure!(crate::guest::in_guest(), "loop devices belong to the whole machine: use a guest");
        let image = format!("/run/{}.img", new_uuid()?);
        self.sh(&format!("mkdir -p {path}; truncate -s 128M {image}; mkfs.ext4 -q {image}; mount -o loop {image} {path}")).map(drop)
    }

    pub fn has_crio(&self) -> bool {
        !matches!(self.daemon, Daemon::Containerd(_))
    }

    pub fn runtime(&self) -> Runtime {
        self.runtime
    }

    /// The cgroup that holds the whole lab, as the host sees it.
    pub fn host_cgroup(&self) -> &Path {
        &self.node.cgroups.on_host[0]
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.dropped.store(true, Ordering::Relaxed);
        crate::keep::state_folder(&self.path("/var/lib/termtrace"));
        if thread::panicking() {
            eprintln!("{}", self.containerd_log_tail());
        }
    }
}

/// Repeats `attempt` until it succeeds. After `timeout`, fails with its last error.
pub fn wait_for<T>(
    what: &str,
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() >= timeout => {
                return Err(error.context(format!("waited {timeout:?} for {what}")));
            }
            Err(_) => thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn new_uuid() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().to_owned())
}
