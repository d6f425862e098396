//! The real programs that show what termtrace finds: a browser, Jaeger and Prometheus.

pub mod chromium;
mod http;
pub mod jaeger;
pub mod prometheus;
pub mod queries;
pub mod server;
pub mod traceql;

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::tools::conda;

/// It can read a Compose file without Docker.
pub fn docker_compose() -> Result<PathBuf> {
    Ok(conda("docker-compose=5.5.1", false)?.join("bin/docker-compose"))
}

/// A path under `deploy/observability`.
pub fn deployed(path: &str) -> PathBuf {
    in_repository("deploy/observability").join(path)
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}
