//! What the kernel holds a process back with: a freezer, a CPU quota, or a limit that is used up.

use crate::inspect::cgroups::Membership;
use crate::inspect::procfs;
use crate::inspect::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::time::{Nanos, SECOND};
use termtrace_core::model::waits::Limit;

/// Starting a program takes several descriptors, and a Go program several threads.
const HEADROOM: u64 = 8;

/// The control files that have frozen it.
pub fn freezers(root: Root, cgroups: &Membership) -> Vec<String> {
    let says = |path: &str, value: &str| {
        root.text(path).is_some_and(|text| text.lines().any(|line| line == value))
    };
    let mut files = Vec::new();
    // A freeze that has not taken hold is left out, since a runtime does that briefly to signal.
    for folder in cgroups.line_in("") {
        if says(&format!("{folder}/cgroup.freeze"), "1")
            && says(&format!("{folder}/cgroup.events"), "frozen 1")
        {
            files.push(format!("{folder}/cgroup.freeze"));
        }
    }
    for folder in cgroups.line_in("freezer") {
        let state = format!("{folder}/freezer.state");
        if says(&format!("{folder}/freezer.self_freezing"), "1") && says(&state, "FROZEN") {
            files.push(state);
        }
    }
    files
}

/// A cgroup's CPU quota, and in how many of its periods that was used up.
pub struct Quota {
    pub file: String,
    pub periods: u64,
    pub throttled: u64,
}

/// Those that it runs under, the nearest first.
pub fn quotas(root: Root, cgroups: &Membership) -> Vec<Quota> {
    let quota = |folder: String| {
        let files = ["cpu.max", "cpu.cfs_quota_us"].map(|name| format!("{folder}/{name}"));
        let has_quota = |file: &String| {
            root.text(file)
                .is_some_and(|quota| quota.starts_with(|first: char| first.is_ascii_digit()))
        };
        let file = files.into_iter().find(has_quota)?;
        let statistics = root.text(&format!("{folder}/cpu.stat"))?;
        let count = |name: &str| -> Option<u64> {
            statistics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
        };
        Some(Quota { file, periods: count("nr_periods ")?, throttled: count("nr_throttled ")? })
    };
    cgroups.line_in("").chain(cgroups.line_in("cpu")).filter_map(quota).collect()
}

/// The file with the quota that has throttled it in most periods.
pub fn throttle(root: Root, cgroups: &Membership) -> Option<String> {
    let mut quotas = quotas(root, cgroups).into_iter();
    Some(quotas.find(|quota| quota.throttled > quota.periods / 2)?.file)
}

/// A thread's time on a CPU, and in the queue for one. Both are 0 if the kernel keeps no figures.
pub fn time_ran_and_queued(tid: Pid) -> (Nanos, Nanos) {
    let figures = procfs::text(&format!("/proc/{tid}/schedstat")).unwrap_or_default();
    let mut nanos = figures.split(' ').map(|figure| figure.parse::<u64>().unwrap_or(0));
    (nanos.next().unwrap_or(0), nanos.next().unwrap_or(0))
}

/// Whether a process has waited for a CPU far longer than it has had one.
pub fn is_starved(tid: Pid) -> bool {
    let (ran, queued) = time_ran_and_queued(tid);
    queued >= SECOND && queued / 10 > ran
}

pub fn reached(root: Root, pid: Pid, cgroups: &Membership) -> Option<Limit> {
    descriptors(pid).or_else(|| cgroup_pids(root, cgroups)).or_else(node_pids)
}

fn descriptors(pid: Pid) -> Option<Limit> {
    let limits = procfs::text(&format!("/proc/{pid}/limits"))?;
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files"))?;
    let mut numbers = line.split_ascii_whitespace().map(str::parse::<u64>);
    let (soft, hard) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    // The limit is on the number of the next descriptor, and not on how many there are.
    let below = procfs::numbers_in(&format!("/proc/{pid}/fd")).filter(|it| u64::from(*it) < soft);
    let free = soft - below.count() as u64;
    (free < HEADROOM).then_some(Limit::Descriptors { free, soft, hard })
}

fn cgroup_pids(root: Root, cgroups: &Membership) -> Option<Limit> {
    cgroups.line_in("").chain(cgroups.line_in("pids")).find_map(|folder| {
        let number = |file: &str| root.text(file)?.trim().parse::<u64>().ok();
        let file = format!("{folder}/pids.max");
        let most = number(&file)?;
        let free = most.saturating_sub(number(&format!("{folder}/pids.current"))?);
        (free < HEADROOM).then_some(Limit::Pids { free, most, file })
    })
}

fn node_pids() -> Option<Limit> {
    // The kernel keeps the lowest pids back once it has been through them.
    const RESERVED: u64 = 300;
    let (_, threads) = procfs::runnable_and_all_threads()?;
    [("pid_max", RESERVED), ("threads-max", 0)].into_iter().find_map(|(setting, reserved)| {
        let file = format!("/proc/sys/kernel/{setting}");
        let most: u64 = procfs::text(&file)?.trim().parse().ok()?;
        let free = most.saturating_sub(u64::from(threads) + reserved);
        (free < HEADROOM).then_some(Limit::Pids { free, most, file })
    })
}
