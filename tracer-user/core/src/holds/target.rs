//! From the words that a user has typed to an object.

use super::Error;
use super::reader::{Reader, Unread};
use crate::model::answer::Gap;
use crate::model::inquiry::{Query, Reply, Select};
use crate::model::objects::{Kind, Object, resource};
use crate::why::target::{did_you_mean, near_names};

/// Anything else would be another path on the API server.
fn is_name(text: &str) -> bool {
    let is_foreign = |letter: char| "/%?#".contains(letter) || !letter.is_ascii_graphic();
    !text.contains(is_foreign) && !matches!(text, "" | "." | "..")
}

/// The names of a kind's objects. They only serve suggestions, so a failure is no gap.
fn names<'a>(reader: &mut Reader<'a>, kind: &Kind, namespace: &str) -> Vec<&'a str> {
    let namespace = kind.namespaced.then(|| namespace.to_owned());
    match reader.probe(Query::List { resource: kind.resource(), namespace, select: Select::All }) {
        Ok(Reply::Objects(all)) => all.items.iter().map(|each| each.name.name.as_str()).collect(),
        _ => Vec::new(),
    }
}

/// The namespace, if it may be read. The API lists nothing for one that does not exist, which would
/// pass for an all-clear.
pub fn namespace<'a>(reader: &mut Reader<'a>, name: &str) -> Result<Option<&'a Object>, Error> {
    if !is_name(name) {
        return Err(Error::NoSuchObject(format!("{name:?} is not a namespace's name")));
    }
    let is_forbidden = match reader.probe_object(resource::NAMESPACE, "", name) {
        Ok(Some(found)) => return Ok(Some(found)),
        Ok(None) => false,
        Err(unread) if unread.is_forbidden() => true,
        Err(unread) => return Err(unread.into()),
    };
    if is_forbidden {
        // This notes the gap: the namespace may be held itself, or may not exist.
        let _ = reader.get(resource::NAMESPACE, "", name);
        return Ok(None);
    }
    // Objects outlive a namespace whose finalizer was removed by force.
    let pods = reader.list(resource::POD, Some(name), Select::All);
    if !pods.objects.is_empty() || !reader.inventory(Some(name), Select::Deleted).objects.is_empty()
    {
        return Ok(None);
    }
    let others = match reader.kind(resource::NAMESPACE) {
        Some(kind) => names(reader, kind, ""),
        None => Vec::new(),
    };
    let advice = did_you_mean(&near_names(name, others.into_iter()));
    Err(Error::NoSuchObject(format!("the cluster has no namespace {name}{advice}")))
}

/// `A/B` is first a pod B in namespace A, then a kind and a name. A bare name is a pod's, then a
/// namespace's. `flag` is from `-n`.
pub fn find<'a>(
    reader: &mut Reader<'a>,
    target: &str,
    flag: Option<&str>,
    default_namespace: &str,
) -> Result<&'a Object, Error> {
    let here = flag.unwrap_or(default_namespace);
    let (first, name) = target.split_once('/').unwrap_or(("", target));
    if !is_name(name) || !is_name(here) {
        return Err(Error::NoSuchObject(format!("{target} is not a name")));
    }
    let readings = match flag {
        _ if first.is_empty() => vec![("pods", here), ("namespaces", here)],
        None if is_name(first) => vec![("pods", first), (first, here)],
        _ if first == here => vec![(first, here), ("pods", here)],
        _ => vec![(first, here)],
    };
    let (mut tried, mut refusal) = (Vec::new(), None);
    for (word, namespace) in readings {
        let Some(kind) = reader.kinds.named(word) else { continue };
        match reader.probe_object(&kind.resource(), namespace, name) {
            Ok(Some(object)) => return Ok(object),
            Ok(None) => tried.push((kind, namespace)),
            // A reading that was not meant may well be forbidden.
            Err(unread) if unread.is_forbidden() => refusal = refusal.or(Some(unread)),
            Err(unread) => return Err(unread.into()),
        }
    }

    if first.is_empty() && refusal.is_none() && reader.kinds.named(name).is_some() {
        let advice = "give an object's name after it, or leave it out to ask about every kind";
        return Err(Error::NoSuchObject(format!("{name} is a kind: {advice}")));
    }
    let named_kind = reader.kinds.named(first).filter(|_| !first.is_empty());
    let was_tried = |kind: &Kind| tried.iter().any(|(other, _)| *other == kind);
    let meant = match named_kind {
        Some(kind) if was_tried(kind) && flag != Some(first) => Some((kind, here)),
        Some(kind) if flag != Some(first) => {
            let unread = reader.probe_object(&kind.resource(), here, name).err();
            return Err(unread.unwrap_or(Unread::Lacking).into());
        }
        _ => tried.iter().find(|(kind, _)| kind.resource() == resource::POD).copied(),
    };
    if named_kind.is_none() && !first.is_empty() && flag != Some(first) {
        require_whole_discovery(reader, first)?;
    }
    match (meant, refusal) {
        (Some((kind, namespace)), _) => Err(absent(reader, target, name, kind, namespace)),
        (None, Some(unread)) => Err(unread.into()),
        (None, None) if flag.is_some() => Err(Error::NoSuchObject(format!(
            "{}, and as a namespace that contradicts -n {here}",
            Error::NoSuchKind(first.into())
        ))),
        (None, None) => Err(Error::NoSuchKind(first.into())),
    }
}

/// A kind that was not found may belong to an API that is down, unless the word is a namespace.
fn require_whole_discovery(reader: &mut Reader, word: &str) -> Result<(), Error> {
    if reader.kinds.unread.is_empty() {
        return Ok(());
    }
    if is_name(word) && matches!(reader.probe_object(resource::NAMESPACE, "", word), Ok(Some(_))) {
        return Ok(());
    }
    let describe = |gap: Gap| format!("the API {} could not be read: {}", gap.what, gap.reason);
    let gaps: Vec<String> = reader.kinds.unread.iter().map(Gap::of_api).map(describe).collect();
    Err(Error::KindNotSeen { kind: word.into(), gaps: gaps.join("; ") })
}

fn absent(reader: &mut Reader, target: &str, name: &str, kind: &Kind, namespace: &str) -> Error {
    let mut near = near_names(name, names(reader, kind, namespace).into_iter());
    let mut place = String::new();
    if kind.namespaced {
        place = format!(" in namespace {namespace}");
    }
    for other in &mut near {
        let before = if kind.resource() == resource::POD { namespace } else { &kind.resource() };
        *other = format!("{before}/{other}");
    }
    Error::NoSuchObject(format!("the cluster has no {target}{place}{}", did_you_mean(&near)))
}
