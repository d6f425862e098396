//! `termtrace why`: the same core as tracing, fed with samples of the node's present state.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::live::{self, Live, ProbeArgs};
use super::{Console, Error, target};
use crate::export::json;
use crate::export::text::{Ink, printable};
use crate::kernel::preflight;
use crate::model::cause::Cause;
use crate::model::evidence::Request;
use crate::model::identity::PodName;
use crate::model::observation::{Event, Observation};
use crate::model::report::{Finding, Report, Teardown};
use crate::model::time::{MILLISECOND, Nanos, SECOND, nanos};
use crate::node::{self, Survey, bounded, clock};
use crate::teardown::{Engine, Output, PodStatus, Settings};

/// The last sample is taken this long after the first.
const SAMPLING: Nanos = 2200 * MILLISECOND;
/// Every risky read has its own, much shorter limit. This one is for a runtime folder that is dead.
const LAST_RESORT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// NAMESPACE/POD, pod/NAME, a name, a UID, or the start of a container id. Without it, every stuck pod
    target: Option<String>,
    /// Only pods in this namespace
    #[arg(short, long, value_name = "NS")]
    namespace: Option<String>,
    /// If the present state cannot tell, trace until the next retry does
    #[arg(long)]
    wait: bool,
    /// How long --wait traces at most. containerd retries every five minutes at the least
    #[arg(long, value_name = "D", value_parser = super::duration, default_value = "6m")]
    timeout: Duration,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = super::duration, default_value = "10s")]
    stuck_after: Duration,
    #[command(flatten)]
    probes: ProbeArgs,
}

pub fn run(args: Args, console: Console) -> Result<ExitCode, Error> {
    preflight::inspection_privileges()?;
    let (runtimes, survey) = in_time("the list of pods", node::survey)?;
    if runtimes.is_empty() && survey.remains.is_empty() {
        return Err(node::NoRuntime.into());
    }
    for problem in runtimes.problems() {
        log::warn!("{problem}: a pod that was deleted since then shows no sign of it");
    }
    let selected = select(&args, &survey)?;
    let is_selected = |pod: &PodName| selected.contains(&pod.uid);
    let settings = Settings { stuck_after: nanos(args.stuck_after), undated_after: SECOND };
    let mut pods = in_time("the pods' state", move || sample(survey, settings))?;
    pods.retain(|status| is_selected(&status.pod));

    let mut stuck: Vec<Teardown> = pods
        .iter()
        .filter_map(|status| status.teardown.clone())
        .filter(|teardown| !teardown.findings.is_empty())
        .collect();
    if args.wait && (stuck.is_empty() || stuck.iter().any(is_unsettled)) {
        let is_wanted = |pod: &PodName| {
            if args.target.is_some() {
                is_selected(pod)
            } else {
                args.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            }
        };
        if live::block_on(wait(&args, console, &is_wanted, &mut stuck))? {
            pods.clear();
        }
    }
    for teardown in &stuck {
        for finding in &teardown.findings {
            console.show(
                |style| Some(style.stuck(finding, teardown)),
                || Some(json::stuck(finding, teardown)),
            )?;
        }
    }
    if args.target.is_some() {
        let is_stuck =
            |status: &&PodStatus| stuck.iter().any(|teardown| teardown.pod.uid == status.pod.uid);
        pods.iter()
            .filter(|status| !is_stuck(status))
            .try_for_each(|status| show_unstuck(status, console))?;
    } else if stuck.is_empty() {
        console.show(
            |_| {
                Some(format!(
                    "Nothing shows a sign of being stuck. Pods on this node: {}.",
                    selected.len()
                ))
            },
            || None,
        )?;
    }
    Ok(ExitCode::from(u8::from(!stuck.is_empty())))
}

fn in_time<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    bounded::within(LAST_RESORT, what.into(), work)
        .ok_or_else(|| Error::NodeHangs(bounded::unanswered().join("; ")))
}

fn select(args: &Args, survey: &Survey) -> Result<BTreeSet<String>, target::NotFound> {
    let containers = survey.containers.iter().map(|known| (&known.sandbox.pod, known.id.as_str()));
    let all: Vec<target::Candidate> = containers
        .chain(survey.remains.iter().map(|sandbox| (&sandbox.pod, sandbox.id.as_str())))
        .collect();
    let namespace = args.namespace.as_deref();
    match &args.target {
        Some(name) => target::resolve(name, namespace, &all),
        None => Ok(all
            .iter()
            .filter(|(pod, _)| namespace.is_none_or(|namespace| pod.namespace == namespace))
            .map(|(pod, _)| pod.uid.clone())
            .collect()),
    }
}

