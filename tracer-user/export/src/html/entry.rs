//! One pod on the page, as `model.js` reads it. All of its text has been made printable.

use serde::Serialize;
use termtrace_core::model::answer::Casualties;
use termtrace_core::model::api::{ObjectName, Workload};
use termtrace_core::model::cause::{Outcome, StepState};
use termtrace_core::model::identity::PodName;
use termtrace_core::model::text::{counted, printable};
use termtrace_core::wire::{self, Blame, Name, Timestamp, words};

use super::step::{Step, step};

/// From the least telling to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Clean,
    Unknown,
    Running,
    Finished,
    Terminating,
    Unfinished,
    Forced,
    Recovered,
    Leaked,
    Stuck,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub status: Status,
    /// Empty for a pod.
    kind: String,
    namespace: String,
    name: String,
    uid: String,
    node: String,
    workload: String,
    trigger: String,
    trigger_detail: String,
    trace_id: String,
    sandbox_id: String,
    partial: bool,
    start: Option<Timestamp>,
    duration_ms: Option<f64>,
    findings: Vec<Finding>,
    waiting: Vec<String>,
    steps: Vec<Step>,
    casualties: String,
}

#[derive(Default, Serialize)]
struct Finding {
    /// Empty when it explains the teardown as a whole.
    step: String,
    container: String,
    cause: String,
    candidates: Vec<String>,
    summary: String,
    evidence: Vec<String>,
    remedy: String,
    runbook: String,
    /// The certainty, if it is less than proven.
    doubt: String,
    culprit: String,
    chain: Vec<String>,
    quotes: Vec<String>,
    /// Each command, and what it loses or else nothing.
    commands: Vec<(String, String)>,
}

impl Finding {
    fn new(summary: &str, evidence: &[String], blame: &Blame) -> Self {
        let Blame { culprit, chain, quotes, commands, .. } = blame;
        let new_evidence = evidence.iter().filter(|item| !words::repeats_a_quote(item, quotes));
        Self {
            summary: printable(summary),
            evidence: new_evidence.map(|item| printable(item)).collect(),
            doubt: printable(blame.doubt().unwrap_or_default()),
            culprit: text(culprit.as_ref().map(words::culprit).as_ref()),
            chain: chain.iter().map(|link| printable(&words::link(link))).collect(),
            quotes: quotes.iter().map(|quote| printable(&words::quote(quote))).collect(),
            commands: commands
                .iter()
                .map(|command| (printable(&command.run), text(command.loses.as_ref())))
                .collect(),
            ..Self::default()
        }
    }
}

impl Entry {
    /// `earlier` is what the `stuck` lines of the same teardown have said.
    pub fn of_stuck(stuck: &wire::Stuck, earlier: Option<Self>) -> Self {
        let mut entry = Self {
            workload: workload(stuck.workload.as_ref()),
            trigger: printable(stuck.trigger.as_str()),
            trace_id: text(stuck.trace_id.as_ref()),
            sandbox_id: printable(&stuck.sandbox_id),
            waiting: texts(&stuck.waiting),
            node: text(stuck.node.iter().flatten().next()),
            ..Self::new(Status::Stuck, &stuck.pod, stuck.object.as_ref(), &stuck.steps, stuck.since)
        };
        entry.keep_what_holds(earlier);
        let latest = Finding {
            step: printable(stuck.step.as_str()),
            container: text(stuck.container.as_ref()),
            cause: printable(stuck.cause.as_str()),
            candidates: stuck.candidates.iter().map(|cause| printable(cause.as_str())).collect(),
            remedy: printable(&stuck.remedy),
            runbook: printable(&stuck.runbook),
            ..Finding::new(&stuck.summary, &stuck.evidence, &stuck.blame)
        };
        let is_of_same_step = |finding: &&mut Finding| {
            finding.step == latest.step && finding.container == latest.container
        };
        match entry.findings.iter_mut().find(is_of_same_step) {
            Some(same) => *same = latest,
            None => entry.findings.push(latest),
        }
        entry
    }

