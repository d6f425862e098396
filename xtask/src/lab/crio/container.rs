//! One container: created under conmon, and started, stopped and deleted by running its runtime.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::bundle::Sandbox;
use super::{BUNDLES, CONMON, LAYERS, bundle_of, folder_on_disk};
use crate::lab::image::APP_SIGUSR1;
use crate::lab::messages::ContainerConfig;
use crate::lab::new_uuid;
use crate::tools::run;

pub const EXITS: &str = "/var/run/crio/exits";
/// runc or crun, behind the lab's wrapper.
const RUNTIME: &str = "/run/lab/lab-runtime";
const RUNTIME_ROOT: &str = "/run/lab/runtime";
const POLL: Duration = Duration::from_millis(100);
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const EXIT_FILE_WAIT: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);

pub struct Container {
    pub id: String,
    pub sandbox_id: String,
    pid: u64,
    stop_signal: &'static str,
    conmon_cgroup: PathBuf,
    stopped: Once,
    is_exit_noticed: AtomicBool,
    /// It is held while the runtime is asked, as CRI-O's lock on a container is.
    has_exit_code: Mutex<bool>,
}

pub fn new_id() -> Result<String> {
    Ok((new_uuid()? + &new_uuid()?).replace('-', ""))
}

impl Container {
    pub fn create(sandbox: &Sandbox, config: &ContainerConfig) -> Result<Self> {
        let id = new_id()?;
        sandbox.write_for(&id, config, &mount_rootfs(&id)?)?;
        let metadata = config.metadata.as_ref().context("no metadata")?;
        let name = sandbox.full_name(&metadata.name, metadata.attempt);
        let conmon = conmon(&id, &name, &sandbox.log_directory.join(&config.log_path))?;
        let conmon_cgroup = sandbox.cgroup(&format!("crio-conmon-{id}"));
        let wants_sigusr1 = config.image.as_ref().is_some_and(|image| image.image == APP_SIGUSR1);
        Ok(Self {
            pid: start_conmon(conmon, &conmon_cgroup)?,
            id,
            sandbox_id: sandbox.id.clone(),
            stop_signal: if wants_sigusr1 { "10" } else { "15" },
            conmon_cgroup,
            stopped: Once::new(),
            is_exit_noticed: AtomicBool::default(),
            has_exit_code: Mutex::default(),
        })
    }

    pub fn start(&self) -> Result<()> {
        runtime(&["start", &self.id])?;
        runtime(&["state", &self.id])?;
        self.record("running")
    }

    /// The first request does the work, even if its caller gives up. Later ones only wait for it.
    pub fn stop(&self, grace: Duration) {
        self.stopped.call_once(|| {
            if self.is_living() {
                self.signal_until_dead(grace);
            }
        });
        self.clear_up();
    }

    /// True the first time.
    pub fn take_exit_notice(&self) -> bool {
        !self.is_exit_noticed.swap(true, Ordering::Relaxed)
    }

    /// It follows both a stop and conmon's exit file, whichever comes first.
    pub fn clear_up(&self) {
        let mut has_exit_code = self.has_exit_code.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(&mut has_exit_code, true) {
            return;
        }
        // A rootfs that is busy is logged, and fails nothing.
        let rootfs = format!("{LAYERS}/{}/merged", self.id);
        log_failure(nix::mount::umount(rootfs.as_str()).map_err(Into::into));
        log_failure(runtime(&["state", &self.id]));
        let exit_file = Path::new(EXITS).join(&self.id);
        let began = Instant::now();
        while !exit_file.exists() && began.elapsed() < EXIT_FILE_WAIT {
            thread::sleep(FIRST_BACKOFF);
        }
        log_failure(runtime(&["state", &self.id]));
        log_failure(self.record("stopped"));
    }

    fn record(&self, status: &str) -> Result<()> {
        let (path, state) =
            (folder_on_disk(&self.id).join("state.json"), json!({"status": status}));
        fs::write(path.with_extension("new"), state.to_string())?;
        Ok(fs::rename(path.with_extension("new"), path)?)
    }

