//! What `why` has found, wherever it came from.

use std::process::ExitCode;

use serde_json::json;

use crate::cli::{Console, Error};
use crate::export::json;
use crate::export::text::{Ink, printable};
use crate::model::api::{ApiPod, ObjectName};
use crate::model::identity::PodName;
use crate::model::report::Teardown;
use crate::teardown::PodStatus;

#[derive(Default)]
pub struct Answer {
    pub stuck: Vec<Teardown>,
    /// What was named and is not stuck.
    pub calm: Vec<Calm>,
    /// Teardowns that are over, oldest first.
    pub ended: Vec<Teardown>,
    /// What to say if there is nothing else.
    pub otherwise: String,
}

pub struct Calm {
    pub object: ObjectName,
    /// The JSON `type`.
    pub kind: &'static str,
    pub summary: String,
    pub teardown: Option<Teardown>,
}

impl Calm {
    pub fn on_node(status: PodStatus, has_api: bool) -> Self {
        let (kind, summary) = match (&status.teardown, status.running_containers) {
            (Some(_), _) if has_api => ("terminating", "Nothing shows that it is stuck."),
            (Some(_), _) => (
                "terminating",
                "It is being torn down, or is still to start, and nothing shows that it is stuck.",
            ),
            (None, _) if has_api => {
                ("running", "It has not been deleted, and the node shows no sign of a teardown.")
            }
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
        Self {
            object: ObjectName::of_pod(&status.pod),
            kind,
            summary: summary.into(),
            teardown: status.teardown,
        }
    }

    /// A pod that nobody has deleted.
    pub fn in_api(pod: &ApiPod) -> Self {
        let (kind, summary) = match (pod.finished, pod.reason.as_str()) {
            (false, _) => ("running", "It has not been deleted.".to_owned()),
            (true, "") if !pod.unmatched.is_empty() => (
                "finished",
                format!(
                    "It has ended, and nobody deleted it. A kubelet that restarts ends a pod whose node selector no longer matches, and this one's does not: {}.",
                    pod.unmatched.join("; ")
                ),
            ),
            (true, "") => {
                ("finished", "It has ended, and its object stays until somebody deletes it.".into())
            }
            (true, reason) => {
                let terms: String = pod.unmatched.iter().map(|term| format!("; {term}")).collect();
                (
                    "finished",
                    format!(
                        "Nobody deleted it: the kubelet ended it ({reason}). {}{terms}",
                        pod.message
                    ),
                )
            }
        };
        Self { object: ObjectName::of_pod(&pod.pod), kind, summary, teardown: None }
    }

    fn show(&self, console: &Console) -> Result<(), Error> {
        let Self { object, kind, summary, teardown } = self;
        let pod = pod_name(object);
        let title = if object.is_pod() { pod.to_string() } else { object.to_string() };
        let steps: Vec<_> =
            teardown.iter().flat_map(|teardown| &teardown.steps).map(json::step).collect();
        console.show(
            |style| {
                let timeline = teardown.as_ref().map_or(String::new(), |teardown| style.timeline(teardown));
                let (title, kind) = (style.paint(Ink::Bold, &printable(&title)), style.paint(Ink::Green, kind));
                Some(format!("{title}  {kind}\n{timeline}  {}\n", printable(summary)))
            },
            || Some(json!({"type": kind, "pod": pod, "object": (!object.is_pod()).then_some(object), "summary": summary, "steps": steps})),
        )
    }
}

/// Every result has a `pod`. For another kind of object, it gives the namespace alone.
pub fn pod_name(object: &ObjectName) -> PodName {
    let ObjectName { namespace, name, uid, .. } = object.clone();
    if object.is_pod() {
        PodName { namespace, name, uid }
    } else {
        PodName { namespace, ..PodName::default() }
    }
}

impl Answer {
    pub fn show(&self, console: &Console) -> Result<ExitCode, Error> {
        for teardown in &self.stuck {
            for finding in &teardown.findings {
                console.show(
                    |style| Some(style.stuck(finding, teardown)),
                    || Some(json::stuck(finding, teardown)),
                )?;
            }
        }
        self.calm.iter().try_for_each(|calm| calm.show(console))?;
        for teardown in &self.ended {
            console.show(|style| Some(style.past(teardown)), || Some(json::teardown(teardown)))?;
        }
        if self.stuck.is_empty() && self.calm.is_empty() && self.ended.is_empty() {
            console.show(|_| Some(printable(&self.otherwise)), || None)?;
        }
        Ok(ExitCode::from(u8::from(!self.stuck.is_empty())))
    }
}
