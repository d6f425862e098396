//! Sweeps the probes' map of stopping containers. They remove an entry with its cgroup, so this
//! finds only those whose cgroup stays, or whose removal they missed.

use aya::maps::{HashMap, MapData};
use termtrace_core::model::Pid;
use tracer_ebpf::config::Stopping;

/// aya reads an array of bytes without `unsafe`.
pub type Entries = HashMap<MapData, u64, [u8; size_of::<Stopping>()]>;

pub struct Sweeper {
    entries: Entries,
    /// The keys of those whose first process had gone at the last sweep. The map bounds it.
    abandoned: Vec<u64>,
    /// Casualties that were swept away before the probes had reported them.
    pub unreported: u64,
}

impl Sweeper {
    pub fn new(entries: Entries) -> Self {
        Self { entries, abandoned: Vec::new(), unreported: 0 }
    }

    /// Workers can outlive the first process, so an entry goes only at the second sweep after it.
    pub fn sweep(&mut self, exists: impl Fn(Pid) -> bool) {
        let earlier = std::mem::take(&mut self.abandoned);
        let entries: Vec<_> = self.entries.iter().flatten().collect();
        for (key, bytes) in entries {
            let container: Stopping = bytemuck::pod_read_unaligned(&bytes);
            if exists(container.init) {
                continue;
            }
            if !earlier.contains(&key) {
                self.abandoned.push(key);
            } else if self.entries.remove(&key).is_ok() {
                self.unreported += container.tally.total().saturating_sub(container.reported);
            }
        }
    }
}
