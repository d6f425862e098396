//! termtrace's analysis: observations in, reports and requests for evidence out.
//!
//! It does no I/O and reads no clock, so a recording replays to exactly the live result. Each module
//! uses only those before it in this order: `model`, `ttrpc`, `facts`, `runtime`, `steps`,
//! `diagnose`, `teardown`, `journal`, `wire`, `profile`, `why`, `holds`, `forecast`.
//! `docs/architecture.md` follows one SIGTERM through them.
//!
//! This crate is internal to termtrace, and is no stable interface.

#![forbid(unsafe_code)]

pub mod diagnose;
mod facts;
pub mod forecast;
pub mod holds;
pub mod journal;
pub mod model;
pub mod profile;
mod runtime;
mod steps;
pub mod teardown;
pub mod ttrpc;
pub mod why;
pub mod wire;
