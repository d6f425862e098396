//! What a slow step waits for at one moment, from a sample, from a finding or from the events.

use super::chain::{Chain, Walk};
use super::{Case, Circumstances, UNNAMED, finalizers, grace, rules};
use crate::facts::{Container, Pod, Runs, casualties};
use crate::model::Pid;
use crate::model::answer::{Culprit, Link};
use crate::model::api::Hook;
use crate::model::cause::{Cause, StepName};
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::evidence::PodState;
use crate::model::sample::{Origin, Sample};
use crate::model::signals::signal_name;
use crate::model::time::Nanos;
use crate::model::waits::{Condition, Role, Task};
use crate::steps::StepSpan;

/// Two with the same summary are the same wait, so that names no pid and no age.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holdup {
    pub summary: String,
    pub cause: Option<Cause>,
    /// `None` where nothing shows what the step waits for.
    pub culprit: Option<Culprit>,
    pub chain: Vec<Link>,
    /// The wait that takes its place, if the culprit of that turns out to have had no stop signal.
    pub if_never_signalled: Option<Box<Holdup>>,
}

impl Holdup {
    /// With what the end of its container has shown.
    pub fn in_hindsight(&self, container: Option<&Container>) -> &Self {
        let Some((other, container)) = self.if_never_signalled.as_deref().zip(container) else {
            return self;
        };
        let worker = other.culprit.as_ref().and_then(|culprit| culprit.pid);
        if worker.is_some_and(|pid| casualties::was_never_signalled(container, pid)) {
            other
        } else {
            self
        }
    }

    fn unexplained(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    fn of_chain(chain: &Chain) -> Self {
        Self {
            summary: without_pids(&format!("{} {}", chain.hops()[0].task.name, chain.story())),
            culprit: Some(chain.culprit()),
            chain: chain.links(),
            ..Self::default()
        }
        .qualified(chain, chain.is_sure)
    }

    /// Marks a guess as one, and makes one wait of those for any client, whose ports all differ.
    fn qualified(mut self, chain: &Chain, is_sure: bool) -> Self {
        let clients = self.chain.iter().filter(|link| link.on_client);
        for address in clients.filter_map(|link| link.on.as_ref()) {
            self.summary = self.summary.replace(&format!("with {address}"), "with a client");
        }
        if !is_sure && chain.shows_something() {
            self.summary += " (likely)";
        }
        self
    }

    /// A finding's own summary has ages and counts in it, so this goes by its cause and its culprit.
    pub fn of_finding(diagnosis: &Diagnosis) -> Self {
        let Diagnosis { cause, culprit, chain, .. } = diagnosis;
        let doubt = if diagnosis.basis == Basis::Proof { "" } else { "likely " };
        let summary = match culprit {
            Some(culprit) => format!("{doubt}held up by {} ({cause})", culprit.name),
            None => format!("{doubt}held up ({cause})"),
        };
        let (culprit, chain) = (culprit.clone(), chain.clone());
        Self { summary, cause: Some(*cause), culprit, chain, ..Self::default() }
    }

    /// For a step of which the events tell enough: a hook, or a stop signal that did nothing.
    pub fn from_events(pod: &Pod, step: &StepSpan) -> Option<Self> {
        let container = step.container(pod)?;
        if step.id.name == StepName::Prestop {
            let summary = match pod.spec_of(container)?.pre_stop? {
                Hook::Sleep { seconds } => format!("the preStop hook sleeps for {seconds} s"),
                Hook::Http => "the preStop hook waits for its HTTP request".into(),
                Hook::Exec => "the preStop hook runs its command".into(),
            };
            return Some(Self {
                culprit: Some(Culprit::object("preStop")),
                ..Self::unexplained(summary)
            });
        }
        let (_, signal) = container.stop.signal().filter(|_| is_deaf(step, container))?;
        let name = signal_name(signal.signal);
        Some(Self {
            summary: format!("the {UNNAMED} takes no notice of {name}"),
            cause: Some(Cause::StopSignalUnhandled),
            culprit: Some(Culprit::process(&format!("the {UNNAMED}"), signal.pid)),
            ..Self::default()
        })
    }
}

/// Whether the step is a grace whose signal the kernel has dropped, so that only SIGKILL ends it.
pub fn is_deaf(step: &StepSpan, container: &Container) -> bool {
    step.id.name == StepName::Grace
        && container.stop.signal().is_some_and(|(_, signal)| signal.discarded)
}

/// Who must move next in the step at this time, the most likely first. With none, it is not sampled.
pub fn owners(pod: &Pod, step: &StepSpan, at: Nanos) -> Vec<Origin> {
    let container = step.container(pod);
    if let Some(helper) = helper(pod, step, at) {
        return vec![Origin::Process(helper)];
    }
    match (step.id.name, container) {
        (StepName::Grace | StepName::Exit, Some(container)) => {
            let init = container.pid().filter(|_| !container.is_hidden_from_probes());
            init.map(Origin::Process).into_iter().collect()
        }
        (StepName::Prestop, Some(container)) => hook(container).into_iter().collect(),
        (StepName::Signal, Some(container)) if !container.stop.is_requested() => {
            vec![Origin::Kubelet, Origin::Daemon]
        }
        (StepName::Signal | StepName::Report | StepName::Delete, Some(container)) => {
            container.shim().map(Origin::Process).into_iter().chain([Origin::Daemon]).collect()
        }
        // The kubelet removes the cgroup last, so these only wait for a look that finds them over.
        (StepName::Network | StepName::Volumes | StepName::PodCgroup, _)
            if pod.cgroup_removed().is_some() =>
        {
            Vec::new()
        }
        (StepName::Network, _) => vec![Origin::Daemon, Origin::Kubelet],
        (StepName::Pickup | StepName::Volumes | StepName::PodCgroup | StepName::ApiDelete, _) => {
            vec![Origin::Kubelet]
        }
        // Nothing waits for a shim to exit.
        _ => Vec::new(),
    }
}

/// The runtime, plugin or `umount` that was at work on the step.
pub fn helper(pod: &Pod, step: &StepSpan, at: Nanos) -> Option<Pid> {
    let mut running = runs(pod, step)?.iter();
    Some(running.rfind(|run| run.started <= at && run.ended.is_none_or(|(end, _)| end > at))?.pid)
}

/// Whether an attempt at the step has failed, so that it may be waiting for the next.
pub fn has_failed(pod: &Pod, step: &StepSpan) -> bool {
    runs(pod, step).is_some_and(|runs| runs.failures() > 0)
        || step.container(pod).is_some_and(|container| container.calls.has_failure())
}

fn runs<'a>(pod: &'a Pod, step: &StepSpan) -> Option<&'a Runs> {
    match step.id.name {
        StepName::Signal | StepName::Delete => Some(&step.container(pod)?.runs),
        StepName::Network => Some(&pod.plugins),
        StepName::Volumes => Some(&pod.unmounts),
        _ => None,
    }
}

