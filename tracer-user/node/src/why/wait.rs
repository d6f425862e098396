//! `why --wait`: traces until the next retry shows what the present state cannot.

use std::collections::BTreeSet;
use std::time::Duration;

use termtrace_core::model::cause::Cause;
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::identity::PodName;
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::model::time::nanos;
use termtrace_core::teardown::Settings;
use termtrace_core::why::{Answer, Phase};

use super::Question;
use crate::live::{Live, StartWatch};
use crate::run::Run;
use crate::{Error, clock, kernel};

fn any_finding(stuck: &[Teardown], wanted: impl Fn(&Diagnosis) -> bool) -> bool {
    stuck.iter().flat_map(|teardown| &teardown.findings).any(|finding| wanted(&finding.diagnosis))
}

/// Does nothing if `answer` is settled already. `selected` are the UIDs of the pods in question.
pub async fn until_settled(
    question: &Question,
    selected: &BTreeSet<String>,
    timeout: Duration,
    probes: kernel::Options,
    watch: Option<StartWatch>,
    answer: &mut Answer,
) -> Result<(), Error> {
    let is_over = question.target.is_some()
        && answer.not_stuck.iter().all(|pod| pod.phase == Phase::Finished);
    let is_unsettled = |diagnosis: &Diagnosis| {
        diagnosis.cause == Cause::Unknown || !diagnosis.candidates.is_empty()
    };
    if !any_finding(&answer.stuck, is_unsettled) && (is_over || !answer.stuck.is_empty()) {
        return Ok(());
    }
    let mut live = Live::start(probes, Run::new(Settings::tracing(nanos(question.stuck_after))))?;
    live.begin(watch).await;
    log::info!(
        "tracing until the next retry shows the cause, for {} at most",
        humantime::format_duration(timeout)
    );
    let is_wanted = |pod: &PodName| {
        if question.target.is_some() {
            selected.contains(&pod.uid)
        } else {
            question.is_in_namespace(pod)
        }
    };
    let until = clock::now() + nanos(timeout);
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
            answer.not_stuck.retain(|pod| pod.object.uid != teardown.pod.uid);
            if is_stuck {
                answer.stuck.push(teardown);
            } else if was_stuck || question.target.is_some() {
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
    for finding in answer.stuck.iter_mut().flat_map(|teardown| &mut teardown.findings) {
        if finding.diagnosis.cause == Cause::Unknown && !finding.diagnosis.candidates.is_empty() {
            let advice = "No retry came in the time that was waited. Read the logs of the runtime and the kubelet, or give a longer --timeout.";
            finding.diagnosis = finding.diagnosis.clone().advising(advice);
        }
    }
    Ok(())
}
