//! Reads a node's JSON back, to show it as text. A name from a newer agent is shown as `unknown`.

use serde_json::Value;

use crate::model::cause::{Cause, Outcome, StepName, StepState, Trigger};
use crate::model::report::{ContainerName, Diagnosis, Finding, Step, Teardown};
use crate::model::time::{MILLISECOND, Nanos};

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn duration(value: &Value) -> Nanos {
    (value["duration_ms"].as_f64().unwrap_or(0.0) * MILLISECOND as f64) as Nanos
}

fn step(value: &Value) -> Option<Step> {
    let start = humantime::parse_rfc3339(&text(&value["start"])).ok();
    let container = value["container"].as_str().map(|name| ContainerName {
        id: name.into(),
        name: name.into(),
        is_sandbox: name == "sandbox",
        pid: None,
    });
    Some(Step {
        container,
        dated: start.is_some(),
        duration: duration(value),
        state: StepState::named(value["state"].as_str()?)?,
        detail: text(&value["detail"]),
        ..Step::stuck_since(
            StepName::named(value["name"].as_str()?)?,
            start.unwrap_or_else(std::time::SystemTime::now),
        )
    })
}

/// From a `stuck` or a `teardown` object.
pub fn teardown(object: &Value) -> Option<Teardown> {
    let steps: Vec<Step> = items(&object["steps"]).filter_map(step).collect();
    let diagnosis = object["cause"].as_str().map(|cause| Diagnosis {
        cause: Cause::named(cause).unwrap_or(Cause::Unknown),
        summary: text(&object["summary"]),
        evidence: items(&object["evidence"]).map(text).collect(),
        remedy: text(&object["remedy"]),
        candidates: Vec::new(),
        is_indirect: false,
    });
    let is_stuck = |step: &&Step| {
        object["step"] == step.name.name()
            && object["container"].as_str()
                == step.container.as_ref().map(|owner| owner.name.as_str())
    };
    let finding = steps
        .iter()
        .rfind(is_stuck)
        .cloned()
        .zip(diagnosis.clone())
        .map(|(step, diagnosis)| Finding { step, diagnosis });
    let start = steps.iter().map(|step| step.start).min()?;
    let end = |step: &Step| {
        step.start
            .duration_since(start)
            .map_or(0, crate::model::time::nanos)
            .saturating_add(step.duration)
    };
    let waiting = |name: &Value| {
        StepName::named(name.as_str()?)
            .map(StepName::name)
            .or((name == "sandbox").then_some("sandbox"))
    };
    Some(Teardown {
        pod: serde_json::from_value(object["pod"].clone()).ok()?,
        object: None,
        workload: None,
        sandbox: text(&object["sandbox_id"]),
        trace_id: [0; 16],
        outcome: Outcome::named(&text(&object["outcome"])).unwrap_or(Outcome::Unfinished),
        trigger: Trigger::named(&text(&object["trigger"])).unwrap_or(Trigger::Unknown),
        trigger_detail: object["trigger_detail"].as_str().map(Into::into),
        partial: object["partial"] == true,
        start,
        duration: steps.iter().map(end).max()?,
        waiting: items(&object["waiting"]).filter_map(waiting).collect(),
        findings: finding.into_iter().collect(),
        diagnosis,
        steps,
    })
}
