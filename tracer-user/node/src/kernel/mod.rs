//! Loads and attaches the probes, and turns their records into observations.

pub(crate) mod arch;
mod btf;
mod facts;
mod load;
pub mod preflight;
mod records;
mod stopping;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use aya::Ebpf;
use aya::maps::{HashMap, MapData, PerCpuArray, RingBuf};
use aya_log::EbpfLogger;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tracer_ebpf::config::{Loss, Watch, role};

pub use load::{Options, TtrpcHook};
use records::Translator;
use termtrace_core::model::Pid;
use termtrace_core::model::observation::Observation;
use termtrace_core::model::time::Nanos;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unmet(#[from] preflight::Unmet),
    #[error("the kernel's BTF cannot be parsed")]
    BadBtf,
    #[error(
        "this kernel's BTF has no {0}, which the probes need; `termtrace why` works without them"
    )]
    UnknownLayout(&'static str),
    #[error("cannot load the probes: {0}")]
    Load(String),
    #[error("cannot attach the {name} probe: {reason}")]
    Attach { name: &'static str, reason: String },
    #[error("no ttrpc hook attaches: {0}")]
    NoTtrpcHook(String),
}

/// Gives freed memory back to the kernel. glibc keeps what a burst took, such as the parsed BTF.
#[allow(unsafe_code, reason = "glibc has no other way")]
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks the allocator itself.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// glibc gives each thread a heap of its own, which keeps what its busiest moment took.
#[allow(unsafe_code, reason = "glibc has no other way")]
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks the allocator itself.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Has the kernel time every BPF program on the node, for as long as the result is kept.
pub fn time_the_probes() -> Option<OwnedFd> {
    let enabled = aya::sys::enable_stats(aya::sys::Stats::RunTime);
    enabled.inspect_err(|error| log::warn!("the probes cannot be timed: {error}")).ok()
}

/// Why the probes should watch a process.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Role {
    Daemon = role::DAEMON,
    Shim = role::SHIM,
    Init = role::INIT,
}

/// Everything that was dropped between the kernel and the core, by where it happened.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Losses {
    pub ring_full: u64,
    pub map_full: u64,
    /// The kernel skipped a probe, since it was already running on that CPU.
    pub skipped: u64,
    pub unreadable: u64,
    pub garbage: u64,
    pub over_budget: u64,
    /// Casualties that may have gone uncounted. No step rests on them.
    pub casualties: u64,
    pub ttrpc: termtrace_core::ttrpc::Counters,
}

impl Losses {
    /// Those that may have been a step of a teardown.
    pub fn events(&self) -> u64 {
        self.ring_full + self.map_full + self.skipped + self.unreadable
    }

    pub fn by_reason(&self) -> [(&'static str, u64); 10] {
        [
            ("ring-full", self.ring_full),
            ("map-full", self.map_full),
            ("probe-skipped", self.skipped),
            ("unreadable", self.unreadable),
            ("ttrpc-garbage", self.garbage),
            ("over-budget", self.over_budget),
            ("casualties", self.casualties),
            ("ttrpc-incomplete", self.ttrpc.incomplete),
            ("ttrpc-malformed", self.ttrpc.malformed),
            ("ttrpc-evicted", self.ttrpc.evicted),
        ]
    }
}

/// The attached probes. Dropping this detaches them.
pub struct Probes {
    _programs: Ebpf,
    /// The `fdinfo` of each program that is loaded, kept open since it is read often.
    statistics: Vec<File>,
    reset_statistics: Option<File>,
    ring: RingBuf<MapData>,
    watched: HashMap<MapData, u32, u32>,
    namespaces: HashMap<MapData, u32, u8>,
    stopping: stopping::Sweeper,
    counters: PerCpuArray<MapData, u64>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    translator: Translator,
    /// Processes that user space could not add to a full map.
    unwatched: u64,
    overflows: u64,
    pub ttrpc_hook: TtrpcHook,
    /// The cheaper hooks that did not attach, and why.
    pub refused_hooks: Vec<(TtrpcHook, String)>,
}

impl Probes {
    /// Says how many records it read, and whether that was all: one call is bounded, so that a
    /// flood cannot starve the caller.
    pub fn drain(&mut self, out: &mut Vec<Observation>) -> (usize, bool) {
        const MOST_RECORDS: usize = 4096;
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        for records in 0..MOST_RECORDS {
            let Some(record) = self.ring.next() else { return (records, true) };
            self.translator.translate(&record, out);
        }
        (MOST_RECORDS, false)
    }

