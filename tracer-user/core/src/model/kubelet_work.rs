//! What the kubelet still has to do for a pod, besides its mounts. Part of the recording format.
//!
//! The work has an order, and a part that fails holds back all that follow. The runtime unmounts
//! the image volumes as it stops the sandbox. Then the kubelet has the resource claims unprepared.
//! Only then does it take the other volumes down, all at once.

use serde::{Deserialize, Serialize};

use super::evidence::{Mount, Process};
use super::time::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KubeletWork {
    /// The image volumes that containerd has not unmounted.
    pub images: Vec<Mount>,
    pub claims: Vec<Claim>,
    pub folders: Vec<VolumeFolder>,
    /// The kubelet has made a container for the pod, so it is not waiting for its first start.
    pub has_run: bool,
    /// The kubelet's folder did not answer in time, so any of the above may be missing.
    pub unread: bool,
}

impl KubeletWork {
    /// How many things the `volumes` step waits for, besides mounts.
    pub fn count(&self) -> usize {
        self.images.len() + self.claims.len() + self.folders.len() + usize::from(self.unread)
    }

    /// Whether the kubelet is still at work that comes before its own volumes.
    pub fn holds_volumes_back(&self) -> bool {
        !self.images.is_empty() || !self.claims.is_empty()
    }

    /// When a file last went from a volume, unless something is in the way of the rest.
    pub fn last_progress(&self) -> Option<Nanos> {
        let has_obstacle = self.folders.iter().any(|folder| !folder.obstacles.is_empty());
        if has_obstacle || self.holds_volumes_back() {
            return None;
        }
        self.folders.iter().filter_map(|folder| folder.last_removal).max()
    }
}

/// A ResourceClaim that the kubelet's checkpoint still lists for the pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    /// `NAMESPACE/NAME`.
    pub name: String,
    /// Another pod uses it too. The drivers are called only for the last one.
    pub shared: bool,
    pub drivers: Vec<Driver>,
}

/// A CSI or a DRA driver's plugin on this node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Driver {
    pub name: String,
    /// It has a socket that something listens on.
    pub listening: bool,
    /// Its socket is not at the usual path, and a plugin has registered under an unusual name.
    pub may_listen_elsewhere: bool,
    /// What listens on its socket, unless that may be only the sidecar that registers it.
    pub process: Option<Process>,
}

/// What is left on disk of a volume that has no mount: a folder, or a block device's file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeFolder {
    pub path: String,
    /// The CSI driver that must agree before it can go.
    pub driver: Option<Driver>,
    pub obstacles: Vec<Obstacle>,
    /// It may have more obstacles than are listed.
    pub partly_read: bool,
    /// It still has the mark that the kubelet removes before it deletes an emptyDir.
    pub untouched: bool,
    /// The kubelet has it open, as it does while it deletes what is in it.
    pub open_in_kubelet: bool,
    /// When an entry last went from it, if that is the latest change.
    pub last_removal: Option<Nanos>,
    /// When its newest entry was made.
    pub last_creation: Option<Nanos>,
}

/// Something that makes the removal of a volume fail, however often it is tried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    pub path: String,
    pub kind: ObstacleKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObstacleKind {
    Immutable,
    AppendOnly,
    SwapFile,
    /// The path is the mount point of the file system that holds the volume.
    ReadOnly,
    /// The path is a mount point with files of its own. The kubelet removes only an empty one.
    NotEmpty,
}
