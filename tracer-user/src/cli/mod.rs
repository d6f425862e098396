//! The command line: a file per command, and what they share.

mod check;
mod live;
mod outlets;
mod replay;
mod target;
mod trace;
mod why;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};

use crate::export::text::{Style, printable};
use crate::export::{otlp, recording};
use crate::{kernel, node};

/// Names the step at which a Kubernetes pod's teardown hangs, the cause and the fix.
#[derive(Parser)]
#[command(name = "termtrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Form of the results. Logs go to standard error either way
    #[arg(short, long, global = true, value_enum, default_value_t = Format::Text)]
    output: Format,
    /// Log more, including the probes' own diagnostics
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Trace teardowns as they happen, and end with a latency table
    Trace(trace::Args),
    /// Explain what is stuck now, with no earlier tracing. Exits 0 if nothing is, 1 if something is
    Why(why::Args),
    /// Run a recording through the same analysis. Needs neither root nor eBPF
    Replay(replay::Args),
    /// Show what this node offers, and how to get what is missing
    Check(check::Args),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kernel(#[from] kernel::Error),
    #[error(transparent)]
    Unmet(#[from] kernel::preflight::Unmet),
    #[error(transparent)]
    NoRuntime(#[from] node::NoRuntime),
    #[error(transparent)]
    Export(#[from] otlp::StartError),
    #[error(transparent)]
    Target(#[from] target::NotFound),
    #[error("cannot replay {}: {source}", path.display())]
    Replay { path: PathBuf, source: recording::ReadError },
    #[error("cannot write the recording {}: {source}", path.display())]
    Record { path: PathBuf, source: io::Error },
    #[error("cannot write the results: {0}")]
    Output(io::Error),
    #[error("the node's state could not be read in time: {0}")]
    NodeHangs(String),
    #[error("cannot set up the event loop: {0}")]
    System(io::Error),
}

const FAILURE: u8 = 2;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    init_log(cli.verbose);
    let console = Console::new(cli.output);
    let result = match cli.command {
        Command::Trace(args) => trace::run(args, console),
        Command::Why(args) => why::run(args, console),
        Command::Replay(args) => replay::run(args, console),
        Command::Check(args) => check::run(args, console),
    };
    result.unwrap_or_else(|error| match error {
        // The reader, such as `head`, has all that it wants.
        Error::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        error => {
            let _ = writeln!(io::stderr(), "termtrace: {}", printable(&error.to_string()));
            ExitCode::from(FAILURE)
        }
    })
}

fn init_log(verbose: bool) {
    let default =
        if verbose { "warn,termtrace=debug,probes=debug" } else { "error,termtrace=info" };
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(default))
        .format(|out, record| match record.level() {
            log::Level::Warn => writeln!(out, "termtrace: warning: {}", record.args()),
            log::Level::Debug | log::Level::Trace => {
                writeln!(out, "termtrace: {}: {}", record.target(), record.args())
            }
            _ => writeln!(out, "termtrace: {}", record.args()),
        })
        .init();
}

/// Standard output, in the form that was asked for.
#[derive(Clone, Copy)]
struct Console {
    format: Format,
    style: Style,
}

impl Console {
    fn new(format: Format) -> Self {
        let is_terminal = io::stdout().is_terminal();
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { format, style: Style { bars: is_terminal, colour: is_terminal && !no_colour } }
    }

    /// Prints one result, flushed. Only the form that is needed is made.
    fn show(
        self,
        text: impl FnOnce(Style) -> Option<String>,
        json: impl FnOnce() -> Option<serde_json::Value>,
    ) -> Result<(), Error> {
        let shown = match self.format {
            Format::Text => text(self.style),
            Format::Json => json().map(|object| object.to_string()),
        };
        shown.map_or(Ok(()), |shown| {
            io::stdout().write_all((shown + "\n").as_bytes()).map_err(Error::Output)
        })
    }
}

/// `90s`, `2m`, `1h30m`, `500ms`, or a bare number of seconds.
fn duration(text: &str) -> Result<Duration, String> {
    const A_YEAR: Duration = Duration::from_secs(365 * 86_400);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or("give a duration such as 500ms, 10s or 2m")?;
    (!parsed.is_zero() && parsed <= A_YEAR)
        .then_some(parsed)
        .ok_or_else(|| "it must be more than zero, and at most a year".into())
}
