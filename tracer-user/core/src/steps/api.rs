//! The steps that only the API shows (`pickup`, `prestop` and `api-delete`), and those that only
//! the API makes due.

use super::{Conditions, Scope, StepSpan};
use crate::facts::{ApiFacts, Container, Coverage, DeletionRequest, Mark, Pod, earliest};
use crate::model::api::{ApiContainer, Hook};
use crate::model::cause::StepName;
use crate::model::time::{Nanos, SECOND};

/// The kubelet may hear of a deletion this much sooner than termtrace.
const HEAD_START: Nanos = 5 * SECOND;
/// After its own restart or an outage of the API, the kubelet needs up to this to catch up.
const KUBELET_RECOVERY: Nanos = 60 * SECOND;
/// It may leave the final delete to its next round of status updates.
const STATUS_ROUND: Nanos = 10 * SECOND;

/// Adds to the steps that the node has shown.
pub fn add_steps(pod: &Pod, conditions: Conditions, steps: &mut Vec<StepSpan>) {
    let Some(deletion) = Deletion::of(pod, conditions) else { return };
    let asked = deletion.request.asked;
    let was_watched = asked.exact && pod.coverage().is_whole();
    if asked.exact {
        let hooks = deletion.members.iter().filter_map(|member| deletion.prestop(member));
        for step in deletion.pickup().into_iter().chain(hooks) {
            // After a loss, a step that is open may only have lost its end.
            if was_watched || !step.is_open() {
                steps.push(step);
            }
        }
    }
    if steps.iter().any(StepSpan::is_open) {
        return;
    }

    // Nothing is under way, so the next move is the kubelet's.
    let last_end = steps.iter().filter_map(|step| step.end).max_by_key(|end| end.at);
    let idle_since = asked.or_later(last_end.unwrap_or(asked));
    steps.extend(match deletion.next_to_stop() {
        Some(next) if was_watched => Some(deletion.awaited_stop(next, idle_since)),
        Some(next) => Some(deletion.joined_late(next, conditions.now)),
        None => deletion.api_delete(idle_since),
    });
}

/// A pod that has been deleted in the API.
struct Deletion<'a> {
    pod: &'a Pod,
    api: &'a ApiFacts,
    request: DeletionRequest,
    members: Vec<Member<'a>>,
    /// When SIGKILL is due.
    grace_end: Nanos,
    /// Until then, a kubelet that runs is not blamed for doing nothing.
    excused_until: Nanos,
}

/// A container that the deletion has to stop.
struct Member<'a> {
    id: &'a str,
    container: &'a Container,
    spec: Option<&'a ApiContainer>,
    /// The start and the end of its preStop hook, if that is an exec and was seen.
    exec: Option<(Mark, Option<Mark>)>,
}

impl<'a> Member<'a> {
    /// `None` for a container that never ran, or that was gone before the deletion was `asked` for.
    fn new(pod: &'a Pod, id: &'a str, container: &'a Container, asked: Mark) -> Option<Self> {
        let is_after_request = |at: Nanos| at + HEAD_START >= asked.at;
        let was_gone = container.exit.deleted().is_some_and(|gone| !is_after_request(gone.at));
        if !container.has_started() || was_gone {
            return None;
        }
        let spec = if container.is_sandbox() { None } else { pod.spec_of(container) };
        let mut member = Self { id, container, spec, exec: None };
        if member.hook() == Some(Hook::Exec)
            && let Some(exec) = container.execs().iter().find(|exec| is_after_request(exec.started))
        {
            member.exec = Some((Mark::exact(exec.started), exec.ended.map(Mark::exact)));
        }
        Some(member)
    }

    fn hook(&self) -> Option<Hook> {
        self.spec?.pre_stop
    }

    fn is_sidecar(&self) -> bool {
        self.spec.is_some_and(|spec| spec.sidecar)
    }

    /// The kubelet stops the main containers together, then the sidecars, then the sandbox.
    fn turn(&self) -> u8 {
        if self.container.is_sandbox() { 2 } else { u8::from(self.is_sidecar()) }
    }

    fn asked_to_stop(&self) -> Option<Mark> {
        let stop = &self.container.stop;
        earliest([stop.request().map(|request| request.asked), stop.kill_request()])
    }

    fn step(&self, name: StepName, start: Mark, end: Option<Mark>) -> StepSpan {
        StepSpan::new(name, &Scope::Container(self.id.into()), start, end)
    }
}

impl<'a> Deletion<'a> {
    fn of(pod: &'a Pod, conditions: Conditions) -> Option<Self> {
        let request = pod.deletion()?;
        let member = |(id, container)| Member::new(pod, id, container, request.asked);
        let (grace_start, excused_until) = match conditions.kubelet_returned {
            // A kubelet that restarts begins the grace again.
            Some(returned) => (request.asked.at.max(returned), returned + KUBELET_RECOVERY),
            None => (request.asked.at, 0),
        };
        Some(Self {
            pod,
            api: pod.api()?,
            request,
            members: pod.containers_by_id().filter_map(member).collect(),
            grace_end: grace_start.saturating_add(request.grace),
            excused_until,
        })
    }

