//! Runs `termtrace agent` in a lab.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};

use crate::feed::Feed;
use crate::lab::{self, Signal};
use crate::tracer::{patience, stuck_after};

pub struct Agent {
    feed: Feed,
    address: String,
}

impl Agent {
    /// `command` is termtrace with no arguments yet. Its state folder is the lab's own.
    pub fn start(mut command: Command, args: &[&str]) -> Result<Self> {
        command.args(["agent", "-o", "json", "--listen", "127.0.0.1:0"]).args(args);
        if !args.contains(&"--stuck-after") {
            command.args(["--stuck-after", stuck_after()]);
        }
        let feed = Feed::start(&mut command, patience())?;
        let log = feed.log();
        let address = log.lines().find_map(|line| line.strip_prefix("termtrace: listening on "));
        Ok(Self { address: address.context("it does not say where it listens")?.into(), feed })
    }

    /// The whole response.
    pub fn get(&self, path: &str, accept: &str) -> Result<String> {
        let mut stream = TcpStream::connect(&self.address)?;
        write!(stream, "GET {path} HTTP/1.1\r\nHost: lab\r\nAccept: {accept}\r\n\r\n")?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response)
    }

    /// The sum of the series whose name and labels hold all of `parts`.
    pub fn metric(&self, parts: &[&str]) -> Result<f64> {
        let page = self.get("/metrics", "*/*")?;
        let series = page.lines().filter(|line| {
            line.starts_with("termtrace_") && parts.iter().all(|part| line.contains(part))
        });
        series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    pub fn host_pid(&self) -> Result<u32> {
        lab::host_pid(&self.child)
    }

    pub fn end_with(&mut self, signal: Signal) -> Result<ExitStatus> {
        lab::signal(&self.child, signal)?;
        self.feed.end()
    }
}

impl Deref for Agent {
    type Target = Feed;

    fn deref(&self) -> &Feed {
        &self.feed
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Ok(None) = self.feed.child.try_wait() {
            let _ = self.end_with(Signal::SIGKILL);
        }
    }
}
