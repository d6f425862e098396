//! otel-tui, an OTLP receiver that is not ours, in a tmux of its own.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::lab::{Lab, wait_for};
use crate::tools::{apt_install, conda, run, which};
use crate::tracer::patience;

pub fn prepare() -> Result<PathBuf> {
    if which("tmux").is_err() {
        apt_install(&["tmux"])?;
    }
    which("otel-tui").or_else(|_| Ok(conda("otel-tui=0.7.1", true)?.join("bin/otel-tui")))
}

/// It runs in the lab's pid namespace, and so ends with the lab.
pub struct OtelTui<'a> {
    lab: &'a Lab,
    folder: TempDir,
    pub http_port: u16,
    pub grpc_port: u16,
}

impl<'a> OtelTui<'a> {
    pub fn start(lab: &'a Lab) -> Result<Self> {
        let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let (http_port, grpc_port) = (free[0].local_addr()?.port(), free[1].local_addr()?.port());
        drop(free);
        let tui = Self { lab, folder: tempfile::tempdir()?, http_port, grpc_port };
        let program = format!(
            "{} --host 127.0.0.1 --http {http_port} --grpc {grpc_port} --disable-internal-metrics",
            prepare()?.display()
        );
        run(tui.tmux().args(["new-session", "-d", "-x", "220", "-y", "70", &program]))?;
        for port in [http_port, grpc_port] {
            wait_for("otel-tui to listen", patience(), || {
                Ok(TcpStream::connect(("127.0.0.1", port))?)
            })?;
        }
        Ok(tui)
    }

    fn tmux(&self) -> Command {
        let mut tmux = self.lab.observer("tmux");
        tmux.arg("-u").arg("-S").arg(self.folder.path().join("socket")).args(["-f", "/dev/null"]);
        tmux
    }

    pub fn press(&self, key: &str) -> Result<()> {
        run(self.tmux().args(["send-keys", key])).map(drop)
    }

    /// Waits until the screen has all of these, and gives it.
    pub fn shows(&self, texts: &[&str]) -> Result<String> {
        wait_for("otel-tui's screen", patience(), || {
            let screen = run(self.tmux().args(["capture-pane", "-p"]))?;
            ensure!(
                texts.iter().all(|text| screen.contains(text)),
                "{texts:?} is not all in:\n{screen}"
            );
            Ok(screen)
        })
    }
}