    fn signal_until_dead(&self, grace: Duration) {
        log_failure(runtime(&["kill", &self.id, self.stop_signal]));
        let deadline = Instant::now() + grace;
        while self.is_living() && Instant::now() < deadline {
            thread::sleep(POLL);
        }
        let mut backoff = FIRST_BACKOFF;
        while self.is_living() {
            log_failure(runtime(&["kill", &self.id, "KILL"]));
            if self.is_living() {
                thread::sleep(backoff);
                backoff = (2 * backoff).min(LONGEST_BACKOFF);
            }
        }
    }

    /// A zombie is dead, whether or not conmon has noticed.
    fn is_living(&self) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
    }

    pub fn remove(&self) -> Result<()> {
        self.stop(Duration::ZERO);
        runtime(&["delete", "--force", &self.id])?;
        // Either may be gone already: the cgroup goes with the pod's.
        let _ = fs::remove_file(Path::new(EXITS).join(&self.id));
        let _ = fs::remove_dir(&self.conmon_cgroup);
        Ok(fs::remove_dir_all(format!("{BUNDLES}/{}", self.id))?)
    }
}

fn runtime(args: &[&str]) -> Result<()> {
    run(Command::new(RUNTIME).args(["--root", RUNTIME_ROOT]).args(args)).map(drop)
}

fn log_failure<T>(result: Result<T>) {
    if let Err(error) = result {
        eprintln!("{error:#}");
    }
}

fn mount_rootfs(id: &str) -> Result<String> {
    let [diff, work, merged] =
        ["diff", "work", "merged"].map(|name| format!("{LAYERS}/{id}/{name}"));
    [&diff, &work, &merged].into_iter().try_for_each(fs::create_dir_all)?;
    let options = format!("lowerdir={LAYERS}/image/diff,upperdir={diff},workdir={work}");
    nix::mount::mount(
        Some("overlay"),
        merged.as_str(),
        Some("overlay"),
        nix::mount::MsFlags::empty(),
        Some(options.as_str()),
    )?;
    Ok(merged)
}

fn conmon(id: &str, name: &str, log: &Path) -> Result<Command> {
    let bundle = bundle_of(id);
    let persistent = folder_on_disk(id);
    fs::create_dir_all(&persistent)?;
    let mut command = Command::new(CONMON);
    command.current_dir(&bundle).arg("-b").arg(&bundle);
    command.args(["-c", id, "--exit-dir", EXITS, "-l"]).arg(log);
    command.args(["--log-level", "info", "-n", name]);
    command.arg("-P").arg(bundle.join("conmon-pidfile")).arg("-p").arg(bundle.join("pidfile"));
    command.arg("--persist-dir").arg(persistent).args(["-r", RUNTIME]);
    command.args(["--runtime-arg", &format!("--root={RUNTIME_ROOT}")]);
    command.args(["--socket-dir-path", "/var/run/crio", "--syslog", "-u", id]);
    Ok(command)
}

/// conmon waits to be put in its cgroup, forks, has the runtime create the container, and tells its pid.
fn start_conmon(mut conmon: Command, cgroup: &Path) -> Result<u64> {
    // Unlike the standard library's, these pipes stay open across exec.
    let ((wait, go), (news, tell)) = (nix::unistd::pipe()?, nix::unistd::pipe()?);
    conmon.env("_OCI_STARTPIPE", wait.as_raw_fd().to_string());
    conmon.env("_OCI_SYNCPIPE", tell.as_raw_fd().to_string());
    let mut child = conmon.spawn()?;
    drop((wait, tell));
    fs::create_dir_all(cgroup)?;
    fs::write(cgroup.join("cgroup.procs"), child.id().to_string())?;
    File::from(go).write_all(&[0])?;
    ensure!(child.wait()?.success(), "conmon failed");

    let mut line = String::new();
    BufReader::new(File::from(news)).read_line(&mut line)?;
    let news: Value = serde_json::from_str(&line).context("conmon told nothing")?;
    news["pid"].as_u64().with_context(|| format!("the container was not created: {news}"))
}
