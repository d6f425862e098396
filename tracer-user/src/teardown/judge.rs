//! Decides, for one pod, what to ask of the node, what to report, and when the teardown is over.

use std::collections::{BTreeMap, BTreeSet};

use super::alarms::{Alarm, Sample};
use super::facts::{Container, Pod};
use super::steps::{self, Span, StepId};
use super::{Output, Settings};
use crate::model::cause::StepName;
use crate::model::evidence::{Leftovers, PodState, Request};
use crate::model::report::Report;
use crate::model::time::{MILLISECOND, Nanos, SECOND, WallClock};

/// A shim's Shutdown follows its last Delete within this, if it comes at all.
const SHUTDOWN_WAIT: Nanos = SECOND;
/// The status in which the kubelet says why it ended a pod comes within this of the end.
const STATUS_WAIT: Nanos = 15 * SECOND;
/// What follows an event at once, such as the next plugin or the unmount of the netns, does so within this.
const GLANCE_PAUSE: Nanos = 20 * MILLISECOND;
/// A CNI plugin that runs for longer may have exited unseen.
const PLUGIN_WAIT: Nanos = 500 * MILLISECOND;

#[derive(Clone, Copy)]
pub struct Context {
    pub settings: Settings,
    pub clock: WallClock,
    pub now: Nanos,
    pub last_loss: Option<Nanos>,
    /// The last loss of events that had passed the probes' filters.
    pub last_drop: Option<Nanos>,
    pub kubelet_started: Option<Nanos>,
    /// When the last outage of the API ended.
    pub api_returned: Option<Nanos>,
}

#[derive(Default)]
pub struct Verdict {
    pub pod_is_gone: bool,
    /// Something of it is stopping.
    pub is_under_way: bool,
    pub removed_containers: Vec<(String, Container)>,
}

/// A pod's facts, and what has been asked and said about them.
#[derive(Default)]
pub struct Tracked {
    pub pod: Pod,
    pub wake: Option<Nanos>,
    /// Look for signs of a teardown that no event has shown.
    pub wants_survey: bool,
    /// A container has been created, so the stops before it were restarts.
    pub container_added: bool,
    /// Every step that has been stuck, including those that have since ended.
    pub(super) alarms: BTreeMap<StepId, Alarm>,
    pub(super) sample: Option<Sample>,
    pub(super) previous_sample: Option<Sample>,
    pub(super) sample_is_new: bool,
    /// When evidence was asked for, until it comes.
    pub(super) examining: Option<Nanos>,
    pub(super) last_examined: Nanos,
    has_looked_ahead: bool,
    next_glance: Nanos,
    /// The last event that may have removed something. Glances thin out as it recedes.
    last_stir: Nanos,
    reported_ends: BTreeSet<(StepId, Nanos)>,
    /// When the next reminder of a stuck step is due, and the interval that led to it.
    pub(super) reminder: (Nanos, Nanos),
}

impl Tracked {
    pub fn new(pod: Pod) -> Self {
        Self { pod, ..Self::default() }
    }

    pub fn on_evidence(&mut self, at: Nanos, state: &PodState) {
        self.examining = None;
        if !state.unreadable {
            self.pod.catch_up(at, state);
            self.previous_sample = self.sample.replace(Sample { at, state: state.clone() });
            self.sample_is_new = true;
        }
    }

    pub fn on_leftovers(&mut self, at: Nanos, leftovers: &Leftovers) {
        self.pod.observe_leftovers(at, leftovers);
    }

    pub fn distrust_the_past(&mut self) {
        self.pod.containers.values_mut().for_each(|container| container.unwatched_past = true);
        self.wants_survey = true;
    }

    pub fn resume(&mut self) {
        self.distrust_the_past();
        (self.pod.events_lost, self.pod.events_dropped) = (true, true);
        self.alarms.values_mut().for_each(|alarm| alarm.told = false);
    }

    pub fn glance_soon(&mut self, at: Nanos) {
        (self.next_glance, self.last_stir) = (at + GLANCE_PAUSE, at);
    }

    /// A container's stop counts only once the sandbox stops, the API says so, or it is stuck.
    pub(super) fn is_teardown(&self) -> bool {
        !self.alarms.is_empty()
            || ((self.pod.sandbox_is_stopping() || self.pod.is_deleted_in_api())
                && self.pod.containers.values().any(|known| known.started))
    }

