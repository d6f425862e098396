//! `kubectl termtrace`.

use std::process::ExitCode;

use termtrace_cluster::Access;
use termtrace_cluster::plugin::{self, Sessions};
use termtrace_core::wire::Line;
use termtrace_export::console::{Console, Format};
use termtrace_node::signals::StopSignals;

use crate::cli::plugin::{Cli, Command, OneOff, Trace, Why};
use crate::cli::shared;
use crate::files::Files;
use crate::page::with_page;
use crate::{Error, block_on, explain, replay, start};

pub fn run(cli: Cli) -> Result<ExitCode, Error> {
    let console = start(&cli.common, false)?.for_plugin();
    match cli.command {
        Command::Why { args, html } => {
            Files::written(&html, None).reading_kubeconfig(&args.api).check()?;
            with_page(console, html, crate::why::TITLE, |console| block_on(why(args, console)))
        }
        Command::Trace(args) => block_on(trace(args, console)),
        Command::Explain(args) => explain::run(args, console),
        Command::Replay { args, html } => {
            Files::written(&html, None).reading_recording(&args.file).check()?;
            with_page(console, html, replay::TITLE, |console| replay::run(args, console))
        }
    }
}

async fn connect(access: &Access, one_off: OneOff) -> Result<Sessions, Error> {
    let cluster = access.connect().await?;
    let mut signals = StopSignals::new()?;
    Ok(Sessions::new(cluster, one_off.into(), async move { signals.arrived().await }))
}

async fn why(args: Why, console: Console) -> Result<ExitCode, Error> {
    let access = Access::from(args.api);
    let question = plugin::why::Question {
        target: shared::target(args.target, args.name),
        namespace: args.namespace,
        all_namespaces: args.all_namespaces,
        wait: args.wait.then_some(args.timeout),
        stuck_after: args.stuck_after,
        request_timeout: access.request_timeout,
    };
    let sessions = connect(&access, args.one_off).await?;
    let (lines, otherwise) = plugin::why::ask(&sessions, &question).await?;
    let shown = match (&question.target, lines.first()) {
        (None, Some(Line::Stuck(_))) => console.show_grouped(&lines),
        _ => console.show_answer(&lines, &otherwise),
    };
    shown.map_err(Error::Output)?;
    Ok(crate::why::exit_code(&lines))
}

async fn trace(args: Trace, console: Console) -> Result<ExitCode, Error> {
    let sessions = connect(&args.api.into(), args.one_off).await?;
    let options = plugin::trace::Options {
        node: args.node,
        json: console.format() == Format::Json,
        namespace: args.namespace,
        pod: args.pod,
        duration: args.duration,
        stuck_after: args.stuck_after,
    };
    let mut shown = Ok(());
    let mut show = |line: &str| {
        shown = console.pass_on(line);
        shown.is_ok()
    };
    plugin::trace::run(&sessions, options, &mut show).await?;
    shown.map_err(Error::Output)?;
    Ok(ExitCode::SUCCESS)
}
