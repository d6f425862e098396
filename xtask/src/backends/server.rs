//! A program that serves HTTP on loopback.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::http;
use crate::lab::{self, Signal, wait_for};
use crate::tracer::patience;

/// Different ports that were free a moment ago.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (mut ports, mut held) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

pub struct Server {
    pub port: u16,
    child: Child,
    log: NamedTempFile,
}

impl Server {
    /// Returns once the path `ready` answers. `command` must be from [`lab::Lab::observer`], so
    /// that the program ends with the lab even if this process is killed.
    pub fn start(command: &mut Command, port: u16, ready: &str) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let output = || File::options().append(true).open(log.path());
        let child = command.stdin(Stdio::null()).stdout(output()?).stderr(output()?).spawn()?;
        let mut server = Self { port, child, log };
        let is_ready = wait_for(ready, patience(), || match server.child.try_wait()? {
            Some(_) => Ok(false),
            None => server.get(ready).map(|_| true),
        });
        ensure!(is_ready.with_context(|| server.log())?, "{command:?} ended:\n{}", server.log());
        Ok(server)
    }

    pub fn get(&self, target: &str) -> Result<String> {
        http::request(self.port, "GET", target, "")
    }

    /// What it has written to its standard output and error.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None))
            && lab::signal(&self.child, Signal::SIGKILL).is_ok()
        {
            let _ = self.child.wait();
        }
    }
}
