//! `why` on a node: the same core as tracing, fed with samples of the node's present state.

mod history;
mod sampling;
mod wait;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use termtrace_core::journal;
use termtrace_core::model::api::ApiPod;
use termtrace_core::model::identity::PodName;
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{SECOND, nanos};
use termtrace_core::teardown::{PodStatus, Settings};
use termtrace_core::why::target::{self, Candidate};
use termtrace_core::why::{Answer, MAY_BE_STUCK_UNSEEN, NotStuck};
use termtrace_core::wire::recording::RunSettings;

use crate::inspect::{self, NoRuntime, Runtimes, Survey, bounded};
use crate::kernel::preflight;
use crate::run::Run;
use crate::store::Stored;
use crate::{Error, clock};
pub use history::History;
pub(crate) use history::{teardowns, within_disk_wait};
pub use wait::until_settled;

/// Every risky read has its own, much shorter limit. This one is for a runtime folder that is dead.
const LAST_RESORT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Question {
    /// A pod, by any of its names. Without it, every stuck pod.
    pub target: Option<String>,
    pub namespace: Option<String>,
    pub stuck_after: Duration,
    /// Where to save what the answer rests on.
    pub record: Option<PathBuf>,
}

impl Question {
    fn is_in_namespace(&self, pod: &PodName) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
    }
}

/// The pods that are on this node now.
pub struct Node {
    name: String,
    pub(crate) runtimes: Runtimes,
    pub(crate) survey: Survey,
    /// Its pods in the API.
    objects: Vec<ApiPod>,
}

pub(crate) fn hangs() -> Error {
    Error::Hangs(bounded::unanswered().join("; "))
}

impl Node {
    pub fn survey() -> Result<Self, Error> {
        preflight::inspection_privileges()?;
        let (runtimes, survey) =
            bounded::within(LAST_RESORT, "the list of pods".into(), inspect::survey)
                .ok_or_else(hangs)?;
        if runtimes.is_empty() && survey.remains.is_empty() {
            return Err(NoRuntime.into());
        }
        Ok(Self { name: inspect::name(), runtimes, survey, objects: Vec::new() })
    }

    pub fn is_no_kubernetes_node(&self) -> bool {
        self.runtimes.kubelets.is_empty() && self.candidates().next().is_none()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn pods(&self) -> Vec<PodName> {
        self.survey.pods()
    }

    /// Adds what the API says: the node's name, and the pods on it.
    pub fn add_api(&mut self, name: String, objects: Vec<ApiPod>) {
        self.name = name;
        self.objects = objects;
    }

    /// The UIDs of the pods in question.
    pub fn select(
        &self,
        question: &Question,
        history: &History,
    ) -> Result<BTreeSet<String>, target::NotFound> {
        let all: Vec<Candidate> =
            self.candidates().chain(history.candidates(question.target.is_some())).collect();
        if let Some(name) = &question.target {
            return target::resolve(name, question.namespace.as_deref(), &all);
        }
        match &question.namespace {
            Some(namespace) => target::in_namespace(namespace, &all),
            None => Ok(all.iter().map(|(pod, _)| pod.uid.clone()).collect()),
        }
    }

    pub fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        let containers =
            self.survey.containers.iter().map(|known| (&known.sandbox.pod, known.id.as_str()));
        let remains = self.survey.remains.iter().map(|sandbox| (&sandbox.pod, sandbox.id.as_str()));
        containers.chain(remains).chain(self.objects.iter().map(|object| (&object.pod, "")))
    }

