//! `termtrace check`.

use std::process::ExitCode;

use termtrace_cluster::Access;
use termtrace_core::model::api::UNSEEN_WITHOUT_API;
use termtrace_core::wire::{Check, CheckItem, CheckStatus, Line};
use termtrace_export::console::Console;
use termtrace_export::otlp;

use super::api;
use crate::Error;
use crate::cli::commands;

pub async fn run(args: commands::Check, console: Console) -> Result<ExitCode, Error> {
    let (mut items, hook) = termtrace_node::check::items(args.probes.into());
    items.push(api_item(args.api.into()).await);
    items.push(match otlp::Config::from_environment() {
        Ok(Some(_)) => CheckItem::new("otlp", CheckStatus::Ok, "on"),
        Ok(None) => {
            CheckItem::new("otlp", CheckStatus::Ok, "off; OTEL_EXPORTER_OTLP_ENDPOINT turns it on")
        }
        Err(error) => CheckItem::new("otlp", CheckStatus::Missing, error),
    });
    let ok = items.iter().all(|item| item.status != CheckStatus::Missing);
    let check = Check { ok, ttrpc_hook: hook.map(|hook| hook.to_string()), items };
    console.show_live(&Line::Check(check)).map_err(Error::Output)?;
    Ok(ExitCode::from(u8::from(!ok)))
}

async fn api_item(access: Access) -> CheckItem {
    let listed = match access.connect().await {
        Ok(cluster) => api::own_pods(&cluster, termtrace_node::resident_pods()).await,
        Err(error) => Err(error),
    };
    match listed {
        Ok((node, pods)) => CheckItem::new(
            "api",
            CheckStatus::Ok,
            format!("it lists {} pods on node {node}", pods.len()),
        ),
        Err(error) => CheckItem::new(
            "api",
            CheckStatus::Warning,
            format!("{error}, so {UNSEEN_WITHOUT_API}"),
        )
        .with_fix(
            "It is optional. To use it, give --kubeconfig, with the right to list and watch pods",
        ),
    }
}
