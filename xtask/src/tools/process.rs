//! Finding, copying and running programs.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::cache_dir;

/// Runs `command` to its end and returns its stdout. A failure carries its stderr.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}): {}", output.status, stderr.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a command with its output on the terminal.
pub fn show(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("starting {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// `command` under sudo with this user's cache, or unchanged for root. Set its stdio afterwards.
pub fn as_root(command: Command) -> Command {
    if is_root() {
        return command;
    }
    let assign = |name: &std::ffi::OsStr, value: &std::ffi::OsStr| -> OsString {
        [name, "=".as_ref(), value].into_iter().collect()
    };
    let mut sudo = Command::new("sudo");
    // sudo clears the environment, so `env` sets it again on the other side.
    sudo.arg("env");
    sudo.arg(assign("TERMTRACE_CACHE".as_ref(), cache_dir().as_os_str()));
    sudo.args(command.get_envs().filter_map(|(name, value)| Some(assign(name, value?))));
    sudo.arg(command.get_program()).args(command.get_args());
    if let Some(dir) = command.get_current_dir() {
        sudo.current_dir(dir);
    }
    sudo
}

/// A binary of this build: next to the current executable, or one folder up as it is for a test.
pub fn sibling(name: &str) -> Result<PathBuf> {
    let exe = env::current_exe()?;
    let mut candidates = exe.ancestors().skip(1).take(2).map(|dir| dir.join(name));
    candidates.find(|path| path.is_file()).with_context(|| {
        format!("no {name} near {}: run `cargo build -p termtrace -p xtask`", exe.display())
    })
}

/// Finds `program` on PATH, or in the sbin folders that a user's PATH omits.
pub fn which(program: &str) -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
        .with_context(|| format!("{program} is not on PATH"))
}

/// The shared libraries and the loader that `program` needs: none if it is static.
pub fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    // ldd's status is ignored, because it fails on a static program.
    let output = Command::new("ldd").arg(program).output().context("starting ldd")?;
    let listing = String::from_utf8_lossy(&output.stdout);
    ensure!(!listing.contains("not found"), "{} lacks a library:\n{listing}", program.display());
    Ok(listing.split_whitespace().filter(|w| w.starts_with('/')).map(PathBuf::from).collect())
}

/// Copies `from` to the path `to` of the tree at `root`, replacing what is there.
pub fn copy_into(root: &Path, from: &Path, to: impl AsRef<Path>) -> Result<()> {
    let to = to.as_ref();
    let target = root.join(to.strip_prefix("/").unwrap_or(to));
    fs::create_dir_all(target.parent().unwrap_or(root))?;
    // Copying onto a link would overwrite what it points to.
    let _ = fs::remove_file(&target);
    fs::copy(from, target).with_context(|| format!("copying {}", from.display()))?;
    Ok(())
}

/// Writes an executable file.
pub fn write_script(path: &Path, text: &str) -> Result<()> {
    // A child writes it: were it open here, a fork by another thread could keep it open,
    // and running it would fail with ETXTBSY.
    run(Command::new("sh")
        .args(["-c", r#"printf %s "$1" > "$0""#])
        .arg(path)
        .arg(text)
        .stdin(Stdio::null()))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}
