//! What keeps a dead sandbox's network.

use super::daemons::Daemon;
use super::shell::{all_quoted, quoted};
use super::{Case, Diagnosis, launch};
use crate::facts::{Container, Run};
use crate::model::SIGKILL;
use crate::model::answer::{Culprit, Link};
use crate::model::cause::Cause;
use crate::model::daemon_log::{Duty, Said};
use crate::model::evidence::Helper;
use crate::model::messages::Meaning;
use crate::model::names::{file_name, parent};
use crate::model::node::CniSetup;
use crate::model::observation::ExitStatus;
use crate::model::time::{Nanos, human};

pub const CANNOT_RUN_DEL: &str = "containerd cannot run CNI DEL";

/// The runtime reads a plugin's output to its end, which a process that the plugin left can put off.
pub fn plugin_output_held(case: &Case) -> Option<Diagnosis> {
    let (holder, daemon) = (case.slow_worker()?, case.state.daemon.as_ref()?);
    let chain = case.chain_from(holder.process.pid)?;
    let task = chain.hops()[0].task;
    if task.parent == daemon.pid {
        return None;
    }
    let summary = format!(
        "A CNI plugin has ended, but {daemon} still waits for its output, which {task} holds open: it {}.",
        chain.story()
    );
    let reader = Link { waits_for: Some("pipe".into()), ..Link::of(&daemon.name, daemon.pid) };
    let diagnosis = chain.diagnosis(Cause::CniDelBlocked, summary, vec![reader]);
    if !chain.is_own_doing_of(0) || !chain.ends_at_rest() {
        return Some(diagnosis);
    }
    let advice = "Have the plugin redirect the output of what it leaves running.";
    let diagnosis = diagnosis.advising(advice).proven_if(chain.is_sure, task.into());
    Some(chain.add_ending(diagnosis, "To free this pod now", &format!("the work of {task}")))
}

/// A plugin runs, and no attempt before it has failed.
pub fn cni_del_blocked(case: &Case) -> Option<Diagnosis> {
    let plugin = case.slow_worker().filter(|_| failure(case).is_none())?;
    let (pid, age) = (plugin.process.pid, case.age(plugin.started));
    let program = program_of(case, plugin);
    let name = program.map_or(plugin.process.name.as_str(), file_name);
    let lead = format!("The CNI plugin {name} (pid {pid}) has been in DEL for {age}");
    let diagnosis = case.follow(plugin, Cause::CniDelBlocked, &lead);
    Some(diagnosis.with(program.map(|program| format!("the plugin is {program}"))))
}

/// A process's name is cut to 15 bytes, and a script that `exec`s loses its own.
fn program_of<'a>(case: &Case<'a>, plugin: &Helper) -> Option<&'a str> {
    let pid = plugin.process.pid;
    match case.pod.plugins.iter().rfind(|run| run.pid == pid) {
        Some(run) => Some(&run.program),
        None => case.state.waits.task(pid)?.program.as_deref(),
    }
}

pub fn covered_netns(case: &Case) -> Option<Diagnosis> {
    let (mounts, last_del) = (&case.state.netns, case.pod.plugins.last());
    if last_del.is_some_and(|run| run.failure().is_some()) {
        return None;
    }
    let top = mounts.last()?;
    let is_covered = mounts.len() > 1 || top.filesystem != "nsfs";
    // The runtime unmounts the namespace right after DEL, so it should have gone by now.
    let del_is_long_done = case.state.plugins_pending.is_empty()
        && last_del.and_then(|run| run.succeeded()).is_some_and(|at| case.has_waited(at));
    if !is_covered && !del_is_long_done {
        return None;
    }
    let (path, count) = (&top.path, mounts.len());
    let (what, lead, run) = if count > 2 {
        let all = format!("while umount {} 2> /dev/null; do :; done", quoted(path));
        (format!("{count} mounts are stacked on it"), "Unmount them all", all)
    } else {
        (
            format!("{} is mounted on it", top.filesystem),
            "Unmount it",
            format!("umount {}", quoted(path)),
        )
    };
    let summary = format!("The netns path {path} cannot be removed: {what}.");
    let mut diagnosis = Diagnosis::new(Cause::LeftoverMount, summary, "").fixed_by(lead, run);
    for equal in mounts.chunk_by(|one, next| one == next) {
        let times =
            if equal.len() > 1 { format!(", {} times", equal.len()) } else { String::new() };
        let mount = &equal[0];
        diagnosis.evidence.push(format!(
            "{} from {} is mounted at {path}{times}",
            mount.filesystem, mount.source
        ));
    }
    Some(diagnosis.proven_if(is_covered, Culprit::mount(&top.source, path)))
}

