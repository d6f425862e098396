//! The command line: commands, flags and their help, and nothing of what they do.

pub mod commands;
pub mod manual;
pub mod plugin;
pub mod runbook_url;
pub mod shared;

use clap::{Parser, Subcommand};

use shared::{Common, Html};

/// Names the step at which a Kubernetes pod's teardown hangs, the cause and the fix.
#[derive(Parser)]
#[command(name = "termtrace", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Trace teardowns as they happen, and end with their latencies and their profile
    Trace {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: commands::Trace,
    },
    /// Explain what is stuck now, with no earlier tracing. Exits 0 if nothing is, 1 if something is
    Why {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: commands::Why,
    },
    /// Show where teardown time goes for each workload, from the flight recorder or from recordings
    Profile(commands::Profile),
    /// Say which pods would hang, be killed or block a drain. Exits 0 if none would, 1 if some would
    Forecast(commands::Forecast),
    /// Trace for good: OTLP, Prometheus metrics, Events and a flight recorder
    Agent(commands::Agent),
    /// Watch a whole cluster for deletions that the API holds up: OTLP, Prometheus metrics and Events
    Watch(commands::Watch),
    /// Run a recording through the same analysis. Needs neither root nor eBPF
    Replay {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: commands::Replay,
    },
    /// Show what this node offers, and how to get what is missing
    Check(commands::Check),
    /// Print the runbook's section on a cause, or list the causes
    Explain(commands::Explain),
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
    /// Run a node's journalctl, from within the root of a process
    #[command(hide = true)]
    Journal { pid: u32, program: String, arguments: Vec<String> },
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn both_command_lines_are_well_formed() {
        super::Cli::command().debug_assert();
        super::plugin::Cli::command().debug_assert();
    }
}
