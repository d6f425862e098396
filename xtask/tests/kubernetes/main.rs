//! A real Kubernetes node in a guest, driven from the host. The tests share one boot.

mod lab;

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use xtask::cluster::{Cluster, Options};

/// The guest ends with this process.
fn cluster() -> Result<&'static Cluster> {
    static CLUSTER: LazyLock<Result<Cluster>> =
        LazyLock::new(|| Cluster::from_env_or_boot(Options::default()));
    CLUSTER.as_ref().map_err(|error| anyhow!("{error:#}"))
}
