//! A node's part of a forecast: the outlook of its pods, and their workloads' last teardowns.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use termtrace_core::model::answer::Gap;
use termtrace_core::model::identity::PodName;
use termtrace_core::model::outlook::{Item, Past};
use termtrace_core::profile::workload_of;

use crate::inspect::{bounded, outlook};
use crate::why::{self, Node};
use crate::{Error, store};

/// Every risky read has its own, much shorter limit. This one is for a runtime folder that is dead.
const LAST_RESORT: Duration = Duration::from_secs(45);
/// Of the flight recorder's latest files, so many are opened, and so many are replayed in all and
/// for one workload.
const MOST_OPENED: usize = 2000;
const MOST_REPLAYED: usize = 400;
const MOST_OF_A_WORKLOAD: usize = 3;

/// Of the pods in `namespace` that are wanted. The history is that of the whole namespace, as a
/// workload may run elsewhere by now.
pub fn outlook(
    node: Node,
    namespace: Option<&str>,
    is_wanted: impl Fn(&PodName) -> bool,
    state_folder: &Path,
) -> Result<Vec<Item>, Error> {
    let (name, runtimes) = (node.name().to_owned(), node.runtimes);
    let mut containers = node.survey.containers;
    containers.retain(|known| {
        let pod = &known.sandbox.pod;
        namespace.is_none_or(|only| only == pod.namespace) && is_wanted(pod)
    });
    let (own_name, namespace) = (name.clone(), namespace.map(str::to_owned));
    let look = move || outlook::read(&own_name, &runtimes, containers);
    let recall = move |folder: &Path| past(folder, namespace.as_deref());
    let (items, past) = std::thread::scope(|scope| {
        let past = scope.spawn(|| why::within_disk_wait(state_folder, recall));
        (bounded::within(LAST_RESORT, "the running pods".into(), look), past.join())
    });
    let mut items = items.ok_or_else(why::hangs)?;
    match past {
        Ok(Some(past)) => items.extend(past.into_iter().map(|past| Item::Past(Box::new(past)))),
        _ => items.push(Item::Gap(Gap::of_node(&name, "its flight recorder does not answer"))),
    }
    Ok(items)
}

fn past(state_folder: &Path, namespace: Option<&str>) -> Vec<Past> {
    let mut counts = BTreeMap::new();
    let mut is_wanted = |pod: &PodName| {
        let count = counts.entry((pod.namespace.clone(), workload_of(pod, None))).or_insert(0);
        *count += 1;
        *count <= MOST_OF_A_WORKLOAD && namespace.is_none_or(|only| only == pod.namespace)
    };
    let opened = store::latest_ended(state_folder).take(MOST_OPENED);
    let chosen = opened.filter(|stored| is_wanted(&stored.subject.pod)).take(MOST_REPLAYED);
    chosen.flat_map(|stored| why::teardowns(&stored)).map(|ended| Past::from(&ended)).collect()
}
