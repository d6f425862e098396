//! `kubectl termtrace`, which runs termtrace on the nodes through the API server.

pub mod forecast;
mod nodes;
pub mod profile;
mod session;
pub mod trace;
pub mod why;

pub use session::Sessions;