/// Other hooks than an exec run inside the kubelet.
fn hook(container: &Container) -> Option<Origin> {
    container.execs().iter().find(|exec| exec.ended.is_none())?;
    let id = container.identity()?.id.clone();
    Some(Origin::Execs { shim: container.shim()?, container: id, init: container.pid()? })
}

/// What the step waited for when the sample was taken. `None` if its owners are not in it.
pub fn of_sample(pod: &Pod, step: &StepSpan, at: Nanos, sample: &Sample) -> Option<Holdup> {
    let walk = Walk::new(&sample.waits, pod, step.start.at, at).for_a_sample();
    let mut chains = Vec::new();
    for origin in owners(pod, step, at) {
        let pid = match origin {
            Origin::Process(pid) => Some(pid),
            Origin::Daemon => sample.daemon,
            Origin::Kubelet => sample.kubelet,
            Origin::Execs { shim, container, init } => {
                let role = Role::Workload(container);
                let is_exec = |it: &&Task| it.parent == shim && it.pid != init && it.role == role;
                // A probe or a `kubectl exec` may run beside the hook.
                let execs = sample.waits.tasks.iter().filter(is_exec);
                execs.min_by_key(|task| task.started.abs_diff(step.start.at)).map(|task| task.pid)
            }
        };
        chains.extend(pid.and_then(|pid| walk.from(pid)));
    }
    // A sample that comes just as a process ends tells nothing of the time around it.
    chains.retain(|it| !matches!(it.last().task.condition, Condition::Zombie | Condition::Unread));

    let is_at_work_on_it = helper(pod, step, at).is_some()
        || matches!(step.id.name, StepName::Prestop | StepName::Grace | StepName::Exit);
    if is_at_work_on_it {
        let chain = chains.first()?;
        let in_grace = step.container(pod).filter(|_| step.id.name == StepName::Grace);
        let of_grace = in_grace.and_then(|container| of_a_grace(container, &walk, chain));
        return Some(of_grace.unwrap_or_else(|| Holdup::of_chain(chain)));
    }
    // A shim or a daemon that merely idles is not what the step waits for.
    let tells = |chain: &&Chain| {
        chain.shows_something()
            || !matches!(chain.last().task.condition, Condition::Idle | Condition::Asleep(_))
    };
    if let Some(chain) = chains.iter().find(tells) {
        return Some(Holdup::of_chain(chain));
    }
    if step.id.name == StepName::ApiDelete
        && let Some(held) = finalizers::finalizer_held(&case(pod, step, at, &PodState::default()))
    {
        return Some(Holdup::of_finding(&held));
    }
    if has_failed(pod, step) {
        return Some(Holdup::unexplained("an attempt has failed, and the next has not begun"));
    }
    let owner = &chains.first()?.hops()[0].task.name;
    Some(Holdup::unexplained(format!("{owner} shows no wait for this pod")))
}

