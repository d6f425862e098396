//! The flags that several commands have, and the options of the crates that they stand for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use termtrace_cluster::Access;
use termtrace_core::why::target;
use termtrace_export::{console, outlets};
#[cfg(target_os = "linux")]
use termtrace_node::kernel;

#[derive(clap::Args)]
pub struct Common {
    /// Form of the results. Logs go to standard error either way
    #[arg(short, long, global = true, value_enum, default_value_t = Format::Text)]
    pub output: Format,
    /// Log more, including the probes' own diagnostics
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Where you serve docs/runbook.md. Each finding then links to URL#CAUSE
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "TERMTRACE_RUNBOOK_URL",
        hide_env_values = true
    )]
    pub runbook_url: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl From<Format> for console::Format {
    fn from(format: Format) -> Self {
        match format {
            Format::Text => Self::Text,
            Format::Json => Self::Json,
        }
    }
}

#[derive(clap::Args, Clone)]
pub struct Html {
    /// Also write the results as one self-contained web page; - writes only that, to standard output
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Html {
    /// For a command that writes no page.
    pub const NONE: &Self = &Self { html: None };

    pub fn is_wanted(&self) -> bool {
        self.html.is_some()
    }

    pub fn is_for_standard_output(&self) -> bool {
        self.html.as_deref().is_some_and(is_standard_output)
    }

    pub fn file(&self) -> Option<&Path> {
        self.html.as_deref().filter(|_| !self.is_for_standard_output())
    }
}

pub fn is_standard_output(path: &Path) -> bool {
    matches!(path.to_str(), Some("-" | "/dev/stdout"))
}

/// A target that may be given as kubectl's two words, `KIND NAME`.
pub fn target(first: Option<String>, second: Option<String>) -> Option<String> {
    match (first, second) {
        (Some(kind), Some(name)) => Some(target::of_words(&kind, &name)),
        (first, _) => first,
    }
}

pub fn recording_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path == Path::new("-") {
        return Err("standard output has the results, so a recording needs a file: give its name");
    }
    Ok(path)
}

#[derive(clap::Args, Clone, Copy)]
pub struct Probes {
    /// Use this hook for the shims' sockets, and not the first that attaches
    #[arg(long, value_enum, value_name = "HOOK")]
    ttrpc_hook: Option<TtrpcHook>,
    /// Size of the kernel's event ring, in KiB; rounded up to a power of two
    #[arg(long, value_name = "KIB", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(4..=1 << 20))]
    ring_size: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum TtrpcHook {
    /// A trampoline on unix_stream_sendmsg
    #[value(alias = "fentry")]
    Fexit,
    /// The sock_send_length tracepoint
    #[value(alias = "sock_send_length")]
    SockSend,
    /// A kprobe within unix_stream_sendmsg
    Kprobe,
    /// The sys_exit tracepoint, which slows every system call on the node
    Syscall,
}

#[cfg(target_os = "linux")]
impl From<Probes> for kernel::Options {
    fn from(flags: Probes) -> Self {
        let ttrpc_hook = flags.ttrpc_hook.map(|hook| match hook {
            TtrpcHook::Fexit => kernel::TtrpcHook::Fexit,
            TtrpcHook::SockSend => kernel::TtrpcHook::SockSend,
            TtrpcHook::Kprobe => kernel::TtrpcHook::Kprobe,
            TtrpcHook::Syscall => kernel::TtrpcHook::Syscall,
        });
        Self { ttrpc_hook, ring_bytes: flags.ring_size.next_power_of_two() << 10 }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Sampling {
    /// The share of clean teardowns whose traces are exported, from 0 to 1
    #[arg(long, value_name = "RATIO", default_value = "1", value_parser = ratio)]
    sample_clean: f64,
    /// A clean teardown that takes this long is always exported, as are forced and stuck ones
    #[arg(long, value_name = "D", value_parser = duration, default_value = "10s")]
    slow_after: Duration,
}

impl From<Sampling> for outlets::Sampling {
    fn from(flags: Sampling) -> Self {
        Self { clean_ratio: flags.sample_clean, slow_after: flags.slow_after }
    }
}

// The names are kubectl's.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Kubernetes API")]
pub struct Api {
    /// Without it: $KUBECONFIG, ~/.kube/config, then the pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, value_name = "URL")]
    server: Option<http::Uri>,
    /// A bearer token for the API server
    #[arg(long, value_name = "TOKEN")]
    token: Option<String>,
    /// Act as this user
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// Act as this group; may be repeated
    #[arg(long, value_name = "GROUP")]
    as_group: Vec<String>,
    /// Do not check the API server's certificate
    #[arg(long)]
    insecure_skip_tls_verify: bool,
    /// How long one request may take. By default 10s, but `why` on a node goes on without the API after 2s
    #[arg(long, value_name = "D", value_parser = duration)]
    request_timeout: Option<Duration>,
    /// Do not use the API, even if there is a way to
    #[arg(long, conflicts_with_all = ["kubeconfig", "context", "server"])]
    no_api: bool,
}

impl Api {
    /// Every file that is a kubeconfig by a flag, by the environment or by its place.
    pub fn kubeconfigs(&self) -> Vec<PathBuf> {
        let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let usual = std::env::home_dir().map(|home| home.join(".kube/config"));
        self.kubeconfig.iter().cloned().chain(std::env::split_paths(&listed)).chain(usual).collect()
    }
}

impl From<Api> for Access {
    fn from(flags: Api) -> Self {
        Self {
            kubeconfig: flags.kubeconfig,
            context: flags.context,
            cluster: flags.cluster,
            user: flags.user,
            server: flags.server,
            token: flags.token,
            as_user: flags.as_user,
            as_group: flags.as_group,
            insecure_skip_tls_verify: flags.insecure_skip_tls_verify,
            request_timeout: flags.request_timeout,
            no_api: flags.no_api,
        }
    }
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(ratio) if (0.0..=1.0).contains(&ratio) => Ok(ratio),
        _ => Err("give a number from 0 to 1"),
    }
}

/// `90s`, `2m`, `1h30m`, `500ms`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const A_YEAR: Duration = Duration::from_secs(365 * 86_400);
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    match parsed {
        None => Err("give a duration such as 500ms, 10s or 2m"),
        Some(time) if time.is_zero() || time > A_YEAR => {
            Err("it must be more than zero, and at most a year")
        }
        Some(time) => Ok(time),
    }
}
