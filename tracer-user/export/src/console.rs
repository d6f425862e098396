//! Standard output, in the form that was asked for, and the HTML page beside it.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::rc::Rc;

use termtrace_core::forecast;
use termtrace_core::holds::Merged;
use termtrace_core::model::answer::Gap;
use termtrace_core::model::inquiry::Question;
use termtrace_core::model::report::Teardown;
use termtrace_core::model::text::{counted, printable};
use termtrace_core::wire::profile::Profile;
use termtrace_core::wire::{Explanation, Line, Runbook, Step, Stuck};

use crate::html::Page;
use crate::spool::Spool;
use crate::summary::Summary;
use crate::text::{Style, Told};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
    /// Nothing is printed, as standard output is kept for the page or for a recording.
    Silent,
}

/// Every result goes through here, and is flushed at once. Clones share one page and one memory.
#[derive(Clone)]
pub struct Console {
    format: Format,
    style: Style,
    runbook: Runbook,
    told: Rc<RefCell<Told>>,
    page: Option<Rc<RefCell<Page>>>,
    spool: Option<Spool>,
}

impl Console {
    pub fn new(format: Format, runbook: Runbook) -> Self {
        let is_terminal = io::stdout().is_terminal();
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let style =
            Style { bars: is_terminal, colour: is_terminal && !no_colour, is_plugin: false };
        Self { format, style, runbook, told: Rc::default(), page: None, spool: None }
    }

    pub fn without_colour(self) -> Self {
        Self { style: Style { colour: false, ..self.style }, ..self }
    }

    /// A console whose hints name `kubectl termtrace`.
    pub fn for_plugin(self) -> Self {
        Self { style: Style { is_plugin: true, ..self.style }, ..self }
    }

    /// A console that never waits for its reader, and the spool that keeps up to `most_bytes` for it.
    pub fn spooled(self, most_bytes: usize) -> io::Result<(Self, Spool)> {
        let spool = Spool::start("output", most_bytes, io::stdout())?;
        Ok((Self { spool: Some(spool.clone()), ..self }, spool))
    }

