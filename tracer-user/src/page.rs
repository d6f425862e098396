//! The file behind `--html`.

use std::io::{self, Write};
use std::process::ExitCode;

use termtrace_export::console::Console;
use termtrace_export::spool::{Spool, Unbroken};
use termtrace_local::signals::StopSignals;

use crate::cli::shared::Html;
use crate::output_file::OutputFile;
use crate::{Error, block_on, outputs};

/// Runs `command`, and writes what it showed as a page if one is wanted.
pub fn with_page(
    console: Console,
    wanted: Html,
    title: &str,
    command: impl FnOnce(Console) -> Result<ExitCode, Error>,
) -> Result<ExitCode, Error> {
    if wanted.is_for_standard_output() {
        return as_only_output(console, title, command);
    }
    let Some(path) = wanted.file() else { return command(console) };
    let failed = |source| Error::Page { path: path.into(), source };
    let file = OutputFile::open(path).map_err(failed)?;
    let console = console.with_page();
    let result = command(console.clone());
    if result.as_ref().is_err_and(|error| !error.leaves_results()) {
        return result;
    }
    write(&console, file.emptied().map_err(failed)?, title, failed)?;
    result
}

fn as_only_output(
    console: Console,
    title: &str,
    command: impl FnOnce(Console) -> Result<ExitCode, Error>,
) -> Result<ExitCode, Error> {
    let console = console.with_only_a_page();
    let result = command(console.clone());
    if result.as_ref().err().is_none_or(Error::leaves_results) {
        write(&console, io::stdout(), title, Error::Output)?;
    }
    result
}

/// The stop signals may be caught by now, so a reader that has stopped must not hold this thread.
fn write(
    console: &Console,
    output: impl Write + Send + 'static,
    title: &str,
    failed: impl Fn(io::Error) -> Error,
) -> Result<(), Error> {
    const PIECE: usize = 4096;
    let mut page = Vec::new();
    console.write_page(&mut page, title).map_err(&failed)?;
    let spool = Spool::start("page", page.len(), output).map_err(Error::System)?;
    for piece in page.chunks(PIECE) {
        spool.put(piece.into());
    }
    block_on(async {
        outputs::finish(&spool, &mut StopSignals::new().map_err(Error::System)?)
            .await
            .map_err(&failed)
    })?;
    Unbroken::check(&spool).map_err(failed)
}
