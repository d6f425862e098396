//! From a late step and the evidence to a cause, its culprit and a remedy.
//!
//! Each rule is a function that gives a diagnosis if it recognises its fault. `rules.rs` says at
//! which steps each is tried, and in which order.

mod case;
mod containerd;
mod crio;
mod delete;
pub mod finalizers;
mod forced;
mod kill;
mod kubelet;
mod kubelet_work;
mod network;
mod rules;
mod shell;
mod shim;
mod tasks;
mod unknown;
mod volumes;

use crate::model::diagnosis::Diagnosis;
use crate::model::evidence::Process;
pub(crate) use case::Case;
pub(crate) use forced::{forced, prestop_hang};
pub use rules::names as rule_names;

/// Explains a late step, by the first rule that recognises it.
pub(crate) fn stuck(case: &Case) -> Diagnosis {
    let diagnosis = rules::first_match(case).unwrap_or_else(|| unknown::unknown(case));
    diagnosis.with(case.state.gaps.iter().cloned())
}

/// The remedy for a daemon that is stopped.
fn resume(process: &Process) -> String {
    format!("Find out who stopped it, then resume it: kill -CONT {}", process.pid)
}

/// The remedy for a daemon that is not running.
fn start(unit: &str) -> String {
    format!("Find out why it stopped, and start it: systemctl start {unit}")
}
