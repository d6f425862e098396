//! What the kubelet still has to do for a pod, besides its mounts. Part of the recording format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KubeletWork {}

impl KubeletWork {
    /// How many things the `volumes` step waits for, besides mounts.
    pub fn count(&self) -> usize {
        0
    }
}
