//! Standard output, in the form that was asked for, and the HTML page beside it.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::rc::Rc;

use clap::ValueEnum;
use serde_json::Value;

use super::Error;
use crate::export::html::Page;
use crate::export::text::Style;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Html {
    /// Also write the results as one self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Console {
    pub format: Format,
    style: Style,
    page: Option<Rc<RefCell<Page>>>,
}

impl Console {
    pub fn new(format: Format) -> Self {
        let is_terminal = io::stdout().is_terminal();
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self {
            format,
            style: Style { bars: is_terminal, colour: is_terminal && !no_colour },
            page: None,
        }
    }

    /// Runs `command`, and writes what it showed as a page if one is wanted.
    pub fn with_page<T>(
        self,
        wanted: Html,
        title: &str,
        command: impl FnOnce(Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Some(path) = wanted.html else { return command(self) };
        let failed = |source| Error::Page { path: path.clone(), source };
        // Opened first, so that a bad path does not cost a long trace; emptied only at the end.
        let is_new = !path.exists();
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
            .map_err(failed)?;
        let page = Rc::<RefCell<Page>>::default();
        let result = command(Self { page: Some(Rc::clone(&page)), ..self });
        if result.as_ref().is_err_and(|error| !error.leaves_results()) {
            let _ = is_new.then(|| std::fs::remove_file(&path));
            return result;
        }
        // Not every path is a file that can be emptied.
        let _ = file.set_len(0);
        page.borrow().write(&mut BufWriter::new(file), title).map_err(failed)?;
        result
    }

    /// Prints one result, flushed. Only the forms that are needed are made.
    pub fn show(
        &self,
        text: impl FnOnce(Style) -> Option<String>,
        json: impl FnOnce() -> Option<Value>,
    ) -> Result<(), Error> {
        let object = (self.format == Format::Json || self.page.is_some()).then(json).flatten();
        if let Some((page, object)) = self.page.as_ref().zip(object.as_ref()) {
            page.borrow_mut().add(object);
        }
        let shown = match self.format {
            Format::Text => text(self.style),
            Format::Json => object.map(|object| object.to_string()),
        };
        shown.map_or(Ok(()), |shown| {
            io::stdout().write_all((shown + "\n").as_bytes()).map_err(Error::Output)
        })
    }
}
