//! Joins what the API and the nodes show of each pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use crate::diagnose::hazards::{Hazard, Prospect};
use crate::holds::Inquiry;
use crate::holds::ahead::Ahead;
use crate::model::answer::Gap;
use crate::model::api::Workload;
use crate::model::cause::{Cause, Expect};
use crate::model::hook::PreStop;
use crate::model::identity::PodName;
use crate::model::inquiry::{Failure, Reply, Scope};
use crate::model::objects::Object;
use crate::model::outlook::{Item, Past, PodOutlook};

const NOT_RECORDED: &str = "its answer was not recorded";

static UNSEEN: LazyLock<PodOutlook> = LazyLock::new(PodOutlook::default);

/// One pod of a forecast.
pub struct Subject<'a> {
    pub pod: &'a PodName,
    /// Empty until it is scheduled.
    pub node: &'a str,
    /// `None` for a static pod, and where the API was not seen.
    pub object: Option<&'a Object>,
    pub prospect: Prospect<'a>,
    pub hazards: Vec<Hazard>,
}

impl<'a> Subject<'a> {
    fn on_node(node: &'a str, outlook: &'a PodOutlook) -> Self {
        let pre_stops = hooks_on_the_node(outlook).collect();
        let prospect = Prospect { outlook, grace_seconds: outlook.grace_seconds, pre_stops };
        Self { pod: &outlook.pod, node, object: None, prospect, hazards: Vec::new() }
    }

    fn in_api(object: &'a Object, outlook: Option<&'a PodOutlook>) -> Option<Self> {
        let details = object.pod()?;
        let outlook = outlook.unwrap_or(&UNSEEN);
        // The API hears late of a container that has just started.
        let mut pre_stops: BTreeMap<&str, PreStop> = hooks_on_the_node(outlook).collect();
        let in_the_api = details.prospects.iter().flat_map(|prospects| &prospects.pre_stops);
        pre_stops.extend(in_the_api.map(|(name, hook)| (name.as_str(), *hook)));
        let prospect = Prospect {
            outlook,
            grace_seconds: Some(details.pod.grace_seconds),
            pre_stops: pre_stops.into_iter().collect(),
        };
        let (pod, node) = (&details.pod.pod, details.node.as_str());
        Some(Self { pod, node, object: Some(object), prospect, hazards: Vec::new() })
    }

    pub fn workload(&self) -> Option<&'a Workload> {
        self.object?.pod()?.pod.workload.as_ref()
    }

    /// That a pod hangs already is worth saying only if nothing tells why.
    pub fn drop_what_is_explained(&mut self) {
        let is_stuck = |hazard: &Hazard| hazard.expect == Expect::Stuck;
        let has_cause = |hazard: &Hazard| hazard.diagnosis.cause != Cause::Unknown;
        if self.hazards.iter().any(|hazard| is_stuck(hazard) && has_cause(hazard)) {
            self.hazards.retain(|hazard| !is_stuck(hazard) || has_cause(hazard));
        }
    }

    /// Whether it has a container to stop, as far as that is known.
    pub fn may_run(&self) -> bool {
        match self.object.and_then(Object::pod) {
            Some(details) => !details.has_ended() && !details.node.is_empty(),
            None => true,
        }
    }
}

fn hooks_on_the_node(outlook: &PodOutlook) -> impl Iterator<Item = (&str, PreStop)> {
    outlook.containers.iter().filter_map(|it| Some((it.name.as_str(), it.pre_stop?)))
}

/// What the nodes have sent.
#[derive(Default)]
pub struct Outlooks<'a> {
    /// By UID, each with its node.
    pods: BTreeMap<&'a str, (&'a str, &'a PodOutlook)>,
    pub past: Vec<&'a Past>,
    asked: BTreeSet<&'a str>,
    answered: BTreeSet<&'a str>,
    failures: Vec<(&'a str, &'a Failure)>,
    gaps: BTreeSet<Gap>,
}

