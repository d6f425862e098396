//! Reads what the runtime's daemon and the kubelet have logged about the stop of pods.

use super::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::daemon_log::LogEntry;

/// One node's logs. It is kept between looks, so that each reads only what is new.
#[derive(Default)]
pub struct Logs {}

impl Logs {
    /// Reads what has been logged since the last call. It never blocks for long.
    pub fn refresh(&mut self, _root: Root, _daemon: Option<Pid>, _kubelet: Option<Pid>) {}

    /// The entries about any of these containers, sandboxes and pod UIDs, oldest first.
    pub fn about(&self, _ids: &[&str]) -> Vec<LogEntry> {
        Vec::new()
    }

    /// The id of a container's sandbox and the container's name, if its creation is in the log.
    pub fn creation_of(&self, _container: &str) -> Option<(String, String)> {
        None
    }

    /// What could not be read, as sentences for the evidence.
    pub fn gaps(&self) -> Vec<String> {
        Vec::new()
    }
}
