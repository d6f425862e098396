//! What the `holds` engine is asked, what it asks the cluster, and the replies. These are part of
//! the recording format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::api::ObjectName;
use super::objects::{Kinds, Notice, Object};
use super::outlook;

/// The reason of the Event that termtrace posts on what is stuck.
pub const STUCK_EVENT: &str = "TeardownStuck";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// All that is being deleted in a namespace or, for `None`, in the cluster.
    Everything { namespace: Option<String> },
    /// What holds up the object that a user has named.
    Target {
        target: String,
        /// From `-n`.
        namespace: Option<String>,
        /// That of the kubeconfig's context.
        default_namespace: String,
    },
    /// What holds up each of these. It is asked unattended, so it reads no Secret, and looks for
    /// dependents only among `resources`.
    Objects { objects: Vec<ObjectName>, resources: Vec<String> },
    /// What would go wrong if these pods were stopped now.
    Forecast(Scope),
}

/// The pods that a forecast is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Those of a namespace or, for `None`, of the cluster.
    Everything { namespace: Option<String> },
    /// Those of the object that a user has named. The fields are as in [`Question::Target`].
    Target { target: String, namespace: Option<String>, default_namespace: String },
    /// Those of one node, which may be narrowed to a namespace or to some UIDs.
    Node { name: String, namespace: Option<String>, uids: Option<BTreeSet<String>> },
}

/// One request. A `resource` is a [`super::objects::Kind::resource`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    Kinds,
    /// `namespace` is empty for an object of the whole cluster.
    Get {
        resource: String,
        namespace: String,
        name: String,
    },
    /// The same, with its labels and all that a forecast needs of it.
    Describe {
        resource: String,
        namespace: String,
        name: String,
    },
    List {
        resource: String,
        namespace: Option<String>,
        select: Select,
    },
    /// The Warnings with this reason.
    Events {
        namespace: String,
        reason: String,
    },
    /// Asks the API server to remove the object's finalizers, and to store nothing.
    DryRun {
        resource: String,
        namespace: String,
        name: String,
    },
    /// The search for agents, of which only a failure is told. The engine asks for neither this nor
    /// the next, and takes what its caller has got.
    Agents,
    /// `termtrace why` on that node, or its outlook for a forecast.
    Node {
        name: String,
    },
}

/// Which objects of a list are kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Select {
    /// The metadata of those that are being deleted.
    Deleted,
    /// The metadata of those that have an owner.
    Owned,
    /// The metadata of all.
    All,
    /// The details of the attachments, or of the pods that have a claim.
    Storage,
    /// The metadata of the pods on this node.
    OnNode(String),
    /// The metadata and the labels of those that have a finalizer.
    Finalized,
    /// All, as [`Query::Describe`] gives them. A node narrows that to its pods.
    Described { node: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Kinds(Kinds),
    /// `None` if the API server says that there is none.
    Object(Option<Object>),
    Objects(Batch<Object>),
    Notices(Batch<Notice>),
    /// Lines of the JSON output, as the node has printed them.
    Lines(Batch<String>),
    Outlook(Batch<outlook::Item>),
    Accepted,
    Failed(Failure),
}

/// A list, or a part of one. Further replies to the same query add to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch<T> {
    pub items: Vec<T>,
    /// The list ends here, and nothing was left out.
    pub is_whole: bool,
}

impl<T> Batch<T> {
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, is_whole: true }
    }

    pub fn append(&mut self, next: Self) {
        self.items.extend(next.items);
        self.is_whole = next.is_whole;
    }

    /// Parts that are small enough for a line of a recording.
    fn split(self) -> Vec<Self> {
        const MOST_ITEMS: usize = 100;
        let (mut rest, mut parts) = (self.items.into_iter(), Vec::new());
        loop {
            let items = rest.by_ref().take(MOST_ITEMS).collect();
            let is_last = rest.len() == 0;
            parts.push(Self { items, is_whole: is_last && self.is_whole });
            if is_last {
                return parts;
            }
        }
    }
}

impl Reply {
    /// Replies that add up to this one, and that each fit on a line of a recording.
    pub fn split(self) -> Vec<Self> {
        match self {
            Self::Objects(batch) => batch.split().into_iter().map(Self::Objects).collect(),
            Self::Notices(batch) => batch.split().into_iter().map(Self::Notices).collect(),
            Self::Lines(batch) => batch.split().into_iter().map(Self::Lines).collect(),
            Self::Outlook(batch) => batch.split().into_iter().map(Self::Outlook).collect(),
            whole => vec![whole],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// The HTTP status, if the API server has answered.
    pub code: Option<u16>,
    pub words: String,
    /// Only for a node: its kubelet has also stopped renewing its Lease.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_kubelet_silent: bool,
}

impl Failure {
    pub fn saying(words: impl Into<String>) -> Self {
        Self { words: words.into(), ..Self::default() }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }
}
