//! `termtrace trace`.

use std::process::ExitCode;

use termtrace_core::model::time::{Nanos, SECOND, nanos};
use termtrace_core::wire::recording::RunSettings;
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;
use termtrace_node::live::Live;
use termtrace_node::run::Run;
use termtrace_node::{clock, signals};

use crate::cli::commands;
use crate::{Error, api};

pub const HEALTH_INTERVAL: Nanos = 5 * SECOND;

pub async fn run(args: commands::Trace, console: Console) -> Result<ExitCode, Error> {
    let settings = RunSettings {
        stuck_after_ns: nanos(args.stuck_after),
        namespace: args.namespace,
        pod: args.pod,
        node: termtrace_node::name(),
        ..RunSettings::default()
    };
    let mut outlets = if args.remote {
        Outlets::without_export(&settings, console)
    } else {
        Outlets::new(&settings, console)?
    };
    let mut live = Live::start(args.probes.into(), Run::new(settings.for_the_core()))?;
    let cluster = api::connect_if_possible(&args.api.into()).await?;
    if args.remote {
        signals::stop_on_input();
    }
    // Only now, so that a run that cannot start leaves an earlier recording alone.
    if let Some(path) = &args.record {
        live.run.record_to(path, &settings)?;
    }
    live.begin(cluster.map(api::watch)).await;

    let until = args.duration.map_or(Nanos::MAX, |duration| clock::now() + nanos(duration));
    let (mut shown, mut next_health) = (Ok(()), 0);
    while shown.is_ok()
        && let Some(reports) = live.next(until).await
    {
        shown = reports.iter().try_for_each(|report| outlets.send(report));
        if outlets.is_exporting() && clock::now() >= next_health {
            next_health = clock::now() + HEALTH_INTERVAL;
            outlets.set_health(live.health());
        }
    }

    // Even with standard output gone, the recording and the export are finished.
    let last_reports = live.finish();
    let recorded = live.run.finish_recording();
    for report in &last_reports {
        shown = shown.and(outlets.send(report));
    }
    let health = live.health();
    for (reason, count) in health.dropped.iter().filter(|(_, count)| *count > 0) {
        log::info!("dropped ({reason}): {count}");
    }
    outlets.set_health(health);
    shown.and(outlets.finish()).map_err(Error::Output)?;
    recorded?;
    Ok(ExitCode::SUCCESS)
}