impl<'a> Outlooks<'a> {
    pub fn of(inquiry: &'a Inquiry, scope: &'a Scope) -> Self {
        let mut outlooks = Self::default();
        for (node, reply) in inquiry.replies_of_nodes() {
            outlooks.asked.insert(node);
            let gap = match reply {
                Reply::Outlook(batch) => {
                    outlooks.answered.insert(node);
                    batch.items.iter().for_each(|item| outlooks.add(node, item));
                    (!batch.is_whole).then(|| Gap::of_node(node, "its answer has no end"))
                }
                Reply::Failed(failure) => {
                    outlooks.failures.push((node, failure));
                    None
                }
                _ => Some(Gap::of_node(node, NOT_RECORDED)),
            };
            outlooks.gaps.extend(gap);
        }
        // A node always answers a question that is put on it, but its recording may be cut short.
        if let Scope::Node { name, .. } = scope
            && outlooks.asked.insert(name)
        {
            outlooks.gaps.insert(Gap::of_node(name, NOT_RECORDED));
        }
        outlooks
    }

    fn add(&mut self, node: &'a str, item: &'a Item) {
        match item {
            Item::Pod(outlook) => drop(self.pods.insert(&outlook.pod.uid, (node, outlook))),
            Item::Past(past) => self.past.push(past),
            Item::Gap(gap) => drop(self.gaps.insert(gap.clone())),
            Item::Hidden(gap) => drop(self.gaps.insert(Gap { is_forbidden: true, ..gap.clone() })),
        }
    }

    /// The API's pods, each with the API's hazards, and then those that only a node shows.
    pub fn subjects(&self, ahead: &Ahead<'a>) -> Vec<Subject<'a>> {
        let mut of_pods: BTreeMap<&str, Vec<Hazard>> = BTreeMap::new();
        for (object, hazard) in &ahead.hazards {
            of_pods.entry(&object.name.uid).or_default().push(hazard.clone());
        }
        let (mut on_nodes, mut subjects) = (self.pods.clone(), Vec::new());
        for object in &ahead.pods {
            let uid = object.name.uid.as_str();
            let outlook = on_nodes.remove(uid).map(|(_, outlook)| outlook);
            let Some(subject) = Subject::in_api(object, outlook) else { continue };
            subjects.push(Subject { hazards: of_pods.remove(uid).unwrap_or_default(), ..subject });
        }
        if !ahead.has_owner {
            let others = on_nodes.into_values().filter(|(_, outlook)| {
                ahead.namespace.as_ref().is_none_or(|only| *only == outlook.pod.namespace)
            });
            subjects.extend(others.map(|(node, outlook)| Subject::on_node(node, outlook)));
        }
        subjects
    }

    /// What the nodes could not read, the nodes that were not asked, and the pods that were missed.
    pub fn gaps(&self, ahead: &Ahead) -> Vec<Gap> {
        let mut gaps = Vec::from_iter(self.gaps.iter().cloned());
        for (node, failure) in &self.failures {
            // A tenant may reach no node. Whoever asks about a node or the cluster should be able to.
            let is_forbidden = failure.is_forbidden() && ahead.namespace.is_some();
            gaps.push(Gap { is_forbidden, ..Gap::of_node(node, &failure.words) });
        }
        let reason = "only the API was asked, and `kubectl termtrace forecast` asks the nodes too";
        for node in ahead.nodes().into_iter().filter(|node| !self.asked.contains(node)) {
            gaps.push(Gap { is_forbidden: true, ..Gap::of_node(node, reason) });
        }
        for details in ahead.pods.iter().filter(|pod| !pod.is_deleted()).filter_map(|it| it.pod()) {
            let (pod, node) = (&details.pod.pod, details.node.as_str());
            let is_missed =
                self.answered.contains(node) && !self.pods.contains_key(pod.uid.as_str());
            if is_missed && details.has_running_container {
                let gap = Gap::new(&format!("pod {pod}"), "its node shows no container of it");
                gaps.push(Gap { is_forbidden: true, ..gap });
            }
        }
        gaps
    }
}
