//! `kubectl termtrace`: the same binary under the name `kubectl-termtrace`.

mod parse;
mod session;
mod trace;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use super::{Common, Error, Html, live, replay};

/// Names the step at which a pod's teardown hangs, the cause and the fix, by asking its node.
#[derive(Parser)]
#[command(name = "kubectl-termtrace", bin_name = "kubectl termtrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Explain what is stuck. Exits 0 if nothing is, 1 if something is
    Why {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: why::Args,
    },
    /// Stream one node's teardowns
    Trace(trace::Args),
    /// Run a recording through the same analysis
    Replay {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: replay::Args,
    },
}

pub fn main() -> Result<ExitCode, Error> {
    let cli = Cli::parse();
    let console = cli.common.start();
    match cli.command {
        Command::Why { args, html } => console
            .with_page(html, "What is stuck", |console| live::block_on(why::run(args, console))),
        Command::Trace(args) => live::block_on(trace::run(args, console)),
        Command::Replay { args, html } => {
            console.with_page(html, "Recorded teardowns", |console| replay::run(args, console))
        }
    }
}
