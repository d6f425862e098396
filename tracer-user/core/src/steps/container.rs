//! The steps of each container: `signal`, `grace`, `exit`, `report` and `delete`.

use super::{Scope, StepSpan};
use crate::facts::{
    Container, Coverage, Exchange, Mark, Pod, REQUEST_TIMEOUT, Record, StopRequest, earliest,
};
use crate::model::cause::StepName;
use crate::model::time::{Nanos, SECOND};
use crate::runtime;

/// Kubernetes' default.
const USUAL_GRACE: Nanos = 30 * SECOND;

pub fn add_steps(pod: &Pod, stuck_after: Nanos, steps: &mut Vec<StepSpan>) {
    let deletion = pod.deletion().or_else(|| pod.api()?.deletion());
    let grace_in_api = deletion.map(|deletion| deletion.grace);
    let sandbox_is_next =
        pod.is_deleted_in_api() && pod.workloads().all(|it| it.exit.deleted().is_some());
    for (id, container) in pod.containers_by_id() {
        let has_process = container.has_started() && !container.is_sandbox_without_process();
        if has_process && container.is_stopping() {
            let stopping = Stopping::new(id, container);
            steps.extend(stopping.signal(stuck_after));
            steps.extend(stopping.grace(grace_in_api));
            stopping.add_closing_steps(sandbox_is_next, steps);
        }
    }
}

/// A container that has begun to stop.
struct Stopping<'a> {
    scope: Scope,
    container: &'a Container,
    /// When the stop signal was sent.
    signalled: Option<Mark>,
    /// When SIGKILL was sent.
    killed: Option<Mark>,
}

impl<'a> Stopping<'a> {
    fn new(id: &str, container: &'a Container) -> Self {
        // Where the probes cannot see a signal, the shim's OK stands for it.
        let acknowledged = |is_forced: bool| {
            if !container.is_hidden_from_probes() {
                return None;
            }
            let is_request =
                |call: &&Exchange| call.is_stop() && call.is_forced_stop() == is_forced;
            container.calls.iter().filter(is_request).find_map(Exchange::succeeded).map(Mark::exact)
        };
        Self {
            scope: Scope::Container(id.into()),
            container,
            signalled: container.stop.signalled().or(acknowledged(false)),
            killed: container.stop.killed().or(acknowledged(true)),
        }
    }

    /// The step is about the stop signal, unless there was none, or that went well and SIGKILL did not.
    fn signal(&self, stuck_after: Nanos) -> Option<StepSpan> {
        let of_stop_signal = self.sending_of_stop_signal();
        let Some(asked) = self.container.stop.kill_request() else { return of_stop_signal };
        let Some(of_sigkill) = self.sending(asked, self.killed) else { return of_stop_signal };
        let sigkill_is_late = match of_sigkill.end {
            Some(end) => end.at - of_sigkill.start.at >= stuck_after,
            None => true,
        };
        if of_stop_signal.is_none() || (self.signalled.is_some() && sigkill_is_late) {
            return Some(of_sigkill);
        }
        of_stop_signal
    }

    fn sending_of_stop_signal(&self) -> Option<StepSpan> {
        self.sending(self.container.stop.request()?.asked, self.signalled)
    }

    /// From a request to its signal. A request that came after the exit had no part in it.
    fn sending(&self, asked: Mark, sent: Option<Mark>) -> Option<StepSpan> {
        let mut start = asked;
        if let Some(sent) = sent {
            // A request is stamped when its write returns, by when the signal may be out.
            start.at = start.at.min(sent.at);
        }
        if !self.container.was_alive_at(start) {
            return None;
        }
        let end = sent.or(earliest([self.killed, self.container.exit_begun()]));
        Some(self.span(StepName::Signal, start, end))
    }

    fn span(&self, name: StepName, start: Mark, end: Option<Mark>) -> StepSpan {
        let mut step = StepSpan::new(name, &self.scope, start, end);
        if !start.exact && self.container.stop.is_from_the_log() {
            step.coverage = Coverage::JoinedLate;
        }
        step
    }

    fn grace(&self, grace_in_api: Option<Nanos>) -> Option<StepSpan> {
        // A stop signal that was asked for after the exit began no grace.
        self.sending_of_stop_signal()?;
        let stop = &self.container.stop;
        let (deadline, excused_until) = grace_deadlines(stop.request()?, grace_in_api);
        let end = earliest([self.container.exit_begun(), stop.kill_request(), self.killed]);
        Some(StepSpan {
            deadline,
            excused_until,
            ran_out: self.container.was_forced(),
            ..self.span(StepName::Grace, self.signalled?, end)
        })
    }

    /// Each of these steps runs from one fact of the exit to the next.
    fn add_closing_steps(&self, sandbox_is_next: bool, steps: &mut Vec<StepSpan>) {
        let container = self.container;
        let dying = if container.is_hidden_from_probes() && container.exit.begun().is_none() {
            // The start of its exit cannot be seen, so only a SIGKILL gives it an `exit` step.
            self.killed.filter(|killed| container.was_alive_at(*killed))
        } else {
            earliest([self.killed, container.exit_begun()])
        };
        let facts =
            [dying, container.exit_complete(), container.exit_taken_up(), container.exit.deleted()];
        let adapter = runtime::adapter(container.runtime_kind());
        for (name, pair) in adapter.closing_steps().iter().zip(facts.windows(2)) {
            let [Some(start), end] = *pair else { continue };
            let record = if *name == adapter.recording_step() {
                container.exit.record()
            } else {
                Record::Assumed
            };
            let end = match record {
                Record::Assumed => end,
                Record::Awaited | Record::Missing => None,
                Record::MadeLate(made) => Some(made),
            };
            let mut step = StepSpan::new(*name, &self.scope, start, end);
            if record != Record::Assumed {
                step.deadline += adapter.recording_delay(container);
            }
            // An event that has not come proves nothing, unless the sandbox's stop fails to come too.
            if record == Record::Awaited && !sandbox_is_next {
                step.excused_until = Nanos::MAX;
            }
            steps.push(step);
        }
    }
}

/// When SIGKILL is probably due, and until when its absence is excused. Without the API, the grace
/// is known only from the deadline that a Kill carries: the grace plus a timeout of the kubelet's,
/// which its configuration can change.
fn grace_deadlines(request: StopRequest, grace_in_api: Option<Nanos>) -> (Nanos, Nanos) {
    let after = |time: Nanos| request.renewed.saturating_add(time);
    match (grace_in_api, request.timeout) {
        (Some(grace), _) => (after(grace), 0),
        (None, None) => (after(USUAL_GRACE), Nanos::MAX),
        (None, Some(timeout)) if timeout >= REQUEST_TIMEOUT => {
            (after(timeout - REQUEST_TIMEOUT), after(timeout))
        }
        (None, Some(timeout)) => (after(timeout.min(USUAL_GRACE)), after(timeout)),
    }
}
