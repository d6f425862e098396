//! The profiles on the page, as `model.js` reads them. All of their text has been made printable.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use serde::Serialize;
use termtrace_core::model::text::{counted, printable};
use termtrace_core::profile::{self, Profiler};
use termtrace_core::wire::Milliseconds;
use termtrace_core::wire::profile::Profile;

use super::document::script_json;
use crate::text::casualties;

/// Bounds the memory. It is all that one profiler gives, with its sum of the other workloads.
pub const MOST_WORKLOADS: usize = profile::MOST_WORKLOADS + 1;
/// Bounds the profiles' part of the file, whatever the length of their names.
pub const MOST_BYTES: usize = 5_000_000;

#[derive(Default)]
pub struct Workloads {
    /// By namespace, kind and name.
    profiles: BTreeMap<[String; 3], Profile>,
    left_out: LeftOut,
}

/// What the workloads that found no room add up to.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeftOut {
    teardowns: u64,
    total_ms: Milliseconds,
}

impl LeftOut {
    fn add(&mut self, profile: &Profile) {
        self.teardowns = self.teardowns.saturating_add(profile.teardowns);
        self.total_ms.nanos = self.total_ms.nanos.saturating_add(profile.total_ms.nanos);
    }
}

impl Workloads {
    /// Recordings that were joined each give a profile of their own for one workload.
    pub fn add(&mut self, profile: &Profile) {
        let key = [&profile.namespace, &profile.workload.kind, &profile.workload.name];
        self.profiles
            .entry(key.map(String::clone))
            .and_modify(|earlier| *earlier = merged(earlier, profile))
            .or_insert_with(|| profile.clone());
        if self.profiles.len() <= MOST_WORKLOADS {
            return;
        }
        if let Some((key, least)) = self.profiles.iter().min_by_key(|(_, it)| it.total_ms.nanos) {
            self.left_out.add(least);
            self.profiles.remove(&key.clone());
        }
    }

    /// A line of JSON for each workload that fits, the one with the most time first.
    pub fn lines(&self) -> io::Result<(Vec<String>, LeftOut)> {
        let mut profiles: Vec<&Profile> = self.profiles.values().collect();
        profiles.sort_by_key(|profile| Reverse(profile.total_ms.nanos));
        let (mut lines, mut left_out, mut room) = (Vec::new(), self.left_out, MOST_BYTES);
        for profile in profiles {
            let line = script_json(&Workload::new(profile))?;
            if line.len() > room {
                left_out.add(profile);
                continue;
            }
            room -= line.len();
            lines.push(line);
        }
        Ok((lines, left_out))
    }
}

fn merged(earlier: &Profile, later: &Profile) -> Profile {
    let mut profiler = Profiler::default();
    profiler.merge(earlier);
    profiler.merge(later);
    let sum = profiler.mergeable().pop().unwrap_or_default();
    if earlier.distributions.is_some() && later.distributions.is_some() {
        return sum;
    }
    // Percentiles do not add up without the durations behind them. Only the longest is still known.
    let max_ms = earlier.max_ms.into_iter().chain(later.max_ms).max_by_key(|max| max.nanos);
    let (p50_ms, p90_ms, p99_ms) = (None, None, None);
    Profile { p50_ms, p90_ms, p99_ms, max_ms, grace: None, distributions: None, ..sum }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Workload {
    title: String,
    teardowns: u64,
    outcomes: Vec<(String, u64)>,
    /// p50, p90, p99 and the longest.
    percentiles_ms: [Option<Milliseconds>; 4],
    total_ms: Milliseconds,
    /// What was allowed, what is usually used, and the most that was.
    grace_ms: Option<[Milliseconds; 3]>,
    casualties: String,
    /// The time for each teardown, and what to change.
    saving: Option<(Milliseconds, String)>,
    /// Without the first frame, which is always the title.
    stacks: Vec<(Milliseconds, Vec<String>)>,
}

impl Workload {
    fn new(profile: &Profile) -> Self {
        let Profile { outcomes, grace, casualties: lost, saving, .. } = profile;
        let workers = counted(lost.processes, "worker");
        let casualties = match casualties(workers, lost.processes, lost.connections_reset) {
            Some(words) => format!("{words}, in {}.", counted(lost.teardowns, "teardown")),
            None => String::new(),
        };
        let mut stacks = Vec::new();
        for profile::Stack { frames, duration } in profile::stacks(profile) {
            stacks.push((Milliseconds { nanos: duration }, frames.into_iter().skip(1).collect()));
        }
        Self {
            title: printable(&profile.title()),
            teardowns: profile.teardowns,
            outcomes: outcomes.iter().map(|(name, count)| (printable(name), *count)).collect(),
            percentiles_ms: [profile.p50_ms, profile.p90_ms, profile.p99_ms, profile.max_ms],
            total_ms: profile.total_ms,
            grace_ms: grace.as_ref().map(|it| [it.allowed_ms, it.used_p50_ms, it.used_max_ms]),
            casualties,
            saving: saving.as_ref().map(|it| (it.duration_ms, printable(&it.summary))),
            stacks,
        }
    }
}
