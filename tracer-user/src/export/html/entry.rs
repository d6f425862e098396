//! One pod on the page, as `model.js` reads it. All of its text has been made printable.

use std::time::SystemTime;

use serde::Serialize;
use serde_json::Value;

use crate::export::text::printable;
use crate::export::timestamp;

/// From the least telling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Clean,
    Running,
    Terminating,
    Unfinished,
    Forced,
    Recovered,
    Stuck,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub status: Status,
    /// Empty for a pod.
    kind: String,
    namespace: String,
    name: String,
    uid: String,
    node: String,
    workload: String,
    trigger: String,
    trigger_detail: String,
    trace_id: String,
    sandbox_id: String,
    partial: bool,
    start: Option<String>,
    duration_ms: Option<f64>,
    findings: Vec<Finding>,
    waiting: Vec<String>,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Finding {
    /// Empty when it explains the teardown as a whole.
    step: String,
    container: String,
    cause: String,
    candidates: Vec<String>,
    summary: String,
    evidence: Vec<String>,
    remedy: String,
    runbook: String,
}

/// Name, container, state, offset and duration in milliseconds, attempts and detail.
/// Steps are most of the file, and a tuple halves them.
type Step = (String, String, String, Option<f64>, f64, u64, String);

pub fn text(value: &Value) -> String {
    printable(value.as_str().unwrap_or_default())
}

impl Entry {
    /// `earlier` is what the `stuck` objects of the same teardown have said.
    pub fn new(object: &Value, earlier: Option<Self>) -> Self {
        let subject = &object[if object["object"].is_object() { "object" } else { "pod" }];
        let starts = items(&object["steps"]).filter_map(|step| time(&step["start"]));
        let start = starts.chain(time(&object["start"])).chain(time(&object["since"])).min();
        let steps: Vec<Step> = items(&object["steps"]).map(|each| step(each, start)).collect();
        let ends =
            steps.iter().filter_map(|&(.., offset, duration, _, _)| Some(offset? + duration));

        let (earlier_node, earlier_findings) =
            earlier.map(|earlier| (earlier.node, earlier.findings)).unwrap_or_default();
        let workload = &object["workload"];
        Self {
            status: status(object),
            kind: text(&subject["kind"]),
            namespace: text(&subject["namespace"]),
            name: text(&subject["name"]),
            uid: text(&subject["uid"]),
            node: object["node"].as_str().map_or(earlier_node, printable),
            workload: match workload {
                Value::Object(_) => {
                    format!("{}/{}", text(&workload["kind"]), text(&workload["name"]))
                }
                _ => String::new(),
            },
            trigger: text(&object["trigger"]),
            trigger_detail: text(&object["trigger_detail"]),
            trace_id: text(&object["trace_id"]),
            sandbox_id: text(&object["sandbox_id"]),
            partial: object["partial"] == true,
            start: start.map(timestamp),
            duration_ms: object["duration_ms"].as_f64().or_else(|| ends.reduce(f64::max)),
            findings: findings(object, earlier_findings, &steps),
            waiting: items(&object["waiting"]).map(text).collect(),
            steps,
        }
    }
}

fn status(object: &Value) -> Status {
    match object["outcome"].as_str().or(object["type"].as_str()) {
        Some("clean") => Status::Clean,
        Some("forced") => Status::Forced,
        Some("recovered") => Status::Recovered,
        Some("running") => Status::Running,
        Some("terminating") => Status::Terminating,
        Some("stuck") => Status::Stuck,
        _ if items(&object["steps"]).any(|step| step["state"] == "stuck") => Status::Stuck,
        _ => Status::Unfinished,
    }
}

/// An object has one explanation, yet several steps can be stuck: keep the earlier ones that hold.
fn findings(object: &Value, mut findings: Vec<Finding>, steps: &[Step]) -> Vec<Finding> {
    if object["steps"].is_array() {
        findings.retain(|finding| {
            steps.iter().any(|(name, container, state, ..)| {
                (name, container) == (&finding.step, &finding.container) && state == "stuck"
            })
        });
    }
    let latest = Finding {
        step: text(&object["step"]),
        container: text(&object["container"]),
        cause: text(&object["cause"]),
        candidates: items(&object["candidates"]).map(text).collect(),
        summary: text(&object["summary"]),
        evidence: items(&object["evidence"]).map(text).collect(),
        remedy: text(&object["remedy"]),
        runbook: text(&object["runbook"]),
    };
    if latest.step.is_empty() {
        match findings.iter_mut().find(|finding| finding.cause == latest.cause) {
            Some(same) => {
                (same.summary, same.evidence, same.remedy) =
                    (latest.summary, latest.evidence, latest.remedy)
            }
            // All that a clean teardown can have to say is its trigger, which has its own field.
            None if object["type"] == "teardown" && latest.cause.is_empty() => {}
            None => findings.insert(0, latest),
        }
    } else {
        let place = (&latest.step, &latest.container);
        match findings.iter_mut().find(|finding| (&finding.step, &finding.container) == place) {
            Some(same) => *same = latest,
            None => findings.push(latest),
        }
    }
    findings
}

fn step(step: &Value, origin: Option<SystemTime>) -> Step {
    let offset = time(&step["start"]).and_then(|start| start.duration_since(origin?).ok());
    (
        text(&step["name"]),
        text(&step["container"]),
        text(&step["state"]),
        offset.map(|offset| offset.as_micros() as f64 / 1000.0),
        step["duration_ms"].as_f64().unwrap_or(0.0),
        step["attempts"].as_u64().unwrap_or(1),
        text(&step["detail"]),
    )
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn time(value: &Value) -> Option<SystemTime> {
    humantime::parse_rfc3339(value.as_str()?).ok()
}
