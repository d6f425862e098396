//! Derives the steps from the facts. Finishing one makes the next one due, so a step that never
//! starts is as visible as one that never ends.

use std::sync::Arc;

use super::api_steps;
use super::facts::{Container, Exchange, History, Mark, Pod, Presence, Run, Stop, earliest};
use super::judge::Context;
use crate::model::Pid;
use crate::model::cause::StepName;
use crate::model::time::{Nanos, SECOND};

/// The kubelet's default `runtimeRequestTimeout`, which it adds to the grace in a stop's deadline.
pub const REQUEST_TIMEOUT: Nanos = 120 * SECOND;
/// Kubernetes' default.
const USUAL_GRACE: Nanos = 30 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Shared, since the steps are derived anew on every tick.
    Container(Arc<str>),
    Shim(Pid),
    Pod,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId {
    pub name: StepName,
    pub scope: Scope,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub id: StepId,
    pub start: Mark,
    pub end: Option<Mark>,
    pub deadline: Nanos,
    /// Until then, being late is no proof of trouble: only a recognised cause raises an alarm.
    pub doubtful_until: Nanos,
    /// Its start is known, though the events since may not be.
    pub dated: bool,
    pub ran_out: bool,
}

impl Span {
    pub(super) fn new(name: StepName, scope: &Scope, start: Mark, end: Option<Mark>) -> Self {
        let end = end.map(|end| Mark { at: end.at.max(start.at), ..end });
        Self {
            id: StepId { name, scope: scope.clone() },
            start,
            end,
            deadline: start.at,
            doubtful_until: 0,
            dated: start.exact,
            ran_out: false,
        }
    }
}

pub(super) fn of_pod(pod: &Pod, context: Context) -> Vec<Span> {
    let grace = pod.api.as_ref().and_then(|api| api.deletion).map(|deletion| deletion.grace);
    let patience = context.settings.stuck_after;
    let mut steps = Vec::with_capacity(16);
    for (id, container) in pod.containers.iter().filter(|(_, container)| {
        container.started && container.is_stopping() && !container.is_bare_sandbox()
    }) {
        of_container(&Scope::Container(id.as_str().into()), container, grace, patience, &mut steps);
    }
    for (pid, shim) in &pod.shims {
        let mut its_own = pod.containers.values().filter(|container| container.shim == Some(*pid));
        if let Some(shutdown) =
            shim.shutdown.as_ref().filter(|_| its_own.all(|container| container.deleted.is_some()))
        {
            steps.push(Span::new(
                StepName::ShimExit,
                &Scope::Shim(*pid),
                Mark::exact(shutdown.sent),
                shim.exited,
            ));
        }
    }
    after_the_containers(pod, &mut steps);
    api_steps::add(pod, context, &mut steps);
    steps
}

/// `grace` is the API's. `patience` is how long a step may take before it counts as stuck.
fn of_container(
    scope: &Scope,
    container: &Container,
    grace: Option<Nanos>,
    patience: Nanos,
    steps: &mut Vec<Span>,
) {
    let exit = container.exit_begun();
    let acknowledged = |forced: bool| {
        let mut asks = container
            .exchanges
            .iter()
            .filter(|exchange| exchange.is_stop() && exchange.is_forced_stop() == forced);
        asks.find_map(Exchange::succeeded).filter(|_| container.is_opaque()).map(Mark::exact)
    };
    let signalled = container
        .stop_signal()
        .map(|(at, _)| Mark::exact(at))
        .or(container.signal_assumed)
        .or(acknowledged(false));
    let killed = container.killed.or(acknowledged(true));
    // A request that came after the exit is no part of it, unless its own signal came before.
    let phase = |asked: Option<Mark>, sent: Option<Mark>| {
        let start = asked
            .map(|asked| Mark { at: sent.map_or(asked.at, |sent| sent.at.min(asked.at)), ..asked });
        let start = start.filter(|start| container.was_alive_at(*start))?;
        Some(Span::new(StepName::Signal, scope, start, sent.or(earliest([killed, exit]))))
    };
    let gentle = phase(container.stop.map(|stop| stop.asked), signalled);
    let forceful = phase(container.force, killed);

    // `signal` stands for the stop signal, unless that went well and the SIGKILL did not.
    let is_late = |step: &Span| step.end.is_none_or(|end| end.at - step.start.at >= patience);
    let replaces_gentle = |step: &Span| gentle.is_none() || (signalled.is_some() && is_late(step));
    steps.extend(forceful.filter(replaces_gentle).or(gentle.clone()));

    if let (Some(stop), Some(signalled), Some(_)) = (container.stop, signalled, gentle) {
        let (deadline, doubtful_until) = grace_deadlines(stop, grace);
        let end = earliest([exit, container.force, killed]);
        steps.push(Span {
            deadline,
            doubtful_until,
            ran_out: container.was_forced(),
            ..Span::new(StepName::Grace, scope, signalled, end)
        });
    }
    let dying = if container.is_opaque() && container.exiting.is_none() {
        killed.filter(|killed| container.was_alive_at(*killed))
    } else {
        earliest([killed, exit])
    };
    let chain = [dying, container.exit_complete(), container.exit_taken_up(), container.deleted];
    let chain = if container.is_crios() { &chain[..3] } else { &chain };
    for (name, ends) in
        [StepName::Exit, StepName::Report, StepName::Delete].into_iter().zip(chain.windows(2))
    {
        steps.extend(ends[0].map(|start| Span::new(name, scope, start, ends[1])));
    }
}

