//! The kubelet's Events about pods that it fails to stop. Away from a node, they are the only
//! place where the runtime's and the plugins' errors can be read.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde_json::Value;

use crate::{Cluster, Error};
use termtrace_core::model::answer::Quote;
use termtrace_core::model::api::ObjectName;
use termtrace_core::model::daemon_log::{FAILED_KILL, failures_in_event};
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::error_text::ErrorText;

const PAGE: u32 = 500;
const MOST_PAGES: usize = 8;
/// For each pod.
const MOST_QUOTES: usize = 3;
/// The node's clock dates an Event, and the API server's a deletion.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// One error of one Event.
struct Complaint {
    pod_uid: String,
    last_seen: SystemTime,
    text: ErrorText,
}

/// What one namespace's Events say, the latest first.
#[derive(Default)]
struct Listing {
    complaints: Vec<Complaint>,
    gap: Option<String>,
}

/// Each namespace is listed once, however many of its pods are held.
#[derive(Default)]
pub struct Complaints(HashMap<String, Listing>);

impl Complaints {
    /// Quotes what the kubelet has said of the pod since its deletion, or says why that is not known.
    pub async fn quote(
        &mut self,
        cluster: &Cluster,
        pod: &ObjectName,
        deleted: SystemTime,
        diagnosis: &mut Diagnosis,
    ) {
        if !self.0.contains_key(&pod.namespace) {
            self.0.insert(pod.namespace.clone(), Listing::of(cluster, &pod.namespace).await);
        }
        let listing = &self.0[&pod.namespace];
        diagnosis.evidence.extend(listing.gap.clone());
        for complaint in &listing.complaints {
            if complaint.pod_uid != pod.uid || complaint.last_seen + CLOCK_SKEW < deleted {
                continue;
            }
            let quote = Quote { from: "kubelet".into(), text: complaint.text.to_string() };
            if diagnosis.quotes.len() < MOST_QUOTES && !diagnosis.quotes.contains(&quote) {
                diagnosis.quotes.push(quote);
            }
        }
    }
}

impl Listing {
    async fn of(cluster: &Cluster, namespace: &str) -> Self {
        let mut listing = Self::default();
        let events = format!("the Events of namespace {namespace}");
        listing.gap = match listing.read(cluster, namespace).await {
            Ok(true) => None,
            Ok(false) => Some(format!("only some of {events} were read")),
            Err(error) => Some(format!("{events} could not be listed: {error}")),
        };
        listing.complaints.sort_by_key(|complaint| std::cmp::Reverse(complaint.last_seen));
        listing
    }

    /// True if it has read them all.
    async fn read(&mut self, cluster: &Cluster, namespace: &str) -> Result<bool, Error> {
        let resource = ApiResource::erase::<Event>(&());
        let api =
            Api::<DynamicObject>::namespaced_with(cluster.client.clone(), namespace, &resource);
        let selector = format!("involvedObject.kind=Pod,type=Warning,reason={FAILED_KILL}");
        let mut params = ListParams::default().fields(&selector).limit(PAGE);
        for _ in 0..MOST_PAGES {
            let page = cluster.ask(api.list(&params)).await?;
            for event in &page.items {
                self.complaints.extend(complaints_in(&event.data).unwrap_or_default());
            }
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(true),
            }
        }
        Ok(false)
    }
}

fn complaints_in(event: &Value) -> Option<Vec<Complaint>> {
    if event["source"]["component"] != "kubelet" && event["reportingComponent"] != "kubelet" {
        return None;
    }
    // The older API for Events fills in the first of these, and the newer one the others.
    let times =
        [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
    let last_seen = humantime::parse_rfc3339(times.into_iter().find_map(Value::as_str)?).ok()?;
    let pod_uid = event["involvedObject"]["uid"].as_str()?;
    let texts = failures_in_event(event["reason"].as_str()?, event["message"].as_str()?);
    let complaint = |text| Complaint { pod_uid: pod_uid.into(), last_seen, text };
    Some(texts.into_iter().map(complaint).collect())
}
