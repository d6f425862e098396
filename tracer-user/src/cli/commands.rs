//! The flags of each of `termtrace`'s commands.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use termtrace_core::model::api::ApiPod;
use termtrace_local::state_folder;

use super::shared::{Api, Html, Probes, Sampling, duration, recording_path};

#[derive(clap::Args)]
#[group(skip)]
pub struct Trace {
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
    /// Save the run for `termtrace replay`; compressed if the name ends in .gz
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(recording_path))]
    pub record: Option<PathBuf>,
    /// Run for the kubectl plugin: export nothing, and stop when standard input gives anything
    #[arg(long, hide = true)]
    pub remote: bool,
    /// Print the recording in place of the results, for the plugin's --record and --html
    #[arg(long, hide = true, requires = "remote", conflicts_with = "record")]
    pub print_recording: bool,
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub api: Api,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Why {
    /// NAMESPACE/POD, KIND/NAME, a pod's name or UID, or the start of a container id. Without it, every stuck pod
    pub target: Option<String>,
    /// The name, if TARGET is only a kind, as in `why pod web-0`
    pub name: Option<String>,
    /// Only this namespace
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Everything that the API holds in any namespace, beside this node's stuck pods
    #[arg(short = 'A', long, conflicts_with_all = ["target", "namespace", "no_api", "wait"])]
    pub all_namespaces: bool,
    /// If the present state cannot tell, trace until the next retry does
    #[arg(long)]
    pub wait: bool,
    /// How long --wait traces at most. containerd retries every five minutes at the least
    #[arg(long, value_name = "D", value_parser = duration, default_value = "6m")]
    pub timeout: Duration,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = duration, default_value = "10s")]
    pub stuck_after: Duration,
    /// The agent's flight recorder, which has the timelines of pods that hung or went long ago
    #[arg(long, value_name = "DIR", default_value = state_folder::DEFAULT)]
    pub state_dir: PathBuf,
    /// Save what the answer rests on, for `termtrace replay` or a bug report
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(recording_path))]
    pub record: Option<PathBuf>,
    /// What the API says of this node's pods, from the kubectl plugin for a pod with no access
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<ApiPod>(text))]
    pub api_pod: Vec<ApiPod>,
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub api: Api,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Forecast {
    #[command(flatten)]
    pub forecasting: Forecasting,
    /// The agent's flight recorder, which has the last teardowns of each workload
    #[arg(long, value_name = "DIR", default_value = state_folder::DEFAULT)]
    pub state_dir: PathBuf,
    /// Only print what this node shows, for the kubectl plugin or the agent to judge
    #[arg(long, hide = true)]
    pub remote: bool,
}

// The plugin has these too.
#[derive(clap::Args)]
#[group(skip)]
pub struct Forecasting {
    /// node/NAME, namespace/NAME, a workload such as deploy/NAME, or a pod. Without it, this node's pods; away from a node, those of the kubeconfig's namespace
    pub target: Option<String>,
    /// The name, if TARGET is only a kind, as in `forecast node worker-3`
    pub name: Option<String>,
    /// Only this namespace
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Everything in the cluster
    #[arg(short = 'A', long, conflicts_with_all = ["target", "namespace", "no_api"])]
    pub all_namespaces: bool,
    /// The hazards that make the exit code 1; by default all. With `gap`, anything that was not seen makes it 2
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    pub fail_on: Vec<FailOn>,
    /// Save what the forecast rests on, for `replay` or a bug report
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(recording_path))]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub api: Api,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum FailOn {
    Stuck,
    Forced,
    Killed,
    Blocked,
    Gap,
}

