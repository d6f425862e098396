//! Warning Events on what is stuck or was killed, so that `kubectl describe` gives the cause.

mod ledger;
mod message;
mod post;
#[cfg(test)]
mod stand_in_tests;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;
use tokio::sync::mpsc;

use super::Cluster;
use ledger::{Ledger, REPEAT_AFTER, Ticket};
use message::message;
use post::{Poster, Queued};
use termtrace_core::holds::{Held, watch};
use termtrace_core::model::api::ObjectName;
use termtrace_core::model::cause::{Outcome, StepName};
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::inquiry::STUCK_EVENT;
use termtrace_core::model::report::{Finding, Report, Teardown};
use termtrace_core::model::time::{Nanos, SECOND};
use termtrace_core::wire::Runbook;
use termtrace_core::wire::event::CULPRIT_ANNOTATION;

const MOST_QUEUED: usize = 256;

/// Lets a burst through, and then one at a time.
struct Ration {
    tokens: u64,
    refilled: Nanos,
}

impl Ration {
    const BURST: u64 = 25;
    const ONE_EVERY: Nanos = 5 * SECOND;
    const FULL: Self = Self { tokens: Self::BURST, refilled: 0 };

    fn take(&mut self, now: Nanos) -> bool {
        let earned = now.saturating_sub(self.refilled) / Self::ONE_EVERY;
        self.refilled += earned * Self::ONE_EVERY;
        self.tokens = (self.tokens + earned).min(Self::BURST);
        self.tokens.checked_sub(1).map(|left| self.tokens = left).is_some()
    }
}

pub struct Events {
    queue: mpsc::Sender<Queued>,
    given_up: mpsc::Receiver<Ticket>,
    /// Empty for a watcher, which is of no node.
    node: String,
    /// Apart, so that a rollout of pods that ignore SIGTERM cannot silence a stuck one.
    stuck_ration: Ration,
    forced_ration: Ration,
    ledger: Ledger,
    runbook: Runbook,
    dropped: Arc<AtomicU64>,
}

impl Events {
    pub fn start(cluster: Cluster, node: String, runbook: Runbook) -> Self {
        Self::with_pause(cluster, node, runbook, post::FIRST_PAUSE)
    }

    fn with_pause(cluster: Cluster, node: String, runbook: Runbook, first_pause: Duration) -> Self {
        let (queue, queued) = mpsc::channel(MOST_QUEUED);
        let (given_up, tickets) = mpsc::channel(MOST_QUEUED + post::MOST_UNDER_WAY);
        let started = Self::new(queue, tickets, node, runbook);
        let (dropped, is_failing) = (Arc::clone(&started.dropped), false.into());
        let poster =
            Poster { cluster: cluster.clone(), first_pause, dropped, given_up, is_failing };
        cluster.spawn(poster.run(queued));
        started
    }

