//! What an OCI runtime says of itself: its version, and the errors in its log.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use super::root::Root;
use super::{bounded, procfs};
use crate::clock;
use termtrace_core::model::Pid;
use termtrace_core::model::error_text;
use termtrace_core::model::evidence::LoggedError;
use termtrace_core::model::messages::Meaning;
use termtrace_core::model::node::{BadProgram, Flaw};

/// On a busy node a version can take longer. It is then there for the next look.
pub const SHORT_WAIT: Duration = Duration::from_millis(800);
/// For a caller that has no next look.
pub const WHOLE_WAIT: Duration = Duration::from_secs(10);
const MOST_VERSIONS: usize = 32;

/// By path and time of modification, so that an upgrade shows.
type Versions = BTreeMap<(String, Option<SystemTime>), String>;

fn versions() -> MutexGuard<'static, Versions> {
    static KNOWN: Mutex<Versions> = Mutex::new(BTreeMap::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn search_path(root: Root, shim: Option<Pid>) -> String {
    let environment = procfs::risky_text(shim.unwrap_or(root.pid), "environ").unwrap_or_default();
    let own = environment.split('\0').find_map(|pair| pair.strip_prefix("PATH="));
    own.unwrap_or("/usr/sbin:/usr/bin").into()
}

fn locate(root: Root, search_path: &str, program: &str) -> Option<String> {
    if program.starts_with('/') {
        return root.exists(program).then(|| program.into());
    }
    search_path
        .split(':')
        .map(|folder| format!("{folder}/{program}"))
        .find(|path| root.exists(path))
}

/// A runtime's path or name, if its shim would not find it.
pub fn missing(root: Root, shim: Option<Pid>, runtime: &str) -> Option<String> {
    locate(root, &search_path(root, shim), runtime).is_none().then(|| runtime.into())
}

/// The same, and also if its shim would find it and could not start it.
pub fn flaw(root: Root, shim: Option<Pid>, runtime: &str) -> Option<BadProgram> {
    match locate(root, &search_path(root, shim), runtime) {
        Some(path) => root.flaw_of_program(path),
        None => Some(BadProgram { path: runtime.into(), flaw: Flaw::Missing }),
    }
}

/// Such as `runc 1.1.12`.
pub fn version(root: Root, shim: Option<Pid>, runtime: &str, wait: Duration) -> Option<String> {
    let line = version_line(root, shim, runtime, wait)?;
    let (name, number) = line.split_once(" version ")?;
    Some(format!("{name} {number}"))
}

/// Such as `2.0.1`, from containerd's name, module, version and commit.
pub fn daemon_version(root: Root, daemon: Pid, wait: Duration) -> Option<String> {
    let line = version_line(root, Some(daemon), &procfs::link(daemon, "exe")?, wait)?;
    Some(line.split(' ').nth(2)?.trim_start_matches('v').into())
}

/// Runs a program with `--version`, which changes nothing; a binary has no reliable place for the number.
fn version_line(root: Root, caller: Option<Pid>, program: &str, wait: Duration) -> Option<String> {
    let search_path = search_path(root, caller);
    let program = locate(root, &search_path, program)?;
    let binary = (program.clone(), root.modified(&program));
    if let Some(known) = versions().get(&binary) {
        return Some(known.clone());
    }
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("termtrace")
        .args(["runtime-version", &root.pid.to_string(), &program])
        .env_clear()
        .env("PATH", search_path)
        .current_dir("/");
    bounded::within(wait, format!("{program} --version"), move || {
        let version = run(command, &program)?;
        let mut known = versions();
        if known.len() == MOST_VERSIONS {
            known.pop_first();
        }
        known.insert(binary, version.clone());
        Some(version)
    })?
}

fn run(mut command: Command, program: &str) -> Option<String> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let output = child.stdout.take()?;
    let read = move || std::io::read_to_string(output.take(4096)).ok();
    let text = bounded::within(WHOLE_WAIT, format!("the output of {program}"), read);
    // It is termtrace's own child.
    let _ = child.kill().and_then(|()| child.wait());
    text??.lines().next().map(str::to_owned)
}

/// Becomes `program --version` in the root of process `pid`, as termtrace's own image has neither
/// the loader nor the shell that the program may need. Returns only on failure.
pub fn exec_for_version(pid: Pid, program: &str) -> std::io::Error {
    let root = format!("/proc/{pid}/root");
    let program =
        if std::os::unix::fs::chroot(&root).is_ok() { program.into() } else { root + program };
    Command::new(program).arg("--version").current_dir("/").exec()
}

/// The last line of the bundle's `log.json`, if it tells of a failed kill or delete. The log also
/// holds failed execs, which quote their command, so only known phrases are taken.
pub fn logged_error(root: Root, bundle: &str) -> Option<LoggedError> {
    #[derive(Deserialize)]
    struct Line {
        level: String,
        msg: String,
    }
    let path = format!("{bundle}/log.json");
    let log = root.text(&path)?;
    let errors = log
        .lines()
        .rev()
        .filter_map(|line| serde_json::from_str::<Line>(line).ok())
        .filter(|line| line.level == "error");
    let mut of_teardown = errors.take(8).filter(|line| error_text::is_of_a_stop(&line.msg));
    let text = of_teardown.find(|line| Meaning::StopFailed.is_in(&line.msg))?.msg;
    Some(LoggedError { text: text.into(), at: clock::monotonic(root.modified(&path)?) })
}
