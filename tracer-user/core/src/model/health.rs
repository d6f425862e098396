//! What the tracer knows of itself.

use super::time::Nanos;

/// The tracer's own losses and cost.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub dropped: Vec<(&'static str, u64)>,
    pub cpu_time: Nanos,
    pub probe_time: Nanos,
    /// The time for which the main loop was kept from running.
    pub held_up_time: Nanos,
    pub resident_bytes: u64,
    pub api_connected: bool,
    pub watched_processes: usize,
    /// Only a watcher has these.
    pub unwatched_kinds: usize,
    pub troubles: Vec<Trouble>,
}

/// A part that does not work now, while the tracing goes on. A restart would cure none of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    NoRuntime,
    Node,
    Api,
    Recorder,
    Collector,
    Output,
    Log,
}

impl Trouble {
    pub const ALL: [Self; 7] = [
        Self::NoRuntime,
        Self::Node,
        Self::Api,
        Self::Recorder,
        Self::Collector,
        Self::Output,
        Self::Log,
    ];

    /// The part's name, and what is wrong. Neither names a pod or a path, as anybody may read them.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NoRuntime => ("runtime", "no container runtime is running"),
            Self::Node => ("node", "a read of the node hangs"),
            Self::Api => ("api", "the Kubernetes API is not being watched"),
            Self::Recorder => ("recorder", "the state folder is not being written"),
            Self::Collector => ("collector", "the collector takes no spans"),
            Self::Output => ("output", "standard output is not being read"),
            Self::Log => ("log", "standard error is not being read"),
        }
    }
}