/// When SIGKILL is probably due, and when it certainly is. A Kill carries its caller's deadline,
/// which is the grace plus a timeout that the kubelet's configuration can change.
fn grace_deadlines(stop: Stop, true_grace: Option<Nanos>) -> (Nanos, Nanos) {
    if let Some(grace) = true_grace {
        return (stop.renewed.saturating_add(grace), 0);
    }
    let likely = match stop.timeout {
        0 => USUAL_GRACE,
        timeout => timeout.checked_sub(REQUEST_TIMEOUT).unwrap_or(timeout.min(USUAL_GRACE)),
    };
    let certain = if stop.timeout == 0 { Nanos::MAX } else { stop.timeout };
    (stop.renewed.saturating_add(likely), stop.renewed.saturating_add(certain))
}

fn after_the_containers(pod: &Pod, steps: &mut Vec<Span>) -> Option<()> {
    if pod.netns_waits_for_containers() {
        return None;
    }
    let dead = pod.dead();
    let first_del = pod.plugins.iter().next().map(|run| Mark::exact(run.started));
    let mut due = dead;
    if pod.sandbox.netns.is_some() || first_del.is_some() {
        let start = earliest([dead, first_del])?;
        let end = match pod.sandbox.netns {
            Some(_) => end_of(pod.netns, last_exit(&pod.plugins)),
            None => pod
                .plugins
                .iter()
                .last()?
                .ended
                .filter(|(_, status)| status.success())
                .map(|(at, _)| Mark::exact(at)),
        };
        due = then(pod, steps, StepName::Network, start, end)
            .zip(dead)
            .map(|(end, dead)| if end.at > dead.at { end } else { dead });
        if let (Some(network), Some(dead)) = (steps.last_mut(), dead.filter(|_| pod.is_crios())) {
            network.deadline = dead.at;
        }
    }
    if pod.replaced {
        return None;
    }
    if pod.volumes.last_seen.is_some() || pod.unmounts.iter().next().is_some() {
        due = then(
            pod,
            steps,
            StepName::Volumes,
            due?,
            end_of(pod.volumes, last_exit(&pod.unmounts)),
        );
    } else {
        pod.volumes.gone?;
    }
    pod.sandbox.cgroup.as_ref()?;
    then(pod, steps, StepName::PodCgroup, due?, end_of(pod.cgroup, pod.cgroup_removed)).map(drop)
}

/// Adds a step of the pod's, and gives its end.
fn then(
    pod: &Pod,
    steps: &mut Vec<Span>,
    name: StepName,
    start: Mark,
    end: Option<Mark>,
) -> Option<Mark> {
    // Without a sandbox, a pod that is going looks like one that is still to start.
    let is_going = start.exact || name == StepName::Network || pod.is_deleted_in_api();
    let doubtful_until = if is_going { 0 } else { Nanos::MAX };
    let step = Span { doubtful_until, ..Span::new(name, &Scope::Pod, start, end) };
    let end = step.end;
    steps.push(step);
    end
}

/// A look at the node shows that it is gone; the last event that bears on it says when it went.
fn end_of(presence: Presence, last_event: Option<Nanos>) -> Option<Mark> {
    let gone = presence.gone?;
    Some(match (last_event, presence.last_seen) {
        (None, None) => Mark::by(gone),
        (None, Some(_)) => Mark::exact(gone),
        (Some(event), seen) => Mark::exact(event.max(seen.unwrap_or(0))),
    })
}

fn last_exit(runs: &History<Run>) -> Option<Nanos> {
    runs.iter().filter_map(|run| Some(run.ended?.0)).max()
}

/// The steps that cannot begin until those that are open have ended.
pub fn waiting(pod: &Pod, steps: &[Span]) -> Vec<&'static str> {
    let begun = |name| steps.iter().any(|step| step.id.name == name);
    if begun(StepName::ApiDelete) {
        return Vec::new();
    }
    let later = [
        (StepName::Network, pod.sandbox.netns.is_some()),
        (StepName::Volumes, !pod.replaced && pod.volumes.gone.is_none()),
        (StepName::PodCgroup, !pod.replaced && pod.sandbox.cgroup.is_some()),
        (
            StepName::ApiDelete,
            pod.is_deleted_in_api() && pod.api.as_ref().is_some_and(|api| api.gone.is_none()),
        ),
    ];
    let later = later
        .into_iter()
        .filter(|(name, applies)| *applies && !begun(*name))
        .map(|(name, _)| name.name());
    (!pod.sandbox_is_stopping()).then_some("sandbox").into_iter().chain(later).collect()
}