/// containerd runs no plugin, since its configuration or a program is missing.
pub fn cni_not_set_up(case: &Case) -> Option<Diagnosis> {
    let setup = case.state.cni.as_ref().filter(|_| awaits_del(case))?;
    let error = case.logged_failure(Duty::Network);
    let has_none_loaded = error.is_some_and(|(_, text)| Meaning::NoCniConfig.is_in(text));
    // While it has a configuration loaded, it runs the plugins whatever is in the folder.
    let may_have_none = has_none_loaded || (error.is_none() && case.pod.plugins.is_empty());
    let (folder, lead) = (&setup.config_folder, CANNOT_RUN_DEL);
    let finding = |summary, advice: String| {
        Diagnosis::new(Cause::CniDelError, summary, advice).with(netns_evidence(case))
    };

    if let Some(diagnosis) = incomplete_set_up(setup, may_have_none) {
        return Some(diagnosis.with(netns_evidence(case)));
    }
    let text = error.map_or("", |(_, text)| text);
    if let Some(path) = missing_delegate(text) {
        let summary =
            format!("CNI DEL fails: the plugin {path}, which another one calls, is missing.");
        return Some(finding(summary, format!("Restore {path}.")).proven(Culprit::file(&path)));
    }
    if Meaning::BadCniVersion.is_in(text) || (has_none_loaded && setup.is_watched) {
        let summary = format!("CNI DEL fails on the configuration in {folder}.");
        let advice =
            format!("Undo the last change in {folder}. The first file by name is the one in use.");
        return Some(finding(summary, advice).suspecting(Culprit::file(folder)));
    }
    let daemon = case.state.daemon.as_ref().filter(|_| may_have_none && !setup.is_watched)?;
    let summary = format!(
        "{lead}: it lost its watch of {folder} when that was removed, and has not read the configuration that is there now."
    );
    let diagnosis = finding(summary, "containerd sets up that watch only when it starts.".into());
    let diagnosis = diagnosis.proven_if(has_none_loaded, daemon.into());
    Some(match Daemon::Runtime.command(case, "restart") {
        Some(run) => diagnosis.forced_by(
            "Restart it, which leaves the containers running",
            run,
            "the open `kubectl exec` and `attach` sessions, and the pulls under way",
        ),
        None => diagnosis,
    })
}

/// `may_have_none` says that containerd may have no configuration loaded.
pub fn incomplete_set_up(setup: &CniSetup, may_have_none: bool) -> Option<Diagnosis> {
    let finding = |fault: String, advice: String, path: &str| {
        Diagnosis::new(Cause::CniDelError, format!("{CANNOT_RUN_DEL}: {fault}."), advice)
            .proven(Culprit::file(path))
    };
    let folder = &setup.config_folder;
    if may_have_none && !setup.has_config {
        let advice = format!(
            "Restore the network's configuration in {folder}, which the network's DaemonSet usually writes."
        );
        return Some(finding(format!("{folder} holds no configuration"), advice, folder));
    }
    let path = setup.missing_plugins.first()?;
    let advice = format!("Restore {}.", setup.missing_plugins.join(" and "));
    Some(finding(format!("the plugin {path} is missing"), advice, path))
}

