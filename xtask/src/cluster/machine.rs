//! The QEMU process and its state folder, which go together.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{credentials, disk, initramfs, qemu};
use crate::lab::wait_for;

const MONITOR: &str = "monitor";

/// The second line turns off what is costly under emulation.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet oops=panic panic=-1 systemd.unit=lab.target \
    mitigations=off init_on_alloc=0 audit=0 tsc=reliable";

pub struct Machine {
    dir: PathBuf,
    /// keeper.sh, which ends QEMU and removes the folder when its stdin closes.
    keeper: Option<Child>,
    /// Has no name, so that it can still be read when the folder has gone.
    console: File,
}

impl Machine {
    pub fn start() -> Result<Self> {
        let qemu = qemu::command(false)?;
        let disk = disk::prepare()?;
        let dir = tempfile::Builder::new()
            .prefix("termtrace-cluster-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let (ssh_port, api_port) = (free[0].local_addr()?.port(), free[1].local_addr()?.port());
        initramfs::pack(&disk, &dir.path().join("initramfs"), |root| {
            credentials::generate(dir.path(), root, ssh_port, api_port)
        })?;
        drop(free);

        let console = tempfile::tempfile()?;
        let forward = |host, guest| format!("hostfwd=tcp:127.0.0.1:{host}-:{guest}");
        let network = [forward(ssh_port, 22), forward(api_port, 443)].join(",");
        // In a session of its own, so that Ctrl-C leaves it to clean up.
        let keeper = Command::new("setsid")
            .args(["sh", "-c", include_str!("scripts/keeper.sh"), "keeper"])
            .arg(dir.path())
            .arg(qemu.get_program())
            .args(qemu.get_args())
            .envs(qemu.get_envs().filter_map(|(name, value)| Some((name, value?))))
            // Not KVM: it is often absent, and can hang when nested. Newer processors are slower to emulate.
            .args(["-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-smp", "2", "-m", "4G"])
            .args(["-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio"])
            .args(["-monitor", &format!("unix:{MONITOR},server=on,wait=off")])
            .args(["-netdev", &format!("user,id=net,restrict=on,ipv6=off,{network}")])
            .args(["-device", "virtio-net-pci,netdev=net,romfile="])
            // Writes go to an overlay that QEMU unlinks at once.
            .arg("-drive")
            .arg(format!(
                "file={},format=raw,if=virtio,snapshot=on",
                disk.join("root.img").display().to_string().replace(',', ",,")
            ))
            .arg("-kernel")
            .arg(disk.join("vmlinuz"))
            .args(["-initrd", "initramfs", "-append"])
            .arg(KERNEL_ARGUMENTS)
            .current_dir(dir.path())
            .stdin(Stdio::piped())
            .stdout(console.try_clone()?)
            .stderr(console.try_clone()?)
            .spawn()
            .context("starting QEMU")?;
        let machine = Self { dir: dir.keep(), keeper: Some(keeper), console };
        wait_for("QEMU to start", Duration::from_secs(30), || {
            ensure!(is_running(&machine.dir) || !machine.dir.exists(), "it has no monitor");
            Ok(())
        })?;
        Ok(machine)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// What QEMU and the guest's kernel have printed.
    pub fn console(&self) -> String {
        let (mut file, mut bytes) = (&self.console, Vec::new());
        let _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn detach(mut self) -> Result<()> {
        let mut tether = self.keeper.take().and_then(|keeper| keeper.stdin).context("no keeper")?;
        Ok(writeln!(tether, "detach")?)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // `wait` closes its stdin first.
        let _ = self.keeper.as_mut().map(Child::wait);
    }
}

pub fn is_running(dir: &Path) -> bool {
    UnixStream::connect(dir.join(MONITOR)).is_ok()
}

/// Ends the guest whose state folder is `dir`.
pub fn stop(dir: &Path) -> Result<()> {
    let mut monitor = UnixStream::connect(dir.join(MONITOR))
        .with_context(|| format!("no guest runs in {}", dir.display()))?;
    writeln!(monitor, "quit")?;
    wait_for("the guest to end", Duration::from_secs(30), || {
        ensure!(!dir.exists(), "{} is still there", dir.display());
        Ok(())
    })
}
