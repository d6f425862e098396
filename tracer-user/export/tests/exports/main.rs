//! What collectors and Prometheus are given, from recordings of real runs.
#![cfg(test)]

mod metrics;
mod recordings;
mod spans;
