//! What Events say of an object that is being deleted. Away from a node, they are the only place
//! where the runtime's errors and an agent's findings can be read.

use std::time::UNIX_EPOCH;

use kube::api::ListParams;
use serde_json::Value;
use termtrace_core::model::daemon_log::{FAILED_KILL, failures_in_event};
use termtrace_core::model::error_text::without_credentials;
use termtrace_core::model::inquiry::{Batch, STUCK_EVENT};
use termtrace_core::model::objects::Notice;
use termtrace_core::wire::event::{CULPRIT_ANNOTATION, LONGEST_MESSAGE};

use crate::pages::{Collection, Page};
use crate::{Cluster, Error};

const PAGE: u32 = 500;
const MOST_PAGES: usize = 8;

pub async fn list(
    cluster: &Cluster,
    namespace: &str,
    reason: &str,
) -> Result<Batch<Notice>, Error> {
    let Collection(events) = Collection::core("events", Some(namespace));
    let mut params =
        ListParams::default().fields(&format!("type=Warning,reason={reason}")).limit(PAGE);
    let mut items = Vec::new();
    for _ in 0..MOST_PAGES {
        let page: Page<Value> = cluster.send(events.list(&params)).await?;
        params.continue_token = page.next();
        items.extend(page.into_items().iter().filter_map(notices_in).flatten());
        if params.continue_token.is_none() {
            break;
        }
    }
    Ok(Batch { items, is_whole: params.continue_token.is_none() })
}

fn notices_in(event: &Value) -> Option<Vec<Notice>> {
    // The older API for Events fills in the first of each of these, and the newer one the others.
    let sources = [&event["source"]["component"], &event["reportingComponent"]];
    let times =
        [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
    let from = sources.into_iter().find_map(Value::as_str)?;
    let last_seen = humantime::parse_rfc3339(times.into_iter().find_map(Value::as_str)?).ok()?;
    let (reason, message) = (event["reason"].as_str()?, event["message"].as_str()?);
    let texts: Vec<String> = match (reason, from) {
        (FAILED_KILL, "kubelet") => {
            failures_in_event(reason, message).iter().map(ToString::to_string).collect()
        }
        // An agent has screened its own message, and a second screen could cut a command.
        (STUCK_EVENT, "termtrace") if message.len() <= LONGEST_MESSAGE => vec![message.into()],
        (FAILED_KILL | STUCK_EVENT, _) => return None,
        _ => vec![without_credentials(message)],
    };
    let culprit = event["metadata"]["annotations"][CULPRIT_ANNOTATION].as_str();
    let notice = Notice {
        about: event["involvedObject"]["uid"].as_str()?.into(),
        from: from.into(),
        last_seen_unix_seconds: last_seen.duration_since(UNIX_EPOCH).ok()?.as_secs(),
        text: String::new(),
        culprit: culprit
            .filter(|text| text.len() <= LONGEST_MESSAGE)
            .and_then(|text| serde_json::from_str(text).ok()),
    };
    Some(texts.into_iter().map(|text| Notice { text, ..notice.clone() }).collect())
}
