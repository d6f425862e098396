//! Names what makes the removal of a volume fail, and the command that takes it all out of the way.

use super::kubelets_errors;
use crate::diagnose::shell::{all_quoted, quoted};
use crate::diagnose::{Case, Diagnosis};
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::daemon_log::Duty;
use crate::model::kubelet_work::{Obstacle, ObstacleKind, VolumeFolder};
use crate::model::messages::Meaning;
use crate::model::names;

/// Blames the obstacles that are sure to be in the way.
pub fn blame(case: &Case, folders: &[VolumeFolder]) -> Option<Diagnosis> {
    let mut found = all_in(folders);
    found.retain(|(folder, obstacle)| is_in_the_way(case, folder, obstacle));
    explain(&found)
}

/// For when none is sure, and nothing shows a fault of the volumes' drivers.
pub fn suspect(folders: &[VolumeFolder]) -> Option<Diagnosis> {
    let (folder, obstacle) = *all_in(folders).first()?;
    let advice = "The files may be the driver's own. Read the kubelet's log and the driver's before you move them aside.";
    let diagnosis = Diagnosis::new(Cause::VolumeRemovalError, summary(folder, obstacle), advice)
        .suspecting(Culprit::file(&obstacle.path));
    Some(diagnosis.by_elimination("a CSI driver that is absent or stopped"))
}

fn all_in(folders: &[VolumeFolder]) -> Vec<(&VolumeFolder, &Obstacle)> {
    let mut found = Vec::new();
    for folder in folders {
        found.extend(folder.obstacles.iter().map(|obstacle| (folder, obstacle)));
    }
    found
}

fn explain(found: &[(&VolumeFolder, &Obstacle)]) -> Option<Diagnosis> {
    let (folder, first) = *found.first()?;
    let (culprit, lead) = match first.kind {
        ObstacleKind::Immutable | ObstacleKind::AppendOnly => (
            Culprit::file(&first.path),
            "Clear the flag, and the kubelet deletes the volume at its next try",
        ),
        ObstacleKind::SwapFile => (Culprit::file(&first.path), "Stop swapping to it"),
        ObstacleKind::ReadOnly => (
            Culprit::mount(names::file_name(&first.path), &first.path),
            "See in `dmesg` whether disk errors made it read-only, which needs a repair. If not, make it writable",
        ),
        ObstacleKind::NotEmpty => (
            Culprit::file(&first.path),
            "They were written while the volume was not mounted, and may be the only copy. Move them aside",
        ),
    };
    let mut commands: Vec<String> = Vec::new();
    let mut evidence: Vec<String> = Vec::new();
    for (folder, obstacle) in found {
        // One obstacle can hold several volumes, and one command can clear several obstacles.
        push_once(&mut commands, command(folder, obstacle));
        push_once(&mut evidence, describe(obstacle));
    }
    let diagnosis = Diagnosis::new(Cause::VolumeRemovalError, summary(folder, first), "");
    Some(diagnosis.with(evidence).proven(culprit).fixed_by(lead, commands.join(" && ")))
}

fn summary(folder: &VolumeFolder, obstacle: &Obstacle) -> String {
    format!("The volume {} cannot be removed: {}.", folder.path, describe(obstacle))
}

/// Some CSI drivers mount nothing: they write files to the mount point, and delete them when asked.
/// So files there are sure to be in the way only if the kubelet says that they are.
pub fn is_in_the_way(case: &Case, folder: &VolumeFolder, obstacle: &Obstacle) -> bool {
    if obstacle.kind != ObstacleKind::NotEmpty || folder.driver.is_none() {
        return true;
    }
    let mut errors = kubelets_errors(case, Duty::Volume);
    errors.any(|error| error.contains(&obstacle.path) && Meaning::NotEmpty.is_in(error))
}

fn push_once(list: &mut Vec<String>, item: String) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn describe(Obstacle { path, kind }: &Obstacle) -> String {
    match kind {
        ObstacleKind::Immutable => format!("{path} is immutable"),
        ObstacleKind::AppendOnly => format!("{path} is append-only"),
        ObstacleKind::SwapFile => format!("{path} is in use as swap"),
        ObstacleKind::ReadOnly => format!("the file system at {path} is read-only"),
        ObstacleKind::NotEmpty => format!("the unmounted mount point {path} has files in it"),
    }
}

fn command(folder: &VolumeFolder, obstacle: &Obstacle) -> String {
    let path = quoted(&obstacle.path);
    let is_inside = obstacle.path.starts_with(&folder.path);
    match obstacle.kind {
        // `chattr -R` fails at a link or a socket, and would go into a mount.
        ObstacleKind::Immutable | ObstacleKind::AppendOnly if folder.partly_read && is_inside => {
            let volume = quoted(&folder.path);
            format!(r"find {volume} -xdev \( -type f -o -type d \) -exec chattr -i -a {{}} +")
        }
        ObstacleKind::Immutable => format!("chattr -i {path}"),
        ObstacleKind::AppendOnly => format!("chattr -a {path}"),
        ObstacleKind::SwapFile => format!("swapoff {path}"),
        ObstacleKind::ReadOnly => format!("mount -o remount,rw {path}"),
        ObstacleKind::NotEmpty => {
            format!("mv -T {}", all_quoted(&[obstacle.path.clone(), place_to_keep(folder)]))
        }
    }
}

/// On the same disk, so that nothing is copied, and outside the pod's folder, which will be deleted.
fn place_to_keep(folder: &VolumeFolder) -> String {
    match names::pod_volume(&folder.path) {
        Some(volume) => format!("{}/kept-{}-{}", volume.kubelet_root, volume.pod_uid, volume.name),
        None => format!("/var/tmp/kept-{}", names::file_name(&folder.path)),
    }
}
