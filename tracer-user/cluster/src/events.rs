//! Warning Events on pods that are stuck or were killed, so that `kubectl describe` gives the cause.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::core::ObjectMeta;
use tokio::sync::mpsc;

use super::Cluster;
use termtrace_core::model::cause::{Cause, Outcome};
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::messages::Meaning;
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::model::text::printable;
use termtrace_core::model::time::{Nanos, SECOND};

const MOST_QUEUED: usize = 256;
/// The API server keeps an Event for an hour, so a pod that stays stuck gets another.
const REPEAT_AFTER: Nanos = 1500 * SECOND;
/// The kubelet's own limit on a message is close to this.
const LONGEST_MESSAGE: usize = 1024;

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
    queue: mpsc::Sender<Event>,
    node: String,
    /// Apart, so that a rollout of pods that ignore SIGTERM cannot silence a stuck one.
    stuck_ration: Ration,
    forced_ration: Ration,
    /// By sandbox, while its teardown lasts.
    told: HashMap<String, (Cause, Nanos)>,
    dropped: Arc<AtomicU64>,
}

impl Events {
    pub fn start(cluster: Cluster, node: String) -> Self {
        let (queue, events) = mpsc::channel(MOST_QUEUED);
        let dropped = Arc::default();
        tokio::spawn(post(cluster, events, Arc::clone(&dropped)));
        Self {
            queue,
            node,
            stuck_ration: Ration::FULL,
            forced_ration: Ration::FULL,
            told: HashMap::new(),
            dropped,
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    pub fn add(&mut self, report: &Report, now: Nanos) {
        let (is_allowed, event) = match report {
            Report::Stuck { teardown, .. } | Report::Progress(teardown) => {
                let Some(finding) = teardown.findings.first() else { return };
                let cause = finding.diagnosis.cause;
                if self
                    .told
                    .get(&teardown.sandbox)
                    .is_some_and(|(told, at)| *told == cause && now < at + REPEAT_AFTER)
                {
                    return;
                }
                // One that the ration holds back is tried again with the next reminder.
                let is_allowed = self.stuck_ration.take(now);
                if is_allowed {
                    self.told.insert(teardown.sandbox.clone(), (cause, now));
                }
                let lead = format!("Stuck at {}", finding.step.place());
                (is_allowed, self.event(teardown, "TeardownStuck", &lead, &finding.diagnosis))
            }
            Report::Finished(teardown) => {
                self.told.remove(&teardown.sandbox);
                let Some(diagnosis) =
                    teardown.diagnosis.as_ref().filter(|_| teardown.outcome == Outcome::Forced)
                else {
                    return;
                };
                (
                    self.forced_ration.take(now),
                    self.event(teardown, "TeardownForced", "Killed by force", diagnosis),
                )
            }
            Report::Ready { .. } | Report::Lost { .. } | Report::StepEnded { .. } => return,
        };
        if !is_allowed || self.queue.try_send(event).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn event(&self, teardown: &Teardown, reason: &str, lead: &str, diagnosis: &Diagnosis) -> Event {
        let pod = &teardown.pod;
        let mut message = printable(&format!(
            "{lead}: {}. {} Fix: {}",
            diagnosis.cause,
            diagnosis.summary,
            diagnosis.remedy()
        ));
        if message.len() > LONGEST_MESSAGE {
            // Half a command is worse than none.
            message = printable(&format!(
                "{lead}: {}. For the fix, run `termtrace why`. {}",
                diagnosis.cause, diagnosis.summary
            ));
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        }
        let now = Some(Time(Timestamp::now()));
        Event {
            metadata: ObjectMeta {
                namespace: Some(pod.namespace.clone()),
                generate_name: Some("termtrace-".into()),
                ..Default::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(pod.namespace.clone()),
                name: Some(pod.name.clone()),
                uid: Some(pod.uid.clone()),
                ..Default::default()
            },
            type_: Some("Warning".into()),
            reason: Some(reason.into()),
            message: Some(message),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            source: Some(EventSource {
                component: Some("termtrace".into()),
                host: Some(self.node.clone()),
            }),
            ..Default::default()
        }
    }
}

async fn post(cluster: Cluster, mut events: mpsc::Receiver<Event>, dropped: Arc<AtomicU64>) {
    const TRIES: u32 = 4;
    let mut is_failing = false;
    while let Some(event) = events.recv().await {
        let api = Api::<Event>::namespaced(
            cluster.client.clone(),
            event.metadata.namespace.as_deref().unwrap_or_default(),
        );
        for tries in 1..=TRIES {
            let Err(error) = cluster.ask(api.create(&Default::default(), &event)).await else {
                is_failing = false;
                break;
            };
            if tries < TRIES && error.code().is_none_or(|code| code == 429 || code >= 500) {
                tokio::time::sleep(Duration::from_secs(1 << tries)).await;
                continue;
            }
            dropped.fetch_add(1, Ordering::Relaxed);
            // A namespace that is being deleted takes no Event, which is nothing to mend.
            let text = error.to_string();
            if error.code() != Some(404)
                && !Meaning::NamespaceTerminating.is_in(&text)
                && !std::mem::replace(&mut is_failing, true)
            {
                log::warn!("cannot post an Event: {}", printable(&text));
            }
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_one_event_at_a_time() {
        let mut ration = Ration::FULL;
        let mut passed = |at: Nanos| (0..100).filter(|_| ration.take(at * SECOND)).count();
        assert_eq!([passed(1000), passed(1004), passed(1010), passed(9000)], [25, 0, 2, 25]);
    }
}