/// From `failed to find plugin "NAME" in path [FOLDER FOLDER]`.
fn missing_delegate(error: &str) -> Option<String> {
    let name = Meaning::PluginMissing.name_in(error)?;
    let (_, folders) = Meaning::PluginMissing.split(error)?.1.split_once('[')?;
    Some(format!("{}/{name}", folders.split([' ', ']']).next()?))
}

/// The last attempt that ended in an error of the plugin's own.
struct Failure<'a> {
    plugin: &'a str,
    run: Option<(&'a Run, ExitStatus)>,
    took: Option<Nanos>,
}

fn failure<'a>(case: &Case<'a>) -> Option<Failure<'a>> {
    let mut failed = case.pod.plugins.iter().filter_map(|run| Some((run, run.failure()?)));
    if let Some((run, status)) = failed.rfind(|(_, status)| !was_killed(*status)) {
        let took = run.ended.map(|(at, _)| at.saturating_sub(run.started));
        return Some(Failure { plugin: file_name(&run.program), run: Some((run, status)), took });
    }
    let (entry, text) =
        case.logged_failure(Duty::Network).filter(|(_, text)| !Meaning::TimedOut.is_in(text))?;
    let plugin = Meaning::PluginFailed.name_in(text)?;
    let mut earlier =
        case.state.log.iter().filter(|it| it.about == entry.about && it.at <= entry.at);
    let asked = earlier.rfind(|it| matches!(it.says, Said::StopAsked { .. }));
    Some(Failure { plugin, run: None, took: asked.map(|asked| entry.at - asked.at) })
}

/// The runtime ends a plugin that outlasts the kubelet's request.
pub fn was_killed(status: ExitStatus) -> bool {
    status == ExitStatus(SIGKILL)
}

/// The runtime reads its cached result before it runs a plugin, and older ones fail on a bad one.
pub fn damaged_result(case: &Case) -> Option<Diagnosis> {
    let files = &case.state.damaged_results;
    let file = files.first().filter(|_| awaits_del(case))?;
    let summary = format!("CNI DEL cannot run: its record of the network, {file}, is damaged.");
    let has_failed = case.has_own_error() && failure(case).is_none();
    let diagnosis = Diagnosis::new(Cause::CniDelError, summary, "")
        .proven_if(has_failed, Culprit::file(file))
        .fixed_by("Remove it, and DEL goes on without it", format!("rm {}", all_quoted(files)));
    Some(diagnosis.with(netns_evidence(case)))
}

pub fn unstarted_plugin(case: &Case) -> Option<Diagnosis> {
    let (_, error) = case.logged_failure(Duty::Network).filter(|_| awaits_del(case))?;
    // A plugin that fails to start another one tells of it in the same words, but it has run.
    let (before, _) = Meaning::CannotStart.split(error)?;
    if !Meaning::PluginWasSilent.is_in(before) || case.pod.plugins.failures() > 0 {
        return None;
    }
    let diagnosis = launch::failed(Cause::CniDelError, case.state.daemon.as_ref()?, error)?;
    Some(diagnosis.with(netns_evidence(case)))
}