    pub fn runbook(&self) -> &Runbook {
        &self.runbook
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// A console that also keeps what it shows, for [`Self::write_page`].
    pub fn with_page(self) -> Self {
        Self { page: Some(Rc::default()), ..self }
    }

    pub fn with_only_a_page(self) -> Self {
        self.with_page().silent()
    }

    pub fn silent(self) -> Self {
        Self { format: Format::Silent, ..self }
    }

    pub fn write_page(&self, out: &mut impl Write, title: &str) -> io::Result<()> {
        match &self.page {
            Some(page) => page.borrow().write(out, title),
            None => Ok(()),
        }
    }

    /// One line of a trace, among others that are shown as they happen.
    pub fn show_live(&self, line: &Line) -> io::Result<()> {
        let line = self.linked(line);
        self.show(&line, |style| self.told.borrow_mut().text(style, &line))
    }

    /// A line that is told in full, whatever came before it.
    pub fn show_alone(&self, line: &Line) -> io::Result<()> {
        let line = self.linked(line);
        self.show(&line, |style| style.alone(&line))
    }

    /// A teardown has moved on, which prints nothing but may have freed it from its culprit.
    pub(crate) fn note_progress(&self, teardown: &Teardown) {
        if self.format == Format::Text {
            let steps: Vec<Step> = teardown.steps.iter().map(Step::from).collect();
            self.told.borrow_mut().update(&teardown.pod, &teardown.sandbox, &steps);
        }
    }

    /// The lines of an answer, whose text tells each cause once. If there is none but gaps, it
    /// says `otherwise`.
    pub fn show_answer(&self, lines: &[Line], otherwise: &str) -> io::Result<()> {
        if lines.iter().all(|line| matches!(line, Line::Gap(_))) {
            self.say(|_| printable(otherwise))?;
        }
        let lines = self.show_as_data(lines)?;
        if self.format != Format::Text {
            return Ok(());
        }
        self.style.answer(&findings(&lines)).into_iter().try_for_each(|text| self.print(text))?;
        let others = lines.iter().filter(|line| !matches!(line, Line::Stuck(_) | Line::Gap(_)));
        others.filter_map(|line| self.style.alone(line)).try_for_each(|text| self.print(text))?;
        self.say_gaps(&lines)
    }

    /// The answer to a question about the API. The plugin's text tells that of a whole namespace or
    /// cluster in short.
    pub fn show_merged(&self, question: &Question, answer: &Merged) -> io::Result<()> {
        match (question, answer.lines.first()) {
            (Question::Everything { .. }, Some(Line::Stuck(_))) if self.style.is_plugin => {
                self.show_grouped(&answer.lines)
            }
            _ => self.show_answer(&answer.lines, &answer.otherwise),
        }
    }

    pub fn show_gaps(&self, gaps: Vec<Gap>) -> io::Result<()> {
        self.say_gaps(&self.show_as_data(&Vec::from_iter(gaps.into_iter().map(Line::Gap)))?)
    }

    /// If there is no profile, it says `otherwise`.
    pub fn show_profiles(
        &self,
        profiles: Vec<Profile>,
        gaps: Vec<Gap>,
        otherwise: &str,
    ) -> io::Result<()> {
        self.say(|style| match &profiles[..] {
            [] => printable(otherwise),
            profiles => style.profiles(profiles),
        })?;
        let mut lines = profiles.into_iter().map(Line::Profile);
        lines.try_for_each(|line| self.show(&line, |_| None))?;
        self.show_gaps(gaps)
    }

    pub fn show_forecast(&self, answer: &forecast::Answer) -> io::Result<()> {
        let lines = self.show_as_data(&answer.lines())?;
        let mut hazards = Vec::new();
        for line in &lines {
            if let Line::Forecast(hazard) = line {
                hazards.push(hazard);
            }
        }
        let pods = format!("{} {}", counted(answer.pods as u64, "pod"), printable(&answer.whose));
        self.say(|style| match (&hazards[..], &answer.gaps[..]) {
            ([], []) => format!("No hazard was found in {pods}."),
            ([], _) => format!("No hazard was found in {pods}, but not everything could be seen."),
            (hazards, _) => style.hazards(hazards),
        })?;
        if let Some(drain) = &answer.drain {
            self.say(|style| style.drain(drain))?;
        }
        self.say_gaps(&lines)
    }

    /// A trace's JSON has only what has happened, from which `profile` adds up the same.
    pub(crate) fn shows_a_summary(&self) -> bool {
        self.format == Format::Text || self.page.is_some()
    }

    /// The end of a trace.
    pub(crate) fn show_summary(&self, summary: &Summary) -> io::Result<()> {
        self.say(|style| summary.text(style).trim_end().into())?;
        let profiles = summary.profiler.mergeable();
        if profiles.is_empty() {
            return Ok(());
        }
        self.say(|style| format!("\nWhere the time went:\n\n{}", style.profiles(&profiles)))?;
        if let Some(page) = &self.page {
            for profile in profiles {
                page.borrow_mut().add(&Line::Profile(profile));
            }
        }
        Ok(())
    }

    /// The text groups the findings by cause. They must be sorted by it.
    fn show_grouped(&self, lines: &[Line]) -> io::Result<()> {
        let lines = self.show_as_data(lines)?;
        for group in findings(&lines).chunk_by(|one, next| one.cause == next.cause) {
            self.say(|style| style.group(group))?;
        }
        self.say_gaps(&lines)
    }

    fn say_gaps(&self, lines: &[Line]) -> io::Result<()> {
        let mut gaps = Vec::new();
        for line in lines {
            if let Line::Gap(gap) = line {
                gaps.push(gap);
            }
        }
        if gaps.is_empty() { Ok(()) } else { self.say(|style| style.gaps(&gaps)) }
    }

    /// The runbook's sections, of which the text gives only a list.
    pub fn show_causes(&self, sections: &[Explanation]) -> io::Result<()> {
        let lines: Vec<Line> = sections.iter().cloned().map(Line::Explanation).collect();
        self.show_as_data(&lines)?;
        self.say(|style| style.causes(sections))
    }

    /// A line that termtrace on a node has printed, in this console's format.
    pub fn pass_on(&self, printed: &str) -> io::Result<()> {
        if self.format == Format::Text {
            return self.say(|style| style.passed_on(printed, &self.runbook));
        }
        match serde_json::from_str::<Line>(printed) {
            Ok(line) => self.show_live(&line),
            Err(error) => {
                log::warn!(
                    "the node sent a line that cannot be read ({error}): {}",
                    printable(printed)
                );
                Ok(())
            }
        }
    }

    /// Something for people only.
    pub(crate) fn say(&self, text: impl FnOnce(Style) -> String) -> io::Result<()> {
        match self.format {
            Format::Text => self.print(text(self.style)),
            Format::Json | Format::Silent => Ok(()),
        }
    }

    fn linked(&self, line: &Line) -> Line {
        let mut line = line.clone();
        self.runbook.apply(&mut line);
        line
    }

    /// Shows the lines in the JSON and on the page, and gives them back, linked, for the text.
    fn show_as_data(&self, lines: &[Line]) -> io::Result<Vec<Line>> {
        let lines: Vec<Line> = lines.iter().map(|line| self.linked(line)).collect();
        lines.iter().try_for_each(|line| self.show(line, |_| None))?;
        Ok(lines)
    }

    fn show(&self, line: &Line, text: impl FnOnce(Style) -> Option<String>) -> io::Result<()> {
        if let Some(page) = &self.page {
            page.borrow_mut().add(line);
        }
        match self.format {
            Format::Text => text(self.style).map_or(Ok(()), |text| self.print(text)),
            Format::Json => self.print(line.to_string()),
            Format::Silent => Ok(()),
        }
    }

    fn print(&self, text: String) -> io::Result<()> {
        let line = (text + "\n").into_bytes();
        let Some(spool) = &self.spool else { return io::stdout().write_all(&line) };
        spool.put(line);
        spool.result()
    }
}

fn findings(lines: &[Line]) -> Vec<&Stuck> {
    let mut findings = Vec::new();
    for line in lines {
        if let Line::Stuck(finding) = line {
            findings.push(finding);
        }
    }
    findings
}