    pub(super) fn steps(&self, context: Context) -> Vec<Span> {
        let mut steps = steps::of_pod(&self.pod, context);
        steps.sort_by_key(|step| (step.start.at, step.id.name));
        steps
    }

    pub fn judge(&mut self, context: Context, out: &mut Output) -> Verdict {
        if self.pod.is_crios() {
            self.pod.settle_crio(self.sample.as_ref().map(|sample| (sample.at, &sample.state)));
        }
        let mut steps = self.steps(context);
        let began = steps.first().map(|step| step.start.at);
        // A loss is noticed only after the events that followed it.
        let hits = |loss: Option<Nanos>| {
            loss.zip(began).is_some_and(|(loss, began)| loss + SECOND >= began)
        };
        self.pod.events_dropped |= hits(context.last_drop);
        if hits(context.last_loss) && !std::mem::replace(&mut self.pod.events_lost, true) {
            steps = self.steps(context);
        }

        if std::mem::take(&mut self.wants_survey) {
            let is_overdue =
                |step: &Span| step.end.is_none() && context.now >= self.due(step, context.settings);
            self.examine(context.now, steps.iter().any(is_overdue), out);
        }
        // What is slow to learn, such as the runtime's version, is then known when the step is due.
        if !self.has_looked_ahead && self.pod.containers.values().any(Container::was_refused) {
            self.has_looked_ahead = true;
            self.examine(context.now, true, out);
        }
        if self.watch_deadlines(&steps, context, out) {
            steps = self.steps(context);
        }
        self.glance(context.now, out);
        let moved = self.is_teardown() && self.report_ends(&steps, out);

        if self.is_over(&steps, context.now) {
            if self.is_teardown() {
                out.reports.push(Report::Finished(self.teardown(&steps, context, true)));
            }
            return Verdict { pod_is_gone: true, ..Verdict::default() };
        }
        self.remind(&steps, moved, context, out);
        Verdict {
            pod_is_gone: false,
            is_under_way: steps.iter().any(|step| step.end.is_none()) || self.is_teardown(),
            removed_containers: self.drop_restarts(&steps, context, out),
        }
    }

    pub fn end(&mut self, context: Context, out: &mut Output) {
        // The kubelet removes the cgroup last, so there is no need to wait for a look at the rest.
        if let Some(at) = self.pod.cgroup_removed.filter(|_| self.alarms.is_empty()) {
            self.pod.observe_leftovers(at, &Leftovers::default());
        }
        if self.is_teardown() {
            let steps = self.steps(context);
            self.report_ends(&steps, out);
            let all_ended = steps.iter().all(|step| step.end.is_some());
            let is_over =
                all_ended && (!self.pod.sandbox_is_stopping() || self.is_over(&steps, Nanos::MAX));
            out.reports.push(Report::Finished(self.teardown(&steps, context, is_over)));
        }
    }

    pub(super) fn wake_by(&mut self, at: Nanos) {
        self.wake = Some(self.wake.map_or(at, |earlier| earlier.min(at)));
    }

    /// No event says that the netns or a volume is gone.
    fn glance(&mut self, now: Nanos, out: &mut Output) {
        let Some(dead) = self.pod.dead().filter(|_| self.pod.has_leftovers()) else { return };
        // A glance reads the whole mount table, under a lock that the teardown itself needs. The
        // netns stays while a plugin runs, and the plugin's exit brings the next glance forward.
        let running = self.pod.plugins.iter().rfind(|run| run.ended.is_none());
        let after_plugin = running.map_or(0, |plugin| plugin.started + PLUGIN_WAIT);
        self.next_glance = self.next_glance.max(dead.at + GLANCE_PAUSE).max(after_plugin);
        if now >= self.next_glance {
            out.requests.push(Request::Glance(self.pod.sandbox.clone()));
            self.next_glance = now
                + (now.saturating_sub(self.last_stir.max(dead.at)) / 2)
                    .clamp(GLANCE_PAUSE, 30 * SECOND);
        }
        self.wake_by(self.next_glance);
    }

