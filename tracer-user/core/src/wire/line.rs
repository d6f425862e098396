//! The JSON output: one object a line. Scripts depend on these fields, so add freely and rename none.
//!
//! The plugin reads these same types from agents, which may be older or newer than it is. So a
//! field that is missing has a default, and a field, a name or a type that is unknown is kept.
//! The comments here become the descriptions in `docs/output.schema.json`.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::forecast::{Drain, Forecast};
use super::profile::Profile;
use super::values::{Milliseconds, Name, Timestamp};
use crate::model::answer::{Casualties, Command, Culprit, Gap, Link, Quote};
use crate::model::api::{ObjectName, Workload};
use crate::model::cause::{Cause, Certainty, Outcome, StepName, StepState, Trigger};
use crate::model::identity::PodName;
use crate::model::report;
use crate::model::text::place;

/// The fields that only a newer termtrace knows.
type NewerFields = Map<String, Value>;

/// One line of termtrace's JSON output. Ignore the types and the fields that you do not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Line {
    /// The probes are attached and the pods are known, or `watch` has listed its kinds.
    Ready(Ready),
    /// Events were lost, so the teardowns under way are checked against the node.
    Lost {
        events: u64,
        #[serde(flatten)]
        newer: NewerFields,
    },
    /// A step has become stuck, or its cause has changed.
    Stuck(Stuck),
    /// A teardown has ended, or the tracing has.
    Teardown(Teardown),
    /// What `why` was asked about is not being deleted.
    Running(Status),
    /// What `why` was asked about is being deleted, and is not stuck.
    Terminating(Status),
    /// The pod that `why` was asked about has ended, and nobody has deleted it.
    Finished(Status),
    /// What `check` has found.
    Check(Check),
    /// A cause's section of the runbook, from `explain`.
    Explanation(Explanation),
    /// Something could not be read or listed.
    Gap(Gap),
    /// Where the teardowns of one workload spend their time, from `profile`.
    Profile(Profile),
    /// One thing that would go wrong if a pod were stopped now, from `forecast`.
    Forecast(Forecast),
    /// How long a drain of a node would take, from `forecast`.
    Drain(Drain),
    #[serde(untagged)]
    #[cfg_attr(test, schemars(skip))]
    Newer(NewerLine),
}

/// A line of a type that only a newer termtrace knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewerLine {
    #[serde(deserialize_with = "unknown_type")]
    r#type: String,
    #[serde(flatten)]
    fields: NewerFields,
}

/// serde tries `NewerLine` whenever the others fail. A damaged finding must be an error, though,
/// and not pass for a type that can be ignored.
fn unknown_type<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if Line::TYPES.contains(&name.as_str()) {
        return Err(serde::de::Error::custom("the line is damaged"));
    }
    Ok(name)
}

