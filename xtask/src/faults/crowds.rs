//! Nothing that hangs, but what makes a node costly to look at.

use anyhow::Result;

use super::actor;
use crate::lab::{ContainerSpec, Lab, PodSpec};

/// Adds idle processes to the node, each with this many open files.
pub fn crowd(lab: &Lab, processes: usize, descriptors: usize) -> Result<()> {
    actor(lab, &format!("crowd:{processes}:{descriptors}"), "crowd", "sleep").map(drop)
}

/// A pod that runs one program after another under the daemon's name, each for `seconds`.
pub fn namesake(name: &str, seconds: &str) -> PodSpec {
    let script = format!(
        "printf '#!/bin/sh\\nsleep {seconds}; true\\n' > /tmp/containerd; chmod +x /tmp/containerd
        trap 'exit 0' TERM; while :; do /tmp/containerd; done"
    );
    PodSpec::new(name).container(ContainerSpec::new("app", &["sh", "-c", &script]))
}
