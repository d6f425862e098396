//! What a rule may look at, and the sentences that several rules share.

use super::chain::{Chain, Walk};
use crate::facts::{Container, Coverage, Exchange, LoggedStop, Pod};
use crate::model::Pid;
use crate::model::answer::{Link, Quote};
use crate::model::cause::{Cause, StepName};
use crate::model::daemon_log::{Duty, LogEntry, Said};
use crate::model::diagnosis::Diagnosis;
use crate::model::evidence::{ContainerState, Helper, PodState, Process, ShimState, Thread};
use crate::model::messages::Meaning;
use crate::model::names::file_name;
use crate::model::node::Pressure;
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
    /// The node's, if it was short of something lately.
    pub(super) pressure: Option<Pressure>,
    /// When the work on the step began, as far as that is known.
    since: Nanos,
    /// When the evidence was gathered.
    read_at: Nanos,
    now: Nanos,
}

/// What a case depends on besides its pod.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub now: Nanos,
    pub stuck_after: Nanos,
    pub pressure: Option<Pressure>,
}

impl<'a> Case<'a> {
    pub fn new(
        pod: &'a Pod,
        step: &StepSpan,
        (read_at, state): (Nanos, &'a PodState),
        Circumstances { now, stuck_after, pressure }: Circumstances,
    ) -> Self {
        let worker = step.worker(state);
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
            worker,
            pressure,
            since: worker.map_or(step.start.at, |worker| worker.started.min(step.start.at)),
            read_at,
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
        if let Some(error) = self.present.and_then(|present| present.runtime_error.as_ref()) {
            return Some(&error.text);
        }
        let duty = if self.step == StepName::Signal { Duty::Signal } else { Duty::Exit };
        Some(self.logged_failure(duty)?.1)
    }

    /// The last failure of this duty that a daemon has logged for the step's container or pod,
    /// unless a stop has succeeded since.
    pub fn logged_failure(&self, duty: Duty) -> Option<(&'a LogEntry, &'a str)> {
        let own = self.container.and_then(Container::identity).map(|identity| &identity.id);
        let (sandbox, uid) = (&self.pod.sandbox().id, &self.pod.name().uid);
        let is_about_it = |entry: &&LogEntry| match own {
            Some(id) => entry.about == *id,
            None => entry.about == *sandbox || entry.about == *uid,
        };
        let is_the_kubelets = matches!(duty, Duty::Claims | Duty::Volume | Duty::Cgroup);
        let entries = self.state.log.iter().rev().filter(is_about_it);
        let mut current =
            entries.take_while(|entry| is_the_kubelets || entry.says != Said::Stopped);
        current.find_map(|entry| Some((entry, &**entry.failure_of(duty)?)))
    }

    /// Whether the daemon's log shows that it has had no answer to its stop signal.
    pub fn logged_signal_hangs(&self) -> bool {
        let Some(present) = self.present.filter(|_| self.step == StepName::Signal) else {
            return false;
        };
        LoggedStop::of(&self.state.log, &present.id, self.read_at).is_some_and(|it| it.signal_hangs)
    }

    /// The errors about this step, in the words of those who met them.
    pub fn quotes(&self) -> Vec<Quote> {
        let duties: &[Duty] = match self.step {
            StepName::Signal | StepName::Grace | StepName::Exit => &[Duty::Signal],
            StepName::Report | StepName::Delete => &[Duty::Exit, Duty::Signal],
            StepName::Network => &[Duty::Network],
            StepName::Volumes => &[Duty::Claims, Duty::Volume],
            StepName::PodCgroup => &[Duty::Cgroup],
            _ => &[],
        };
        let mut quotes: Vec<Quote> = Vec::new();
        let logged = duties.iter().filter_map(|duty| self.logged_failure(*duty));
        let logged = logged.map(|(entry, text)| (entry.from.as_str(), text));
        let from = if self.refusal().is_some() { "shim" } else { "runtime" };
        for (from, text) in logged.chain(self.error_text().map(|text| (from, text))) {
            // A daemon wraps the error that it got in words of its own.
            if !quotes.iter().any(|quote| quote.text.contains(text.trim())) {
                quotes.push(Quote { from: from.into(), text: text.into() });
            }
        }
        quotes
    }

    /// Whether an attempt has failed for another reason than that its time was up.
    pub fn has_own_error(&self) -> bool {
        self.quotes().iter().any(|quote| !Meaning::TimedOut.is_in(&quote.text))
    }

    /// Whether the step's container has gone, and its daemon still has it on record as running.
    pub fn is_unrecorded(&self) -> bool {
        let identity = self.container.and_then(Container::identity);
        identity.is_some_and(|identity| self.state.unrecorded.contains(&identity.id))
    }

    /// What this process waits for, to the end.
    pub fn chain_from(&self, pid: Pid) -> Option<Chain<'a>> {
        Walk::new(&self.state.waits, self.pod, self.since, self.read_at).from(pid)
    }

    /// The daemon and the shim that wait for this helper.
    pub fn links_to(&self, helper: &Helper) -> Vec<Link> {
        let parent = self.state.waits.task(helper.process.pid).map(|task| task.parent);
        let waiting = |process: &Process, kind: &str| Link {
            waits_for: Some(kind.into()),
            ..Link::of(&process.name, process.pid)
        };
        let daemon = self.state.daemon.iter();
        match self.shim.map(|shim| &shim.process).filter(|shim| Some(shim.pid) == parent) {
            Some(shim) => daemon
                .map(|daemon| waiting(daemon, "shim"))
                .chain([waiting(shim, "child")])
                .collect(),
            None => {
                let parents = daemon.chain(&self.state.kubelet).filter(|it| Some(it.pid) == parent);
                parents.map(|daemon| waiting(daemon, "child")).collect()
            }
        }
    }

    /// A finding about a helper that hangs, whose summary is `lead` and then what that waits for.
    pub fn follow(&self, helper: &Helper, cause: Cause, lead: &str) -> Diagnosis {
        let diagnosis = match self.chain_from(helper.process.pid) {
            Some(chain) => chain.diagnosis(
                cause,
                format!("{lead}: it {}.", chain.story()),
                self.links_to(helper),
            ),
            None => {
                let summary = format!(
                    "{lead}{}.",
                    recorded_wait(helper).map_or(String::new(), |wait| format!(": {wait}"))
                );
                let suspect = helper.descendant.as_ref().unwrap_or(&helper.process);
                Diagnosis::new(cause, summary, "Find out what it waits for.")
                    .suspecting(suspect.into())
            }
        };
        diagnosis.with(self.describe_helper(helper))
    }

    pub fn error_evidence(&self) -> Option<String> {
        let text = self.error_text()?;
        Some(match self.refusal() {
            Some((call, _)) => format!("{} failed: {text}", call.name()),
            None => format!("the log has: {text}"),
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
        let wait = recorded_wait(helper).map_or(String::new(), |wait| format!(", and {wait}"));
        let mut lines = vec![format!("{process}{action} has run for {age}{wait}")];
        lines.extend(describe_threads(helper.descendant.as_ref().unwrap_or(process)));
        lines
    }

    fn runtime_path(&self) -> Option<&'a str> {
        Some(self.container?.identity()?.runtime.as_str()).filter(|path| !path.is_empty())
    }
}

/// Such as `its child flock (pid 7) waits for a file lock`, from a recording with no graph of waits.
fn recorded_wait(helper: &Helper) -> Option<String> {
    match &helper.descendant {
        _ if helper.waits_on.is_empty() => None,
        Some(child) => Some(format!("its child {child} {}", helper.waits_on)),
        None => Some(format!("it {}", helper.waits_on)),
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
