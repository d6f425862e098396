//! `termtrace explain`.

use std::process::ExitCode;

use termtrace_core::wire::{Line, cause_named};
use termtrace_export::console::Console;
use termtrace_export::runbook;

use crate::Error;
use crate::cli::commands;

pub fn run(args: commands::Explain, console: Console) -> Result<ExitCode, Error> {
    let shown = match args.cause {
        Some(typed) => {
            let section = runbook::explain(cause_named(&typed)?)?;
            console.show_live(&Line::Explanation(section))
        }
        None => console.show_causes(&runbook::explain_all()),
    };
    shown.map_err(Error::Output)?;
    Ok(ExitCode::SUCCESS)
}
