//! What a rule may look at, and the sentences that several rules share.

use crate::facts::{Container, Coverage, Exchange, Pod};
use crate::model::cause::StepName;
use crate::model::evidence::{ContainerState, Helper, PodState, Process, ShimState, Thread};
use crate::model::names::file_name;
use crate::model::observation::RpcError;
use crate::model::time::{Nanos, human};
use crate::steps::{Scope, StepSpan};

/// One late step, with what the events and the node show of it.
pub struct Case<'a> {
    pub(super) step: StepName,
    /// Of the time since the step began. Only if it is whole does a missing event prove anything.
    pub(super) coverage: Coverage,
    /// The step may be within its time after all.
    pub(super) is_excused: bool,
    pub(super) pod: &'a Pod,
    /// The step's container, as the events show it.
    pub(super) container: Option<&'a Container>,
    pub(super) state: &'a PodState,
    /// The step's container, as the node shows it.
    pub(super) present: Option<&'a ContainerState>,
    pub(super) shim: Option<&'a ShimState>,
    /// The runtime, plugin or `umount` that is working on the step.
    pub(super) worker: Option<&'a Helper>,
    /// How long something must have waited to be blamed.
    pub(super) patience: Nanos,
    now: Nanos,
}

impl<'a> Case<'a> {
    pub fn new(
        pod: &'a Pod,
        step: &StepSpan,
        state: &'a PodState,
        now: Nanos,
        stuck_after: Nanos,
    ) -> Self {
        let container = step.container(pod);
        let (present, shim) = match &step.id.scope {
            Scope::Container(id) => (state.container(id), container.and_then(Container::shim)),
            Scope::Shim(pid) => (None, Some(*pid)),
            Scope::Pod => (None, None),
        };
        Self {
            step: step.id.name,
            coverage: step.coverage,
            is_excused: now < step.excused_until,
            pod,
            container,
            state,
            present,
            shim: shim.and_then(|pid| state.shim(pid)),
            worker: step.worker(state),
            patience: stuck_after / 3,
            now,
        }
    }

    /// Such as `container web`.
    pub fn title(&self) -> String {
        match self.container {
            Some(container) => container.title(),
            None => "the pod".into(),
        }
    }

    /// The container's first process, if it is still there.
    pub fn init(&self) -> Option<&'a Process> {
        self.present?.init.as_ref()
    }

    /// The same, unless it is on its way out.
    pub fn living_init(&self) -> Option<&'a Process> {
        self.present?.living_init()
    }

    pub fn has_waited(&self, since: Nanos) -> bool {
        self.now.saturating_sub(since) >= self.patience
    }

    /// The step's worker, if that has run for long enough to be blamed.
    pub fn slow_worker(&self) -> Option<&'a Helper> {
        self.worker.filter(|worker| self.has_waited(worker.started))
    }

    pub fn age(&self, since: Nanos) -> String {
        human(self.now.saturating_sub(since))
    }

    /// The calls that are meant to move this step on, oldest first.
    pub fn attempts(&self) -> impl DoubleEndedIterator<Item = &'a Exchange> + use<'a> {
        let step = self.step;
        let calls = self.container.into_iter().flat_map(|container| container.calls.iter());
        calls.filter(move |call| match step {
            StepName::Signal | StepName::Exit => call.is_stop(),
            StepName::Delete => call.is_cleanup(),
            _ => false,
        })
    }

    pub fn last_answered(&self) -> Option<&'a Exchange> {
        self.attempts().rfind(|call| call.answered.is_some())
    }

    /// The last attempt, if it was refused.
    pub fn refusal(&self) -> Option<(&'a Exchange, &'a RpcError)> {
        // NotFound is an error only before the exit.
        let error_of = |call: &'a Exchange| match self.step {
            StepName::Signal => call.error.as_ref(),
            _ => call.failure(),
        };
        let mut last = self.last_answered()?;
        // Each retry of a Delete starts with a Kill(all), whose success says nothing of the Delete.
        if last.call.all && error_of(last).is_none() {
            last = self.attempts().rfind(|call| call.answered.is_some() && !call.call.all)?;
        }
        Some((last, error_of(last)?))
    }

    /// The runtime's own words: from a reply or, if one may have been missed, from its log.
    pub fn error_text(&self) -> Option<&'a str> {
        if let Some((_, error)) = self.refusal() {
            return Some(&error.text);
        }
        if self.coverage.is_whole() {
            return None;
        }
        Some(&self.present?.runtime_error.as_ref()?.text)
    }

    pub fn error_evidence(&self) -> Option<String> {
        let text = self.error_text()?;
        Some(match self.refusal() {
            Some((call, _)) => format!("{} failed: {text}", call.name()),
            None => format!("the runtime logged: {text}"),
        })
    }

    /// Such as `runc 1.1.12`.
    pub fn runtime(&self) -> &'a str {
        match (&self.state.runtime_version, self.runtime_path()) {
            (Some(version), _) => version,
            (None, Some(path)) => file_name(path),
            (None, None) => "the runtime",
        }
    }

    pub fn runtime_evidence(&self) -> Option<String> {
        let path = self.runtime_path()?;
        Some(match &self.state.runtime_version {
            Some(version) => format!("the runtime is {path} ({version})"),
            None => format!("the runtime is {path}"),
        })
    }

    pub fn no_signal_evidence(&self) -> Option<String> {
        let init = self.living_init()?;
        Some(format!("{init} is alive, and no signal was generated for it"))
    }

    pub fn failed_unmounts_evidence(&self) -> Option<String> {
        let failures = self.pod.unmounts.failures();
        (failures > 0).then(|| format!("{failures} umount attempts have failed"))
    }

    /// For a finding about a daemon.
    pub fn waiting_evidence(&self) -> String {
        format!("the {} step of {} waits for it", self.step, self.title())
    }

    pub fn describe_helper(&self, helper: &Helper) -> Vec<String> {
        let action = match &helper.command {
            Some(command) => format!(" `{}`", command.verb.words()),
            None => String::new(),
        };
        let (process, age) = (&helper.process, self.age(helper.started));
        let mut lines =
            vec![format!("{process}{action} has run for {age}, and {}", wait_of(helper))];
        lines.extend(describe_threads(helper.descendant.as_ref().unwrap_or(process)));
        lines
    }

    fn runtime_path(&self) -> Option<&'a str> {
        Some(&self.container?.identity()?.runtime)
    }
}

/// Such as `its child flock (pid 7) waits for a file lock`.
pub fn wait_of(helper: &Helper) -> String {
    match &helper.descendant {
        Some(child) => format!("its child {child} {}", helper.waits_on),
        None => format!("it {}", helper.waits_on),
    }
}

pub fn describe_threads(process: &Process) -> Vec<String> {
    process.threads.iter().map(|thread| describe_thread(process, thread)).collect()
}

pub fn describe_thread(process: &Process, thread: &Thread) -> String {
    let stack =
        if thread.stack.is_empty() { "not readable".into() } else { thread.stack.join(" < ") };
    format!(
        "thread {} ({}) of {process} is in state {}; kernel stack: {stack}",
        thread.tid, thread.name, thread.state
    )
}
