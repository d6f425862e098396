//! The lab's namespaces and cgroups: making them, entering them and removing them.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{new_uuid, wait_for};
use crate::guest::in_guest;
use crate::tools::run;

const CGROUP_MOUNT: &str = "/sys/fs/cgroup";
pub(crate) const LIBRARIES: &str = "/lib/x86_64-linux-gnu";
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// A way into a running lab.
#[derive(Clone)]
pub(super) struct Node {
    /// The lab's pid 1, as the host knows it.
    init_pid: u32,
    search_path: OsString,
    pub cgroups: Cgroups,
}

#[derive(Clone)]
pub(super) struct Cgroups {
    /// The lab's cgroup in each hierarchy, as the host sees it. The first holds its processes.
    pub on_host: Vec<PathBuf>,
    /// The lab's cgroup as a cgroup path inside the lab.
    pub root: String,
    /// Where the hierarchies are mounted inside the lab.
    pub mounts: Vec<PathBuf>,
}

impl Cgroups {
    fn choose() -> Result<Self> {
        let name = format!("termtrace-lab-{}-{}", std::process::id(), &new_uuid()?[..8]);
        let table = fs::read_to_string("/proc/self/mounts")?;
        let mounts_of = |kind: &str| -> Vec<PathBuf> {
            let rows = table.lines().map(|line| line.split(' ').collect::<Vec<_>>());
            rows.filter(|row| row.get(2) == Some(&kind)).map(|row| row[1].into()).collect()
        };
        let (mut v1, v2) = (mounts_of("cgroup"), mounts_of("cgroup2"));
        // v1 hierarchies are shared by the whole machine, so only a guest's are used.
        if in_guest() && !v1.is_empty() {
            v1.sort_by_key(|mount| !mount.ends_with("freezer"));
            let mounts = [v1, v2].concat();
            let on_host = mounts.iter().map(|mount| mount.join(&name)).collect();
            return Ok(Self { on_host, root: format!("/{name}"), mounts });
        }
        let tree = v2.first().context("the lab needs a mounted cgroup v2 tree")?;
        Ok(Self {
            on_host: vec![tree.join(name)],
            root: String::new(),
            mounts: vec![CGROUP_MOUNT.into()],
        })
    }

    fn has_namespace(&self) -> bool {
        self.root.is_empty()
    }

    /// The folders of the cgroup `path` inside the lab, one per hierarchy.
    pub fn dirs(&self, path: &str) -> Vec<PathBuf> {
        self.mounts.iter().map(|mount| mount.join(path.trim_start_matches('/'))).collect()
    }
}

/// Owns the lab: dropping it ends every process and removes the cgroups.
pub(super) struct Supervisor(Child);

impl Drop for Supervisor {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let ended = wait_for("the lab to end", Duration::from_secs(15), || {
            self.0.try_wait()?.context("one of its processes cannot be killed")
        });
        if let Err(error) = ended {
            eprintln!("warning: {error:#}");
        }
    }
}

impl Node {
    /// Makes the namespaces. `tools` is where the Debian packages are unpacked.
    pub fn start(tools: &Path) -> Result<(Self, Supervisor)> {
        let cgroups = Cgroups::choose()?;
        let search_path =
            format!("{0}/usr/bin:{0}/usr/sbin:{0}/bin:{SYSTEM_PATH}", tools.display()).into();
        let mut supervisor = Supervisor(
            Command::new("sh")
                .args(["-c", include_str!("scripts/supervisor.sh"), "lab-supervisor"])
                .arg(include_str!("scripts/init.sh"))
                .args(&cgroups.on_host)
                .env("PATH", &search_path)
                .env("LAB_CGROUP2", if cgroups.has_namespace() { "1" } else { "" })
                // Out of reach of Ctrl-C, so that it outlives the test and cleans up.
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?,
        );
        let mut line = String::new();
        BufReader::new(supervisor.0.stdout.take().context("no stdout")?).read_line(&mut line)?;
        let Ok(init_pid) = line.trim().parse() else {
            let mut errors = String::new();
            supervisor.0.stderr.take().context("no stderr")?.read_to_string(&mut errors)?;
            bail!("cannot make the lab's namespaces: {}", errors.trim());
        };
        Ok((Self { init_pid, search_path, cgroups }, supervisor))
    }

    /// Lays a folder of libraries over the machine's, in the lab's mount namespace alone. Running
    /// a program through a newer loader would instead give its process the loader's name.
    pub fn prefer_libraries(&self, folder: &Path) -> Result<()> {
        // One mount, since the loader and libc must change together.
        let script = r#"cd "$0" && mount -n -t overlay -o "lowerdir=.:$1" overlay "$1""#;
        run(self.command("sh").args(["-c", script]).arg(folder).arg(LIBRARIES)).map(drop)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut namespaces = vec!["--mount", "--pid", "--net"];
        namespaces.extend(self.cgroups.has_namespace().then_some("--cgroup"));
        self.enter(&namespaces, program)
    }

    /// Every command joins the lab's cgroup, so that none outlives the lab.
    pub fn enter(&self, namespaces: &[&str], program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", r#"echo $$ > "$0" && exec nsenter "$@""#])
            .arg(self.cgroups.on_host[0].join("node/cgroup.procs"))
            .arg(format!("--target={}", self.init_pid))
            .args(namespaces)
            .arg("--")
            .arg(program)
            .env("PATH", &self.search_path);
        command
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let root = PathBuf::from(format!("/proc/{}/root", self.init_pid));
        let path = path.as_ref();
        // /var/run is an absolute link, which would lead out to the host's /run.
        match path.strip_prefix("/var/run") {
            Ok(rest) => root.join("run").join(rest),
            Err(_) => root.join(path.strip_prefix("/").unwrap_or(path)),
        }
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<String> {
        let path = path.as_ref();
        fs::read_to_string(self.path(path)).with_context(|| format!("reading {}", path.display()))
    }
}

/// The host pid of the program behind a child of `Lab::command` or `Lab::observer`.
/// The child itself is nsenter, which forks.
pub fn host_pid(child: &Child) -> Result<u32> {
    let children = format!("/proc/{0}/task/{0}/children", child.id());
    wait_for("nsenter to fork", Duration::from_secs(10), || {
        Ok(fs::read_to_string(&children)?.trim().parse()?)
    })
}

/// Signals the program behind a child of `Lab::command` or `Lab::observer`.
pub fn signal(child: &Child, signal: Signal) -> Result<()> {
    kill(Pid::from_raw(host_pid(child)?.try_into()?), signal)?;
    // nsenter stops when its child does, and would then never reap it.
    if matches!(signal, Signal::SIGCONT | Signal::SIGKILL) {
        kill(Pid::from_raw(child.id().try_into()?), Signal::SIGCONT)?;
    }
    Ok(())
}
