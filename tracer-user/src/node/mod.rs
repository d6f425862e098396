//! The commands that run on a node. Where there is no Linux, `no_node.rs` takes this module's place.

mod agent;
mod api;
mod check;
mod forecast;
mod hazard_gauge;
mod trace;
mod why;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use termtrace_export::console::Console;
pub use termtrace_node::kernel::share_one_heap;
pub use termtrace_node::own_usage;
use termtrace_node::why::History;

use crate::cli::commands;
use crate::cli::shared::Html;
use crate::files::Files;
use crate::page::with_page;
use crate::{Error, block_on};

pub fn trace(args: commands::Trace, html: Html, console: Console) -> Result<ExitCode, Error> {
    Files::written(&html, args.record.as_deref()).reading_kubeconfig(&args.api).check()?;
    let title = format!("Teardowns on {}", termtrace_node::name());
    with_page(console, html, &title, |console| block_on(trace::run(args, console)))
}

pub fn why(args: commands::Why, console: Console) -> Result<ExitCode, Error> {
    block_on(why::run(args, console))
}

pub fn forecast(args: commands::Forecast, console: Console) -> Result<ExitCode, Error> {
    if args.remote {
        return forecast::print_outlook(&args);
    }
    block_on(forecast::run(args, console))
}

pub fn agent(args: commands::Agent, console: Console) -> Result<ExitCode, Error> {
    block_on(agent::run(args, console))
}

pub fn check(args: commands::Check, console: Console) -> Result<ExitCode, Error> {
    block_on(check::run(args, console))
}

pub fn exec_for_version(pid: u32, program: &str) -> Error {
    Error::System(termtrace_node::exec_for_version(pid, program))
}

pub fn exec_journalctl(pid: u32, program: &str, arguments: &[String]) -> Error {
    Error::System(termtrace_node::exec_journalctl(pid, program, arguments))
}

/// The files of a state folder, which no output may replace.
pub fn state_files(folder: &Path) -> Vec<PathBuf> {
    History::files(folder)
}
