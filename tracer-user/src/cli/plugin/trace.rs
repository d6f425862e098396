//! `kubectl termtrace trace`.

use std::process::ExitCode;
use std::time::Duration;

use super::session::Sessions;
use crate::cli::{Console, Error, Format, duration};
use crate::export::text::printable;
use crate::kube::remote::{self, OneOff};
use crate::kube::{self};

#[derive(clap::Args)]
pub struct Args {
    /// The node to trace
    #[arg(long, value_name = "NAME")]
    node: String,
    /// Only pods in this namespace
    #[arg(short, long, value_name = "NS")]
    namespace: Option<String>,
    /// Only pods whose name matches; * and ? are wildcards
    #[arg(long, value_name = "GLOB")]
    pod: Option<String>,
    /// Stop after this long, such as 90s or 5m. Without it, Ctrl-C stops
    #[arg(long, value_name = "D", value_parser = duration)]
    duration: Option<Duration>,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = duration, default_value = "10s")]
    stuck_after: Duration,
    #[command(flatten)]
    one_off: OneOff,
    #[command(flatten)]
    api: kube::Access,
}

pub async fn run(args: Args, console: Console) -> Result<ExitCode, Error> {
    let sessions = Sessions::new(args.api.connect().await?, args.one_off)?;
    sessions.cluster.require_node(&args.node).await?;
    let agents = super::why::agents(&sessions.cluster).await;
    let seconds = |time: Duration| time.as_secs_f64().to_string();
    let options = [
        ("output", (console.format == Format::Json).then(|| "json".into())),
        ("namespace", args.namespace),
        ("pod", args.pod),
        ("duration", args.duration.map(seconds)),
        ("stuck-after", Some(seconds(args.stuck_after))),
    ];
    let options =
        options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    let command: Vec<String> =
        ["trace".into(), "--remote".into()].into_iter().chain(options).collect();
    let mut shown = Ok(());
    let show = |line: &str| {
        shown = console.show(|_| Some(printable(line)), || serde_json::from_str(line).ok());
        shown.is_ok()
    };
    let ending =
        sessions.run(&args.node, agents.get(&args.node), &command, Duration::MAX, show).await;
    let ending = ending.inspect_err(|error| {
        if matches!(error, remote::Error::NodeFault(_)) {
            log::info!("to trace {}, run on it: sudo termtrace trace", printable(&args.node));
        }
    })?;
    shown?;
    if ending.code == 0 {
        Ok(ExitCode::SUCCESS)
    } else {
        Err(remote::Error::Failed(ending.log).into())
    }
}
