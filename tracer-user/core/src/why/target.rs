//! Finds the pod that an operator means.

use std::collections::BTreeSet;

use crate::model::identity::PodName;

/// Shorter ids would match too much.
const SHORTEST_PREFIX: usize = 4;
const MOST_SUGGESTIONS: usize = 3;

/// The kubectl plugin knows a node's answer by these words.
pub const NO_POD_IN_NAMESPACE: &str = "no pod on this node is in namespace";

#[derive(Debug, thiserror::Error)]
pub enum NotFound {
    #[error("no pod on this node matches {target}{}", advice(.suggestions))]
    Pod { target: String, suggestions: Vec<String> },
    #[error("{NO_POD_IN_NAMESPACE} {namespace}{}", did_you_mean(.suggestions))]
    Namespace { namespace: String, suggestions: Vec<String> },
    #[error("{target} names the namespace {named}, which contradicts -n {flag}: give only one")]
    Contradiction { target: String, named: String, flag: String },
}

impl NotFound {
    /// Whether it tells what to type instead.
    pub fn has_suggestions(&self) -> bool {
        match self {
            Self::Pod { suggestions, .. } | Self::Namespace { suggestions, .. } => {
                !suggestions.is_empty()
            }
            Self::Contradiction { .. } => true,
        }
    }
}

/// A sentence to append to an error, or nothing.
pub fn did_you_mean(suggestions: &[String]) -> String {
    match suggestions {
        [] => String::new(),
        near => format!(". Did you mean {}?", near.join(" or ")),
    }
}

fn advice(suggestions: &[String]) -> String {
    match suggestions {
        [] => ". `kubectl get pod -o wide` shows a pod's node. With a kubeconfig, `why` also finds what is held in the API".into(),
        near => did_you_mean(near),
    }
}

/// Whether a word is one of kubectl's names for the kind.
pub fn means_pod(word: &str) -> bool {
    matches!(word.to_ascii_lowercase().as_str(), "pod" | "pods" | "po")
}

/// The target that kubectl's two words `KIND NAME` stand for.
pub fn of_words(kind: &str, name: &str) -> String {
    // `NAMESPACE/POD` can only be a pod's name already.
    if means_pod(kind) && name.contains('/') { name.into() } else { format!("{kind}/{name}") }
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
    let is_bare = first.is_empty() || means_pod(first);
    // As `kubectl describe` shows a container's id.
    let id = target.split_once("://").map_or(target, |(_, id)| id);
    let is_prefix_of = |whole: &str| id.len() >= SHORTEST_PREFIX && whole.starts_with(id);
    let readings: [&dyn Fn(&Candidate) -> bool; 3] = [
        &|(pod, _)| {
            !first.is_empty() && pod.namespace == first && pod.name == name && in_namespace(pod)
        },
        &|(pod, _)| {
            is_bare
                && !name.is_empty()
                && (pod.name == name || pod.uid == name)
                && in_namespace(pod)
        },
        &|(pod, container)| {
            (is_prefix_of(&pod.uid) || is_prefix_of(container)) && in_namespace(pod)
        },
    ];
    let matching = |reading: &dyn Fn(&Candidate) -> bool| {
        all.iter().filter(|candidate| reading(candidate)).map(|(pod, _)| pod.uid.clone()).collect()
    };
    let found = readings.into_iter().map(matching).find(|uids: &BTreeSet<String>| !uids.is_empty());
    found.ok_or_else(|| match namespace {
        Some(flag)
            if !is_bare && flag != first && all.iter().any(|(pod, _)| pod.namespace == first) =>
        {
            NotFound::Contradiction {
                target: target.into(),
                named: first.into(),
                flag: flag.into(),
            }
        }
        _ => NotFound::Pod {
            target: namespace
                .map_or(target.into(), |namespace| format!("{target} in namespace {namespace}")),
            suggestions: near_matches(name, all),
        },
    })
}

/// The UIDs of the pods in a namespace. Having none is an error, since an all-clear would hide a slip.
pub fn in_namespace(namespace: &str, all: &[Candidate]) -> Result<BTreeSet<String>, NotFound> {
    let pods = all.iter().filter(|(pod, _)| pod.namespace == namespace);
    let uids: BTreeSet<String> = pods.map(|(pod, _)| pod.uid.clone()).collect();
    if !uids.is_empty() {
        return Ok(uids);
    }
    let suggestions = near_names(namespace, all.iter().map(|(pod, _)| pod.namespace.as_str()));
    Err(NotFound::Namespace { namespace: namespace.into(), suggestions })
}

pub fn near_matches(name: &str, all: &[Candidate]) -> Vec<String> {
    nearest(all.iter().filter_map(|(pod, _)| Some((distance(name, &pod.name)?, pod.to_string()))))
}

pub fn near_names<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Vec<String> {
    nearest(names.filter_map(|name| Some((distance(typed, name)?, name.into()))))
}

fn nearest(by_distance: impl Iterator<Item = (usize, String)>) -> Vec<String> {
    let sorted = BTreeSet::from_iter(by_distance);
    sorted.into_iter().take(MOST_SUGGESTIONS).map(|(_, name)| name).collect()
}

/// `None` if `typed` is too far from `name` to be a slip for it.
fn distance(typed: &str, name: &str) -> Option<usize> {
    let typed = typed.to_ascii_lowercase();
    // A workload's name without its random suffix is the commonest slip.
    if typed.len() >= 3 && name.contains(&typed) {
        return Some(usize::from(name != typed));
    }
    Some(strsim::damerau_levenshtein(&typed, name)).filter(|edits| *edits <= 1 + typed.len() / 4)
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
            ("prod/web-7d9f", Some("prod"), "aaaa-1"),
            (&of_words("po", "web-7d9f"), Some("test"), "bbbb-2"),
            (&of_words("pods", "prod/db"), None, "dddd-4"),
            (&of_words("pod", "bbbb-2"), None, "bbbb-2"),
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
    fn two_namespaces_that_differ_are_an_error() {
        assert_eq!(
            find("prod/web-7d9f", Some("test")).unwrap_err(),
            "prod/web-7d9f names the namespace prod, which contradicts -n test: give only one"
        );
        assert!(find("deployment/web", Some("test")).unwrap_err().starts_with("no pod on"));
    }

    #[test]
    fn a_namespace_without_a_pod_is_an_error() {
        let pod = PodName { namespace: "prod".into(), name: "db".into(), uid: "1".into() };
        let all = [(&pod, "a"), (&pod, "b")];
        assert_eq!(Vec::from_iter(in_namespace("prod", &all).unwrap()), ["1"]);
        for (slip, advice) in
            [("prdo", ". Did you mean prod?"), ("PROD", ". Did you mean prod?"), ("mail", "")]
        {
            let error = in_namespace(slip, &all).unwrap_err().to_string();
            assert_eq!(error, format!("no pod on this node is in namespace {slip}{advice}"));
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
