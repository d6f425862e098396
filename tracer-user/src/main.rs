//! termtrace rebuilds each pod's teardown from a node's kernel, and names the step that hangs.
//!
//! This package holds only the flags, in `cli`, and a file for each command that wires the crates
//! together: `node` and `cluster` give observations to `core`, whose reports go to `export`.

mod cli;
mod error;
mod explain;
mod files;
mod forecast;
mod logging;
#[cfg_attr(not(target_os = "linux"), path = "no_node.rs")]
mod node;
mod output_file;
mod outputs;
mod page;
mod plugin;
mod profile;
mod read_ahead;
mod replay;
mod service;
mod watch;
mod why;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use termtrace_core::model::text::printable;
use termtrace_export::console::Console;
use termtrace_local::signals::StopSignals;

use cli::shared::Common;
use cli::{Cli, Command, manual, runbook_url};
use error::Error;
use files::Files;
use page::with_page;

const FAILURE: u8 = 2;

fn main() -> ExitCode {
    let result = if is_plugin() { plugin::run(Parser::parse()) } else { run(Cli::parse()) };
    let (code, failure) = match result {
        Ok(code) => (code, None),
        // The reader, such as `head`, has all that it wants.
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            (ExitCode::SUCCESS, None)
        }
        Err(error) => (ExitCode::from(FAILURE), Some(printable(&error.to_string()))),
    };
    logging::finish(failure);
    code
}

/// The one binary is the kubectl plugin when it has a plugin's name. Windows ignores a name's case.
fn is_plugin() -> bool {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    name.to_ascii_lowercase().starts_with("kubectl-")
}

fn run(cli: Cli) -> Result<ExitCode, Error> {
    let is_tracing = matches!(cli.command, Command::Agent(_) | Command::Trace { .. });
    if is_tracing {
        node::share_one_heap();
    }
    let must_not_block = is_tracing || matches!(cli.command, Command::Watch(_));
    let console = start(&cli.common, must_not_block)?;
    match cli.command {
        Command::Trace { args, html } => node::trace(args, html, console),
        Command::Why { args, html } => {
            let files = Files::written(&html, args.record.as_deref());
            files.reading_kubeconfig(&args.api).reading_state(&args.state_dir).check()?;
            with_page(console, html, why::TITLE, |console| node::why(args, console))
        }
        Command::Replay { args, html } => {
            Files::written(&html, None).reading_recording(&args.file).check()?;
            with_page(console, html, replay::TITLE, |console| replay::run(args, console))
        }
        Command::Profile(args) => profile::run(args, console),
        Command::Forecast(args) => {
            args.forecasting.files().reading_state(&args.state_dir).check()?;
            node::forecast(args, console)
        }
        Command::Agent(args) => node::agent(args, console),
        Command::Watch(args) => block_on(watch::run(args, console)),
        Command::Check(args) => node::check(args, console),
        Command::Explain(args) => explain::run(args, console),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::page(),
        Command::Idle => block_on(async {
            StopSignals::new().map_err(Error::System)?.arrived().await;
            Ok(ExitCode::SUCCESS)
        }),
        Command::RuntimeVersion { pid, program } => Err(node::exec_for_version(pid, &program)),
        Command::Journal { pid, program, arguments } => {
            Err(node::exec_journalctl(pid, &program, &arguments))
        }
    }
}

/// Sets up the log on standard error, and gives the console for the results.
fn start(flags: &Common, must_not_block: bool) -> Result<Console, Error> {
    logging::start(flags.verbose, must_not_block).map_err(Error::System)?;
    let runbook = runbook_url::parse(flags.runbook_url.as_deref().unwrap_or_default())?;
    let console = Console::new(flags.output.into(), runbook);
    // A console there prints colour codes as text until it is asked not to, and an old one refuses.
    #[cfg(windows)]
    if anstyle_query::windows::enable_ansi_colors() != Some(true) {
        return Ok(console.without_colour());
    }
    Ok(console)
}

fn block_on<T>(command: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::System)?;
    let result = runtime.block_on(command);
    // A name look-up may still hang on its thread.
    runtime.shutdown_background();
    result
}
