//! What a process uses, from `/proc`.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};

pub const MIB: f64 = 1024.0 * 1024.0;

fn field(text: &str, label: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

/// A line of `status` that is in KiB, such as `VmRSS:`.
pub fn mebibytes(pid: u32, label: &str) -> Result<f64> {
    Ok(field(&fs::read_to_string(format!("/proc/{pid}/status"))?, label)
        .with_context(|| format!("no {label}"))?
        / 1024.0)
}

/// Of all its threads, those that have ended too, to the nanosecond.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.try_into()?))?;
    Ok(std::time::Duration::from(clock.now()?).as_secs_f64())
}

/// The kernel's own account of the BPF maps that it has open.
pub fn map_mebibytes(pid: u32) -> Result<f64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let maps: BTreeMap<u64, f64> = descriptors
        .filter_map(|info| Some((field(&info, "map_id:")? as u64, field(&info, "memlock:")?)))
        .collect();
    Ok(maps.values().sum::<f64>() / MIB)
}

/// The seconds of user and system time of the children that have been waited for.
pub fn children_cpu() -> Result<f64> {
    let usage = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_CHILDREN)?;
    let total = usage.user_time() + usage.system_time();
    Ok(total.tv_sec() as f64 + total.tv_usec() as f64 / 1e6)
}
