//! A teardown's steps as a table, with a bar for each on a terminal.

use std::fmt::Write;
use std::time::SystemTime;

use termtrace_core::model::cause::{StepName, StepState};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{Nanos, human, nanos};
use termtrace_core::wire::{Name, Step, Wait};

use super::{Ink, Style};

const BAR_WIDTH: usize = 24;

pub struct Timeline<'a> {
    steps: &'a [Step],
    waiting: &'a [String],
    trigger_detail: Option<&'a str>,
    /// The bars span the time from the first start to the last end of the steps that are dated.
    origin: SystemTime,
    length: Nanos,
}

impl<'a> Timeline<'a> {
    pub fn new(steps: &'a [Step], waiting: &'a [String], trigger_detail: Option<&'a str>) -> Self {
        let first_start = steps.iter().filter_map(|step| step.start).min();
        let origin = first_start.unwrap_or_default().0;
        let length = steps.iter().filter_map(|step| extent(step, origin)).map(|(_, end)| end).max();
        Self { steps, waiting, trigger_detail, origin, length: length.unwrap_or(0) }
    }

    pub fn text(&self, style: Style) -> String {
        let owner = |step: &Step| printable(step.container.as_deref().unwrap_or_default());
        let detail = |step: &Step| printable(&step.detail);
        let (owners, details) = (self.width(owner), self.width(detail));

        let mut text = String::new();
        for step in self.in_reading_order() {
            let duration =
                if step.start.is_some() { human(step.duration_ms.nanos) } else { "?".into() };
            let note = match &step.state {
                Name::Known(StepState::Done) => String::new(),
                Name::Known(StepState::Running) => "  <- under way".into(),
                Name::Known(StepState::Recovered) => style.paint(Ink::Yellow, "  <- was stuck"),
                Name::Known(StepState::Stuck) => style.paint(Ink::Red, "  <- never completed"),
                Name::Newer(state) => format!("  <- {}", printable(state)),
            };
            let row = format!(
                "  {:owners$}  {:10}  {:details$}  {duration:>7}{}{note}",
                owner(step),
                printable(step.name.as_str()),
                detail(step),
                self.bar(step, style)
            );
            let _ = writeln!(text, "{}", row.trim_end());
            for wait in shown_waits(step) {
                let words = format!("{:>7}  {}", human(wait.duration_ms.nanos), wait.summary);
                let _ = writeln!(text, "  {:owners$}    {}", "", style.paint(Ink::Faint, &words));
            }
        }
        if !self.waiting.is_empty() {
            let waiting = format!("waiting: {}", self.waiting.join(", "));
            let _ = writeln!(text, "  {}", style.paint(Ink::Faint, &waiting));
        }
        if let Some(detail) = self.trigger_detail {
            let _ = writeln!(text, "\n  {}", printable(detail));
        }
        text
    }

    fn width(&self, cell: impl Fn(&Step) -> String) -> usize {
        self.steps.iter().map(|step| cell(step).chars().count()).max().unwrap_or(0)
    }

    /// Each container's steps stay together, though containers stop side by side. Of the pod's own
    /// steps, `pickup` goes before them and the rest after.
    fn in_reading_order(&self) -> Vec<&'a Step> {
        let rank_of_owner = |step: &Step| {
            step.container.as_ref()?;
            self.steps.iter().position(|other| {
                other.container == step.container && other.container_id == step.container_id
            })
        };
        let mut steps: Vec<&Step> = self.steps.iter().collect();
        steps.sort_by_key(|step| {
            (step.name != StepName::Pickup, rank_of_owner(step).unwrap_or(usize::MAX), &step.name)
        });
        steps
    }

    fn bar(&self, step: &Step, style: Style) -> String {
        let Some((start, end)) = extent(step, self.origin) else { return String::new() };
        if !style.bars {
            return String::new();
        }
        let cell = |time: Nanos| {
            (u128::from(time) * BAR_WIDTH as u128 / u128::from(self.length.max(1))) as usize
        };
        let from = cell(start).min(BAR_WIDTH - 1);
        let len = cell(end).saturating_sub(from);
        let ink = if step.state == StepState::Stuck {
            Ink::Red
        } else if step.state == StepState::Recovered || step.ran_out {
            Ink::Yellow
        } else {
            Ink::Cyan
        };
        let bar = if len == 0 { "▏".into() } else { "█".repeat(len) };
        let (before, after) = (" ".repeat(from), " ".repeat(BAR_WIDTH - from - len.max(1)));
        format!("  {before}{}{after}", style.paint(ink, &bar))
    }
}

/// The longest, if any was sampled. A finding tells more of a stuck step than its waits do.
fn shown_waits(step: &Step) -> impl Iterator<Item = &Wait> {
    const MOST: usize = 3;
    let is_worth_it = step.state != StepState::Stuck && step.waits.iter().any(Wait::is_sampled);
    let least = step.duration_ms.nanos / 20;
    step.waits.iter().take(MOST).filter(move |wait| is_worth_it && wait.duration_ms.nanos >= least)
}

/// A dated step's start and end, counted from `origin`.
fn extent(step: &Step, origin: SystemTime) -> Option<(Nanos, Nanos)> {
    let start = step.start?.0.duration_since(origin).map_or(0, nanos);
    Some((start, start.saturating_add(step.duration_ms.nanos)))
}
