//! Why a volume that has no mount left is still on disk.

use super::{has_run, kubelets_errors, obstacles};
use crate::diagnose::shell::quoted;
use crate::diagnose::unknown::unknown;
use crate::diagnose::{Case, Diagnosis};
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::daemon_log::Duty;
use crate::model::kubelet_work::VolumeFolder;

pub fn unremoved_volume(case: &Case) -> Option<Diagnosis> {
    let work = &case.state.kubelet_work;
    if work.holds_volumes_back() || !has_run(case) {
        return None;
    }
    if let Some(diagnosis) = obstacles::blame(case, &work.folders) {
        return Some(diagnosis);
    }
    if let Some(diagnosis) = work.folders.iter().find_map(|folder| logged_failure(case, folder)) {
        return Some(diagnosis);
    }
    // What is left rests on a kubelet that is there to try, and has had the time.
    if case.is_excused || case.state.running_kubelet().is_none() {
        return None;
    }
    if work.unread {
        return Some(unknown(case));
    }
    if let Some(diagnosis) = obstacles::suspect(&work.folders) {
        return Some(diagnosis);
    }
    // A volume that is still mounted may be what the kubelet is held up by.
    let has_been_tried = |folder: &&VolumeFolder| {
        folder.open_in_kubelet || (!folder.untouched && case.state.volumes.is_empty())
    };
    Some(unexplained(case, work.folders.iter().find(has_been_tried)?))
}

/// Go words a failed call on a file as `CALL PATH: REASON`.
fn logged_failure(case: &Case, folder: &VolumeFolder) -> Option<Diagnosis> {
    let (path, reason) =
        kubelets_errors(case, Duty::Volume).find_map(|error| failure_in(error, &folder.path))?;
    let diagnosis = Diagnosis::new(
        Cause::VolumeRemovalError,
        format!("The kubelet cannot remove {path} from a volume: {reason}."),
        "Mend what the error names. The kubelet tries again within about two minutes.",
    );
    let evidence = [still_on_disk(folder)].into_iter().chain(new_entries(case, folder));
    Some(diagnosis.with(evidence).proven(Culprit::file(path)))
}

/// The path at or below `folder` that an error is about, and the reason.
fn failure_in<'a>(error: &'a str, folder: &str) -> Option<(&'a str, &'a str)> {
    let (path, reason) = error[error.rfind(folder)?..].rsplit_once(": ")?;
    let below = path.strip_prefix(folder)?;
    (below.is_empty() || below.starts_with('/')).then_some((path, reason))
}

fn unexplained(case: &Case, folder: &VolumeFolder) -> Diagnosis {
    let path = &folder.path;
    let new_entries = new_entries(case, folder);
    let (trouble, advice) = if new_entries.is_some() {
        (
            "something has made new files in it since the pod's containers ended",
            format!("Find what writes to it, and have that stop: lsof +D {}", quoted(path)),
        )
    } else if folder.open_in_kubelet {
        (
            "the kubelet is deleting it, but no file has gone of late",
            "Wait: one huge file can take minutes. If it lasts, look for a slow or failing disk: cat /proc/pressure/io".into(),
        )
    } else {
        ("nothing was found in its way", "Read the kubelet's log for its error.".into())
    };
    let summary = format!("The volume {path} is still on disk: {trouble}.");
    let last_removal =
        folder.last_removal.map(|at| format!("a file last went from it {} ago", case.age(at)));
    let ruled_out = if folder.partly_read {
        "a mount in it, a read-only file system, and an immutable file in the part that was read"
    } else {
        "a mount in it, a read-only file system, and an immutable or append-only file"
    };
    Diagnosis::new(Cause::VolumeRemovalError, summary, advice)
        .with(new_entries)
        .with(last_removal)
        .suspecting(Culprit::file(path))
        .by_elimination(ruled_out)
}

fn still_on_disk(folder: &VolumeFolder) -> String {
    format!("the volume {} is still on disk", folder.path)
}

/// A folder cannot be removed while something fills it again.
fn new_entries(case: &Case, folder: &VolumeFolder) -> Option<String> {
    let (created, dead) = (folder.last_creation?, case.pod.dead()?);
    (created > dead.at).then(|| format!("its newest file was made {} ago", case.age(created)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_failed_call_gives_its_path_only_to_the_volume_that_holds_it() {
        const FOLDER: &str = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/data";
        let mut random = fastrand::Rng::with_seed(10);
        for _ in 0..2000 {
            let below: String = (0..random.usize(..4))
                .map(|_| random.choice(["/a", "/b: c", "/é ", "/data"]).unwrap())
                .collect();
            let lead = random.choice(["", "TearDown failed for volume \"data\" : "]).unwrap();
            let error = |path: &str| format!("{lead}unlinkat {path}: input/output error");
            let path = format!("{FOLDER}{below}");
            assert_eq!(failure_in(&error(&path), FOLDER), Some((&*path, "input/output error")));
            assert_eq!(failure_in(&error(&format!("{FOLDER}-2{below}")), FOLDER), None);
        }
    }
}
