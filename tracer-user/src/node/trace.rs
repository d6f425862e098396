//! `termtrace trace`.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use termtrace_core::model::time::{Nanos, SECOND, nanos};
use termtrace_core::wire::recording::RunSettings;
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;
use termtrace_export::spool::{Spool, Unbroken};
use termtrace_local::signals::StopSignals;
use termtrace_node::clock;
use termtrace_node::live::Live;
use termtrace_node::run::Run;

use super::api;
use crate::cli::commands;
use crate::{Error, outputs};

pub const HEALTH_INTERVAL: Nanos = 5 * SECOND;
/// For standard output and for the recording. That is thousands of teardowns, or hundreds.
const MOST_UNWRITTEN_BYTES: usize = 16 << 20;

pub async fn run(args: commands::Trace, console: Console) -> Result<ExitCode, Error> {
    let settings = RunSettings {
        stuck_after_ns: nanos(args.stuck_after),
        namespace: args.namespace,
        pod: args.pod,
        node: termtrace_node::name(),
        ..RunSettings::default()
    };
    let (console, output) = console.spooled(MOST_UNWRITTEN_BYTES).map_err(Error::System)?;
    let console = if args.print_recording { console.silent() } else { console };
    let mut outlets = if args.remote {
        Outlets::without_export(&settings, console)
    } else {
        Outlets::new(&settings, console)?
    };
    let mut live = Live::start(args.probes.into(), Run::new(settings.for_the_core()))?;
    let mut stop_signals = StopSignals::new().map_err(Error::System)?;
    let cluster = api::connect_if_possible(&args.api.into()).await?;
    if args.remote {
        termtrace_node::stop_on_input();
    }
    // Only now, so that a run that cannot start leaves an earlier recording alone.
    let mut recording = None;
    if let Some(path) = &args.record {
        let spool = open_recording(path, &mut stop_signals)
            .await
            .map_err(|source| Error::record(path, source))?;
        live.run.record_to(path, Unbroken(spool.clone()), &settings)?;
        // A disk that is full already is then an error at once.
        spool.flush_within(outputs::PATIENCE);
        spool.result().map_err(|source| Error::record(path, source))?;
        recording = Some((path, spool));
    }
    if args.print_recording {
        live.run.record_to(Path::new("standard output"), Unbroken(output.clone()), &settings)?;
    }
    live.begin(cluster.map(api::watch)).await;

    let until = args.duration.map_or(Nanos::MAX, |duration| clock::now() + nanos(duration));
    let (mut shown, mut next_health) = (Ok(()), 0);
    while shown.is_ok()
        && let Some(reports) = live.next(until).await
    {
        shown = reports.iter().try_for_each(|report| outlets.send(report)).and(output.result());
        if outlets.is_exporting() && clock::now() >= next_health {
            next_health = clock::now() + HEALTH_INTERVAL;
            outlets.set_health(live.health());
        }
    }

    // Even with standard output gone, the recording and the export are finished.
    let last_reports = live.finish();
    let mut recorded = live.run.finish_recording().map_err(Error::Node);
    for report in &last_reports {
        shown = shown.and(outlets.send(report));
    }
    let health = live.health();
    for (reason, count) in health.dropped.iter().filter(|(_, count)| *count > 0) {
        log::info!("dropped ({reason}): {count}");
    }
    outlets.set_health(health);
    shown = shown.and(outlets.finish());
    if let Some((path, spool)) = recording {
        let written = outputs::finish(&spool, &mut stop_signals).await.and(Unbroken::check(&spool));
        recorded = recorded.and(written.map_err(|source| Error::record(path, source)));
    }
    shown.and(outputs::finish(&output, &mut stop_signals).await).map_err(Error::Output)?;
    recorded?;
    match output.dropped() {
        0 => Ok(ExitCode::SUCCESS),
        count => Err(Error::Output(io::Error::other(format!(
            "{count} were dropped while nothing read them"
        )))),
    }
}

async fn open_recording(path: &Path, signals: &mut StopSignals) -> io::Result<Spool> {
    Spool::start("recording", MOST_UNWRITTEN_BYTES, create(path, signals).await?)
}

/// A FIFO opens only once it has a reader.
async fn create(path: &Path, signals: &mut StopSignals) -> io::Result<File> {
    let owned = path.to_owned();
    let mut opening = tokio::task::spawn_blocking(move || {
        termtrace_local::private_file().truncate(true).open(owned)
    });
    if let Ok(opened) = tokio::time::timeout(outputs::PATIENCE, &mut opening).await {
        return opened?;
    }
    log::warn!("waiting for {} to open; tracing begins then", path.display());
    tokio::select! {
        opened = opening => opened?,
        () = signals.arrived() => Err(io::Error::other("it has not opened, or nothing reads it")),
    }
}