    /// Whether the ring has been full since the last call. Far cheaper than [`Self::losses`].
    pub fn ring_overflowed(&mut self) -> bool {
        let overflows = self.count(Loss::RingFull);
        std::mem::replace(&mut self.overflows, overflows) != overflows
    }

    fn count(&self, loss: Loss) -> u64 {
        self.counters.get(&(loss as u32), 0).map_or(0, |cpus| cpus.iter().sum())
    }

    /// Readable when a probe has asked for a wake-up.
    #[allow(unsafe_code, reason = "tokio cannot check that a descriptor stays open")]
    pub fn doorbell(&self) -> std::io::Result<AsyncFd<OwnedFd>> {
        let descriptor = self.ring.as_fd().try_clone_to_owned()?;
        // SAFETY: the `AsyncFd` owns the descriptor, which so stays open and the same.
        Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
    }

    /// The processes with the name of a daemon or a kubelet that have come or gone since the last call.
    pub fn take_hints(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.translator.hints)
    }

    pub fn watch(&mut self, pid: Pid, role: Role) {
        let known = self
            .watched
            .get(&pid, 0)
            .is_ok_and(|watch| bytemuck::cast::<_, Watch>(watch).role == role as u8);
        let watch: u32 = bytemuck::cast(Watch::new(role as u8));
        if !known && self.watched.insert(pid, watch, 0).is_err() {
            self.unwatched += 1;
        }
    }

    /// Removes processes whose exit the probes missed, before their pids are used again.
    /// Says how many are left.
    pub fn forget_unless(&mut self, exists: impl Fn(Pid) -> bool) -> usize {
        self.stopping.sweep(&exists);
        let (left, gone): (Vec<Pid>, Vec<Pid>) =
            self.watched.keys().flatten().partition(|pid| exists(*pid));
        for pid in gone {
            // An error means that the probes removed it meanwhile.
            let _ = self.watched.remove(&pid);
        }
        left.len()
    }

    /// Replaces the trusted mount namespaces. The kernel gives a dead one's inode to the next,
    /// which may be a container's.
    pub fn trust_namespaces(&mut self, inodes: &[u64]) {
        let stale: Vec<u32> = self
            .namespaces
            .keys()
            .flatten()
            .filter(|key| !inodes.contains(&(*key).into()))
            .collect();
        for inode in stale {
            let _ = self.namespaces.remove(&inode);
        }
        for inode in inodes {
            self.unwatched += u64::from(self.namespaces.insert(*inode as u32, 1, 0).is_err());
        }
    }

    pub fn losses(&self) -> Losses {
        const SKIPS: &str = "recursion_misses:";
        let count = |loss| self.count(loss);
        Losses {
            ring_full: count(Loss::RingFull),
            map_full: count(Loss::MapFull) + self.unwatched,
            skipped: statistic(&self.statistics, SKIPS),
            unreadable: count(Loss::Unreadable),
            garbage: count(Loss::Garbage),
            over_budget: count(Loss::OverBudget),
            casualties: count(Loss::Casualties)
                + self.stopping.unreported
                + statistic(&self.reset_statistics, SKIPS),
            ttrpc: self.translator.ttrpc.counters,
        }
    }

    /// Time spent in the probes. The kernel measures it only while `kernel.bpf_stats_enabled` is set.
    pub fn run_time(&self) -> Nanos {
        statistic(self.statistics.iter().chain(&self.reset_statistics), "run_time_ns:")
    }
}

/// Sums a line of the programs' `fdinfo`; aya does not expose `recursion_misses`.
fn statistic<'a>(programs: impl IntoIterator<Item = &'a File>, label: &str) -> u64 {
    let of_program = |file: &File| {
        let mut bytes = [0; 1024];
        let len = file.read_at(&mut bytes, 0).ok()?;
        let mut lines = str::from_utf8(&bytes[..len]).ok()?.lines();
        lines.find_map(|line| line.strip_prefix(label)?.trim().parse::<u64>().ok())
    };
    programs.into_iter().filter_map(of_program).sum()
}
