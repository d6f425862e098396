//! A real systemd-journald for the lab. Its sockets and files are under /run and /var/log, which
//! are the lab's own, so the machine's journal is never touched.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Lab, PATIENCE, wait_for};
use crate::tools::{Apt, cached, host_suite};

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Where the lab's containerd sends its output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Output {
    #[default]
    File,
    /// The journal, which knows it only by its pid.
    Journal,
    /// The journal, from a cgroup that is named as systemd names that of `containerd.service`.
    JournalOfUnit,
}

impl Output {
    /// The script that becomes `command`, with its output set up.
    pub(super) fn script(self, command: &str) -> String {
        const UNIT: &str = "/sys/fs/cgroup/system.slice/containerd.service";
        // systemd-cat opens the same kind of stream as systemd gives a service, and then execs.
        let to_journal = format!("exec systemd-cat --identifier containerd {command}");
        match self {
            Self::File => format!("exec {command} >> {} 2>&1", super::containerd::LOG),
            Self::Journal => to_journal,
            Self::JournalOfUnit => {
                format!("mkdir -p {UNIT}; echo $$ > {UNIT}/cgroup.procs; {to_journal}")
            }
        }
    }
}

/// A cached folder with the systemd of the machine's release, unpacked: to install it could change
/// how the machine boots. It does not need root.
pub fn prepare() -> Result<PathBuf> {
    let suite = host_suite()?;
    cached(&format!("{suite}-journald"), |dir| {
        Apt::new(&[&suite])?.unpack_closure(&["systemd"], dir)
    })
}

impl Lab {
    pub(super) fn start_journald(&self) -> Result<()> {
        let systemd = prepare()?;
        // journalctl must be where a node has it. The machine's own files come first, except for
        // systemd's, whose programs and private libraries must be of one version.
        self.sh(&format!(
            "cd '{systemd}'
             mkdir -p /run/lab/usr/bin /run/lab/usr/lib/x86_64-linux-gnu /run/lab/etc
             for program in journalctl systemd-cat; do
                 cp $(ls bin/$program usr/bin/$program 2> /dev/null | head -1) /run/lab/usr/bin
             done
             cp $(ls lib/systemd/systemd-journald usr/lib/systemd/systemd-journald 2> /dev/null | head -1) /run/lab/usr/bin
             cp -a {LIBRARIES}/systemd /run/lab/{LIBRARIES}
             for library in {LIBRARIES}/*.so.* lib/x86_64-linux-gnu/*.so.*; do
                 [ ! -e $library ] || [ -e /{LIBRARIES}/${{library##*/}} ] || cp -L $library /run/lab/{LIBRARIES}
             done
             for folder in usr/bin {LIBRARIES}; do
                 mount -n -t overlay -o lowerdir=/run/lab/$folder:/$folder overlay /$folder
             done",
            systemd = systemd.display()
        ))?;
        // journald needs a machine id. It must not read the kernel's log, or set up its auditing.
        self.sh(r"tr -d - < /proc/sys/kernel/random/uuid > /run/lab/etc/machine-id
             [ -s /etc/machine-id ] || mount -n -t overlay -o lowerdir=/run/lab/etc:/etc overlay /etc
             mkdir -p /run/systemd/journald.conf.d /run/log/journal
             printf '%s\n' '[Journal]' Storage=volatile ReadKMsg=no Audit= ForwardToWall=no \
                 ForwardToSyslog=no ForwardToKMsg=no ForwardToConsole=no RateLimitBurst=0 \
                 > /run/systemd/journald.conf.d/zz-lab.conf")?;
        self.spawn("SYSTEMD_LOG_TARGET=console exec /usr/bin/systemd-journald")?;
        wait_for("journald to listen", PATIENCE, || {
            let said = self.node.read("/var/log/spawned.log")?;
            ensure!(self.path("/run/systemd/journal/stdout").exists(), "it has said: {said}");
            Ok(())
        })
    }
}