/// Keeps a field that is null apart from one that is missing.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(field).map(Some)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Ready {
    pub pods: usize,
    pub ttrpc_hook: String,
    /// Whether the Kubernetes API is watched.
    pub api: bool,
    /// Only `watch` has this: the kinds that it watches. It has no pods and no hook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kinds: Option<Vec<String>>,
    #[serde(flatten)]
    pub newer: NewerFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Stuck {
    /// For another kind of object, this has only the namespace.
    pub pod: PodName,
    /// Its name, `sandbox`, or null for a step of the whole pod.
    pub container: Option<String>,
    pub container_id: Option<String>,
    pub step: Name<StepName>,
    pub cause: Name<Cause>,
    /// When the step began, or null where nothing dates it.
    pub since: Option<Timestamp>,
    pub attempts: u32,
    /// The causes that remain when the cause is `unknown` and a retry would tell.
    pub candidates: Vec<Name<Cause>>,
    /// Null for what only the API shows.
    pub trace_id: Option<String>,
    pub sandbox_id: String,
    pub workload: Option<Workload>,
    /// What is held, when that is no pod.
    pub object: Option<ObjectName>,
    pub trigger: Name<Trigger>,
    pub steps: Vec<Step>,
    /// What cannot begin until the open steps have ended.
    pub waiting: Vec<String>,
    /// One sentence that names the culprit.
    pub summary: String,
    pub evidence: Vec<String>,
    pub remedy: String,
    pub runbook: String,
    #[serde(flatten)]
    pub blame: Blame,
    /// Only what has asked the API adds this. It is null for what no node holds.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub node: Option<Option<String>>,
    #[serde(flatten)]
    pub newer: NewerFields,
    /// Only the text shows this.
    #[serde(skip)]
    pub trigger_detail: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Teardown {
    /// For another kind of object, this has only the namespace.
    pub pod: PodName,
    /// Only `watch` has this: what was held, when that is no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectName>,
    pub outcome: Name<Outcome>,
    /// Why the outcome is not clean.
    pub cause: Option<Name<Cause>>,
    pub trigger: Name<Trigger>,
    /// What set it off, where that takes explaining. It is also the last of the evidence.
    pub trigger_detail: Option<String>,
    pub workload: Option<Workload>,
    /// The start was missed, or events were lost.
    pub partial: bool,
    pub start: Timestamp,
    pub duration_ms: Milliseconds,
    pub trace_id: String,
    pub sandbox_id: String,
    pub steps: Vec<Step>,
    /// How long its containers were given to stop. Null where nothing shows that.
    pub grace_ms: Option<Milliseconds>,
    pub casualties: Casualties,
    /// What had not begun when the tracing ended.
    pub waiting: Vec<String>,
    pub summary: Option<String>,
    pub evidence: Vec<String>,
    pub remedy: Option<String>,
    pub runbook: Option<String>,
    #[serde(flatten)]
    pub blame: Blame,
    /// Only the plugin adds this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(flatten)]
    pub newer: NewerFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Status {
    /// For another kind of object, this has only the namespace.
    pub pod: PodName,
    /// Null for a pod.
    pub object: Option<ObjectName>,
    pub summary: String,
    pub steps: Vec<Step>,
    /// What a container that is within its grace waits for now.
    #[serde(flatten)]
    pub blame: Blame,
    #[serde(flatten)]
    pub newer: NewerFields,
    /// Only the text shows this.
    #[serde(skip)]
    pub waiting: Vec<String>,
    /// Only the text shows this.
    #[serde(skip)]
    pub trigger_detail: Option<String>,
}

/// The parts of a diagnosis from which its prose is made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Blame {
    /// `proven` if the evidence shows the culprit itself. Null where there is no cause.
    pub certainty: Option<Name<Certainty>>,
    /// Null if it is unknown.
    pub culprit: Option<Culprit>,
    /// From the step's owner to whatever waits for nobody. It may be empty.
    pub chain: Vec<Link>,
    pub quotes: Vec<Quote>,
    /// Best first. One that loses work is given only for a proven culprit.
    pub commands: Vec<Command>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Step {
    pub name: Name<StepName>,
    /// Its name, `sandbox`, or null for a step of the whole pod.
    pub container: Option<String>,
    /// Null where nothing dates it.
    pub start: Option<Timestamp>,
    /// So far, while it has not ended.
    pub duration_ms: Milliseconds,
    pub state: Name<StepState>,
    pub attempts: u32,
    /// A few words on what happened, such as `SIGTERM, handled`.
    pub detail: String,
    /// Where its time went, longest first. A step of under a quarter of a second has none.
    pub waits: Vec<Wait>,
    #[serde(flatten)]
    pub newer: NewerFields,
    /// Only the text uses this, to keep a container apart from the one that restarted it.
    #[serde(skip)]
    pub container_id: Option<String>,
    /// Only the text uses this, to colour a grace that was used up.
    #[serde(skip)]
    pub ran_out: bool,
}

/// All the time that a step spent waiting for one thing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Wait {
    pub duration_ms: Milliseconds,
    /// It is `not sampled` for the time that no sample stands for.
    pub summary: String,
    /// Null if it is unknown.
    pub culprit: Option<Culprit>,
    /// From the step's owner to whatever waits for nobody. It may be empty.
    pub chain: Vec<Link>,
    /// Only where the wait is a fault that the runbook has a section on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Name<Cause>>,
    #[serde(flatten)]
    pub newer: NewerFields,
    /// Only the page uses this, to draw each stretch where it was.
    #[serde(skip)]
    pub periods: Vec<(Timestamp, Milliseconds)>,
}

impl Wait {
    pub fn is_sampled(&self) -> bool {
        self.summary != report::Wait::NOT_SAMPLED
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Check {
    /// Whether the node can be traced.
    pub ok: bool,
    /// The hook that attaches, or null if none does.
    pub ttrpc_hook: Option<String>,
    pub items: Vec<CheckItem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckItem {
    pub name: String,
    pub status: CheckStatus,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    Warning,
    Missing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Explanation {
    pub cause: Name<Cause>,
    /// Where in a teardown it occurs, in prose.
    pub step: String,
    pub meaning: String,
    /// How to check it by hand.
    pub confirm: String,
    pub fix: String,
    pub prevent: String,
    /// The whole section, in Markdown.
    pub text: String,
    pub runbook: String,
}

impl Line {
    /// The `type` of each variant but `Newer`. A test holds this to the schema.
    pub(super) const TYPES: [&str; 13] = [
        "ready",
        "lost",
        "stuck",
        "teardown",
        "running",
        "terminating",
        "finished",
        "check",
        "explanation",
        "gap",
        "profile",
        "forecast",
        "drain",
    ];

    /// The pod that it is about, if any.
    pub fn pod(&self) -> Option<&PodName> {
        match self {
            Self::Stuck(Stuck { pod, .. }) | Self::Teardown(Teardown { pod, .. }) => Some(pod),
            Self::Forecast(forecast) => Some(&forecast.pod),
            Self::Running(status) | Self::Terminating(status) | Self::Finished(status) => {
                Some(&status.pod)
            }
            Self::Ready(_)
            | Self::Lost { .. }
            | Self::Check(_)
            | Self::Explanation(_)
            | Self::Gap(_)
            | Self::Profile(_)
            | Self::Drain(_)
            | Self::Newer(_) => None,
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Stuck {
    pub fn title(&self) -> String {
        title(&self.pod, self.object.as_ref())
    }

    /// Such as `delete (container compute)`.
    pub fn place(&self) -> String {
        let is_sandbox = self.container_id.as_ref() == Some(&self.sandbox_id);
        place(self.step.as_str(), self.container.as_deref(), is_sandbox)
    }

    /// Only a line that has passed through the plugin has one.
    pub fn node_name(&self) -> Option<&str> {
        self.node.as_ref()?.as_deref()
    }

    /// Its own entry in `steps`.
    pub fn stuck_step(&self) -> Option<&Step> {
        self.steps.iter().rfind(|step| {
            step.name == self.step && step.container == self.container && step.start == self.since
        })
    }
}

impl Blame {
    pub fn is_proven(&self) -> bool {
        self.certainty == Some(Name::Known(Certainty::Proven))
    }

    /// The certainty, if it is less than proven. An older agent gives none.
    pub fn doubt(&self) -> Option<&str> {
        if self.is_proven() {
            return None;
        }
        self.certainty.as_ref().map(Name::as_str)
    }
}

impl Teardown {
    pub fn title(&self) -> String {
        title(&self.pod, self.object.as_ref())
    }
}

impl Status {
    pub fn title(&self) -> String {
        title(&self.pod, self.object.as_ref())
    }
}

fn title(pod: &PodName, object: Option<&ObjectName>) -> String {
    match object {
        Some(object) => object.to_string(),
        None => pod.to_string(),
    }
}

impl CheckItem {
    pub fn new(name: &str, status: CheckStatus, detail: impl ToString) -> Self {
        Self { name: name.into(), status, detail: detail.to_string(), fix: None }
    }

    pub fn with_fix(self, fix: &str) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}
