//! The node's own health: what its runtime has to wait for, and which of its disks take no more.

use std::time::{Duration, Instant};

use rustix::fs::StatVfsMountFlags;

use super::cgroups::{Cgroups, Membership};
use super::mounts::Mounts;
use super::procfs::{self, Status, Table};
use super::root::Root;
use super::{bounded, runtimes};
use termtrace_core::model::Pid;
use termtrace_core::model::node::{Disk, DiskTrouble, Pressure};

/// The kernel's average takes 10 s to follow a change, so one that has begun to rise is measured
/// again over this time.
const SHORT_WINDOW: Duration = Duration::from_millis(200);
const RISING: f64 = 10.0;
const STATFS_LIMIT: Duration = Duration::from_millis(250);
/// With less, a small file and its rename may fail already.
const LEAST_FREE_BYTES: u64 = 16 << 10;

/// A line of a pressure file: the average over 10 s in percent, and the total in microseconds.
fn stall(text: &str, line: &str) -> Option<(f64, u64)> {
    let fields = text.lines().find_map(|row| row.strip_prefix(line))?;
    let field = |name: &str| fields.split(' ').find_map(|pair| pair.strip_prefix(name));
    Some((field("avg10=")?.parse().ok()?, field("total=")?.parse().ok()?))
}

/// That of the daemon's cgroup, which holds the shims, the runtimes and the plugins too. A node
/// that is busy while its runtime gets what it needs starves no teardown.
pub fn pressure(root: Root, daemon: Option<Pid>, table: &Table) -> Pressure {
    let own = daemon.and_then(|pid| Membership::of(pid, &Cgroups::of(root)).line_in("").next());
    let read = |resource: &str, line: &str| {
        let of_runtime =
            own.as_ref().and_then(|folder| root.text(&format!("{folder}/{resource}.pressure")));
        stall(&of_runtime.or_else(|| procfs::text(&format!("/proc/pressure/{resource}")))?, line)
    };
    let percent = |resource: &str, line: &str| {
        let (began, (average, total)) = (Instant::now(), read(resource, line)?);
        if average < RISING {
            return Some(average as u8);
        }
        std::thread::sleep(SHORT_WINDOW);
        let stalled = Duration::from_micros(read(resource, line)?.1.saturating_sub(total));
        let lately = 100.0 * stalled.div_duration_f64(began.elapsed());
        Some(average.max(lately).min(100.0) as u8)
    };
    let runnable = || procfs::runnable_and_all_threads().map_or(0, |(runnable, _)| runnable);
    let runnable_before = runnable();
    let statistics = procfs::text("/proc/stat").unwrap_or_default();
    let mut pressure = Pressure {
        cpu: percent("cpu", "some "),
        io: percent("io", "full "),
        memory: percent("memory", "full "),
        runnable: runnable_before.max(runnable()),
        // The first such line is the sum of the others.
        cpus: statistics.lines().filter(|line| line.starts_with("cpu")).skip(1).count() as u32,
        runnable_of_runtime: 0,
    };
    if pressure.shortage().is_some() {
        let can_run = |status: &&Status| {
            let mut threads =
                procfs::numbers_in(&format!("/proc/{}/task", status.pid)).filter_map(Status::read);
            status.state == 'R' || threads.any(|thread| thread.state == 'R')
        };
        let parent = |status: &Status| table.get(status.parent).cloned();
        let of_runtime = table.all().filter(|status| runtimes::is_at_work_for_one(status, parent));
        pressure.runnable_of_runtime = of_runtime.filter(can_run).count() as u32;
    }
    pressure
}

/// Those of these folders that cannot be written to.
pub fn full_disks(root: Root, mounts: &Mounts, folders: Vec<String>) -> Vec<Disk> {
    let disk = |folder: String| {
        let path = folder.clone();
        let ask = move || root.with_path(&path, |path| rustix::fs::statvfs(path).ok())?;
        let figures = bounded::within(STATFS_LIMIT, format!("the file system of {folder}"), ask)??;
        let trouble = if figures.f_flag.contains(StatVfsMountFlags::RDONLY) {
            DiskTrouble::ReadOnly
        } else if figures.f_blocks > 0 && figures.f_bavail * figures.f_frsize < LEAST_FREE_BYTES {
            DiskTrouble::Full
        } else if figures.f_files > 0 && figures.f_favail == 0 {
            DiskTrouble::NoInodes
        } else {
            return None;
        };
        Some(Disk { mount: mounts.holding(&folder)?.path.clone(), folder, trouble })
    };
    folders.into_iter().filter_map(disk).collect()
}

/// Whether a file system that is full for others still has blocks that are kept for root.
pub fn has_reserve(root: Root, folder: &str) -> bool {
    /// ext4 counts up to 16 MiB as free that not even root may use.
    const UNUSABLE: u64 = 32 << 20;
    let figures = root.with_path(folder, |path| rustix::fs::statvfs(path).ok()).flatten();
    figures.is_some_and(|figures| figures.f_bfree * figures.f_frsize > UNUSABLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_of_a_pressure_file_is_read_apart() {
        let text = "some avg10=61.50 avg60=5.47 avg300=7.73 total=558\nfull avg10=0.25 avg60=0.00 avg300=0.00 total=9\n";
        assert_eq!(
            [stall(text, "some "), stall(text, "full ")],
            [Some((61.5, 558)), Some((0.25, 9))]
        );
        assert_eq!(stall(&text[..20], "some "), None);
    }
}
