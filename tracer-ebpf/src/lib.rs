//! What the probes and user space share: the records in the ring, the settings that the loader
//! passes in, and the ttrpc framer, which lives here so that ordinary tests can run it.

#![no_std]

pub mod config;
pub mod framer;
pub mod hex;
pub mod record;