#[derive(clap::Args)]
pub struct Agent {
    /// Serve /metrics, /healthz and /readyz here; :PORT is every address, IPv4 and IPv6
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:9464")]
    pub listen: SocketAddr,
    /// The flight recorder's folder
    #[arg(long, value_name = "DIR", default_value = state_folder::DEFAULT)]
    pub state_dir: PathBuf,
    /// The most that it holds, in MiB. 0 turns the recorder off
    #[arg(long, value_name = "MIB", default_value_t = 64)]
    pub state_size: u32,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = duration, default_value = "10s")]
    pub stuck_after: Duration,
    /// Post no Events on pods
    #[arg(long)]
    pub no_events: bool,
    /// Forecast this node's pods so often, such as every 15m, for the gauge termtrace_hazards
    #[arg(long, value_name = "D", value_parser = duration)]
    pub forecast_every: Option<Duration>,
    /// Measure the probes' run time, which costs every BPF program on the node a little
    #[arg(long)]
    pub probe_stats: bool,
    #[command(flatten)]
    pub sampling: Sampling,
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub api: Api,
}

#[derive(clap::Args)]
pub struct Watch {
    /// Serve /metrics, /healthz and /readyz here; :PORT is every address, IPv4 and IPv6
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:9465")]
    pub listen: SocketAddr,
    /// An object is held when its deletion is this far past its grace
    #[arg(long, value_name = "D", value_parser = duration, default_value = "1m")]
    pub stuck_after: Duration,
    /// A kind to watch beside namespaces, pods, claims, volumes, attachments and definitions; may be repeated
    #[arg(
        long,
        value_name = "KIND",
        value_delimiter = ',',
        value_parser = watched_kind,
        default_value = "virtualmachines.kubevirt.io,virtualmachineinstances.kubevirt.io"
    )]
    pub kind: Vec<String>,
    /// Post no Events
    #[arg(long)]
    pub no_events: bool,
    /// Send no dry runs, which need the right to patch and show a webhook or a policy that refuses
    #[arg(long)]
    pub no_dry_runs: bool,
    #[command(flatten)]
    pub api: Api,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Replay {
    /// A file from `--record`, compressed or not, or several joined; - for standard input
    pub file: PathBuf,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Profile {
    #[command(flatten)]
    pub profiling: Profiling,
    /// The agent's flight recorder, which is read if no recording is named
    #[arg(long, value_name = "DIR", default_value = state_folder::DEFAULT, conflicts_with = "files")]
    pub state_dir: PathBuf,
    /// Run for the kubectl plugin, which merges the profiles of several nodes
    #[arg(long, hide = true)]
    pub remote: bool,
}

// The plugin has these too.
#[derive(clap::Args)]
pub struct Profiling {
    /// Recordings from `--record`, or folders of them; - for standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Only pods in this namespace
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Only teardowns that ended within this long before now, such as 30m or 24h
    #[arg(long, value_name = "D", value_parser = duration)]
    pub since: Option<Duration>,
    /// Also write the profile for `go tool pprof`; - writes only that, to standard output
    #[arg(long, value_name = "FILE")]
    pub pprof: Option<PathBuf>,
    /// Also write it as folded stacks, in microseconds; - writes only those, to standard output
    #[arg(long, value_name = "FILE")]
    pub folded: Option<PathBuf>,
    #[command(flatten)]
    pub html: Html,
}

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub api: Api,
}

#[derive(clap::Args)]
pub struct Explain {
    /// A cause such as cni-del-blocked, or a finding's link to the runbook. Without it, the list
    pub cause: Option<String>,
}

fn watched_kind(text: &str) -> Result<String, &'static str> {
    let kind = text.trim();
    if matches!(kind.to_ascii_lowercase().trim_end_matches(".v1"), "secret" | "secrets") {
        return Err("a watcher reads no Secret, not even its metadata");
    }
    if kind.contains(|letter: char| !letter.is_ascii_alphanumeric() && !".-".contains(letter)) {
        return Err(
            "give a kind as kubectl takes it, such as services or virtualmachines.kubevirt.io",
        );
    }
    Ok(kind.into())
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let whole = if text.starts_with(':') {
        format!("[::]{text}")
    } else {
        text.replace("localhost:", "127.0.0.1:")
    };
    whole.parse().map_err(|_| "give an address and a port, such as 127.0.0.1:9464 or [::]:9464")
}