pub fn cni_del_failed(case: &Case) -> Option<Diagnosis> {
    let Failure { plugin, run, took } = failure(case)?;
    let how = match (took.filter(|took| *took >= case.patience), run) {
        (Some(took), _) => format!(": each attempt takes {} and fails", human(took)),
        (None, Some((_, status))) => format!(": it {status}"),
        (None, None) => String::new(),
    };
    let lead = format!("The CNI plugin {plugin} fails DEL{how}");
    let own = Culprit { path: run.map(|(run, _)| run.program.clone()), ..Culprit::driver(plugin) };
    let where_to_read = match case.logged_failure(Duty::Network) {
        Some(_) => "as its error says".into(),
        None => format!("as its error in {} says", Daemon::Runtime.log(case)),
    };
    let advice =
        format!("Restore the daemon, configuration or credentials of {plugin}, {where_to_read}.");

    // An attempt that times out on something else has that as its culprit.
    let waits_on_another = |worker: &&Helper| {
        case.chain_from(worker.process.pid).is_some_and(|it| !it.is_own_doing_of(0))
    };
    let diagnosis = match case.slow_worker().filter(waits_on_another) {
        Some(worker) => case.follow(
            worker,
            Cause::CniDelError,
            &format!("{lead}, and is in DEL again as pid {}", worker.process.pid),
        ),
        None => Diagnosis::new(Cause::CniDelError, format!("{lead}."), advice).proven(own),
    };
    let count = case.pod.plugins.failures();
    let failures = run.map(|(run, status)| {
        format!("{} (pid {}) {status}; {count} DEL attempts have failed", run.program, run.pid)
    });
    Some(diagnosis.with(netns_evidence(case)).with(failures))
}

/// No plugin has failed or run for long, and yet DEL has not succeeded.
pub fn cni_del_missing(case: &Case) -> Option<Diagnosis> {
    if !awaits_del(case) {
        return None;
    }
    let advice = format!("Read the error in {}.", Daemon::Runtime.log(case));
    if let Some(run) = case.pod.plugins.last().filter(|run| run.failure().is_some_and(was_killed)) {
        let summary = format!(
            "The CNI plugin {} was still in DEL when its time ran out.",
            file_name(&run.program)
        );
        let diagnosis =
            Diagnosis::new(Cause::CniDelBlocked, summary, "Ask again while the next attempt runs.");
        return Some(diagnosis.suspecting(Culprit::driver(file_name(&run.program))));
    }
    if case.logged_failure(Duty::Network).is_some_and(|(_, text)| !Meaning::TimedOut.is_in(text)) {
        let summary = "The sandbox is dead, and the runtime fails to release its network.".into();
        return Some(
            Diagnosis::new(Cause::CniDelError, summary, "Mend what the error names.")
                .with(netns_evidence(case)),
        );
    }
    let mut pending: Vec<&str> = case.state.plugins_pending.iter().map(String::as_str).collect();
    if pending.len() > 1 {
        pending.retain(|name| *name != "loopback");
    }
    let (mut summary, candidates) = if case.coverage.is_whole() {
        (
            "The sandbox is dead, but the runtime does not run its CNI plugins' DEL.".to_owned(),
            Vec::new(),
        )
    } else if !pending.is_empty() {
        let summary =
            "The sandbox is dead, its CNI DEL has not succeeded, and no plugin is running.";
        (summary.to_owned(), vec![Cause::CniDelError, Cause::CniDelBlocked])
    } else {
        return None;
    };
    if !pending.is_empty() {
        summary += &format!(" Its network uses {}.", pending.join(", "));
    }
    let mut diagnosis =
        Diagnosis::new(Cause::CniDelError, summary, advice).with(netns_evidence(case));
    diagnosis.candidates = candidates;
    Some(diagnosis.by_elimination("a plugin that hangs now, and a mount on the netns"))
}

fn awaits_del(case: &Case) -> bool {
    // A sandbox that died by itself waits for the kubelet, and not for a plugin.
    let died_by_itself = |container: &Container| {
        container.is_sandbox()
            && container.stop.kill_request().is_none()
            && container.coverage().is_whole()
    };
    case.worker.is_none() && !case.state.unreadable && !case.pod.containers().any(died_by_itself)
}

fn netns_evidence(case: &Case) -> Option<String> {
    let mut path = &case.state.netns.last()?.path;
    // An older recording may have another of the namespaces that CRI-O pins under the same name.
    if file_name(parent(path)) != "netns" {
        path = case.pod.sandbox().netns.as_ref()?;
    }
    Some(format!("the netns {path} is still mounted"))
}