    pub fn examine(
        mut self,
        question: &Question,
        selected: &BTreeSet<String>,
        history: &History,
    ) -> Result<Answer, Error> {
        if self.objects.is_empty() {
            for problem in self.runtimes.problems() {
                log::warn!("{problem}: a pod that was deleted since then shows no sign of it");
            }
        }
        self.survey.containers.retain(|known| selected.contains(&known.sandbox.pod.uid));
        self.survey.remains.retain(|sandbox| selected.contains(&sandbox.pod.uid));
        self.objects.retain(|object| selected.contains(&object.pod.uid));
        let on_node: BTreeSet<String> = self.candidates().map(|(pod, _)| pod.uid.clone()).collect();
        let (mut open, mut past) = history.of(selected, |uid| on_node.contains(uid));
        let settings = RunSettings {
            stuck_after_ns: nanos(question.stuck_after),
            undated_after_ns: Some(SECOND),
            node: self.name.clone(),
            ..RunSettings::default()
        };
        let mut run = recall(&open, history);
        run.engine.change_settings(settings.for_the_core());

        let now = clock::now();
        run.check_wall_clock(now);
        let objects = self
            .objects
            .iter()
            .map(|object| Event::ApiPod { object: Box::new(object.clone()), watched: false });
        let present =
            self.survey.into_events().chain(objects).map(|event| Observation { at: now, event });
        run.recall(self.runtimes.kubelet_starts().chain(present).collect());
        let mut pods = sampling::sample(&mut run)?;
        // A pod that only the flight recorder knows of does not run: it is being torn down, or has gone.
        pods.retain(|status| status.teardown.is_some() || on_node.contains(&status.pod.uid));
        past.extend(open.extract_if(.., |stored| {
            pods.iter().all(|status| status.pod.uid != stored.subject.pod.uid)
        }));

        let unexplained =
            pods.iter().filter(|pod| pod.teardown.as_ref().is_none_or(|it| it.findings.is_empty()));
        for gap in unexplained.flat_map(|pod| &pod.gaps).collect::<BTreeSet<_>>() {
            log::warn!("{}, {MAY_BE_STUCK_UNSEEN}", printable(gap));
        }
        let (mut answer, sandboxes) = answer(question, pods, &self.objects);
        answer.otherwise =
            format!("Nothing shows a sign of being stuck. Pods on this node: {}.", selected.len());
        let past = if question.target.is_some() { past } else { Vec::new() };
        answer.ended = past.iter().flat_map(|stored| history::teardowns(stored)).collect();

        if let Some(path) = &question.record {
            let is_stuck = !answer.stuck.is_empty();
            let stored = if is_stuck || !open.is_empty() {
                open
            } else {
                Vec::from_iter(past.last().copied())
            };
            let mut own = Vec::new();
            // Beside a past teardown, a pod that runs again under the same name is not of interest.
            if is_stuck || stored.is_empty() {
                for sandbox in sandboxes {
                    if stored.iter().all(|kept| kept.subject.sandbox != sandbox) {
                        own.extend(run.journals().and_then(|journals| journals.story(&sandbox)));
                    }
                }
            }
            history::save(path, &stored, own, settings)?;
        }
        Ok(answer)
    }
}

/// What to say of the pods, and the sandboxes that this is about. A pod that is not stuck is
/// mentioned only if it was asked about by name.
fn answer(question: &Question, pods: Vec<PodStatus>, objects: &[ApiPod]) -> (Answer, Vec<String>) {
    let (mut answer, mut sandboxes) = (Answer::default(), Vec::new());
    let is_named = question.target.is_some();
    for status in pods {
        if let Some(teardown) = &status.teardown
            && !teardown.findings.is_empty()
        {
            sandboxes.push(status.sandbox.clone());
            answer.stuck.push(teardown.clone());
        } else if is_named {
            sandboxes.push(status.sandbox.clone());
            if !answer.has_stuck(&status.pod.uid) {
                let has_api = objects.iter().any(|object| object.pod.uid == status.pod.uid);
                answer.not_stuck.push(NotStuck::on_node(status, has_api));
            }
        }
    }
    for object in objects.iter().filter(|object| is_named && object.deletion.is_none()) {
        let uid = &object.pod.uid;
        let is_told =
            answer.has_stuck(uid) || answer.not_stuck.iter().any(|pod| pod.object.uid == *uid);
        if !is_told {
            answer.not_stuck.push(NotStuck::in_api(object));
        }
    }
    (answer, sandboxes)
}

/// Begins from what the agent has seen of the pods that are being torn down.
fn recall(open: &[&Stored], history: &History) -> Run {
    let settings =
        open.first().map_or(Settings::tracing(0), |stored| stored.settings.for_the_core());
    let mut run = Run::with_journals(settings);
    run.recall(journal::merge(open.iter().map(|stored| stored.observations())));
    for status in run.engine.pods() {
        let is_current = open
            .iter()
            .all(|stored| stored.subject.sandbox != status.sandbox || history.is_current(stored));
        // What the agent has not found stuck may have moved on since it last wrote.
        if !is_current || status.teardown.is_none_or(|teardown| teardown.findings.is_empty()) {
            run.observe(clock::now(), Event::Resumed { sandbox: status.sandbox });
        }
    }
    run
}
