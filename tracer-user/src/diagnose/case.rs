//! What a rule may look at.

use crate::model::cause::StepName;
use crate::model::evidence::{ContainerState, Helper, PodState, Process, ShimState, Thread};
use crate::model::observation::RpcError;
use crate::model::time::{Nanos, human};
use crate::node::names::file_name;
use crate::teardown::facts::{Container, Exchange, Pod};
use crate::teardown::steps::{Scope, Span};
use crate::teardown::worker_on;

pub struct Case<'a> {
    pub step: StepName,
    pub pod: &'a Pod,
    pub state: &'a PodState,
    /// The step's container, as the events and as the node show it.
    pub container: Option<&'a Container>,
    pub present: Option<&'a ContainerState>,
    pub shim: Option<&'a ShimState>,
    /// The runtime, plugin or `umount` that is working on the step.
    pub worker: Option<&'a Helper>,
    /// Every event since the step began was seen, so a missing one did not happen.
    pub events_complete: bool,
    /// The step may be within its time after all.
    pub doubtful: bool,
    pub now: Nanos,
    /// How long something must have waited to be blamed.
    pub patience: Nanos,
}

impl<'a> Case<'a> {
    pub fn new(
        pod: &'a Pod,
        step: &Span,
        state: &'a PodState,
        now: Nanos,
        stuck_after: Nanos,
    ) -> Self {
        let (container, present, shim) = match &step.id.scope {
            Scope::Container(id) => {
                let container = pod.containers.get(&**id);
                (container, state.container(id), container.and_then(|known| known.shim))
            }
            Scope::Shim(pid) => (None, None, Some(*pid)),
            Scope::Pod => (None, None, None),
        };
        Self {
            step: step.id.name,
            pod,
            state,
            container,
            present,
            shim: shim.and_then(|pid| state.shim(pid)),
            worker: worker_on(&step.id, state),
            events_complete: step.start.exact && !pod.events_lost,
            doubtful: now < step.doubtful_until,
            now,
            patience: stuck_after / 3,
        }
    }

    /// `Some` if the step is one of these, for use with `?`.
    pub fn at(&self, steps: &[StepName]) -> Option<()> {
        steps.contains(&self.step).then_some(())
    }

    pub fn title(&self) -> String {
        self.container.map_or("the pod".into(), Container::title)
    }

    pub fn init(&self) -> Option<&'a Process> {
        self.present?.init.as_ref()
    }

    pub fn has_waited(&self, since: Nanos) -> bool {
        self.now.saturating_sub(since) >= self.patience
    }

    pub fn age(&self, since: Nanos) -> String {
        human(self.now.saturating_sub(since))
    }

    /// The calls that are meant to move this step on, oldest first.
    pub fn attempts(&self) -> impl DoubleEndedIterator<Item = &'a Exchange> + Clone + use<'a> {
        let step = self.step;
        self.container.map(|known| known.exchanges.iter()).unwrap_or_default().filter(
            move |exchange| match step {
                StepName::Signal | StepName::Exit => exchange.is_stop(),
                StepName::Delete => exchange.is_cleanup(),
                _ => false,
            },
        )
    }

    /// The last attempt that was refused. After an exit, NotFound is harmless.
    pub fn refusal(&self) -> Option<(&'a Exchange, &'a RpcError)> {
        let counts =
            |error: &&RpcError| self.step == StepName::Signal || error.code != RpcError::NOT_FOUND;
        let last = self.attempts().rfind(|exchange| exchange.answered.is_some())?;
        // Each retry of a Delete starts with a Kill(all), whose success says nothing of the Delete.
        let is_of_same_kind =
            |exchange: &&Exchange| exchange.answered.is_some() && !exchange.call.all;
        let last = if last.call.all && last.error.as_ref().filter(counts).is_none() {
            self.attempts().rfind(is_of_same_kind)?
        } else {
            last
        };
        Some((last, last.error.as_ref().filter(counts)?))
    }

    /// The runtime's own words: from a reply or, if none was seen, from its log.
    pub fn error_text(&self) -> Option<&'a str> {
        let logged = || {
            self.present?
                .runtime_error
                .as_ref()
                .filter(|_| !self.events_complete)
                .map(|error| &*error.text)
        };
        self.refusal().map(|(_, error)| &*error.text).or_else(logged)
    }

    pub fn error_evidence(&self) -> Option<String> {
        let text = self.error_text()?;
        Some(match self.refusal() {
            Some((exchange, _)) => format!("{} failed: {text}", exchange.name()),
            None => format!("the runtime logged: {text}"),
        })
    }

    /// Such as `runc 1.1.12`.
    pub fn runtime(&self) -> String {
        let configured = || Some(file_name(&self.container?.identity.as_ref()?.runtime).to_owned());
        self.state
            .runtime_version
            .clone()
            .or_else(configured)
            .unwrap_or_else(|| "the runtime".into())
    }

    pub fn runtime_evidence(&self) -> Option<String> {
        let path = &self.container?.identity.as_ref()?.runtime;
        Some(format!(
            "the runtime is {path}{}",
            self.state
                .runtime_version
                .as_ref()
                .map_or(String::new(), |version| format!(" ({version})"))
        ))
    }

    pub fn describe_helper(&self, helper: &Helper) -> Vec<String> {
        let action = helper
            .command
            .as_ref()
            .map_or(String::new(), |command| format!(" `{}`", command.verb.words()));
        let last = helper.descendant.as_ref().unwrap_or(&helper.process);
        let who =
            helper.descendant.as_ref().map_or("it".into(), |child| format!("its child {child}"));
        let own = format!(
            "{}{action} has run for {}, and {who} {}",
            helper.process,
            self.age(helper.started),
            helper.waits_on
        );
        [own]
            .into_iter()
            .chain(last.threads.iter().map(|thread| describe_thread(last, thread)))
            .collect()
    }
}

pub fn describe_thread(process: &Process, thread: &Thread) -> String {
    let stack =
        if thread.stack.is_empty() { "not readable".into() } else { thread.stack.join(" < ") };
    format!(
        "thread {} ({}) of {process} is in state {}; kernel stack: {stack}",
        thread.tid, thread.name, thread.state
    )
}
