//! The steps that only the API shows, and those that only it makes due.

use super::api::{ApiFacts, Requested};
use super::facts::{Container, Mark, Pod, earliest};
use super::judge::Context;
use super::steps::{Scope, Span};
use crate::model::api::{ApiContainer, Hook};
use crate::model::cause::StepName;
use crate::model::time::{Nanos, SECOND};

/// The kubelet may hear of a deletion this much sooner than termtrace.
const HEAD_START: Nanos = 5 * SECOND;
/// After its own restart or an outage of the API, the kubelet needs up to this to catch up.
const KUBELET_RECOVERY: Nanos = 60 * SECOND;
/// It may leave the final delete to its next round of status updates.
const STATUS_ROUND: Nanos = 10 * SECOND;

pub fn add(pod: &Pod, context: Context, steps: &mut Vec<Span>) {
    let Some(api) = pod.api.as_ref().filter(|_| !pod.replaced) else { return };
    let Some(requested) = api.deletion else { return };
    let recovering = context.kubelet_started.max(context.api_returned);
    let deletion = Deletion {
        pod,
        api,
        requested,
        // A kubelet that restarts begins the grace again.
        deadline: requested.at.at.max(recovering.unwrap_or(0)).saturating_add(requested.grace),
        excused_until: recovering.map_or(0, |since| since + KUBELET_RECOVERY),
    };
    let was_watched = requested.at.exact && !pod.events_lost;
    if requested.at.exact {
        let hooks = deletion.members().filter_map(|member| deletion.prestop(&member));
        // One that is open may only have lost its end.
        steps.extend(
            deletion
                .pickup()
                .into_iter()
                .chain(hooks)
                .filter(|step| was_watched || step.end.is_some()),
        );
    }
    if steps.iter().all(|step| step.end.is_some()) {
        let last_end = steps.iter().filter_map(|step| step.end).max_by_key(|end| end.at);
        steps.extend(match deletion.next_to_stop() {
            Some(next) if was_watched => Some(deletion.awaited_stop(&next, last_end)),
            Some(next) => Some(deletion.joined_late(&next, context.now)),
            None => deletion.api_delete(last_end),
        });
    }
}

struct Deletion<'a> {
    pod: &'a Pod,
    api: &'a ApiFacts,
    requested: Requested,
    /// When SIGKILL is due.
    deadline: Nanos,
    /// Until then, a kubelet that runs is not blamed for doing nothing.
    excused_until: Nanos,
}

/// A container that the deletion has to stop.
struct Member<'a> {
    id: &'a str,
    known: &'a Container,
    spec: Option<&'a ApiContainer>,
    /// The start and the end of its exec hook.
    exec: Option<(Mark, Option<Mark>)>,
}

impl Member<'_> {
    fn hook(&self) -> Option<Hook> {
        self.spec?.pre_stop
    }

    fn is_sidecar(&self) -> bool {
        self.spec.is_some_and(|spec| spec.sidecar)
    }

    fn asked_to_stop(&self) -> Option<Mark> {
        earliest([self.known.stop.map(|stop| stop.asked), self.known.force])
    }

    fn span(&self, name: StepName, start: Mark, end: Option<Mark>) -> Span {
        Span::new(name, &Scope::Container(self.id.into()), start, end)
    }
}

