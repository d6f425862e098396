//! JSON output: one object a line. Scripts depend on these fields, so add freely and rename none.

use serde_json::{Value, json};

use super::{hex, timestamp};
use crate::model::report::{Diagnosis, Finding, Report, Step, Teardown};
use crate::model::time::Nanos;

pub fn report(report: &Report) -> Option<Value> {
    Some(match report {
        Report::Ready { pods, ttrpc_hook, api } => {
            json!({"type": "ready", "pods": pods, "ttrpc_hook": ttrpc_hook, "api": api})
        }
        Report::Lost { count } => json!({"type": "lost", "events": count}),
        Report::Stuck { finding, teardown } => stuck(finding, teardown),
        Report::Finished(finished) => teardown(finished),
        Report::Progress(_) | Report::StepEnded { .. } => return None,
    })
}

pub fn stuck(finding: &Finding, teardown: &Teardown) -> Value {
    let step = &finding.step;
    let object = json!({
        "type": "stuck",
        "pod": teardown.pod,
        "container": step.container.as_ref().map(|container| &container.name),
        "container_id": step.container.as_ref().map(|container| &container.id),
        "step": step.name,
        "cause": finding.diagnosis.cause,
        "since": step.dated.then(|| timestamp(step.start)),
        "attempts": step.attempts,
        "candidates": finding.diagnosis.candidates,
        "trace_id": (teardown.trace_id != [0; 16]).then(|| hex(&teardown.trace_id)),
        "sandbox_id": teardown.sandbox,
        "workload": teardown.workload,
        "object": teardown.object,
        "trigger": teardown.trigger,
        "steps": teardown.steps.iter().map(self::step).collect::<Value>(),
        "waiting": teardown.waiting,
    });
    explained(object, Some(&finding.diagnosis))
}

pub fn teardown(teardown: &Teardown) -> Value {
    let object = json!({
        "type": "teardown",
        "pod": teardown.pod,
        "outcome": teardown.outcome,
        "cause": teardown.diagnosis.as_ref().map(|diagnosis| diagnosis.cause),
        "trigger": teardown.trigger,
        "trigger_detail": teardown.trigger_detail,
        "workload": teardown.workload,
        "partial": teardown.partial,
        "start": timestamp(teardown.start),
        "duration_ms": milliseconds(teardown.duration),
        "trace_id": hex(&teardown.trace_id),
        "sandbox_id": teardown.sandbox,
        "steps": teardown.steps.iter().map(step).collect::<Value>(),
        "waiting": teardown.waiting,
    });
    let mut object = explained(object, teardown.diagnosis.as_ref());
    if let Some(detail) = &teardown.trigger_detail {
        let diagnosis = teardown.diagnosis.as_ref();
        object["evidence"] =
            diagnosis.iter().flat_map(|found| &found.evidence).chain([detail]).cloned().collect();
        object["summary"] = json!(diagnosis.map_or(detail, |found| &found.summary));
    }
    object
}

pub fn step(step: &Step) -> Value {
    json!({
        "name": step.name,
        "container": step.container.as_ref().map(|container| &container.name),
        "start": step.dated.then(|| timestamp(step.start)),
        "duration_ms": milliseconds(step.duration),
        "state": step.state,
        "attempts": step.attempts,
        "detail": step.detail,
    })
}

fn explained(mut object: Value, diagnosis: Option<&Diagnosis>) -> Value {
    object["summary"] = json!(diagnosis.map(|diagnosis| &diagnosis.summary));
    object["evidence"] = json!(diagnosis.map_or(&[][..], |diagnosis| &diagnosis.evidence));
    object["remedy"] = json!(diagnosis.map(|diagnosis| &diagnosis.remedy));
    object["runbook"] = json!(diagnosis.map(|diagnosis| diagnosis.cause.runbook()));
    object
}

/// To the microsecond, as many steps take less than a millisecond.
fn milliseconds(duration: Nanos) -> f64 {
    (duration / 1000) as f64 / 1000.0
}
