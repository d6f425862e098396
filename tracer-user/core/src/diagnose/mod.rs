//! From a late step and the evidence to a cause, its culprit and a remedy.
//!
//! Each rule is a function that gives a diagnosis if it recognises its fault. `rules.rs` says at
//! which steps each is tried, and in which order. `hazards` looks for the same faults in a pod that
//! still runs.

mod case;
mod chain;
mod containerd;
mod crio;
mod daemons;
mod delete;
pub(crate) mod finalizers;
mod forced;
mod grace;
pub(crate) mod hazards;
pub(crate) mod holdup;
mod kill;
mod kubelet;
mod kubelet_work;
mod launch;
mod network;
mod node;
mod rules;
pub(crate) mod shell;
mod shim;
mod tasks;
mod unknown;
mod volumes;

use crate::model::diagnosis::Diagnosis;
pub(crate) use case::{Case, Circumstances};
pub(crate) use crio::abandoned_network;
pub(crate) use forced::{forced, in_grace, minding_a_cut_grace, prestop_hang, shim_died};
pub use rules::names as rule_names;
pub(crate) use unknown::in_hindsight;

/// The name of a container's process that only the probes have seen.
const UNNAMED: &str = "first process";

/// Explains a late step, by the first rule that recognises it.
pub(crate) fn stuck(case: &Case) -> Diagnosis {
    let found = rules::first_match(case).unwrap_or_else(|| unknown::unknown(case));
    let mut diagnosis = node::starved(case, &found).unwrap_or(found);
    diagnosis.quotes = case.quotes();
    diagnosis.with(case.state.gaps.iter().cloned())
}
