//! `why --wait`: traces until the next retry shows what the present state cannot.

use std::collections::BTreeSet;

use super::Args;
use super::answer::Answer;
use crate::cli::Error;
use crate::cli::live::Live;
use crate::cli::run::Run;
use crate::kube::Cluster;
use crate::model::cause::Cause;
use crate::model::identity::PodName;
use crate::model::report::{Diagnosis, Report, Teardown};
use crate::model::time::nanos;
use crate::node::clock;
use crate::teardown::Settings;

fn any_finding(stuck: &[Teardown], wanted: impl Fn(&Diagnosis) -> bool) -> bool {
    stuck.iter().flat_map(|teardown| &teardown.findings).any(|finding| wanted(&finding.diagnosis))
}

pub async fn until_settled(
    args: &Args,
    selected: &BTreeSet<String>,
    cluster: Option<Cluster>,
    answer: &mut Answer,
) -> Result<(), Error> {
    let is_over = args.target.is_some() && answer.calm.iter().all(|calm| calm.kind == "finished");
    if !any_finding(&answer.stuck, |diagnosis| diagnosis.cause == Cause::Unknown)
        && (is_over || !answer.stuck.is_empty())
    {
        return Ok(());
    }
    let mut live = Live::start(args.probes, Run::new(Settings::tracing(nanos(args.stuck_after))))?;
    live.begin(cluster).await;
    log::info!(
        "tracing until the next retry shows the cause, for {} at most",
        humantime::format_duration(args.timeout)
    );
    let is_wanted = |pod: &PodName| {
        if args.target.is_some() { selected.contains(&pod.uid) } else { args.is_in_namespace(pod) }
    };
    let until = clock::now() + nanos(args.timeout);
    while let Some(reports) = live.next(until).await {
        let mut has_ended = false;
        for report in reports.into_iter().filter(|report| report.pod().is_some_and(is_wanted)) {
            let (teardown, is_stuck) = match report {
                Report::Stuck { teardown, .. } => (teardown, true),
                Report::Finished(teardown) => (teardown, false),
                _ => continue,
            };
            let was_stuck =
                answer.stuck.extract_if(.., |earlier| earlier.sandbox == teardown.sandbox).count()
                    > 0;
            answer.calm.retain(|calm| calm.object.uid != teardown.pod.uid);
            if is_stuck {
                answer.stuck.push(teardown);
            } else if was_stuck || args.target.is_some() {
                answer.ended.push(teardown);
                has_ended = true;
            }
        }
        let is_open_question =
            any_finding(&answer.stuck, |diagnosis| !diagnosis.candidates.is_empty());
        if !is_open_question && (has_ended || !answer.stuck.is_empty()) {
            break;
        }
    }
    Ok(())
}
