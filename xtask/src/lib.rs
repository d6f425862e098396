//! termtrace's test labs, the faults that they can make, and the tools they are built from.

pub mod agent;
pub mod backends;
pub mod cluster;
pub mod dist;
pub mod faults;
pub mod feed;
pub mod guest;
pub mod keep;
pub mod lab;
pub mod objects;
pub mod otel_tui;
pub mod tools;
pub mod tracer;
pub mod watcher;