/// What the rules for a stuck step make of a close look. A step that is only slow can look like
/// many a fault, so nothing but a proof counts.
pub fn of_close_look(pod: &Pod, step: &StepSpan, at: Nanos, state: &PodState) -> Option<Holdup> {
    if step.id.name == StepName::Volumes && state.leftovers().volumes_progressed.is_some() {
        return Some(Holdup {
            culprit: state.kubelet.as_ref().map(Culprit::from),
            ..Holdup::unexplained("the kubelet deletes the files of a volume")
        });
    }
    let diagnosis = rules::first_match(&case(pod, step, at, state))?;
    (diagnosis.basis == Basis::Proof).then(|| of_a_proof(&diagnosis))
}

/// The rules take a step to be overdue. In one that is not, a process that is at work is no fault.
fn of_a_proof(diagnosis: &Diagnosis) -> Holdup {
    let found = Holdup::of_finding(diagnosis);
    match diagnosis.chain.last() {
        Some(last) if last.state.as_deref() == Some("busy") => {
            Holdup { summary: format!("{} is busy on a CPU", last.name), cause: None, ..found }
        }
        _ => found,
    }
}

fn case<'a>(pod: &'a Pod, step: &StepSpan, now: Nanos, state: &'a PodState) -> Case<'a> {
    Case::new(pod, step, (now, state), Circumstances { now, stuck_after: 0, pressure: None })
}

fn of_a_grace(container: &Container, walk: &Walk, walked: &Chain) -> Option<Holdup> {
    let explained = |was_never_signalled: bool| {
        let diagnosis = grace::explain(container, walk, "", |_| was_never_signalled)?;
        Some(as_a_wait(diagnosis, walked))
    };
    let holdup = explained(false)?;
    let other = explained(true).filter(|other| *other != holdup);
    Some(Holdup { if_never_signalled: other.map(Box::new), ..holdup })
}

fn as_a_wait(diagnosis: Diagnosis, walked: &Chain) -> Holdup {
    let is_a_guess = diagnosis.candidates.contains(&Cause::StopSignalNotForwarded);
    // What the first process does with its signal is known, whichever child it waits for.
    let is_sure = (walked.is_sure && !is_a_guess)
        || diagnosis.basis == Basis::Proof
        || (diagnosis.cause == Cause::StopSignalUnhandled && diagnosis.chain.len() == 1);
    let Diagnosis { summary, cause, culprit, chain, .. } = diagnosis;
    // These two are causes only of a grace that runs out.
    let is_a_fault = !matches!(cause, Cause::ShutdownOverrun | Cause::CpuThrottled);
    let summary = without_pids(summary.trim_start_matches(": ").trim_end_matches('.'));
    Holdup { summary, cause: is_a_fault.then_some(cause), culprit, chain, ..Holdup::default() }
        .qualified(walked, is_sure)
}

/// The sentence without each ` (pid 7)` in it.
fn without_pids(sentence: &str) -> String {
    let mut parts = sentence.split(" (pid ");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after_digits = part.trim_start_matches(|letter: char| letter.is_ascii_digit());
        text += after_digits.strip_prefix(')').unwrap_or(part);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_that_is_at_work_on_a_slow_call_is_no_unresponsive_shim() {
        for (state, cause) in [("busy", None), ("stopped", Some(Cause::ShimUnresponsive))] {
            let mut diagnosis = Diagnosis::new(Cause::ShimUnresponsive, String::new(), "")
                .proven(Culprit::process("runsc", 7));
            diagnosis.chain = vec![Link { state: Some(state.into()), ..Link::of("runsc", 7) }];
            let holdup = of_a_proof(&diagnosis);
            assert_eq!((holdup.cause, holdup.culprit), (cause, diagnosis.culprit));
        }
    }
}
