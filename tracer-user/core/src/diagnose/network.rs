//! What keeps a dead sandbox's network.

use super::case::wait_of;
use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::facts::Container;
use crate::model::cause::Cause;
use crate::model::names::file_name;

const SEE_THE_LOG: &str =
    "The kubelet's log has its error text: journalctl -u kubelet --grep KillPodSandbox";

pub fn cni_del_blocked(case: &Case) -> Option<Diagnosis> {
    let plugin = case.slow_worker()?;
    let pid = plugin.process.pid;
    // A process's name is cut to 15 bytes, and a script that `exec`s loses its own.
    let program =
        case.pod.plugins.iter().rfind(|run| run.pid == pid).map(|run| run.program.as_str());
    let name = program.map_or(plugin.process.name.as_str(), file_name);
    let diagnosis = Diagnosis::new(
        Cause::CniDelBlocked,
        format!(
            "The CNI plugin {name} (pid {pid}) has been in DEL for {}: {}.",
            case.age(plugin.started),
            wait_of(plugin)
        ),
        format!(
            "Relieve what it waits for, which is often its own daemon or a lock. Ending it makes the kubelet try again: kill {pid}"
        ),
    );
    let path = program.map(|program| format!("the plugin is {program}"));
    Some(diagnosis.with(case.describe_helper(plugin)).with(path))
}

pub fn covered_netns(case: &Case) -> Option<Diagnosis> {
    let (mounts, last_del) = (&case.state.netns, case.pod.plugins.last());
    if last_del.is_some_and(|run| run.failure().is_some()) {
        return None;
    }
    let del_is_long_done = case.state.plugins_pending.is_empty()
        && last_del.and_then(|run| run.succeeded()).is_some_and(|at| case.has_waited(at));
    let mount = match mounts.iter().rfind(|mount| mount.filesystem != "nsfs") {
        Some(cover) => cover,
        // The runtime unmounts the namespace right after DEL, so it should have gone by now.
        None if del_is_long_done => mounts.last()?,
        None => return None,
    };
    let diagnosis = Diagnosis::new(
        Cause::LeftoverMount,
        format!(
            "The netns path {} cannot be removed: {} is mounted on it.",
            mount.path, mount.filesystem
        ),
        format!("Unmount it: umount {}", quoted(&mount.path)),
    );
    Some(diagnosis.with(mounts.iter().map(|mount| {
        format!("{} from {} is mounted at {}", mount.filesystem, mount.source, mount.path)
    })))
}

/// A plugin was seen to fail.
pub fn cni_del_failed(case: &Case) -> Option<Diagnosis> {
    let runs = &case.pod.plugins;
    let run = runs.iter().rfind(|run| run.failure().is_some())?;
    let (name, status) = (file_name(&run.program), run.failure()?);
    let diagnosis = Diagnosis::new(
        Cause::CniDelError,
        format!("The CNI plugin {name} fails DEL: it {status}."),
        format!("Restore the daemon, configuration or credentials of {name}. {SEE_THE_LOG}"),
    );
    let failures = format!(
        "{} (pid {}) {status}; {} DEL attempts have failed",
        run.program,
        run.pid,
        runs.failures()
    );
    Some(diagnosis.with(netns_evidence(case)).with([failures]))
}

/// No plugin runs or was seen to fail, and yet DEL has not succeeded.
pub fn cni_del_missing(case: &Case) -> Option<Diagnosis> {
    // A sandbox that died by itself waits for the kubelet, and not for a plugin.
    let died_by_itself = |container: &Container| {
        container.is_sandbox()
            && container.stop.kill_request().is_none()
            && container.coverage().is_whole()
    };
    if case.worker.is_some() || case.state.unreadable || case.pod.containers().any(died_by_itself) {
        return None;
    }
    let mut pending: Vec<&str> = case.state.plugins_pending.iter().map(String::as_str).collect();
    if pending.len() > 1 {
        pending.retain(|name| *name != "loopback");
    }
    let (mut summary, remedy) = if case.coverage.is_whole() {
        (
            "The sandbox is dead, but the runtime does not run its CNI plugins' DEL.".to_owned(),
            "Restore the network's configuration in /etc/cni/net.d, and its plugins.",
        )
    } else if !pending.is_empty() {
        (
            "The sandbox is dead, its CNI DEL has not succeeded, and no plugin is running."
                .to_owned(),
            "Restore the plugin's daemon, configuration or credentials; `termtrace why --wait` names the one that fails.",
        )
    } else {
        return None;
    };
    if !pending.is_empty() {
        summary += &format!(" Its network uses {}.", pending.join(", "));
    }
    let diagnosis = Diagnosis::new(Cause::CniDelError, summary, format!("{remedy} {SEE_THE_LOG}"));
    Some(diagnosis.with(netns_evidence(case)).by_elimination("every other known cause"))
}

fn netns_evidence(case: &Case) -> Option<String> {
    Some(format!("the netns {} is still mounted", case.state.netns.last()?.path))
}
