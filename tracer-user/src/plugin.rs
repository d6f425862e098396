//! `kubectl termtrace`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use termtrace_cluster::Access;
use termtrace_cluster::plugin::{self, Sessions};
use termtrace_core::model::inquiry::Question;
use termtrace_export::console::{Console, Format};
use termtrace_local::signals::StopSignals;

use crate::cli::plugin::{Cli, Command, Forecast, OneOff, Profile, Trace, Why};
use crate::cli::shared;
use crate::files::Files;
use crate::page::with_page;
use crate::{Error, block_on, explain, profile, replay, start, why};

pub fn run(cli: Cli) -> Result<ExitCode, Error> {
    let console = start(&cli.common, false)?.for_plugin();
    match cli.command {
        Command::Why { args, html } => {
            Files::written(&html, args.record.as_deref()).reading_kubeconfig(&args.api).check()?;
            with_page(console, html, why::TITLE, |console| block_on(ask(args, console)))
        }
        Command::Trace { args, html } if args.record.is_some() || html.is_wanted() => {
            Files::written(&html, args.record.as_deref()).reading_kubeconfig(&args.api).check()?;
            let title = format!("Teardowns on {}", args.node);
            with_page(console, html, &title, |console| trace_by_recording(args, console))
        }
        Command::Trace { args, .. } => {
            let mut shown = Ok(());
            let mut show = |line: &str| {
                shown = console.pass_on(line);
                shown.is_ok()
            };
            block_on(trace(args, Some(console.format()), &mut show))?;
            shown.map_err(Error::Output)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Profile(args) => {
            let ask = || block_on(ask_for_profiles(&args));
            profile::run_across_nodes(&args.profiling, &args.api, console, ask)
        }
        Command::Forecast(args) => {
            args.forecasting.files().check()?;
            block_on(ask_for_a_forecast(args, console))
        }
        Command::Explain(args) => explain::run(args, console),
        Command::Replay { args, html } => {
            Files::written(&html, None).reading_recording(&args.file).check()?;
            with_page(console, html, replay::TITLE, |console| replay::run(args, console))
        }
    }
}

async fn connect(access: &Access, one_off: OneOff) -> Result<Sessions, Error> {
    let cluster = access.connect().await?;
    let mut signals = StopSignals::new().map_err(Error::System)?;
    Ok(Sessions::new(cluster, one_off.into(), async move { signals.arrived().await }))
}

async fn ask(args: Why, console: Console) -> Result<ExitCode, Error> {
    let access = Access::from(args.api);
    let sessions = connect(&access, args.one_off).await?;
    let default_namespace = sessions.cluster.default_namespace().to_owned();
    let question = match shared::target(args.target, args.name) {
        Some(target) => Question::Target { target, namespace: args.namespace, default_namespace },
        None if args.all_namespaces => Question::Everything { namespace: None },
        None => Question::Everything { namespace: args.namespace.or(Some(default_namespace)) },
    };
    let options = plugin::why::Options {
        question,
        wait: args.wait.then_some(args.timeout),
        stuck_after: args.stuck_after,
        request_timeout: access.request_timeout,
        is_recorded: args.record.is_some(),
    };
    let asking = plugin::why::ask(&sessions, &options).await?;
    let recorded = why::record(&asking, args.record.as_deref());
    let answer = asking.inquiry.answer()?;
    recorded.and(why::exit_code(&answer, console.show_merged(&options.question, &answer)))
}

async fn ask_for_a_forecast(args: Forecast, console: Console) -> Result<ExitCode, Error> {
    let Forecast { one_off, forecasting } = args;
    let may_start_pods = one_off.image.is_some();
    let sessions = connect(&forecasting.api.clone().into(), one_off).await?;
    let scope = forecasting.scope_in(&sessions.cluster);
    let mut asking = forecasting.asking(&scope);
    plugin::forecast::ask(&sessions, &mut asking, &scope, may_start_pods).await?;
    forecasting.show(&asking, &scope, &console)
}

async fn ask_for_profiles(args: &Profile) -> Result<profile::Gathered, Error> {
    // It starts no one-off pod.
    let sessions = connect(&args.api.clone().into(), OneOff::default()).await?;
    let options = plugin::profile::Options {
        namespace: args.profiling.namespace.clone(),
        since: args.profiling.since,
        nodes: args.node.clone(),
    };
    let merged = plugin::profile::ask(&sessions, &options).await?;
    let failure = (merged.answered == 0).then_some(Error::NoAgent);
    Ok(profile::Gathered { profiler: merged.profiler, gaps: merged.gaps, failure })
}

/// The node prints its results in `format` or, for `None`, its recording.
async fn trace(
    args: Trace,
    format: Option<Format>,
    line: &mut dyn FnMut(&str) -> bool,
) -> Result<(), Error> {
    let sessions = connect(&args.api.into(), args.one_off).await?;
    let options = plugin::trace::Options {
        node: args.node,
        json: format == Some(Format::Json),
        wants_recording: format.is_none(),
        namespace: args.namespace,
        pod: args.pod,
        duration: args.duration,
        stuck_after: args.stuck_after,
    };
    Ok(plugin::trace::run(&sessions, options, line).await?)
}

/// The node's recording is replayed here as it comes, which gives all that a local trace gives.
fn trace_by_recording(args: Trace, console: Console) -> Result<ExitCode, Error> {
    let (name, copy) = (format!("the stream from {}", args.node), args.record.clone());
    let (received, mut sent) = io::pipe().map_err(Error::System)?;
    let session = move || block_on(trace(args, None, &mut |line| writeln!(sent, "{line}").is_ok()));
    let session = std::thread::Builder::new().name("session".into()).spawn(session);
    let session = session.map_err(Error::System)?;
    let shown = replay::show(Path::new(&name), received, copy.as_deref(), console);
    // The session's error says why the stream has ended, and so is the better one.
    session.join().map_err(|_| Error::System(io::Error::other("the session has panicked")))??;
    shown
}
