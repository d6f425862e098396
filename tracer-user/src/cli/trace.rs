//! `termtrace trace`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::live::{self, Live, ProbeArgs};
use super::outlets::Outlets;
use super::run::Run;
use super::{Console, Error};
use crate::export::otlp::lock;
use crate::export::recording::{RunSettings, Writer};
use crate::kube;
use crate::model::time::{Nanos, SECOND, nanos};
use crate::node::{self, clock};

const HEALTH_INTERVAL: Nanos = 5 * SECOND;

#[derive(clap::Args)]
pub struct Args {
    /// Only pods in this namespace
    #[arg(short, long, value_name = "NS")]
    namespace: Option<String>,
    /// Only pods whose name matches; * and ? are wildcards
    #[arg(long, value_name = "GLOB")]
    pod: Option<String>,
    /// Stop after this long, such as 90s or 5m. Without it, Ctrl-C stops
    #[arg(long, value_name = "D", value_parser = super::duration)]
    duration: Option<Duration>,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = super::duration, default_value = "10s")]
    stuck_after: Duration,
    /// Save the run for `termtrace replay`; compressed if the name ends in .gz
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Run for the kubectl plugin: export nothing, and stop when standard input gives anything
    #[arg(long, hide = true)]
    remote: bool,
    #[command(flatten)]
    probes: ProbeArgs,
    #[command(flatten)]
    api: kube::Access,
}

pub fn run(args: Args, console: Console) -> Result<ExitCode, Error> {
    let settings = RunSettings {
        stuck_after_ns: nanos(args.stuck_after),
        namespace: args.namespace,
        pod: args.pod,
        node: node::name(),
        ..RunSettings::default()
    };
    let mut outlets = if args.remote {
        Outlets::exporting(&settings, console, None)
    } else {
        Outlets::new(&settings, console)
    }?;
    live::block_on(async {
        let mut live = Live::start(args.probes, Run::new(settings.for_the_core()))?;
        let cluster = live::optional_api(&args.api).await?;
        if args.remote {
            stop_on_input();
        }
        // Only now, so that a run that cannot start leaves an earlier recording alone.
        let create = |path: PathBuf| match Writer::create(&path, &settings) {
            Ok(writer) => Ok((path, writer)),
            Err(source) => Err(Error::Record { path, source }),
        };
        live.run.recorder = args.record.map(create).transpose()?;
        live.begin(cluster).await;

        let until = args.duration.map_or(Nanos::MAX, |duration| clock::now() + nanos(duration));
        let (mut shown, mut next_health) = (Ok(()), 0);
        while shown.is_ok()
            && let Some(reports) = live.next(until).await
        {
            shown = reports.iter().try_for_each(|report| outlets.send(report));
            if outlets.exporter.is_some() && clock::now() >= next_health {
                next_health = clock::now() + HEALTH_INTERVAL;
                lock(&outlets.metrics).health = Some(live.health());
            }
        }
        // Even with standard output gone, the recording and the export are finished.
        let shown =
            live.finish().iter().map(|report| outlets.send(report)).fold(shown, Result::and);
        let health = live.health();
        for (reason, count) in health.dropped.iter().filter(|(_, count)| *count > 0) {
            log::info!("dropped ({reason}): {count}");
        }
        lock(&outlets.metrics).health = Some(health);
        shown.and(outlets.finish())?;
        live.run.recording_error.map_or(Ok(ExitCode::SUCCESS), Err)
    })
}

/// No signal comes through an exec, and its process outlives the connection.
fn stop_on_input() {
    std::thread::spawn(|| {
        let _ = std::io::Read::read(&mut std::io::stdin(), &mut [0]);
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::INT)
    });
}