/// Samples until each open step is cleared or found stuck, or the time is up.
fn sample(survey: Survey, settings: Settings) -> Vec<PodStatus> {
    let mut engine = Engine::new(settings);
    let observe = |engine: &mut Engine, at, event| {
        let mut output = Output::default();
        engine.observe(&Observation { at, event }, &mut output);
        output.requests
    };
    let began = clock::now();
    for event in
        [Event::Clock { unix_nanos: clock::unix_nanos() }].into_iter().chain(survey.into_events())
    {
        observe(&mut engine, began, event);
    }
    let mut first_sampled = None;
    loop {
        let at = clock::now();
        let examine =
            |request| if let Request::Examine(subject) = request { Some(subject) } else { None };
        let subjects: Vec<_> =
            observe(&mut engine, at, Event::Tick).into_iter().filter_map(examine).collect();
        let deadline = first_sampled.map_or(Nanos::MAX, |first: Nanos| first + SAMPLING);
        if !subjects.is_empty() && at <= deadline {
            for state in node::examine(&subjects) {
                observe(&mut engine, at, Event::Evidence(Box::new(state)));
            }
            first_sampled.get_or_insert(clock::now());
            continue;
        }
        let pods = engine.pods();
        match engine
            .next_tick()
            .filter(|tick| *tick.max(&at) <= deadline && pods.iter().any(|status| status.undecided))
        {
            Some(tick) => {
                std::thread::sleep(Duration::from_nanos(tick.saturating_sub(clock::now())))
            }
            None => return pods,
        }
    }
}

fn is_unsettled(teardown: &Teardown) -> bool {
    teardown.findings.iter().any(|Finding { diagnosis, .. }| {
        !diagnosis.candidates.is_empty() || diagnosis.cause == Cause::Unknown
    })
}

/// Updates `stuck` as retries show more. True if it ended because a teardown did.
async fn wait(
    args: &Args,
    console: Console,
    is_wanted: &dyn Fn(&PodName) -> bool,
    stuck: &mut Vec<Teardown>,
) -> Result<bool, Error> {
    let mut live = Live::start(args.probes, Settings::tracing(nanos(args.stuck_after)))?;
    live.begin(None);
    log::info!(
        "tracing until the next retry shows the cause, for {} at most",
        humantime::format_duration(args.timeout)
    );
    let until = clock::now() + nanos(args.timeout);
    while let Some(reports) = live.next(until).await {
        for report in reports.iter().filter(|report| report.pod().is_some_and(is_wanted)) {
            match report {
                Report::Stuck { teardown, .. } => {
                    stuck.retain(|earlier| earlier.sandbox != teardown.sandbox);
                    stuck.push(teardown.clone());
                }
                Report::Finished(teardown)
                    if args.target.is_some()
                        || stuck.iter().any(|earlier| earlier.sandbox == teardown.sandbox) =>
                {
                    stuck.retain(|earlier| earlier.sandbox != teardown.sandbox);
                    console.show(|style| style.report(report), || json::report(report))?;
                    if stuck.is_empty() {
                        return Ok(true);
                    }
                }
                _ => {}
            }
        }
        let is_open_question = |teardown: &Teardown| {
            teardown.findings.iter().any(|finding| !finding.diagnosis.candidates.is_empty())
        };
        if !stuck.is_empty() && !stuck.iter().any(is_open_question) {
            break;
        }
    }
    Ok(false)
}

fn show_unstuck(status: &PodStatus, console: Console) -> Result<(), Error> {
    let (kind, summary) = match (&status.teardown, status.running_containers) {
        (Some(_), _) => (
            "terminating",
            "It is being torn down, or is still to start, and nothing shows that it is stuck.",
        ),
        (None, 0) => (
            "running",
            "Its sandbox runs, with no container: they may be restarting or still to start. If it is Terminating, the sandbox's Kill may be \
             failing (kill-misdirected, runtime-kill-error, signal-denied), and `termtrace why --wait` will settle it.",
        ),
        (None, _) => (
            "running",
            "The node shows no sign of a teardown. A drain within its grace looks the same, and so does a Kill that failed without a trace: \
             if it is Terminating past its grace, run `termtrace why --wait`.",
        ),
    };
    let steps: Vec<_> =
        status.teardown.iter().flat_map(|teardown| &teardown.steps).map(json::step).collect();
    console.show(
        |style| {
            let timeline =
                status.teardown.as_ref().map_or(String::new(), |teardown| style.timeline(teardown));
            Some(format!(
                "{}  {}\n{timeline}  {summary}",
                style.paint(Ink::Bold, &printable(&status.pod.to_string())),
                style.paint(Ink::Green, kind)
            ))
        },
        || Some(json!({"type": kind, "pod": status.pod, "summary": summary, "steps": steps})),
    )
}