    fn report_ends(&mut self, steps: &[Span], out: &mut Output) -> bool {
        let before = self.reported_ends.len();
        for (step, end) in steps.iter().filter_map(|step| Some((step, step.end?))) {
            let key =
                (step.id.clone(), if step.id.name == StepName::Signal { step.start.at } else { 0 });
            if self.reported_ends.insert(key) && step.start.exact && end.exact {
                let pod = self.pod.sandbox.pod.clone();
                out.reports.push(Report::StepEnded {
                    pod,
                    step: step.id.name,
                    duration: end.at - step.start.at,
                });
            }
        }
        self.reported_ends.len() > before
    }

    fn is_over(&mut self, steps: &[Span], now: Nanos) -> bool {
        let all_ended = steps.iter().all(|step| step.end.is_some());
        if self.pod.is_only_in_api() {
            // Its sandbox never started, or is one without a task whose shim has gone.
            return all_ended && self.pod.shims.values().all(|shim| shim.exited.is_some());
        }
        let Some(dead) = self.pod.dead() else { return false };
        let expects_shutdown =
            self.pod.shims.values().any(|shim| shim.shutdown.is_none() && shim.exited.is_none());
        let expects_status = !self.pod.replaced
            && self.pod.api.as_ref().is_some_and(|api| {
                !api.object.finished && api.deletion.is_none() && api.gone.is_none()
            });
        // A cgroup's folder goes a moment before the event that dates its removal.
        let cgroup = self
            .pod
            .cgroup
            .gone
            .filter(|_| self.pod.sandbox.cgroup.is_some() && self.pod.cgroup_removed.is_none());
        for (expects, until) in [
            (cgroup.is_some(), cgroup.unwrap_or(0) + 100 * MILLISECOND),
            (expects_shutdown, dead.at + SHUTDOWN_WAIT),
            (expects_status, self.last_stir.max(dead.at) + STATUS_WAIT),
        ] {
            if expects && now < until {
                self.wake_by(until);
                return false;
            }
        }
        !self.pod.has_leftovers() && all_ended
    }

    /// Forgets the containers whose stop no sandbox stop has followed.
    fn drop_restarts(
        &mut self,
        steps: &[Span],
        context: Context,
        out: &mut Output,
    ) -> Vec<(String, Container)> {
        let quiet_since = steps
            .iter()
            .map(|step| step.end.map(|end| end.at))
            .try_fold(0, |latest, end| Some(latest.max(end?)));
        let may_go = !self.pod.sandbox_is_stopping() && !self.pod.is_deleted_in_api();
        let container_added = std::mem::take(&mut self.container_added);
        let has_alarms = !self.alarms.is_empty();
        let expiry = |container: &Container| match container.deleted? {
            _ if !container.started => Some(0),
            _ if container_added && may_go && (!has_alarms || quiet_since.is_some()) => Some(0),
            _ if has_alarms => Some(quiet_since.filter(|_| may_go)? + Container::LONGEST_JOIN),
            _ => Some(quiet_since.filter(|_| may_go)? + container.joins_within()),
        };
        let expiries: Vec<(String, Nanos)> = self
            .pod
            .containers
            .iter()
            .filter_map(|(id, known)| Some((id.clone(), expiry(known)?)))
            .collect();
        let (expired, waiting): (Vec<_>, Vec<_>) =
            expiries.into_iter().partition(|(_, at)| *at <= context.now);
        waiting.into_iter().for_each(|(_, at)| self.wake_by(at));

        let ran =
            |id: &String| self.pod.containers.get(id).is_some_and(|container| container.started);
        let was_only_a_sign = has_alarms && may_go && steps.is_empty();
        if was_only_a_sign || (has_alarms && expired.iter().any(|(id, _)| ran(id))) {
            out.reports.push(Report::Finished(self.teardown(steps, context, true)));
            (self.alarms, self.reported_ends) = Default::default();
        }
        if was_only_a_sign || !expired.is_empty() {
            self.pod.events_lost &= quiet_since.is_none();
            self.pod.events_dropped &= quiet_since.is_none();
            // Judge again: the pod may now be empty.
            self.wake_by(context.now);
        }
        expired.into_iter().filter_map(|(id, _)| self.pod.containers.remove_entry(&id)).collect()
    }
}
