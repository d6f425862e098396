//! Finds the pod that an operator means.

use std::collections::BTreeSet;

use crate::model::identity::PodName;

/// Shorter ids would match too much.
const SHORTEST_PREFIX: usize = 4;
const MOST_SUGGESTIONS: usize = 3;

#[derive(Debug, thiserror::Error)]
#[error("no pod on this node matches {target}{}", advice(.suggestions))]
pub struct NotFound {
    target: String,
    suggestions: Vec<String>,
}

impl NotFound {
    pub fn has_suggestions(&self) -> bool {
        !self.suggestions.is_empty()
    }
}

fn advice(suggestions: &[String]) -> String {
    match suggestions {
        [] => ". `kubectl get pod -o wide` shows a pod's node. With a kubeconfig, `why` also finds what is held in the API".into(),
        near => format!(". Did you mean {}?", near.join(" or ")),
    }
}

/// A pod, with the id of one of its containers or of its sandbox.
pub type Candidate<'a> = (&'a PodName, &'a str);

/// The UIDs of the pods that `target` names. A name may be that of several.
pub fn resolve(
    target: &str,
    namespace: Option<&str>,
    all: &[Candidate],
) -> Result<BTreeSet<String>, NotFound> {
    let in_namespace = |pod: &PodName| namespace.is_none_or(|namespace| pod.namespace == namespace);
    let (first, name) = target.split_once('/').unwrap_or(("", target));
    let is_bare = matches!(first.to_ascii_lowercase().as_str(), "" | "pod" | "pods" | "po");
    // As `kubectl describe` shows a container's id.
    let id = target.split_once("://").map_or(target, |(_, id)| id);
    let is_prefix_of = |whole: &str| id.len() >= SHORTEST_PREFIX && whole.starts_with(id);
    let readings: [&dyn Fn(&Candidate) -> bool; 3] = [
        &|(pod, _)| {
            namespace.is_none() && !first.is_empty() && pod.namespace == first && pod.name == name
        },
        &|(pod, _)| is_bare && !name.is_empty() && pod.name == name && in_namespace(pod),
        &|(pod, container)| {
            (is_prefix_of(&pod.uid) || is_prefix_of(container)) && in_namespace(pod)
        },
    ];
    let matching = |reading: &dyn Fn(&Candidate) -> bool| {
        all.iter().filter(|candidate| reading(candidate)).map(|(pod, _)| pod.uid.clone()).collect()
    };
    let found = readings.into_iter().map(matching).find(|uids: &BTreeSet<String>| !uids.is_empty());
    found.ok_or_else(|| NotFound {
        target: namespace
            .map_or(target.into(), |namespace| format!("{target} in namespace {namespace}")),
        suggestions: near_matches(name, all),
    })
}

pub fn near_matches(name: &str, all: &[Candidate]) -> Vec<String> {
    // A workload's name without its random suffix is the commonest slip.
    let distance = |pod: &PodName| match name.len() >= 3 && pod.name.contains(name) {
        true => Some(usize::from(pod.name != name)),
        false => Some(strsim::damerau_levenshtein(name, &pod.name))
            .filter(|edits| *edits <= 1 + name.len() / 4),
    };
    let near: BTreeSet<(usize, String)> =
        all.iter().filter_map(|(pod, _)| Some((distance(pod)?, pod.to_string()))).collect();
    near.into_iter().take(MOST_SUGGESTIONS).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(target: &str, namespace: Option<&str>) -> Result<String, String> {
        let pod = |namespace: &str, name: &str, uid: &str| PodName {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
        };
        let pods = [
            pod("prod", "web-7d9f", "aaaa-1"),
            pod("test", "web-7d9f", "bbbb-2"),
            pod("pod", "db", "cccc-3"),
            pod("prod", "db", "dddd-4"),
        ];
        let all: Vec<Candidate> =
            pods.iter().zip(["1f2e3d", "4c5b6a", "778899", "abcdef"]).collect();
        resolve(target, namespace, &all)
            .map(|uids| Vec::from_iter(uids).join(" "))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn every_way_of_naming_a_pod_finds_it() {
        for (target, namespace, uids) in [
            ("prod/web-7d9f", None, "aaaa-1"),
            ("pod/web-7d9f", Some("test"), "bbbb-2"),
            ("web-7d9f", None, "aaaa-1 bbbb-2"),
            ("web-7d9f", Some("prod"), "aaaa-1"),
            ("bbbb-2", None, "bbbb-2"),
            ("4c5b", None, "bbbb-2"),
            ("containerd://1f2e3d", None, "aaaa-1"),
            // A namespace comes before a kind, unless -n has given one.
            ("pod/db", None, "cccc-3"),
            ("pod/db", Some("prod"), "dddd-4"),
        ] {
            assert_eq!(find(target, namespace).as_deref(), Ok(uids), "{target}");
        }
    }

    #[test]
    fn a_slip_gets_suggestions() {
        for slip in ["prod/web", "wbe-7d9f", "staging/web-7d9f"] {
            assert!(
                find(slip, None)
                    .unwrap_err()
                    .ends_with("Did you mean prod/web-7d9f or test/web-7d9f?"),
                "{slip}"
            );
        }
        assert!(find("4c", None).is_err());
        assert!(find("mail", None).unwrap_err().contains("kubectl get pod -o wide"));
    }
}
