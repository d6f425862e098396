//! Standard output, in the form that was asked for, and the HTML page beside it.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::rc::Rc;

use termtrace_core::model::text::printable;
use termtrace_core::wire::{Line, Stuck};

use crate::html::Page;
use crate::text::Style;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// Every result goes through here, and is flushed at once. Clones share one page.
#[derive(Clone)]
pub struct Console {
    format: Format,
    style: Style,
    page: Option<Rc<RefCell<Page>>>,
}

impl Console {
    pub fn new(format: Format) -> Self {
        let is_terminal = io::stdout().is_terminal();
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let style = Style { bars: is_terminal, colour: is_terminal && !no_colour };
        Self { format, style, page: None }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// A console that also keeps what it shows, for [`Self::write_page`].
    pub fn with_page(self) -> Self {
        Self { page: Some(Rc::default()), ..self }
    }

    pub fn write_page(&self, out: &mut impl Write, title: &str) -> io::Result<()> {
        match &self.page {
            Some(page) => page.borrow().write(out, title),
            None => Ok(()),
        }
    }

    /// One line of a trace, among others that are shown as they happen.
    pub fn show_live(&self, line: &Line) -> io::Result<()> {
        self.show(line, |style| style.live(line))
    }

    /// The lines of an answer, each of which stands alone. If there is none, the text says `otherwise`.
    pub fn show_answer(&self, lines: &[Line], otherwise: &str) -> io::Result<()> {
        if lines.is_empty() {
            return self.say(|_| printable(otherwise));
        }
        lines.iter().try_for_each(|line| self.show(line, |style| style.alone(line)))
    }

    /// Findings from a whole cluster, which the text groups by cause. They must be sorted by it.
    pub fn show_grouped(&self, lines: &[Line]) -> io::Result<()> {
        let mut findings: Vec<&Stuck> = Vec::new();
        for line in lines {
            self.show(line, |_| None)?;
            if let Line::Stuck(finding) = line {
                findings.push(finding);
            }
        }
        for group in findings.chunk_by(|one, next| one.cause == next.cause) {
            self.say(|style| style.group(group))?;
        }
        Ok(())
    }

    /// A line that termtrace on a node has printed, in this console's format.
    pub fn pass_on(&self, printed: &str) -> io::Result<()> {
        if self.format == Format::Text {
            return self.say(|_| printable(printed));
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
            Format::Text => print(text(self.style)),
            Format::Json => Ok(()),
        }
    }

    fn show(&self, line: &Line, text: impl FnOnce(Style) -> Option<String>) -> io::Result<()> {
        if let Some(page) = &self.page {
            page.borrow_mut().add(line);
        }
        match self.format {
            Format::Text => text(self.style).map_or(Ok(()), print),
            Format::Json => print(line.to_string()),
        }
    }
}

fn print(text: String) -> io::Result<()> {
    io::stdout().write_all((text + "\n").as_bytes())
}
