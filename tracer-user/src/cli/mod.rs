//! The command line: a file per command, and what they share.

mod agent;
mod check;
mod console;
mod live;
mod manual;
mod outlets;
mod plugin;
mod read_ahead;
mod replay;
mod run;
mod serve;
mod target;
mod trace;
mod why;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::export::text::printable;
use crate::export::{otlp, recording};
use crate::{kernel, kube, node};
use console::{Console, Format, Html};

/// Names the step at which a Kubernetes pod's teardown hangs, the cause and the fix.
#[derive(Parser)]
#[command(name = "termtrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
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
    Trace {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: trace::Args,
    },
    /// Explain what is stuck now, with no earlier tracing. Exits 0 if nothing is, 1 if something is
    Why {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: why::Args,
    },
    /// Trace for good: OTLP, Prometheus metrics, Events and a flight recorder
    Agent(agent::Args),
    /// Run a recording through the same analysis. Needs neither root nor eBPF
    Replay {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: replay::Args,
    },
    /// Show what this node offers, and how to get what is missing
    Check(check::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    /// Wait until stopped: what the plugin's one-off pod runs
    #[command(hide = true)]
    Idle,
    /// Ask a runtime for its version, from within the root of a process
    #[command(hide = true)]
    RuntimeVersion { pid: u32, program: String },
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
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("{0}")]
    NoSuchObject(String),
    #[error(transparent)]
    Remote(#[from] kube::remote::Error),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: std::net::SocketAddr, source: io::Error },
    #[error("cannot use the state folder {}: another agent uses it", .0.display())]
    StateInUse(PathBuf),
    #[error("cannot write the page {}: {source}", path.display())]
    Page { path: PathBuf, source: io::Error },
    #[error("cannot write the results: {0}")]
    Output(io::Error),
    #[error("the node's state could not be read in time: {0}")]
    NodeHangs(String),
    #[error("a system call failed: {0}")]
    System(io::Error),
}

impl Error {
    /// Whether the command may have shown something before it failed.
    fn leaves_results(&self) -> bool {
        matches!(
            self,
            Self::Output(_)
                | Self::Record { .. }
                | Self::Replay { source: recording::ReadError::Damaged { .. }, .. }
        )
    }
}

const FAILURE: u8 = 2;

pub fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = node::names::file_name(&program.to_string_lossy()).starts_with("kubectl-");
    let result = if is_plugin { plugin::main() } else { Cli::parse().run() };
    result.unwrap_or_else(|error| match error {
        // The reader, such as `head`, has all that it wants.
        Error::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        error => {
            let _ = writeln!(io::stderr(), "termtrace: {}", printable(&error.to_string()));
            ExitCode::from(FAILURE)
        }
    })
}

impl Cli {
    fn run(self) -> Result<ExitCode, Error> {
        let console = self.common.start();
        let on_node = || format!("Teardowns on {}", node::name());
        match self.command {
            Command::Trace { args, html } => {
                console.with_page(html, &on_node(), |console| trace::run(args, console))
            }
            Command::Why { args, html } => {
                console.with_page(html, "What is stuck", |console| why::run(args, console))
            }
            Command::Replay { args, html } => {
                console.with_page(html, "Recorded teardowns", |console| replay::run(args, console))
            }
            Command::Agent(args) => agent::run(args, console),
            Command::Check(args) => check::run(args, console),
            Command::Completions { shell } => manual::completions(shell),
            Command::RuntimeVersion { pid, program } => {
                Err(Error::System(node::exec_for_version(pid, &program)))
            }
            Command::Man => manual::page(),
            Command::Idle => live::block_on(async {
                live::StopSignals::new()?.arrived().await;
                Ok(ExitCode::SUCCESS)
            }),
        }
    }
}

impl Common {
    fn start(&self) -> Console {
        init_log(self.verbose);
        Console::new(self.output)
    }
}

fn init_log(verbose: bool) {
    let default = if verbose { "termtrace=debug,probes=debug" } else { "termtrace=info" };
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

/// `90s`, `2m`, `1h30m`, `500ms`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const A_YEAR: Duration = Duration::from_secs(365 * 86_400);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or("give a duration such as 500ms, 10s or 2m")?;
    (!parsed.is_zero() && parsed <= A_YEAR)
        .then_some(parsed)
        .ok_or_else(|| "it must be more than zero, and at most a year".into())
}