impl Deletion<'_> {
    fn members(&self) -> impl Iterator<Item = Member<'_>> {
        let is_since = |at: Nanos| at + HEAD_START >= self.requested.at.at;
        let running = self.pod.containers.iter().filter(move |(_, known)| {
            known.started && known.deleted.is_none_or(|deleted| is_since(deleted.at))
        });
        running.map(move |(id, known)| {
            let name = known.identity.as_ref().filter(|identity| !identity.is_sandbox());
            let spec = name.and_then(|identity| self.api.object.container(&identity.name));
            let exec = known.execs.iter().find(|exec| is_since(exec.started));
            let exec = exec
                .filter(|_| spec.is_some_and(|spec| spec.pre_stop == Some(Hook::Exec)))
                .map(|exec| (Mark::exact(exec.started), exec.ended.map(Mark::exact)));
            Member { id, known, spec, exec }
        })
    }

    /// The main containers, then the sidecars from the last to the first, then the sandbox.
    fn next_to_stop(&self) -> Option<Member<'_>> {
        let declared = &self.api.object.containers;
        self.members().filter(|member| !member.known.is_stopping()).min_by_key(|member| {
            let later = declared.iter().rev().position(|spec| Some(spec) == member.spec);
            (member.known.is_sandbox(), member.is_sidecar(), later)
        })
    }

    /// The kubelet's first action, unless an HTTP or sleep hook hides it: those run inside it.
    fn picked_up(&self) -> Option<Mark> {
        let has_hooks = self.members().any(|member| member.hook().is_some());
        earliest(self.members().map(|member| match member.hook() {
            Some(_) => member.exec.map(|(start, _)| start),
            None if has_hooks && (member.is_sidecar() || member.known.is_sandbox()) => None,
            None => member.asked_to_stop(),
        }))
    }

    fn pickup(&self) -> Option<Span> {
        let span = |start, end| Span::new(StepName::Pickup, &Scope::Pod, start, end);
        if let Some(action) = self.picked_up() {
            return Some(span(earliest([Some(self.requested.at), Some(action)])?, Some(action)));
        }
        if self.members().any(|member| member.asked_to_stop().is_some()) {
            return None;
        }
        let next = self.next_to_stop()?;
        let peers: Vec<Option<Hook>> = self
            .members()
            .filter(|peer| !peer.known.is_stopping() && peer.is_sidecar() == next.is_sidecar())
            .filter(|peer| peer.known.is_sandbox() == next.known.is_sandbox())
            .map(|peer| peer.hook())
            .collect();
        let doubtful_until = if peers.contains(&None) {
            self.excused_until
        } else if peers.contains(&Some(Hook::Exec)) {
            // Not every runtime shows an exec.
            self.deadline.max(self.excused_until)
        } else {
            return None;
        };
        Some(Span { doubtful_until, ..span(self.requested.at, None) })
    }

    fn prestop(&self, member: &Member) -> Option<Span> {
        let hook = member.hook()?;
        let moved_on = member.asked_to_stop().or(member.known.exit_begun());
        let (start, own_end) = match member.exec {
            Some(exec) => exec,
            // A sidecar waits after its hook, so nothing shows when that ended.
            None if member.is_sidecar() => return None,
            None if self.pickup().is_some_and(|pickup| pickup.end.is_none()) => return None,
            None => (self.picked_up().unwrap_or(self.requested.at), None),
        };
        let span = member.span(StepName::Prestop, start, earliest([own_end, moved_on]));
        let took = span.end.map_or(0, |end| end.at - span.start.at);
        let grace = self.requested.grace;
        let ran_out = match hook {
            Hook::Sleep { seconds } => Nanos::from(seconds) * SECOND >= grace && took > grace / 2,
            _ if member.exec.is_some() => span.end != own_end && took > grace / 2,
            _ => took >= grace,
        };
        Some(Span {
            deadline: self.deadline.max(start.at.saturating_add(grace)),
            doubtful_until: self.excused_until,
            ran_out: ran_out && member.asked_to_stop().is_some(),
            ..span
        })
    }

    /// Nothing is under way, so the kubelet should now ask for this container's stop.
    fn awaited_stop(&self, next: &Member, last_end: Option<Mark>) -> Span {
        let start = last_end.filter(|end| end.at > self.requested.at.at);
        let span = next.span(StepName::Signal, start.unwrap_or(self.requested.at), None);
        let is_in_unseen_hook = next.hook().is_some() && next.exec.is_none();
        let deadline = if is_in_unseen_hook { self.deadline } else { span.deadline };
        Span { deadline, doubtful_until: self.excused_until, ..span }
    }

    /// The stop signal may have come and gone unseen, so only the end of the grace proves anything.
    fn joined_late(&self, next: &Member, now: Nanos) -> Span {
        let requested = self.requested.at.blurred();
        let pickup = |doubtful_until| Span {
            dated: true,
            doubtful_until,
            ..Span::new(StepName::Pickup, &Scope::Pod, requested, None)
        };
        let is_starting = self.api.object.containers.iter().any(|spec| spec.starting);
        if self.pod.open_post_start().is_some() || self.pod.kubelet_is_down {
            pickup(self.excused_until)
        } else if is_starting && (next.known.is_sandbox() || now >= self.deadline) {
            pickup(self.deadline.max(self.excused_until))
        } else if next.known.is_sandbox() {
            let span = next.span(StepName::Signal, Mark::by(self.requested.first_heard), None);
            Span { doubtful_until: self.excused_until, ..span }
        } else if now < self.deadline {
            let span = next.span(StepName::Grace, requested, None);
            Span { dated: true, deadline: self.deadline, ..span }
        } else {
            let span = next.span(StepName::Signal, Mark::by(self.deadline), None);
            Span { dated: true, doubtful_until: self.excused_until, ..span }
        }
    }

    fn api_delete(&self, last_end: Option<Mark>) -> Option<Span> {
        let (pod, requested, gone) = (self.pod, self.requested.at, self.api.gone);
        let mut deadline = 0;
        if pod.is_only_in_api() {
            // A runtime that termtrace does not know may still be stopping it.
            deadline = if self.api.object.finished { 0 } else { self.deadline };
        } else {
            let dead = pod.dead().filter(|_| !pod.has_leftovers())?;
            // A forced deletion removes the object first.
            gone.is_none_or(|gone| !self.requested.forced && gone.at >= dead.at).then_some(())?;
        }
        let start = last_end.filter(|end| end.at > requested.at).unwrap_or(requested);
        Some(Span {
            dated: start.exact || start == requested,
            deadline: deadline.max(start.at),
            doubtful_until: self.excused_until.max(start.at + 2 * STATUS_ROUND),
            ..Span::new(StepName::ApiDelete, &Scope::Pod, start, gone)
        })
    }
}
