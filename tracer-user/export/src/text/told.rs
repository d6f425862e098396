//! What a running trace has explained already, so that a culprit of many pods is told once.

use termtrace_core::model::answer::{Command, Culprit};
use termtrace_core::model::cause::{Cause, Outcome, StepName, StepState};
use termtrace_core::model::identity::PodName;
use termtrace_core::model::text::printable;
use termtrace_core::wire::{Line, Name, Step, Stuck, Teardown, words};

use super::blame::quotes;
use super::{Style, indented};

/// A finding past this many is still shown, but no later one refers to it.
pub(super) const MOST_REMEMBERED: usize = 4096;

/// The findings that have been shown and still hold, oldest first.
#[derive(Default)]
pub struct Told {
    findings: Vec<Shown>,
}

struct Shown {
    pod: PodName,
    sandbox_id: String,
    step: Name<StepName>,
    container: Option<String>,
    cause: Name<Cause>,
    culprit: Option<Culprit>,
    is_proven: bool,
    remedy: String,
    commands: Vec<Command>,
    was_shortened: bool,
}

impl Told {
    /// The text for the next line of a trace.
    pub fn text(&mut self, style: Style, line: &Line) -> Option<String> {
        match line {
            Line::Stuck(stuck) => Some(self.stuck(style, stuck)),
            Line::Teardown(teardown) => Some(self.teardown(style, teardown)),
            _ => style.alone(line),
        }
    }

    /// Forgets the findings of a teardown whose steps are no longer stuck.
    pub fn update(&mut self, pod: &PodName, sandbox_id: &str, steps: &[Step]) {
        self.findings.retain(|shown| {
            let is_its_step = |step: &Step| {
                step.state == StepState::Stuck && shown.is_at(&step.name, &step.container)
            };
            !shown.is_of(pod, sandbox_id) || steps.iter().any(is_its_step)
        });
    }

    fn stuck(&mut self, style: Style, stuck: &Stuck) -> String {
        self.update(&stuck.pod, &stuck.sandbox_id, &stuck.steps);
        self.findings.retain(|shown| {
            !(shown.is_of(&stuck.pod, &stuck.sandbox_id)
                && shown.is_at(&stuck.step, &stuck.container))
        });
        let short = self.shortened(style, stuck);
        if self.findings.len() < MOST_REMEMBERED {
            self.findings.push(Shown::new(stuck, short.is_some()));
        }
        short.unwrap_or_else(|| style.stuck(stuck))
    }

    /// `None` if the finding has to be told in full.
    fn shortened(&self, style: Style, stuck: &Stuck) -> Option<String> {
        let Stuck { blame, .. } = stuck;
        // A proof is news after a suspicion.
        let mut earlier = self
            .findings
            .iter()
            .filter(|shown| shown.cause == stuck.cause && (shown.is_proven || !blame.is_proven()));
        if let Some(culprit) = &blame.culprit
            && let Some(same) = earlier.clone().find(|shown| shown.culprit == blame.culprit)
        {
            let note = format!(", same culprit as {}: {}", same.pod, words::culprit(culprit));
            let fixes = style.other_fixes(stuck, &same.remedy, &same.commands);
            let text = style.headline(stuck) + &printable(&note) + "\n" + &indented(1, fixes);
            return Some(text.trim_end().into());
        }
        // The evidence is all that a finding with no known cause has to give.
        if stuck.cause == Cause::Unknown || !earlier.any(|shown| shown.resembles(stuck)) {
            return None;
        }
        let mut rows = vec![printable(&stuck.summary)];
        rows.extend(quotes(blame));
        rows.extend(style.culprit(blame));
        rows.extend(style.fix(&stuck.remedy, blame));
        Some(style.headline(stuck) + "\n" + &indented(1, rows))
    }

    fn teardown(&mut self, style: Style, teardown: &Teardown) -> String {
        let is_its = |shown: &Shown| shown.is_of(&teardown.pod, &teardown.sandbox_id);
        let was_shortened = self.findings.iter().any(|shown| is_its(shown) && shown.was_shortened);
        self.findings.retain(|shown| !is_its(shown));
        // The end of a trace would otherwise give every one of these pods a page after all.
        if was_shortened && teardown.outcome == Outcome::Unfinished {
            return style.live_verdict(teardown);
        }
        style.live_teardown(teardown)
    }
}

impl Shown {
    fn new(stuck: &Stuck, was_shortened: bool) -> Self {
        Self {
            pod: stuck.pod.clone(),
            sandbox_id: stuck.sandbox_id.clone(),
            step: stuck.step.clone(),
            container: stuck.container.clone(),
            cause: stuck.cause.clone(),
            culprit: stuck.blame.culprit.clone(),
            is_proven: stuck.blame.is_proven(),
            remedy: stuck.remedy.clone(),
            commands: stuck.blame.commands.clone(),
            was_shortened,
        }
    }

    fn is_of(&self, pod: &PodName, sandbox_id: &str) -> bool {
        self.sandbox_id == sandbox_id && self.pod.uid == pod.uid
    }

    fn is_at(&self, step: &Name<StepName>, container: &Option<String>) -> bool {
        self.step == *step && self.container == *container
    }

    /// Whether it is the same fault again, as with another pod's cgroup or another run of a plugin.
    fn resembles(&self, stuck: &Stuck) -> bool {
        match (&self.culprit, &stuck.blame.culprit) {
            (Some(one), Some(other)) => {
                // A file or a cgroup is often named after its pod.
                let has_own_name = one.kind == "file" || one.kind == "cgroup";
                one.kind == other.kind && (has_own_name || one.name == other.name)
            }
            (None, None) => self.step == stuck.step,
            _ => false,
        }
    }
}
