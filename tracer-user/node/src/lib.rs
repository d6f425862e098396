//! All of termtrace that needs Linux: the probes, the evidence from `/proc`, the flight recorder,
//! and the loop that feeds the core.
//!
//! This crate is internal to termtrace, and is no stable interface.

pub mod check;
pub mod clock;
pub mod forecast;
mod inspect;
pub mod kernel;
pub mod live;
pub mod run;
pub mod store;
pub mod why;

use std::io::{self, Read};
use std::path::PathBuf;

pub use inspect::exec_journalctl;
pub use inspect::{NoRuntime, exec_for_version, given_name, host_name, name, resident_pods};
pub use live::own_usage;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kernel(#[from] kernel::Error),
    #[error(transparent)]
    Unmet(#[from] kernel::preflight::Unmet),
    #[error(transparent)]
    NoRuntime(#[from] NoRuntime),
    #[error("cannot write the recording {}: {source}", path.display())]
    Record { path: PathBuf, source: io::Error },
    #[error("cannot use the state folder {}: another agent uses it", .0.display())]
    StateInUse(PathBuf),
    #[error("the node's state could not be read in time: {0}")]
    Hangs(String),
    #[error("a system call failed: {0}")]
    System(io::Error),
}

/// Makes any input, or its end, act as Ctrl-C does. No signal comes through a Kubernetes exec, and
/// its process outlives the connection.
pub fn stop_on_input() {
    std::thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::INT)
    });
}
