//! A row of the waterfall and its waits, as `model.js` reads them.

use serde::Serialize;
use termtrace_core::model::answer::Link;
use termtrace_core::model::text::{counted, printable};
use termtrace_core::wire::{self, Milliseconds, Timestamp};

/// The shorter waits of a step are added up in one more row.
pub const MOST_WAITS: usize = 8;
/// A wait that came and went more often is drawn by its length alone.
pub const MOST_PERIODS: usize = 64;

/// Name, container, state, offset and duration in milliseconds, attempts, detail and waits.
/// Steps are most of the file, and a tuple halves them.
pub type Step = (String, String, String, Option<f64>, f64, u32, String, Vec<Wait>);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    summary: String,
    duration_ms: Milliseconds,
    /// It has the pids, which the summary leaves out.
    chain: String,
    /// The offset and the duration of each stretch. Empty if it is not known when they were.
    periods: Vec<(f64, Milliseconds)>,
}

/// Offsets count from `origin`.
pub fn step(step: &wire::Step, origin: Option<Timestamp>) -> Step {
    (
        printable(step.name.as_str()),
        printable(step.container.as_deref().unwrap_or_default()),
        printable(step.state.as_str()),
        step.start.and_then(|start| offset(start, origin)),
        step.duration_ms.into(),
        step.attempts,
        printable(&step.detail),
        waits(&step.waits, origin),
    )
}

fn waits(all: &[wire::Wait], origin: Option<Timestamp>) -> Vec<Wait> {
    let (longest, rest) = all.split_at(all.len().min(MOST_WAITS));
    let mut waits = Vec::new();
    for wait in longest {
        let mut periods = Vec::new();
        if wait.periods.len() <= MOST_PERIODS {
            for &(start, duration) in &wait.periods {
                periods.extend(offset(start, origin).map(|offset| (offset, duration)));
            }
        }
        waits.push(Wait {
            summary: printable(&wait.summary),
            duration_ms: wait.duration_ms,
            chain: printable(&Vec::from_iter(wait.chain.iter().map(process)).join(" → ")),
            periods,
        });
    }
    if !rest.is_empty() {
        let nanos = rest.iter().map(|wait| wait.duration_ms.nanos).fold(0, u64::saturating_add);
        let summary = counted(rest.len() as u64, "shorter wait");
        waits.push(Wait { summary, duration_ms: Milliseconds { nanos }, ..Wait::default() });
    }
    waits
}

fn process(Link { name, pid, .. }: &Link) -> String {
    if *pid == 0 { name.clone() } else { format!("{name} (pid {pid})") }
}

fn offset(time: Timestamp, origin: Option<Timestamp>) -> Option<f64> {
    let offset = time.0.duration_since(origin?.0).ok()?;
    Some(offset.as_micros() as f64 / 1000.0)
}
