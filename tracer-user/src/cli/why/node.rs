//! The same core as tracing, fed with samples of the node's present state.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Args;
use super::answer::{Answer, Calm};
use super::history::History;
use crate::cli::Error;
use crate::cli::run::Run;
use crate::cli::target::Candidate;
use crate::export::recording::RunSettings;
use crate::flight::{self, store::Stored};
use crate::kernel::preflight;
use crate::kube::{self, Cluster};
use crate::model::api::ApiPod;
use crate::model::evidence::Request;
use crate::model::observation::{Event, Observation};
use crate::model::time::{MILLISECOND, Nanos, SECOND, nanos};
use crate::node::{self, Runtimes, Survey, bounded, clock};
use crate::teardown::{PodStatus, Settings};

/// The last sample is taken this long after the first.
const SAMPLING: Nanos = 2200 * MILLISECOND;
/// Every risky read has its own, much shorter limit. This one is for a runtime folder that is dead.
const LAST_RESORT: Duration = Duration::from_secs(20);

pub struct Node {
    pub name: String,
    runtimes: Runtimes,
    survey: Survey,
    /// Its pods in the API.
    pub objects: Vec<ApiPod>,
}

fn in_time<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    bounded::within(LAST_RESORT, what.into(), work)
        .ok_or_else(|| Error::NodeHangs(bounded::unanswered().join("; ")))
}

impl Node {
    pub fn survey() -> Result<Self, Error> {
        preflight::inspection_privileges()?;
        let (runtimes, survey) = in_time("the list of pods", node::survey)?;
        if runtimes.is_empty() && survey.remains.is_empty() {
            return Err(node::NoRuntime.into());
        }
        Ok(Self { name: node::name(), runtimes, survey, objects: Vec::new() })
    }

    pub fn is_no_kubernetes_node(&self) -> bool {
        self.runtimes.kubelets.is_empty() && self.candidates().next().is_none()
    }

    pub async fn add_api(&mut self, cluster: &Cluster) -> Result<(), kube::Error> {
        self.name = cluster.own_node(&self.survey.pods()).await?;
        self.objects = cluster.pods_on(&self.name).await?;
        Ok(())
    }

    pub fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        let containers =
            self.survey.containers.iter().map(|known| (&known.sandbox.pod, known.id.as_str()));
        let remains = self.survey.remains.iter().map(|sandbox| (&sandbox.pod, sandbox.id.as_str()));
        containers.chain(remains).chain(self.objects.iter().map(|object| (&object.pod, "")))
    }

    pub fn examine(
        mut self,
        args: &Args,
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
        let is_present = |uid: &str| self.candidates().any(|(pod, _)| pod.uid == uid);
        let (open, past) = history.of(selected, is_present);
        let settings = RunSettings {
            stuck_after_ns: nanos(args.stuck_after),
            undated_after_ns: Some(SECOND),
            node: self.name.clone(),
            ..RunSettings::default()
        };
        let mut run = recall(&open, history.is_kept);
        run.engine.settings = settings.for_the_core();

        let now = clock::now();
        run.check_wall_clock(now);
        let objects = self
            .objects
            .iter()
            .map(|object| Event::ApiPod { object: Box::new(object.clone()), watched: false });
        let present =
            self.survey.into_events().chain(objects).map(|event| Observation { at: now, event });
        run.recall(self.runtimes.kubelet_starts(&[]).chain(present).collect());
        let (pods, journals) = sample(run)?;

        let mut answer = Answer {
            otherwise: format!(
                "Nothing shows a sign of being stuck. Pods on this node: {}.",
                selected.len()
            ),
            ..Answer::default()
        };
        let mut sandboxes = Vec::new();
        for status in pods {
            match &status.teardown {
                Some(teardown) if !teardown.findings.is_empty() => {
                    answer.stuck.push(teardown.clone())
                }
                _ if args.target.is_none() => continue,
                _ => {}
            }
            sandboxes.push(status.sandbox.clone());
            if !answer.stuck.iter().any(|teardown| teardown.pod.uid == status.pod.uid) {
                let has_api = self.objects.iter().any(|object| object.pod.uid == status.pod.uid);
                answer.calm.push(Calm::on_node(status, has_api));
            }
        }
        let past = if args.target.is_some() { past } else { Vec::new() };
        answer.ended = past.iter().flat_map(|stored| super::history::teardowns(stored)).collect();
        for object in
            self.objects.iter().filter(|object| args.target.is_some() && object.deletion.is_none())
        {
            let uid = &object.pod.uid;
            if !answer.calm.iter().any(|calm| calm.object.uid == *uid)
                && !answer.stuck.iter().any(|stuck| stuck.pod.uid == *uid)
            {
                answer.calm.push(Calm::in_api(object));
            }
        }
        if let Some(path) = &args.record {
            // A pod that runs again under the same name is not what the report is about.
            let stored: Vec<&Stored> = if answer.stuck.is_empty() && open.is_empty() {
                past.last().copied().into_iter().collect()
            } else {
                open
            };
            sandboxes.retain(|sandbox| {
                (stored.is_empty() || !answer.stuck.is_empty())
                    && stored.iter().all(|kept| kept.subject.sandbox != *sandbox)
            });
            let own = sandboxes.iter().filter_map(|sandbox| journals.as_ref()?.story(sandbox));
            super::history::save(path, &stored, own.collect(), settings)?;
        }
        Ok(answer)
    }
}

/// Begins from what the agent has seen of the pods that are being torn down.
fn recall(open: &[&Stored], is_current: bool) -> Run {
    let settings =
        open.first().map_or(Settings::tracing(0), |stored| stored.settings.for_the_core());
    let mut run = Run::with_journals(settings);
    run.recall(flight::merge(open.iter().map(|stored| stored.observations())));
    for status in run.engine.pods() {
        // What the agent has not found stuck may have moved on since it last wrote.
        if !is_current || status.teardown.is_none_or(|teardown| teardown.findings.is_empty()) {
            run.observe(clock::now(), Event::Resumed { sandbox: status.sandbox });
        }
    }
    run
}

/// Samples until each open step is cleared or found stuck, or the time is up.
fn sample(mut run: Run) -> Result<(Vec<PodStatus>, Option<flight::journal::Journals>), Error> {
    let mut first_sampled = None;
    loop {
        let at = clock::now();
        run.observe(at, Event::Tick);
        let examine =
            |request| if let Request::Examine(subject) = request { Some(subject) } else { None };
        let subjects: Vec<_> = run.output.requests.drain(..).filter_map(examine).collect();
        let deadline = first_sampled.map_or(Nanos::MAX, |first: Nanos| first + SAMPLING);
        if !subjects.is_empty() && at <= deadline {
            for state in in_time("the pods' state", move || node::examine(&subjects))? {
                run.observe(at, Event::Evidence(Box::new(state)));
            }
            first_sampled.get_or_insert(clock::now());
            continue;
        }
        let pods = run.engine.pods();
        let deadline = *first_sampled.get_or_insert(at) + SAMPLING;
        match run
            .engine
            .next_tick()
            .filter(|tick| *tick.max(&at) <= deadline && pods.iter().any(|status| status.undecided))
        {
            Some(tick) => {
                std::thread::sleep(Duration::from_nanos(tick.saturating_sub(clock::now())))
            }
            None => return Ok((pods, run.journals)),
        }
    }
}
