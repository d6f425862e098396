//! What the tracer knows of itself.

use super::time::Nanos;

/// The tracer's own losses and cost.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub dropped: Vec<(&'static str, u64)>,
    pub cpu_time: Nanos,
    pub probe_time: Nanos,
    pub resident_bytes: u64,
    pub api_connected: bool,
    pub watched_processes: usize,
}
