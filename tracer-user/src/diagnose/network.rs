//! What keeps a dead sandbox's network.

use super::{Case, Diagnosis, quoted};
use crate::model::cause::{Cause, StepName::Network};
use crate::node::names::file_name;

pub fn cni_del_blocked(case: &Case) -> Option<Diagnosis> {
    case.at(&[Network])?;
    let plugin = case.worker.filter(|plugin| case.has_waited(plugin.started))?;
    // A process's name is cut to 15 bytes, and a script that `exec`s loses its own.
    let run = case.pod.plugins.iter().rfind(|run| run.pid == plugin.process.pid);
    let name = run.map_or(plugin.process.name.as_str(), |run| file_name(&run.program));
    let who = plugin.descendant.as_ref().map_or("it".into(), |child| format!("its child {child}"));
    let diagnosis = Diagnosis::new(
        Cause::CniDelBlocked,
        format!(
            "The CNI plugin {name} (pid {}) has been in DEL for {}: {who} {}.",
            plugin.process.pid,
            case.age(plugin.started),
            plugin.waits_on
        ),
        format!(
            "Relieve what it waits for, which is often its own daemon or a lock. Ending it makes the kubelet try again: kill {}",
            plugin.process.pid
        ),
    );
    Some(
        diagnosis
            .with(case.describe_helper(plugin))
            .with(run.map(|run| format!("the plugin is {}", run.program))),
    )
}

pub fn covered_netns(case: &Case) -> Option<Diagnosis> {
    case.at(&[Network])?;
    let mounts = &case.state.netns;
    let last_del = case.pod.plugins.iter().last().and_then(|run| run.ended);
    let del_succeeded = last_del
        .is_some_and(|(at, status)| status.success() && case.has_waited(at))
        && case.state.plugins_pending.is_empty();
    let mount = mounts
        .iter()
        .rfind(|mount| mount.filesystem != "nsfs")
        .or(mounts.last().filter(|_| del_succeeded))?;
    last_del.is_none_or(|(_, status)| status.success()).then_some(())?;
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

pub fn cni_del_error(case: &Case) -> Option<Diagnosis> {
    const RESTORE: &str =
        "The kubelet's log has its error text: journalctl -u kubelet --grep KillPodSandbox";
    case.at(&[Network])?;
    let runs = &case.pod.plugins;
    let netns =
        case.state.netns.last().map(|mount| format!("the netns {} is still mounted", mount.path));
    let error = |summary, remedy| {
        Some(Diagnosis::new(Cause::CniDelError, summary, remedy).with(netns.clone()))
    };
    if let Some((run, status)) = runs.iter().rev().find_map(|run| Some((run, run.failure()?))) {
        let name = file_name(&run.program);
        let evidence = format!(
            "{} (pid {}) {status}; {} DEL attempts have failed",
            run.program, run.pid, case.pod.failed_plugins
        );
        let remedy =
            format!("Restore the daemon, configuration or credentials of {name}. {RESTORE}");
        return error(format!("The CNI plugin {name} fails DEL: it {status}."), remedy)
            .map(|diagnosis| diagnosis.with([evidence]));
    }
    // A sandbox that died by itself waits for the kubelet, not for a plugin.
    let was_stopped = case
        .pod
        .containers
        .values()
        .all(|known| !known.is_sandbox() || known.force.is_some() || known.unwatched_past);
    let mut pending: Vec<&str> = case.state.plugins_pending.iter().map(String::as_str).collect();
    if pending.len() > 1 {
        pending.retain(|name| *name != "loopback");
    }
    (was_stopped
        && case.worker.is_none()
        && !case.state.unreadable
        && (case.events_complete || !pending.is_empty()))
    .then_some(())?;
    let chain = if pending.is_empty() {
        String::new()
    } else {
        format!(" Its network uses {}.", pending.join(", "))
    };
    let diagnosis = match case.events_complete {
        true => error(
            format!(
                "The sandbox is dead, but the runtime does not run its CNI plugins' DEL.{chain}"
            ),
            format!(
                "Restore the network's configuration in /etc/cni/net.d, and its plugins. {RESTORE}"
            ),
        ),
        false => error(
            format!(
                "The sandbox is dead, its CNI DEL has not succeeded, and no plugin is running.{chain}"
            ),
            format!(
                "Restore the plugin's daemon, configuration or credentials; `termtrace why --wait` names the one that fails. {RESTORE}"
            ),
        ),
    };
    diagnosis.map(Diagnosis::by_elimination)
}
