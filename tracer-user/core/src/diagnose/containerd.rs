//! containerd itself does not do its part.

use super::daemons::{self, Daemon};
use super::{Case, Diagnosis, kubelet};
use crate::model::answer::Culprit;
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::Process;
use crate::model::names;
use crate::model::waits::{Role, WaitKind};

/// It is absent or stopped.
pub fn stalled(case: &Case) -> Option<Diagnosis> {
    let diagnosis = match &case.state.daemon {
        _ if case.state.unreadable => return None,
        None => Daemon::Runtime.absent(case, "containerd is not running.".into()),
        Some(daemon) if daemon.stopped => {
            daemons::stopped_daemon(case, daemon, format!("{daemon} is stopped."))
        }
        Some(_) => return None,
    };
    Some(diagnosis.with([case.waiting_evidence()]).with(unread_replies(case)))
}

/// It copies a container's output to its log, and deletes the container only once that has ended.
pub fn log_write_blocked(case: &Case) -> Option<Diagnosis> {
    let daemon = case.state.daemon.as_ref()?;
    let chain = case.chain_from(daemon.pid)?;
    let wait =
        chain.hops()[0].wait.filter(|wait| wait.mount.is_some() && wait.on.ends_with(".log"))?;
    // The kubelet gives each container a folder of its own name for its logs.
    if names::file_name(names::parent(&wait.on)) != case.container?.identity()?.name {
        return None;
    }
    let summary =
        format!("{daemon} is blocked writing the log of {}: it {}.", case.title(), chain.story());
    Some(chain.diagnosis(Cause::LogWriteBlocked, summary, Vec::new()))
}

pub fn nri_plugin_blocked(case: &Case) -> Option<Diagnosis> {
    let daemon = case.state.daemon.as_ref().filter(|_| case.slow_worker().is_none())?;
    let chain = case.chain_from(daemon.pid)?;
    let [own, next, ..] = chain.hops() else { return None };
    let (plugin, is_connected) = (next.task, names::is_nri_socket(&own.wait?.on));
    if !(plugin.role == Role::NriPlugin || is_connected) || !case.has_waited(plugin.started) {
        return None;
    }
    let program = plugin.program.as_deref().unwrap_or(&plugin.name);
    let summary = format!("{daemon} waits for its NRI plugin {program}: it {}.", chain.story());
    let diagnosis = chain.diagnosis(Cause::NriPluginBlocked, summary, Vec::new());
    if !chain.is_own_doing_of(1) {
        return Some(diagnosis);
    }
    let advice =
        "Repair the plugin, or take it out of NRI's configuration: each retry runs it again.";
    Some(diagnosis.advising(advice).proven_if(chain.is_sure, plugin.into()))
}

/// It has deleted the container's task, and still tells the kubelet that the container runs.
pub fn unrecorded_exit(case: &Case) -> Option<Diagnosis> {
    let daemon = case.state.daemon.as_ref().filter(|_| case.is_unrecorded())?;
    let diagnosis = Diagnosis::new(
        Cause::DaemonStalled,
        format!("{daemon} has deleted {}, but has not recorded its exit.", case.title()),
        format!(
            "It tries again with a back-off of up to 5 minutes. Read {}.",
            Daemon::Runtime.log(case)
        ),
    );
    Some(diagnosis.suspecting(daemon.into()).by_elimination("a disk that is full or read-only now"))
}

pub fn blocked(case: &Case) -> Option<Diagnosis> {
    let is_its_move =
        case.worker.is_none() && case.refusal().is_none() && !kubelet::awaits_a_running_hook(case);
    daemons::blocked(
        case,
        case.state.daemon.as_ref().filter(|_| is_its_move)?,
        Cause::DaemonStalled,
    )
}

/// It copies a container's output to each attached client too, and at the pace of the slowest.
/// Nothing shows which container a client is attached to.
pub fn unread_stream(case: &Case) -> Option<Diagnosis> {
    let daemon = case.state.daemon.as_ref().filter(|_| !case.has_own_error())?;
    let waits = &case.state.waits.task(daemon.pid)?.waits;
    let stream = waits.iter().find(|it| it.is_for_a_deaf_client() && it.kind == WaitKind::Tcp)?;
    let reader = stream.holders.first().and_then(|pid| case.state.waits.task(*pid));
    // The kubelet only relays the stream of `kubectl attach`.
    let (client, culprit) = match reader.filter(|reader| reader.role != Role::Daemon) {
        Some(reader) => (reader.to_string(), reader.into()),
        None => (format!("the client at {}", stream.on), Culprit::address(&stream.on)),
    };
    let summary = format!(
        "{daemon} streams output that {client} does not read, which can hold up the output of {}.",
        case.title()
    );
    let advice = "End the `kubectl attach` or `exec` session that has stopped reading.";
    Some(Diagnosis::new(Cause::LogWriteBlocked, summary, advice).suspecting(culprit))
}

/// It runs, and the next move is its own.
pub fn idle(case: &Case) -> Option<Diagnosis> {
    let (container, daemon, title) = (case.container?, case.state.daemon.as_ref()?, case.title());
    if case.step == StepName::Report && unread_replies(case).is_some() {
        let diagnosis = suspect(case, daemon, "leaves the shim's answers unread");
        return Some(diagnosis.with([case.waiting_evidence()]).with(unread_replies(case)));
    }
    let has_asked = case.attempts().next().is_some();
    if !case.coverage.is_whole() || has_asked {
        return None;
    }
    let neglect = if case.step == StepName::Report {
        let age = case.age(container.exit.reported()?.at);
        format!("was told {age} ago that {title} had exited, and has not acted on it")
    } else {
        format!("knows that {title} has exited, but has not asked the shim to delete it")
    };
    Some(
        suspect(case, daemon, &neglect)
            .by_elimination("the shim, which has answered every request"),
    )
}

fn suspect(case: &Case, daemon: &Process, neglect: &str) -> Diagnosis {
    let advice =
        format!("Read {}. On SIGUSR1 it writes its stacks there.", Daemon::Runtime.log(case));
    Diagnosis::new(Cause::DaemonStalled, format!("{daemon} {neglect}."), advice)
        .suspecting(daemon.into())
}

fn unread_replies(case: &Case) -> Option<String> {
    let unread = case.shim?.unread_replies;
    (unread > 0).then(|| format!("{unread} bytes of the shim's replies are unread"))
}
