//! Takes the place of `node` on macOS and Windows: `why` and `forecast` ask the API, and the rest say what they need.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use termtrace_cluster::Access;
use termtrace_core::model::health::Health;
use termtrace_export::console::Console;
use termtrace_local::state_folder;

use crate::cli::commands;
use crate::cli::shared::Html;
use crate::why::{answer_from_afar, ask_the_api, exit_code};
use crate::{Error, block_on};

#[derive(Debug, thiserror::Error)]
#[error("`{command}` needs Linux, as it runs on a Kubernetes node. {instead}")]
pub struct NeedsLinux {
    command: &'static str,
    instead: String,
}

fn needs_linux(command: &'static str, instead: &str) -> Error {
    NeedsLinux { command, instead: instead.into() }.into()
}

pub fn trace(_: commands::Trace, _: Html, _: Console) -> Result<ExitCode, Error> {
    Err(needs_linux("termtrace trace", "From here, use `kubectl termtrace trace NODE`"))
}

pub fn why(args: commands::Why, console: Console) -> Result<ExitCode, Error> {
    if args.wait {
        let instead = "From here, use `kubectl termtrace why --wait`";
        return Err(needs_linux("termtrace why --wait", instead));
    }
    if args.state_dir != Path::new(state_folder::DEFAULT) {
        let instead =
            "`termtrace profile` reads a copy of the folder, and `replay` each of its files";
        return Err(needs_linux("termtrace why --state-dir", instead));
    }
    block_on(async {
        let cluster = match Access::from(args.api.clone()).connect_if_possible().await? {
            Ok(cluster) => cluster,
            Err(reason) => {
                let instead = format!("From here it can only ask a cluster's API, but {reason}");
                return Err(needs_linux("termtrace why", &instead));
            }
        };
        let answer = answer_from_afar(&ask_the_api(&args, &cluster).await, &args)?;
        exit_code(&answer, console.show_answer(&answer.lines, &answer.otherwise))
    })
}

pub fn forecast(args: commands::Forecast, console: Console) -> Result<ExitCode, Error> {
    let args = args.forecasting;
    block_on(async {
        match Access::from(args.api.clone()).connect_if_possible().await? {
            Ok(cluster) => args.show_from_afar(&cluster, &console).await,
            Err(reason) => {
                let instead = format!("From here it can only ask a cluster's API, but {reason}");
                Err(needs_linux("termtrace forecast", &instead))
            }
        }
    })
}

pub fn agent(_: commands::Agent, _: Console) -> Result<ExitCode, Error> {
    Err(needs_linux("termtrace agent", "The Helm chart runs it on every node"))
}

pub fn check(_: commands::Check, _: Console) -> Result<ExitCode, Error> {
    Err(needs_linux("termtrace check", "Run it there, or with `kubectl exec` in an agent's pod"))
}

pub fn exec_for_version(_: u32, _: &str) -> Error {
    needs_linux("termtrace runtime-version", "Only termtrace itself runs it")
}

pub fn exec_journalctl(_: u32, _: &str, _: &[String]) -> Error {
    needs_linux("termtrace journal", "Only termtrace itself runs it")
}

/// The files of a copy of a state folder, which no output may replace.
pub fn state_files(folder: &Path) -> Vec<PathBuf> {
    state_folder::recordings_in(folder).unwrap_or_default()
}

/// Only glibc needs to be told.
pub fn share_one_heap() {}

/// The process's own CPU time and memory are measured only on Linux, and read 0 here.
pub fn own_usage() -> Health {
    Health::default()
}
