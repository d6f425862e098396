//! `termtrace watch`.

use std::io;
use std::process::ExitCode;

use termtrace_cluster::Access;
use termtrace_cluster::events::Events;
use termtrace_cluster::watcher::{self, News, Options, Status};
use termtrace_core::model::health::{Health, Trouble};
use termtrace_core::wire::recording::RunSettings;
use termtrace_core::wire::{Line, Ready};
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;
use termtrace_local::signals::StopSignals;

use crate::cli::commands;
use crate::service::Service;
use crate::{Error, node};

pub async fn run(args: commands::Watch, console: Console) -> Result<ExitCode, Error> {
    let mut stop_signals = StopSignals::new().map_err(Error::System)?;
    let (console, output) = Service::spool(console)?;
    let mut outlets = Outlets::new(&RunSettings::default(), console.clone())?.for_watcher();
    let service = Service::start(args.listen, outlets.routes(""), output)?;
    let access = Access::from(args.api);
    let cluster = tokio::select! {
        cluster = access.connect() => cluster?,
        () = stop_signals.arrived() => return Ok(ExitCode::SUCCESS),
    };
    log::info!("listening on {}", service.address);

    let runbook = console.runbook().clone();
    let events = (!args.no_events).then(|| Events::start(cluster.clone(), String::new(), runbook));
    let options = Options {
        stuck_after: args.stuck_after,
        kinds: args.kind.into_iter().filter(|word| !word.is_empty()).collect(),
        sends_dry_runs: !args.no_dry_runs,
    };
    let (mut all_news, mut is_ready) = (watcher::start(&cluster, options, events), false);
    let result = loop {
        let news = tokio::select! {
            news = all_news.recv() => news,
            () = stop_signals.arrived() => break Ok(ExitCode::SUCCESS),
        };
        // The spool counts a failure of the output, and the health tells of it.
        let _ = match news {
            None => break Err(Error::System(io::Error::other("the watch has ended"))),
            Some(News::Ready { kinds }) => {
                is_ready = true;
                console.show_alone(&Line::Ready(Ready {
                    api: true,
                    kinds: Some(kinds),
                    ..Ready::default()
                }))
            }
            Some(News::Report(report)) => outlets.send_held(&report),
            Some(News::Gaps(gaps)) => console.show_gaps(gaps),
            Some(News::Status(status)) => {
                let health = health(status, &service, &outlets);
                if is_ready {
                    service.routes.beat(health.troubles.clone());
                }
                outlets.set_health(health);
                Ok(())
            }
        };
    };
    // A watcher has no summary to print, which is all that could fail.
    let _ = outlets.finish();
    service.finish();
    result
}

fn health(status: Status, service: &Service, outlets: &Outlets) -> Health {
    let mut troubles = service.troubles(outlets);
    if !status.is_connected || status.unwatched_kinds > 0 {
        troubles.insert(0, Trouble::Api);
    }
    let mut dropped = vec![("objects", status.dropped_objects), ("events", status.dropped_events)];
    dropped.extend(service.dropped());
    Health {
        dropped,
        troubles,
        api_connected: status.is_connected,
        unwatched_kinds: status.unwatched_kinds,
        ..node::own_usage()
    }
}
