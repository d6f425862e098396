//! Runs `termtrace watch` in a lab.

use std::ops::Deref;
use std::process::{Command, ExitStatus};

use anyhow::Result;

use crate::agent::Http;
use crate::feed::Feed;
use crate::lab::{self, Lab, Signal};
use crate::tracer::patience;

pub struct Watcher<'a> {
    lab: &'a Lab,
    feed: Feed,
    http: Http,
}

impl<'a> Watcher<'a> {
    /// `command` is termtrace with no arguments yet, from [`Lab::command`].
    pub fn start(lab: &'a Lab, mut command: Command, args: &[&str]) -> Result<Self> {
        command.args(["watch", "-o", "json", "--listen", "127.0.0.1:0"]).args(args);
        let feed = Feed::start(&mut command, patience())?;
        let http = lab::wait_for("its address", patience(), || Http::of(&feed.log()))?;
        Ok(Self { lab, feed, http })
    }

    pub fn metric(&self, parts: &[&str]) -> Result<f64> {
        self.lab.in_its_network(|| self.http.metric(parts))
    }

    pub fn end_with(&mut self, signal: Signal) -> Result<ExitStatus> {
        lab::signal(&self.child, signal)?;
        self.feed.end()
    }
}

impl Deref for Watcher<'_> {
    type Target = Feed;

    fn deref(&self) -> &Feed {
        &self.feed
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        if let Ok(None) = self.feed.child.try_wait() {
            let _ = self.end_with(Signal::SIGKILL);
        }
    }
}
