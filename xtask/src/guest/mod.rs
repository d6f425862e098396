//! Runs a test executable on another kernel, in an emulated machine that has only an initramfs.
//! A test there may use cgroup v1, freeze file systems and hang mounts.

mod arm64;
mod console;
mod initramfs;
mod kernel;
pub(crate) mod qemu;

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail};

pub use kernel::Kernel;

use crate::tools::run;
use console::Console;

/// Set in a guest, to the name of its kernel.
const GUEST_VARIABLE: &str = "TERMTRACE_GUEST";
const TIMEOUT: Duration = Duration::from_secs(20 * 60);
/// A boot takes 10 to 20 s, but on a busy host the emulated kernel can hang before its first word.
const BOOT_TIMEOUT: Duration = Duration::from_secs(90);

/// Whether this process runs in a guest, where it may wedge the whole machine.
pub fn in_guest() -> bool {
    std::env::var_os(GUEST_VARIABLE).is_some()
}

/// Fetches all that guests with these kernels need. It does not need root.
pub fn prepare(kernels: &[Kernel]) -> Result<()> {
    crate::lab::prepare()?;
    crate::lab::recent_tools()?;
    for kernel in kernels {
        qemu::command(kernel.is_arm64())?;
        kernel.prepare()?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cgroups {
    V2,
    V1,
    /// The controllers on v1, and an empty v2 tree at /sys/fs/cgroup/unified.
    Hybrid,
}

impl Cgroups {
    pub fn name(self) -> &'static str {
        match self {
            Self::V2 => "v2",
            Self::V1 => "v1",
            Self::Hybrid => "hybrid",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Guest {
    pub kernel: Kernel,
    pub cgroups: Cgroups,
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Linux {}, cgroup {}", self.kernel.name(), self.cgroups.name())
    }
}

impl Guest {
    /// Boots, runs `test_binary`, or its build for arm64, with `args` and streams its output to stderr. It does not need root.
    /// Fails unless at least one test ran and all passed, within 20 minutes. The tests' recordings
    /// go to the folder `keep`.
    pub fn run_tests(&self, test_binary: &Path, args: &[&str], keep: Option<&Path>) -> Result<()> {
        let kernel = self.kernel.prepare()?;
        let initramfs = initramfs::pack(self, &kernel, test_binary, args, keep.is_some())?;
        let recordings = tempfile::NamedTempFile::new()?;
        let boot = || self.boot(&kernel, initramfs.path(), recordings.path());
        let console = match boot()? {
            Some(console) => console,
            None => {
                eprintln!("warning: the guest with {self} did not boot; trying once more");
                boot()?.with_context(|| format!("the guest with {self} does not boot"))?
            }
        };
        if let Some(folder) = keep.filter(|_| console.finished()) {
            std::fs::create_dir_all(folder)?;
            run(Command::new("tar").arg("-xzf").arg(recordings.path()).arg("-C").arg(folder))?;
        }
        console.verdict().with_context(|| format!("in the guest with {self}"))
    }

    /// Their names, but for the number.
    fn serial_ports(&self) -> &'static str {
        if self.kernel.is_arm64() { "ttyAMA" } else { "ttyS" }
    }

    /// `None` if the guest never printed anything, and so ran no test.
    fn boot(&self, kernel: &Path, initramfs: &Path, recordings: &Path) -> Result<Option<Console>> {
        let (output, input) = io::pipe()?;
        let is_arm64 = self.kernel.is_arm64();
        // Emulating the newest Arm CPU's pointer authentication would take most of the time.
        let machine: &[&str] =
            if is_arm64 { &["-M", "virt", "-cpu", "cortex-a72"] } else { &["-cpu", "max"] };
        let settings =
            format!("console={}0 quiet mitigations=off oops=panic panic=-1", self.serial_ports());
        let mut qemu = qemu::command(is_arm64)?
            .args(machine)
            // Not KVM: it is often absent, and can hang when nested.
            .args(["-accel", "tcg,thread=multi", "-smp", "2", "-m", "3G"])
            .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"])
            .args(["-serial", "stdio", "-serial", &format!("file:{}", recordings.display())])
            .arg("-kernel")
            .arg(kernel.join("vmlinuz"))
            .arg("-initrd")
            .arg(initramfs)
            .args(["-append", &settings])
            .stdin(Stdio::null())
            .stdout(input.try_clone()?)
            .stderr(input)
            .spawn()
            .context("starting QEMU")?;
        let console = self.watch(lines(output));
        // A guest with a wedged file system may never finish powering off.
        qemu.kill()?;
        qemu.wait()?;
        console.with_context(|| format!("in the guest with {self}"))
    }

    fn watch(&self, lines: Receiver<String>) -> Result<Option<Console>> {
        let start = Instant::now();
        let mut console = Console::default();
        let mut has_spoken = false;
        while !console.finished() {
            let limit = if has_spoken { TIMEOUT } else { BOOT_TIMEOUT };
            match lines.recv_timeout(limit.saturating_sub(start.elapsed())) {
                Ok(line) if start.elapsed() < TIMEOUT => {
                    eprintln!("[{} {}] {line}", self.kernel.name(), self.cgroups.name());
                    console.read(&line);
                    has_spoken = true;
                }
                Err(RecvTimeoutError::Disconnected) => break,
                _ if !has_spoken => return Ok(None),
                _ => bail!("timed out after {TIMEOUT:?}"),
            }
        }
        Ok(Some(console))
    }
}

/// Reads on a thread, so that a silent guest can time out.
fn lines(output: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).trim_end().to_owned()))
    });
    receiver
}