    fn new(
        queue: mpsc::Sender<Queued>,
        given_up: mpsc::Receiver<Ticket>,
        node: String,
        runbook: Runbook,
    ) -> Self {
        Self {
            queue,
            given_up,
            node,
            stuck_ration: Ration::FULL,
            forced_ration: Ration::FULL,
            ledger: Ledger::default(),
            runbook,
            dropped: Arc::default(),
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    fn take_back_given_up(&mut self) {
        while let Ok(ticket) = self.given_up.try_recv() {
            self.ledger.take_back(&ticket);
        }
    }

    /// `api_version` is that of the report's subject.
    pub(crate) fn add_held(&mut self, report: &watch::Report, api_version: &str, now: Nanos) {
        self.take_back_given_up();
        let uid = &report.subject().uid;
        if !matches!(report, watch::Report::Still(_)) {
            self.ledger.forget(uid, now);
        }
        let (watch::Report::Held(held) | watch::Report::Still(held)) = report else { return };
        let diagnosis = held.diagnosis();
        if !self.ledger.is_news(uid, &diagnosis, now) {
            return;
        }
        if !self.stuck_ration.take(now) {
            return self.count_as_dropped();
        }
        let lead = format!("Stuck at {}", StepName::ApiDelete);
        let mut event = self.event(&held.subject, api_version, STUCK_EVENT, &lead, &diagnosis);
        event.metadata.name = Some(shared_name(held));
        self.post(event, uid, &diagnosis, now);
    }

    pub fn add(&mut self, report: &Report, now: Nanos) {
        self.take_back_given_up();
        match report {
            Report::Stuck { teardown, .. } => {
                if let Some(first) = teardown.findings.first() {
                    self.ledger.on_finding(&teardown.sandbox, &first.diagnosis);
                }
                self.stuck(teardown, now);
            }
            Report::Progress(teardown) => self.stuck(teardown, now),
            Report::Finished(teardown) => self.finished(teardown, now),
            Report::Ready { .. } | Report::Lost { .. } | Report::StepEnded { .. } => {}
        }
    }

    fn stuck(&mut self, teardown: &Teardown, now: Nanos) {
        let (sandbox, first) = (&teardown.sandbox, teardown.findings.first());
        self.ledger.observe(sandbox, first.map(|finding| &finding.diagnosis), now);
        let Some(Finding { step, diagnosis }) = first else { return };
        if !self.ledger.is_news(sandbox, diagnosis, now) {
            return;
        }
        // One that the ration holds back is tried again with the next reminder.
        if !self.stuck_ration.take(now) {
            return self.count_as_dropped();
        }
        let lead = format!("Stuck at {}", step.place());
        self.send(teardown, STUCK_EVENT, &lead, diagnosis, now);
    }

    fn finished(&mut self, teardown: &Teardown, now: Nanos) {
        let sandbox = &teardown.sandbox;
        self.ledger.forget(sandbox, now);
        let Some(diagnosis) = &teardown.diagnosis else { return };
        if teardown.outcome != Outcome::Forced {
            return;
        }
        // A kill that the node's shortage has caused is part of that episode.
        self.ledger.observe(sandbox, Some(diagnosis), now);
        if self.ledger.is_news(sandbox, diagnosis, now) {
            if self.forced_ration.take(now) {
                self.send(teardown, "TeardownForced", "Killed by force", diagnosis, now);
            } else {
                self.count_as_dropped();
            }
        }
        self.ledger.forget(sandbox, now);
    }

    fn send(
        &mut self,
        teardown: &Teardown,
        reason: &str,
        lead: &str,
        diagnosis: &Diagnosis,
        now: Nanos,
    ) {
        let event = self.event(&ObjectName::of_pod(&teardown.pod), "v1", reason, lead, diagnosis);
        self.post(event, &teardown.sandbox, diagnosis, now);
    }

    /// `key` names its subject in the ledger.
    fn post(&mut self, event: Event, key: &str, diagnosis: &Diagnosis, now: Nanos) {
        let ticket = self.ledger.posted(key, diagnosis, now);
        if let Err(refused) = self.queue.try_send(Queued { event, ticket }) {
            self.ledger.take_back(&refused.into_inner().ticket);
            self.count_as_dropped();
        }
    }

    fn count_as_dropped(&self) {
        self.dropped.fetch_add(1, Ordering::Relaxed);
    }

    fn event(
        &self,
        about: &ObjectName,
        api_version: &str,
        reason: &str,
        lead: &str,
        diagnosis: &Diagnosis,
    ) -> Event {
        let now = Some(Time(Timestamp::now()));
        let namespace = Some(about.namespace.clone()).filter(|name| !name.is_empty());
        let culprit =
            diagnosis.culprit.as_ref().and_then(|culprit| serde_json::to_string(culprit).ok());
        Event {
            metadata: ObjectMeta {
                namespace: Some(about.events_namespace().into()),
                annotations: culprit
                    .map(|text| BTreeMap::from([(CULPRIT_ANNOTATION.into(), text)])),
                // Named here and not by the server, so that a second try cannot make a second Event.
                name: Some(format!("termtrace-{:016x}", fastrand::u64(..))),
                ..Default::default()
            },
            involved_object: ObjectReference {
                api_version: Some(api_version.into()),
                kind: Some(about.kind.clone()),
                namespace,
                name: Some(about.name.clone()),
                uid: Some(about.uid.clone()),
                ..Default::default()
            },
            type_: Some("Warning".into()),
            reason: Some(reason.into()),
            message: Some(message(lead, diagnosis, &self.runbook)),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            source: Some(EventSource {
                component: Some("termtrace".into()),
                host: Some(self.node.clone()).filter(|name| !name.is_empty()),
            }),
            ..Default::default()
        }
    }
}

/// Two watchers overlap in a rolling update. Both give an Event this name, so it is stored once.
fn shared_name(held: &Held) -> String {
    let (diagnosis, mut digest) = (&held.end.diagnosis, DefaultHasher::new());
    let culprit = diagnosis.culprit.as_ref().map(|culprit| &culprit.name);
    let finding = (diagnosis.cause.name(), diagnosis.certainty().name(), culprit);
    (&held.subject.uid, finding, held.age / REPEAT_AFTER).hash(&mut digest);
    format!("termtrace-{:016x}", digest.finish())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use termtrace_core::model::answer::Culprit;
    use termtrace_core::model::cause::{Cause, Trigger};
    use termtrace_core::model::identity::PodName;
    use termtrace_core::model::report::Step;

    use super::*;

    /// A teardown that is known only by the step at which it is stuck.
    pub fn stuck_at(pod: PodName, finding: Finding) -> Teardown {
        Teardown {
            grace: None,
            casualties: Default::default(),
            sandbox: String::new(),
            pod,
            workload: None,
            trace_id: [0; 16],
            outcome: Outcome::Unfinished,
            trigger: Trigger::Unknown,
            trigger_detail: None,
            partial: true,
            start: finding.step.start,
            duration: finding.step.duration,
            steps: vec![finding.step.clone()],
            waiting: Vec::new(),
            diagnosis: Some(finding.diagnosis.clone()),
            findings: vec![finding],
        }
    }

    /// The reasons of the Events for three pods that get stuck on this culprit and are then killed.
    fn reasons(culprit: Culprit) -> Vec<String> {
        let (queue, mut queued) = mpsc::channel(MOST_QUEUED);
        let mut events =
            Events::new(queue, mpsc::channel(1).1, "worker-3".into(), Runbook::default());
        for sandbox in ["a", "b", "c"] {
            let step =
                Step::stuck_since(StepName::Exit, SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH);
            let diagnosis =
                Diagnosis::new(Cause::Unknown, String::new(), "").proven(culprit.clone());
            let stuck = stuck_at(PodName::default(), Finding { step, diagnosis });
            let stuck = Teardown { sandbox: sandbox.into(), ..stuck };
            events.add(&Report::Progress(stuck.clone()), SECOND);
            events.add(&Report::Progress(stuck.clone()), SECOND);
            events.add(&Report::Finished(Teardown { outcome: Outcome::Forced, ..stuck }), SECOND);
        }
        assert_eq!(events.dropped(), 0);
        std::iter::from_fn(|| queued.try_recv().ok()?.event.reason).collect()
    }

    #[test]
    fn each_pod_gets_its_events_unless_the_node_is_the_culprit() {
        assert_eq!(
            reasons(Culprit::process("agent", 7)),
            ["TeardownStuck", "TeardownForced"].repeat(3)
        );
        assert_eq!(reasons(Culprit::node("cpu")), ["TeardownStuck"]);
    }

    #[test]
    fn a_burst_passes_and_then_one_event_at_a_time() {
        let mut ration = Ration::FULL;
        let mut passed = |at: Nanos| (0..100).filter(|_| ration.take(at * SECOND)).count();
        assert_eq!([passed(1000), passed(1004), passed(1010), passed(9000)], [25, 0, 2, 25]);
    }
}
