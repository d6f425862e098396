//! The volumes that have no mount left and are still on disk, and what keeps each of them there.

use std::fs;

use rustix::fs::StatVfsMountFlags;

use super::contents::{self, Contents};
use super::drivers;
use super::pod_folder::PodFolder;
use crate::inspect::mounts::is_within;
use crate::inspect::procfs;
use termtrace_core::model::Pid;
use termtrace_core::model::kubelet_work::{Obstacle, ObstacleKind, VolumeFolder};
use termtrace_core::model::names::{self, CSI_PLUGIN, PodVolume};

const MOST_FOLDERS: usize = 16;
const EMPTY_DIR: &str = "kubernetes.io~empty-dir";

/// Whether the kubelet deletes this plugin's volumes with all that is in them. Of any other
/// volume it removes only the mount point, and only if that is empty.
pub fn is_plain_folder(plugin: &str) -> bool {
    matches!(
        plugin.strip_prefix("kubernetes.io~"),
        Some("empty-dir" | "configmap" | "secret" | "downward-api" | "projected" | "git-repo")
    )
}

pub fn describe(
    pod: &PodFolder,
    mount_points: &[String],
    kubelet: Option<Pid>,
) -> Vec<VolumeFolder> {
    let mut paths = pod.volumes();
    paths.retain(|path| !mount_points.iter().any(|point| is_in(pod, path, point)));
    if paths.is_empty() {
        return Vec::new();
    }
    let reader = Reader {
        pod,
        mount_points,
        open_in_kubelet: kubelet
            .into_iter()
            .flat_map(procfs::descriptors)
            .map(|(_, path)| path)
            .collect(),
        swap_files: swap_files(&procfs::text("/proc/swaps").unwrap_or_default()),
    };
    paths.iter().take(MOST_FOLDERS).filter_map(|path| reader.folder(path)).collect()
}

/// Whether a path that the kernel has given is at or below `folder`. The kubelet's root may be a
/// link, which the kernel has resolved, so only what follows the root is compared.
fn is_in(pod: &PodFolder, folder: &str, path: &str) -> bool {
    let tail = &folder[pod.kubelet_root.len()..];
    path.find(tail).is_some_and(|at| is_within(&path[at..], tail))
}

fn swap_files(table: &str) -> Vec<String> {
    let paths = table.lines().skip(1).filter_map(|line| line.split([' ', '\t']).next());
    paths.map(|path| path.replace("\\040", " ")).collect()
}

struct Reader<'a> {
    pod: &'a PodFolder,
    mount_points: &'a [String],
    open_in_kubelet: Vec<String>,
    swap_files: Vec<String>,
}

impl Reader<'_> {
    fn folder(&self, path: &str) -> Option<VolumeFolder> {
        let (pod, volume) = (self.pod, names::pod_volume(path)?);
        let Contents { flagged, partly_read, last_removal, last_creation } =
            contents::read(pod.root, path);
        let mut obstacles = Vec::from_iter(self.read_only_mount(path));
        obstacles.extend(flagged);
        for file in self.swap_files.iter().filter(|file| is_in(pod, path, file)) {
            obstacles.push(Obstacle { path: file.clone(), kind: ObstacleKind::SwapFile });
        }
        obstacles.extend(self.filled_mount_point(path, &volume));

        // The kubelet removes an emptyDir's mark first, and gives up if it cannot.
        let marks = format!("{}/plugins/{EMPTY_DIR}/{}", pod.path(), volume.name);
        let untouched = volume.plugin == Some(EMPTY_DIR) && pod.root.exists(&marks);
        if untouched {
            obstacles.extend(contents::read(pod.root, &marks).flagged);
        }
        Some(VolumeFolder {
            path: path.into(),
            driver: drivers::of_volume(pod.root, &volume),
            obstacles,
            partly_read,
            untouched,
            open_in_kubelet: self.open_in_kubelet.iter().any(|open| is_in(pod, path, open)),
            last_removal: last_removal.filter(|_| !untouched),
            last_creation,
        })
    }

    fn read_only_mount(&self, path: &str) -> Option<Obstacle> {
        let resolved_if_read_only = |folder: &str| {
            let flags = rustix::fs::statvfs(folder).ok()?.f_flag;
            flags.contains(StatVfsMountFlags::RDONLY).then(|| fs::read_link(folder).ok())?
        };
        let folder = self.pod.root.with_path(names::parent(path), resolved_if_read_only)??;
        let above = self.mount_points.iter().filter(|point| folder.starts_with(point));
        let innermost = above.max_by_key(|point| point.len())?;
        Some(Obstacle { path: innermost.clone(), kind: ObstacleKind::ReadOnly })
    }

    /// Files get there when a container writes to its volume while the mount is missing.
    fn filled_mount_point(&self, path: &str, volume: &PodVolume) -> Option<Obstacle> {
        let point = match volume.plugin? {
            plugin if is_plain_folder(plugin) || volume.is_block => return None,
            CSI_PLUGIN => format!("{path}/mount"),
            _ => path.to_owned(),
        };
        contents::has_entries(self.pod.root, &point)
            .then_some(Obstacle { path: point, kind: ObstacleKind::NotEmpty })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_swap_files_path_is_read_back() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..1000 {
            let mut table = String::from("Filename\t\tType\tSize\tUsed\tPriority\n");
            let mut paths = Vec::new();
            for _ in 0..random.usize(..4) {
                let parts =
                    (0..random.usize(1..8)).map(|_| random.choice(["/a", " ", "é"]).unwrap());
                let path = format!("/{}", String::from_iter(parts));
                table += &format!("{:<39} file\t\t1020\t0\t-2\n", path.replace(' ', "\\040"));
                paths.push(path);
            }
            assert_eq!(swap_files(&table), paths);
        }
    }
}
