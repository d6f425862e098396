//! The command line of `kubectl termtrace`, which is the same binary under the name `kubectl-termtrace`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Parser, Subcommand};
use termtrace_cluster::remote;

use super::commands;
use super::shared::{Api, Common, Html, duration, recording_path};

/// Names the step at which a pod's teardown hangs, the cause and the fix, by asking its node.
#[derive(Parser)]
#[command(name = "kubectl-termtrace", bin_name = "kubectl termtrace", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Explain what is stuck. Exits 0 if nothing is, 1 if something is
    Why {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: Why,
    },
    /// Stream one node's teardowns
    Trace {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: Trace,
    },
    /// Show where teardown time goes for each workload, from the flight recorders of all agents
    Profile(Profile),
    /// Say which pods would hang, be killed or block a drain. Exits 0 if none would, 1 if some would
    Forecast(Forecast),
    /// Run a recording through the same analysis
    Replay {
        #[command(flatten)]
        html: Html,
        #[command(flatten)]
        args: commands::Replay,
    },
    /// Print the runbook's section on a cause, or list the causes
    Explain(commands::Explain),
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Why {
    /// pod/NAME, any KIND/NAME, or NAMESPACE/POD. Without it, everything in the namespace
    pub target: Option<String>,
    /// The name, if TARGET is only a kind, as in `why pod web-0`
    pub name: Option<String>,
    /// The namespace; by default, the context's
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Everything that is stuck in the cluster, grouped by cause
    #[arg(short = 'A', long, conflicts_with_all = ["target", "namespace"])]
    pub all_namespaces: bool,
    /// If a node's present state cannot tell, trace until the next retry does
    #[arg(long)]
    pub wait: bool,
    /// How long --wait traces at most
    #[arg(long, value_name = "D", value_parser = duration, default_value = "6m")]
    pub timeout: Duration,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = duration, default_value = "10s")]
    pub stuck_after: Duration,
    /// Save what the API and the nodes have said, for `replay` or a bug report
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(recording_path))]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub one_off: OneOff,
    #[command(flatten)]
    pub api: Api,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Trace {
    /// The node to trace
    #[arg(long, value_name = "NAME")]
    pub node: String,
    /// Only pods in this namespace
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Only pods whose name matches; * and ? are wildcards
    #[arg(long, value_name = "GLOB")]
    pub pod: Option<String>,
    /// Stop after this long, such as 90s or 5m. Without it, Ctrl-C stops
    #[arg(long, value_name = "D", value_parser = duration)]
    pub duration: Option<Duration>,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = duration, default_value = "10s")]
    pub stuck_after: Duration,
    /// Save the run for `replay`; compressed if the name ends in .gz
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(recording_path))]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub one_off: OneOff,
    #[command(flatten)]
    pub api: Api,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Profile {
    #[command(flatten)]
    pub profiling: commands::Profiling,
    /// Pods in any namespace, as without -n
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// Only this node; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "files")]
    pub node: Vec<String>,
    #[command(flatten)]
    pub api: Api,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Forecast {
    #[command(flatten)]
    pub one_off: OneOff,
    #[command(flatten)]
    pub forecasting: commands::Forecasting,
}

#[derive(clap::Args, Default)]
pub struct OneOff {
    /// The image of the one-off pod, for a node with no agent. By default `termtrace`, but `forecast` starts no pod without it
    #[arg(long, value_name = "IMAGE", env = "TERMTRACE_IMAGE")]
    pub image: Option<String>,
    /// The namespace for that pod. It must allow privileged pods
    #[arg(long, value_name = "NS", default_value = "kube-system")]
    pod_namespace: String,
    /// How long that pod may take to start
    #[arg(long, value_name = "D", value_parser = duration, default_value = "90s")]
    pod_timeout: Duration,
}

impl From<OneOff> for remote::OneOff {
    fn from(flags: OneOff) -> Self {
        Self {
            image: flags.image.unwrap_or("termtrace".into()),
            pod_namespace: flags.pod_namespace,
            pod_timeout: flags.pod_timeout,
        }
    }
}
