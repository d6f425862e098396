//! The resource claims that the kubelet has yet to have unprepared, from its checkpoint.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::drivers;
use super::pod_folder::PodFolder;
use termtrace_core::model::kubelet_work::Claim;

const MOST_CLAIMS: usize = 16;

/// Newer kubelets keep the entries in `Data`, as JSON inside a string. Older ones have them here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Checkpoint {
    data: Option<String>,
    /// Releases differ in its name.
    #[serde(alias = "entries", alias = "ClaimInfoStateList")]
    entries: Option<Vec<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Entry {
    namespace: String,
    claim_name: String,
    #[serde(rename = "PodUIDs")]
    pods: Option<BTreeMap<String, IgnoredAny>>,
    driver_state: Option<BTreeMap<String, IgnoredAny>>,
}

pub fn any_of(pod: &PodFolder) -> bool {
    !entries_of(pod).is_empty()
}

pub fn of(pod: &PodFolder) -> Vec<Claim> {
    let claim = |entry: Entry| {
        let names = entry.driver_state.unwrap_or_default().into_keys();
        Claim {
            name: format!("{}/{}", entry.namespace, entry.claim_name),
            shared: entry.pods.unwrap_or_default().len() > 1,
            drivers: names.map(|name| drivers::dra(pod.root, &pod.kubelet_root, name)).collect(),
        }
    };
    entries_of(pod).into_iter().take(MOST_CLAIMS).map(claim).collect()
}

fn entries_of(pod: &PodFolder) -> Vec<Entry> {
    match pod.root.text(&format!("{}/dra_manager_state", pod.kubelet_root)) {
        // Few pods have a claim, so the rest are spared the parsing.
        Some(text) if text.contains(&pod.uid) => parse(&text, &pod.uid).unwrap_or_default(),
        _ => Vec::new(),
    }
}

fn parse(text: &str, pod_uid: &str) -> Option<Vec<Entry>> {
    let mut checkpoint: Checkpoint = serde_json::from_str(text).ok()?;
    if let Some(data) = checkpoint.data {
        checkpoint = serde_json::from_str(&data).ok()?;
    }
    let mut entries = checkpoint.entries?;
    entries.retain(|entry| entry.pods.as_ref().is_some_and(|pods| pods.contains_key(pod_uid)));
    Some(entries)
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn any_checkpoint_of_either_form_gives_the_pods_claims_and_a_cut_one_gives_none() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..1000 {
            let (mut entries, mut expected) = (Vec::new(), Vec::new());
            for number in 0..random.usize(..5) {
                let users = ["own", "own-2", "other"].into_iter().filter(|_| random.bool());
                let pods: Map<_, _> = users.map(|uid| (uid.to_owned(), json!({}))).collect();
                if pods.contains_key("own") {
                    expected.push(format!("claim-{number}"));
                }
                entries.push(json!({
                    "ClaimUID": "own",
                    "ClaimName": format!("claim-{number}"),
                    "PodUIDs": if pods.is_empty() { json!(null) } else { json!(pods) },
                    "DriverState": {"gpu.example.com": {"Devices": null}},
                }));
            }
            let text = if random.bool() {
                let name = random.choice(["Entries", "ClaimInfoStateList"]).unwrap();
                json!({"Data": json!({name: entries}).to_string(), "Checksum": 1}).to_string()
            } else {
                json!({"version": "v1", "entries": entries, "checksum": 1}).to_string()
            };
            let found = parse(&text, "own").unwrap();
            assert_eq!(Vec::from_iter(found.into_iter().map(|entry| entry.claim_name)), expected);
            assert!(parse(&text[..random.usize(..text.len())], "own").is_none());
        }
    }
}