    fn running(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| !member.container.is_stopping())
    }

    /// Sidecars are stopped from the last in the spec to the first.
    fn next_to_stop(&self) -> Option<&Member<'a>> {
        let declared = &self.api.object().containers;
        self.running().min_by_key(|member| {
            let from_last = declared.iter().rev().position(|spec| Some(spec) == member.spec);
            (member.turn(), from_last)
        })
    }

    /// The kubelet's first action, unless an HTTP or a sleep hook hides it: those run inside it.
    fn picked_up(&self) -> Option<Mark> {
        let has_hooks = self.members.iter().any(|member| member.hook().is_some());
        earliest(self.members.iter().map(|member| match member.hook() {
            Some(_) => member.exec.map(|(start, _)| start),
            // A later turn may have waited for a hook, and so is not the first action.
            None if has_hooks && member.turn() > 0 => None,
            None => member.asked_to_stop(),
        }))
    }

    fn pickup(&self) -> Option<StepSpan> {
        let asked = self.request.asked;
        if let Some(action) = self.picked_up() {
            let start = if action.at < asked.at { action } else { asked };
            let step = StepSpan::new(StepName::Pickup, &Scope::Pod, start, Some(action));
            return Some(StepSpan { excused_until: self.excused_until, ..step });
        }
        if self.members.iter().any(|member| member.asked_to_stop().is_some()) {
            return None;
        }
        let turn = self.next_to_stop()?.turn();
        let first_turn = self.running().filter(|member| member.turn() == turn);
        let hooks: Vec<Option<Hook>> = first_turn.map(Member::hook).collect();
        let excused_until = if hooks.contains(&None) {
            self.excused_until
        } else if hooks.contains(&Some(Hook::Exec)) {
            // Not every runtime shows an exec, so the hook may be running unseen.
            self.grace_end.max(self.excused_until)
        } else {
            return None;
        };
        Some(StepSpan {
            excused_until,
            ..StepSpan::new(StepName::Pickup, &Scope::Pod, asked, None)
        })
    }

    fn prestop(&self, member: &Member) -> Option<StepSpan> {
        let hook = member.hook()?;
        let (start, exec_end) = match member.exec {
            Some(exec) => exec,
            // A sidecar waits for its turn after its hook, so nothing shows when that ended.
            None if member.is_sidecar() => return None,
            None if self.pickup().is_some_and(|pickup| pickup.is_open()) => return None,
            None => (self.picked_up().unwrap_or(self.request.asked), None),
        };
        let moved_on = member.asked_to_stop().or(member.container.exit_begun());
        let step = member.step(StepName::Prestop, start, earliest([exec_end, moved_on]));

        let took = step.end.map_or(0, |end| end.at - step.start.at);
        let grace = self.request.grace;
        let used_the_grace = match hook {
            Hook::Sleep { seconds } => Nanos::from(seconds) * SECOND >= grace && took > grace / 2,
            // The kubelet went on while the exec still ran.
            _ if member.exec.is_some() => step.end != exec_end && took > grace / 2,
            _ => took >= grace,
        };
        Some(StepSpan {
            deadline: self.grace_end.max(start.at.saturating_add(grace)),
            excused_until: self.excused_until,
            ran_out: used_the_grace && member.asked_to_stop().is_some(),
            ..step
        })
    }

    /// The kubelet should now ask for this container's stop.
    fn awaited_stop(&self, next: &Member, since: Mark) -> StepSpan {
        let mut step = next.step(StepName::Signal, since, None);
        step.excused_until = self.excused_until;
        let may_be_in_unseen_hook = next.hook().is_some() && next.exec.is_none();
        if may_be_in_unseen_hook {
            step.deadline = self.grace_end;
        }
        step
    }

    /// The stop signal may have come and gone unseen, so only the end of the grace proves anything.
    fn joined_late(&self, next: &Member, now: Nanos) -> StepSpan {
        let asked = self.request.asked.as_bound();
        let dated = |step: StepSpan, excused_until| StepSpan {
            coverage: Coverage::JoinedLate,
            excused_until,
            ..step
        };
        let pickup = StepSpan::new(StepName::Pickup, &Scope::Pod, asked, None);
        // A container that waits for an init container never starts once that has been stopped.
        let is_starting = self.api.object().containers.iter().any(|spec| spec.starting)
            && self.members.iter().all(|member| member.asked_to_stop().is_none());
        let only_sandbox_runs = next.container.is_sandbox();

        if self.pod.open_post_start().is_some() || self.pod.kubelet_is_down() {
            dated(pickup, self.excused_until)
        } else if is_starting && (only_sandbox_runs || now >= self.grace_end) {
            dated(pickup, self.grace_end.max(self.excused_until))
        } else if only_sandbox_runs {
            let signal = next.step(StepName::Signal, Mark::by(self.request.first_heard), None);
            StepSpan { excused_until: self.excused_until, ..signal }
        } else if now < self.grace_end {
            let grace = next.step(StepName::Grace, asked, None);
            dated(StepSpan { deadline: self.grace_end, ..grace }, 0)
        } else {
            let sigkill = next.step(StepName::Signal, Mark::by(self.grace_end), None);
            dated(sigkill, self.excused_until)
        }
    }

    fn api_delete(&self, since: Mark) -> Option<StepSpan> {
        let gone = self.api.gone();
        let mut step = StepSpan::new(StepName::ApiDelete, &Scope::Pod, since, gone);
        if !self.pod.is_only_in_api() {
            let dead = self.pod.dead()?;
            // A forced deletion removes the object first, and so has no such step.
            let object_went_first =
                gone.is_some_and(|gone| self.request.forced || gone.at < dead.at);
            if self.pod.has_leftovers() || object_went_first {
                return None;
            }
        } else if !self.api.object().finished {
            // A runtime that termtrace does not know may still be stopping it.
            step.deadline = step.deadline.max(self.grace_end);
        }
        if !since.exact && since == self.request.asked {
            step.coverage = Coverage::JoinedLate;
        }
        step.excused_until = self.excused_until.max(since.at + 2 * STATUS_ROUND);
        Some(step)
    }
}
