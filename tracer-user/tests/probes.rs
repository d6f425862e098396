//! The probes' object is checked in, and compiling it takes tools that `cargo test` must not need.
#![cfg(test)]

use std::path::Path;

use sha2::{Digest, Sha256};
use termtrace_core::model::text::hex;

/// `cargo xtask build-ebpf` writes this along with the object.
const DIGESTS: &str = include_str!("../probes.sha256");

/// A new source file takes a `mod` line in one that is listed, so it is noticed too.
#[test]
fn the_object_was_compiled_from_the_sources_as_they_are() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    assert!(DIGESTS.contains("probes.o\n") && DIGESTS.contains("src/probes/main.rs\n"));
    for line in DIGESTS.lines() {
        let (digest, path) = line.split_once("  ").unwrap();
        let content = std::fs::read(workspace.join(path)).unwrap_or_default();
        assert!(
            hex(&Sha256::digest(content)) == digest,
            "probes.o is stale, as {path} has changed: run `cargo xtask build-ebpf`"
        );
    }
}
