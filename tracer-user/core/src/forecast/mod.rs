//! What would go wrong if some pods were stopped now.
//!
//! A forecast is an [`Inquiry`] whose replies are the API's objects and the nodes' outlooks. All of
//! it is judged here, wherever it was read, so its recording replays to the same answer.

mod drain;
mod history;
mod subjects;

use std::collections::BTreeMap;

use crate::diagnose::hazards::{self, Hazard};
use crate::holds::ahead::Ahead;
use crate::holds::{Error, Inquiry};
use crate::model::answer::Gap;
use crate::model::api::{ObjectName, Workload};
use crate::model::cause::Expect;
use crate::model::inquiry::{Batch, Failure, Reply, Scope};
use crate::profile::workload_of;
use crate::wire::forecast::{Drain, Forecast};
use crate::wire::{Line, Name};
use history::History;
use subjects::{Outlooks, Subject};

/// The whole of one forecast.
pub struct Answer {
    /// By workload, the one with the worst hazard first.
    pub hazards: Vec<Forecast>,
    pub drain: Option<Drain>,
    pub gaps: Vec<Gap>,
    /// How many pods it is about.
    pub pods: usize,
    /// Which those are, such as `of namespace shop`.
    pub whose: String,
    /// Without them, nothing says whether a pod is `blocked`.
    pub has_budgets: bool,
}

impl Answer {
    pub fn lines(&self) -> Vec<Line> {
        let hazards = self.hazards.iter().cloned().map(Line::Forecast);
        let gaps = self.gaps.iter().cloned().map(Line::Gap);
        hazards.chain(self.drain.clone().map(Line::Drain)).chain(gaps).collect()
    }

    /// Whether so much was not seen that having no hazard is no all-clear. As in `why`, a missing
    /// right does not count, unless it is that to see the pods.
    pub fn is_inconclusive(&self) -> bool {
        self.gaps.iter().any(|gap| !gap.is_forbidden || gap.what == "pods")
    }
}

/// `scope` is that of the inquiry's question.
pub fn answer(inquiry: &Inquiry, scope: &Scope) -> Result<Answer, Error> {
    let outlooks = Outlooks::of(inquiry, scope);
    let (ahead, api_gap) = match (inquiry.ahead(scope), scope) {
        (Ok(Some(ahead)), _) => (ahead, None),
        (Ok(None), _) => (Ahead::without_the_api(scope), None),
        // A node has much to tell by itself.
        (Err(error), Scope::Node { .. }) => {
            (Ahead::without_the_api(scope), Some(Gap::new("the API", &error.to_string())))
        }
        (Err(error), _) => return Err(error),
    };
    let history = History::of(&outlooks.past);
    let mut subjects = outlooks.subjects(&ahead);
    let mut lines = Vec::new();
    for subject in &mut subjects {
        subject.hazards.extend(hazards::of(&subject.prospect));
        subject.hazards.extend(history.forced_again(subject));
        subject.drop_what_is_explained();
        lines.extend(subject.hazards.iter().map(|hazard| line_of_pod(subject, hazard)));
    }
    for (object, hazard) in ahead.hazards.iter().filter(|(object, _)| !object.name.is_pod()) {
        lines.push(line(&object.name, hazard));
    }
    sort(&mut lines);

    let mut gaps = ahead.gaps.clone();
    gaps.extend(api_gap.into_iter().chain(outlooks.gaps(&ahead)));
    let drain =
        ahead.drained.as_ref().map(|node| drain::estimate(node, &subjects, &ahead, &history));
    Ok(Answer {
        hazards: lines,
        drain,
        gaps,
        pods: subjects.len(),
        whose: whose(scope, &ahead),
        has_budgets: ahead.has_budgets,
    })
}

fn whose(scope: &Scope, ahead: &Ahead) -> String {
    match (scope, &ahead.namespace) {
        (Scope::Node { name, namespace: None, .. }, _) => format!("on node {name}"),
        (Scope::Node { name, namespace: Some(only), .. }, _) => {
            format!("of namespace {only} on node {name}")
        }
        (Scope::Target { target, .. }, None) => format!("of {target}"),
        (Scope::Target { target, .. }, Some(only)) if !ahead.spans_nodes => {
            format!("of {target} in namespace {only}")
        }
        (_, Some(only)) => format!("of namespace {only}"),
        (_, None) => "of the cluster".into(),
    }
}

/// The reply that a node's printed outlook stands for. A line that cannot be read may have been a
/// pod's, so it is a failure.
pub fn read_outlook<'a>(lines: impl Iterator<Item = &'a str>) -> Reply {
    match lines.map(serde_json::from_str).collect() {
        Ok(items) => Reply::Outlook(Batch::whole(items)),
        Err(error) => Reply::Failed(Failure::saying(format!(
            "it sent a line that is damaged, or from a newer termtrace: {error}"
        ))),
    }
}

fn line(name: &ObjectName, hazard: &Hazard) -> Forecast {
    let diagnosis = &hazard.diagnosis;
    Forecast {
        pod: name.as_pod(),
        object: name.unless_pod(),
        container: hazard.container.clone(),
        expect: Name::Known(hazard.expect),
        cause: Name::Known(diagnosis.cause),
        summary: diagnosis.summary.clone(),
        evidence: diagnosis.evidence.clone(),
        remedy: diagnosis.remedy(),
        runbook: diagnosis.cause.runbook(),
        blame: diagnosis.into(),
        ..Forecast::default()
    }
}

fn line_of_pod(subject: &Subject, hazard: &Hazard) -> Forecast {
    Forecast {
        workload: subject.workload().cloned(),
        node: Some(subject.node.to_owned()).filter(|node| !node.is_empty()),
        ..line(&ObjectName::of_pod(subject.pod), hazard)
    }
}

/// The namespace and the workload under which a line is told. An object stands for itself.
pub fn group_of(line: &Forecast) -> (String, Workload) {
    let workload = match &line.object {
        Some(object) => Workload { kind: object.kind.clone(), name: object.name.clone() },
        None => workload_of(&line.pod, line.workload.as_ref()),
    };
    (line.pod.namespace.clone(), workload)
}

fn sort(lines: &mut [Forecast]) {
    let mut worst = BTreeMap::new();
    for line in lines.iter() {
        let known = worst.entry(group_of(line)).or_insert(Name::Known(Expect::Blocked));
        *known = line.expect.clone().min(known.clone());
    }
    lines.sort_by_cached_key(|line| {
        let group = group_of(line);
        let within = (line.expect.clone(), line.cause.clone(), line.container.clone());
        (worst.get(&group).cloned(), group, within, line.pod.name.clone())
    });
}
