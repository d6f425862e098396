//! termtrace rebuilds each pod's teardown from a node's kernel, and names the step that hangs.
//!
//! Data flows one way: `kernel | node | kube -> Observation -> teardown -> diagnose -> export`. This
//! library exists for the binary and its tests, and is no stable interface.

pub mod cli;
pub mod diagnose;
pub mod export;
pub mod flight;
pub mod kernel;
pub mod kube;
pub mod model;
pub mod node;
pub mod teardown;
pub mod ttrpc;
