//! A runtime or a network plugin that is missing, or that is known to fail on this pod.

use super::{Hazard, Prospect};
use crate::diagnose::delete::unreadable_cgroup;
use crate::diagnose::kill::{UPGRADE, loses_kills, lost_runtime};
use crate::diagnose::network::{CANNOT_RUN_DEL, incomplete_set_up};
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::diagnosis::Diagnosis;
use crate::model::node::{BadProgram, Flaw};
use crate::model::outlook::ContainerOutlook;

/// systemd removes a scope as soon as it is empty, and CRI-O sends no `kill --all`, so in neither
/// case does runc come to read the child.
pub fn threaded_cgroup(pod: &Prospect, container: &ContainerOutlook) -> Option<Hazard> {
    let (child, runtime) =
        (container.threaded_children.last()?, container.runtime_version.as_ref()?);
    let is_old_runc = ["runc 1.0.", "runc 1.1."].iter().any(|old| runtime.starts_with(old));
    if !is_old_runc || container.is_in_scope || pod.outlook.is_under_crio {
        return None;
    }
    Some(Hazard::stuck(unreadable_cgroup(runtime, child)))
}

/// All of a pod's containers have the same runtime.
pub fn bad_runtime(pod: &Prospect) -> Vec<Hazard> {
    let mut containers = pod.outlook.containers.iter();
    let Some(program) = containers.find_map(|it| it.bad_runtime.as_ref()) else {
        return Vec::new();
    };
    let diagnosis = match program.flaw {
        Flaw::Missing => lost_runtime("The runtime", &program.path)
            .advising("Put the runtime back at that path, which a running container keeps.")
            .proven(Culprit::file(&program.path)),
        _ => unstartable(Cause::RuntimeKillError, "No container can be signalled", program),
    };
    vec![Hazard::stuck(diagnosis)]
}

/// A distribution may have mended it and kept the number, so this is only likely.
pub fn lost_kills(pod: &Prospect) -> Vec<Hazard> {
    let Some(version) = &pod.outlook.daemon_version else { return Vec::new() };
    if !pod.outlook.containers.iter().any(|it| loses_kills(&it.runtime, version)) {
        return Vec::new();
    }
    let summary = format!("containerd {version} is known to lose the kills of gVisor pods.");
    let diagnosis = Diagnosis::new(Cause::KillMisdirected, summary, UPGRADE);
    vec![Hazard::stuck(diagnosis.suspecting(Culprit::driver("containerd")))]
}

pub fn incomplete_network(pod: &Prospect) -> Vec<Hazard> {
    let Some(setup) = &pod.outlook.cni else { return Vec::new() };
    let bad =
        setup.bad_plugins.first().map(|it| unstartable(Cause::CniDelError, CANNOT_RUN_DEL, it));
    Vec::from_iter(incomplete_set_up(setup, true).or(bad).map(Hazard::stuck))
}

fn unstartable(cause: Cause, effect: &str, BadProgram { path, flaw }: &BadProgram) -> Diagnosis {
    let state = match flaw {
        Flaw::Missing => "is missing",
        Flaw::Empty => "is empty",
        Flaw::NotExecutable => "is not executable",
    };
    Diagnosis::new(cause, format!("{effect}: {path} {state}."), format!("Restore {path}."))
        .proven(Culprit::file(path))
}
