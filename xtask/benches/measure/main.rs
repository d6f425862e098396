//! What `cargo xtask bench` runs, as root. Each part prints a table in Markdown.

mod bystander;
mod cluster;
#[path = "../../tests/live/collector.rs"]
#[allow(dead_code, reason = "shared with the live tests")]
mod collector;
mod cost;
mod crowd;
mod forecast;
mod replay;
mod sampling;
mod soak;
mod starved;
mod trouble;
mod usage;

use std::ops::Range;
use std::thread;

use anyhow::{Result, anyhow, bail};
use xtask::faults::healthy;
use xtask::lab::{Lab, Pod};

fn main() -> Result<()> {
    std::env::args().skip(1).try_for_each(|part| match part.as_str() {
        "cost" => cost::run(),
        "churn" => trouble::churn(),
        "stuck" => trouble::stuck(),
        "namesake" => trouble::namesake(),
        "crowd" => crowd::why(),
        "forecast" => forecast::run(),
        "cluster" => cluster::run(),
        "hook" => cost::hook(),
        "replay" => replay::run(),
        "sampling" => sampling::run(),
        "profile" => replay::profile(),
        "drain" => soak::drain(),
        "starved" => starved::drain(),
        "soak" => soak::soak(),
        other => bail!("there is no part named {other}"),
    })
}

/// Does `work` for each number below `count`, on three threads.
fn side_by_side<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    const THREADS: usize = 3;
    thread::scope(|scope| {
        let work = &work;
        let shares: Vec<_> = (0..THREADS)
            .map(|first| {
                scope.spawn(move || {
                    (first..count).step_by(THREADS).map(work).collect::<Result<Vec<T>>>()
                })
            })
            .collect();
        let done = shares.into_iter().map(|share| share.join().map_err(|_| anyhow!("panicked"))?);
        Ok(done.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}

fn pods(lab: &Lab, numbers: Range<usize>) -> Result<Vec<Pod>> {
    eprintln!("starting {} pods", numbers.len());
    side_by_side(numbers.len(), |at| lab.run_pod(&healthy(&format!("pod-{}", numbers.start + at))))
}

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// The interval holds the true median 19 times in 20. It goes by ranks, so it assumes no distribution.
fn median_with_interval(values: impl IntoIterator<Item = f64>) -> String {
    let sorted = sorted(values);
    let count = sorted.len();
    let outside =
        (((count as f64 - 1.96 * (count as f64).sqrt()) / 2.0).round() as usize).max(1) - 1;
    format!(
        "{:.3} ({:.3} to {:.3})",
        sorted[count / 2],
        sorted[outside],
        sorted[count - 1 - outside]
    )
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let sorted = sorted(values);
    sorted[sorted.len() / 2]
}
