//! Runs `termtrace agent` in a lab.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};

use crate::feed::Feed;
use crate::lab::{self, Signal};
use crate::tracer::{patience, stuck_after};

pub struct Agent {
    feed: Feed,
    pub http: Http,
}

impl Agent {
    /// `command` is termtrace with no arguments yet. Its state folder is the lab's own.
    pub fn start(mut command: Command, args: &[&str]) -> Result<Self> {
        command.args(["agent", "-o", "json", "--listen", "127.0.0.1:0"]).args(args);
        if !args.contains(&"--stuck-after") {
            command.args(["--stuck-after", stuck_after()]);
        }
        let feed = Feed::start(&mut command, patience())?;
        // The log has a thread of its own, and may be behind the results.
        let http = lab::wait_for("its address", patience(), || Http::of(&feed.log()))?;
        Ok(Self { feed, http })
    }

    /// The whole response.
    pub fn get(&self, path: &str, accept: &str) -> Result<String> {
        self.http.get(path, accept)
    }

    pub fn metric(&self, parts: &[&str]) -> Result<f64> {
        self.http.metric(parts)
    }

    pub fn host_pid(&self) -> Result<u32> {
        lab::host_pid(&self.child)
    }

    pub fn end_with(&mut self, signal: Signal) -> Result<ExitStatus> {
        lab::signal(&self.child, signal)?;
        self.feed.end()
    }
}

/// An agent's routes.
pub struct Http {
    pub address: String,
}

impl Http {
    /// From the line of its log that says where it listens.
    pub fn of(log: &str) -> Result<Self> {
        let address = log.lines().find_map(|line| line.strip_prefix("termtrace: listening on "));
        Ok(Self { address: address.context("it does not say where it listens")?.into() })
    }

    /// Waits until `/healthz` passes and says these words.
    pub fn wait_for_health(&self, words: &str) -> Result<()> {
        lab::wait_for(words, patience(), || {
            let response = self.get("/healthz", "*/*")?;
            ensure!(response.starts_with("HTTP/1.1 200") && response.contains(words), "{response}");
            Ok(())
        })
    }

    /// Waits until something has been dropped for this reason.
    pub fn wait_for_drop(&self, reason: &str) -> Result<()> {
        lab::wait_for(reason, patience(), || {
            ensure!(self.metric(&["dropped_total", &format!("\"{reason}\"")])? > 0.0, "none yet");
            Ok(())
        })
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
