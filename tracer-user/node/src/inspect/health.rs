//! The node's own health: what its runtime has to wait for, and which of its disks take no more.

use std::time::{Duration, Instant};

use rustix::fs::StatVfsMountFlags;

use super::cgroups::{Cgroups, Membership};
use super::mounts::Mounts;
use super::root::Root;
use super::{bounded, procfs};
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
pub fn pressure(root: Root, daemon: Option<Pid>) -> Pressure {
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
    Pressure {
        cpu: percent("cpu", "some "),
        io: percent("io", "full "),
        memory: percent("memory", "full "),
        runnable: runnable_before.max(runnable()),
        // The first such line is the sum of the others.
        cpus: statistics.lines().filter(|line| line.starts_with("cpu")).skip(1).count() as u32,
    }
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