    pub fn of_teardown(teardown: &wire::Teardown, earlier: Option<Self>) -> Self {
        let status = match teardown.outcome {
            Name::Known(Outcome::Clean) => Status::Clean,
            Name::Known(Outcome::Unknown) => Status::Unknown,
            Name::Known(Outcome::Forced) => Status::Forced,
            Name::Known(Outcome::Recovered) => Status::Recovered,
            Name::Known(Outcome::Leaked) => Status::Leaked,
            _ if teardown.steps.iter().any(|step| step.state == StepState::Stuck) => Status::Stuck,
            _ => Status::Unfinished,
        };
        let mut entry = Self {
            workload: workload(teardown.workload.as_ref()),
            trigger: printable(teardown.trigger.as_str()),
            trigger_detail: text(teardown.trigger_detail.as_ref()),
            trace_id: printable(&teardown.trace_id),
            sandbox_id: printable(&teardown.sandbox_id),
            partial: teardown.partial,
            duration_ms: Some(teardown.duration_ms.into()),
            waiting: texts(&teardown.waiting),
            node: text(teardown.node.as_ref()),
            casualties: casualties(&teardown.casualties),
            ..Self::new(
                status,
                &teardown.pod,
                teardown.object.as_ref(),
                &teardown.steps,
                Some(teardown.start),
            )
        };
        entry.keep_what_holds(earlier);
        // All that a clean teardown can have to say is its trigger, which has its own field.
        let Some(cause) = &teardown.cause else { return entry };
        let summary = teardown.summary.as_deref().unwrap_or_default();
        let mut latest = Finding {
            cause: printable(cause.as_str()),
            remedy: text(teardown.remedy.as_ref()),
            runbook: text(teardown.runbook.as_ref()),
            ..Finding::new(summary, &teardown.evidence, &teardown.blame)
        };
        match entry.findings.iter_mut().find(|finding| finding.cause == latest.cause) {
            Some(same) => {
                latest.step.clone_from(&same.step);
                latest.container.clone_from(&same.container);
                latest.candidates.clone_from(&same.candidates);
                *same = latest;
            }
            None => entry.findings.insert(0, latest),
        }
        entry
    }

    /// What `why` says of something that is not stuck.
    pub fn of_status(line: &wire::Status, status: Status) -> Self {
        Self {
            findings: vec![Finding::new(&line.summary, &[], &line.blame)],
            ..Self::new(status, &line.pod, line.object.as_ref(), &line.steps, None)
        }
    }

    fn new(
        status: Status,
        pod: &PodName,
        object: Option<&ObjectName>,
        steps: &[wire::Step],
        start: Option<Timestamp>,
    ) -> Self {
        let subject = match object {
            Some(object) => object.clone(),
            None => ObjectName { kind: String::new(), ..ObjectName::of_pod(pod) },
        };
        let start = steps.iter().filter_map(|step| step.start).chain(start).min();
        let steps: Vec<Step> = steps.iter().map(|each| step(each, start)).collect();
        let ends =
            steps.iter().filter_map(|&(_, _, _, offset, duration, ..)| Some(offset? + duration));
        Self {
            status,
            kind: printable(&subject.kind),
            namespace: printable(&subject.namespace),
            name: printable(&subject.name),
            uid: printable(&subject.uid),
            start,
            duration_ms: ends.reduce(f64::max),
            steps,
            ..Self::default()
        }
    }

    /// A line has one explanation, yet several steps can be stuck. So the earlier findings stay, for
    /// the steps that still are.
    fn keep_what_holds(&mut self, earlier: Option<Self>) {
        let Some(earlier) = earlier else { return };
        if self.node.is_empty() {
            self.node = earlier.node;
        }
        self.findings = earlier.findings;
        self.findings.retain(|finding| {
            self.steps.iter().any(|(name, container, state, ..)| {
                *name == finding.step
                    && *container == finding.container
                    && state == StepState::Stuck.name()
            })
        });
    }
}

/// Empty if there were none.
fn casualties(lost: &Casualties) -> String {
    let mut workers: Vec<String> =
        lost.processes.iter().map(|it| format!("{} (pid {})", it.name, it.pid)).collect();
    if lost.more_processes > 0 {
        workers.push(counted(lost.more_processes, "more worker"));
    }
    let (killed, resets) = (lost.killed_processes(), lost.connections_reset);
    text(crate::text::casualties(workers.join(", "), killed, resets).as_ref())
}

fn workload(workload: Option<&Workload>) -> String {
    match workload {
        Some(Workload { kind, name }) => printable(&format!("{kind}/{name}")),
        None => String::new(),
    }
}

fn text(text: Option<&String>) -> String {
    text.map(|text| printable(text)).unwrap_or_default()
}

fn texts(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| printable(text)).collect()
}
