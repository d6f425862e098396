//! The kinds that `termtrace watch` follows, each with a task that lists and watches its metadata.

use std::collections::BTreeMap;

use termtrace_core::model::objects::{Kind, Kinds, Object, resource};
use tokio::sync::mpsc::Sender;
use tokio::task::AbortHandle;

use crate::Cluster;
use crate::follow::{Change, Follower, Listing};
use crate::objects::OnlyMetadata;
use crate::pages::Collection;

/// Every cluster has these. Attachments are among them since volumes wait for those.
const ALWAYS: [&str; 6] = [
    resource::NAMESPACE,
    resource::POD,
    resource::CLAIM,
    resource::VOLUME,
    resource::ATTACHMENT,
    resource::DEFINITION,
];
/// Small, since a whole page of each kind may be in memory at once, and annotations can be large.
const PAGE: u32 = 250;

/// A change, and the resource that it is of.
pub type Message = (String, Change<OnlyMetadata>);

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Starting,
    Watched,
    Broken,
}

pub struct Followed {
    pub kind: Kind,
    pub state: State,
    /// Those that are being deleted, of the pages that a list has had so far.
    pub listed: Vec<Object>,
    task: AbortHandle,
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct FollowedKinds {
    /// The further kinds, as the user has named them.
    named: Vec<String>,
    sender: Sender<Message>,
    pub by_resource: BTreeMap<String, Followed>,
}

impl FollowedKinds {
    pub fn new(named: Vec<String>, sender: Sender<Message>) -> Self {
        Self { named, sender, by_resource: BTreeMap::new() }
    }

    pub fn count(&self, state: State) -> usize {
        self.by_resource.values().filter(|followed| followed.state == state).count()
    }

    /// The further kinds that the cluster does not serve.
    pub fn lacking<'a>(&'a self, kinds: &Kinds) -> Vec<&'a String> {
        self.named.iter().filter(|word| kinds.named(word).is_none()).collect()
    }

    /// Follows the wanted kinds that the cluster serves now, and gives the resources that have left it.
    pub fn update(&mut self, cluster: &Cluster, kinds: &Kinds) -> Vec<String> {
        let mut wanted: Vec<&Kind> = kinds.served.iter().collect();
        wanted.retain(|kind| ALWAYS.contains(&kind.resource().as_str()));
        wanted.extend(self.named.iter().filter_map(|word| kinds.named(word)));
        wanted.retain(|kind| kind.resource() != resource::SECRET);
        for kind in &wanted {
            if self.by_resource.get(&kind.resource()).is_none_or(|known| known.kind != **kind) {
                let followed = self.follow(cluster, kind);
                self.by_resource.insert(kind.resource(), followed);
            }
        }
        let has_left = |_: &String, Followed { kind, .. }: &mut Followed| {
            let is_only_down = kinds.unread.iter().any(|api| api.group == kind.group);
            !is_only_down && !wanted.contains(&&*kind)
        };
        self.by_resource.extract_if(.., has_left).map(|(resource, _)| resource).collect()
    }

    fn follow(&self, cluster: &Cluster, kind: &Kind) -> Followed {
        let resource = kind.resource();
        let follower = Follower {
            cluster: cluster.clone(),
            collection: Collection::of(kind, None),
            fields: None,
            listing: Listing::Paged(PAGE),
            sender: self.sender.clone(),
            message: Box::new(move |change| (resource.clone(), change)),
        };
        let task = tokio::spawn(follower.run()).abort_handle();
        Followed { kind: kind.clone(), state: State::Starting, listed: Vec::new(), task }
    }
}
