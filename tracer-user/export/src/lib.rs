//! The shapes that findings take: text, JSON lines, an HTML page, pprof, metrics and OpenTelemetry.
//!
//! This crate is internal to termtrace, and is no stable interface.

#![forbid(unsafe_code)]

pub mod console;
mod html;
pub mod metrics;
pub mod otlp;
pub mod outlets;
mod prometheus;
pub mod runbook;
pub mod selection;
pub mod serve;
pub mod spool;
pub mod stacks;
mod summary;
mod text;
