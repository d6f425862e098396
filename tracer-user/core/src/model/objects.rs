//! What is kept of API objects of any kind. These are part of the recording format.

use serde::{Deserialize, Serialize};

use super::answer::Culprit;
use super::api::{ApiPod, Deletion, ObjectName};
use super::hook::PreStop;
use super::policy::{Budget, Guard};
use super::selector::{Labels, Placement};

/// The kinds that termtrace knows more of than their metadata, each by its [`Kind::resource`].
pub mod resource {
    pub const API_SERVICE: &str = "apiservices.apiregistration.k8s.io";
    pub const ATTACHMENT: &str = "volumeattachments.storage.k8s.io";
    pub const BUDGET: &str = "poddisruptionbudgets.policy";
    pub const CLAIM: &str = "persistentvolumeclaim";
    pub const DEFINITION: &str = "customresourcedefinitions.apiextensions.k8s.io";
    pub const INGRESS: &str = "ingresses.networking.k8s.io";
    pub const JOB: &str = "jobs.batch";
    pub const NAMESPACE: &str = "namespace";
    pub const NODE: &str = "node";
    pub const POD: &str = "pod";
    pub const POLICY: &str = "validatingadmissionpolicies.admissionregistration.k8s.io";
    pub const POLICY_BINDING: &str =
        "validatingadmissionpolicybindings.admissionregistration.k8s.io";
    pub const RESOURCE_CLAIM: &str = "resourceclaims.resource.k8s.io";
    pub const SECRET: &str = "secret";
    pub const SERVICE: &str = "service";
    pub const SERVICE_CIDR: &str = "servicecidrs.networking.k8s.io";
    pub const VOLUME: &str = "persistentvolume";
    pub const WEBHOOKS: [&str; 2] = [
        "validatingwebhookconfigurations.admissionregistration.k8s.io",
        "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    ];

    /// Those whose spec or status bears on a deletion.
    pub const WITH_DETAILS: [&str; 12] = [
        API_SERVICE,
        ATTACHMENT,
        DEFINITION,
        INGRESS,
        JOB,
        NAMESPACE,
        NODE,
        POD,
        RESOURCE_CLAIM,
        SERVICE,
        SERVICE_CIDR,
        VOLUME,
    ];
}

/// A kind of object that can be listed and deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    /// Its singular and its short names.
    pub aliases: Vec<String>,
}

impl Kind {
    /// Its name in [`ObjectName::resource`], such as `pod` or `deployments.apps`.
    pub fn resource(&self) -> String {
        if self.group.is_empty() { self.kind.to_lowercase() } else { self.qualified_plural() }
    }

    /// Its name in RBAC's messages, such as `pods` or `deployments.apps`.
    pub fn qualified_plural(&self) -> String {
        if self.group.is_empty() {
            return self.plural.clone();
        }
        format!("{}.{}", self.plural, self.group)
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            return self.version.clone();
        }
        format!("{}/{}", self.group, self.version)
    }

    /// Such as `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.
    pub fn answers_to(&self, word: &str) -> bool {
        let (name, rest) = word.split_once('.').unwrap_or((word, ""));
        let mut names = [&self.kind, &self.plural].into_iter().chain(&self.aliases);
        if !names.any(|own| own.eq_ignore_ascii_case(name)) {
            return false;
        }
        // Every version that is served has the same objects, so any will do.
        let (first, after) = rest.split_once('.').unwrap_or((rest, ""));
        let is_version = first
            .strip_prefix('v')
            .is_some_and(|number| number.starts_with(|digit: char| digit.is_ascii_digit()));
        let group = if is_version && rest != self.group { after } else { rest };
        group.is_empty() || self.group == group || self.group.starts_with(&format!("{group}."))
    }
}

/// What a cluster serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kinds {
    /// Each once, in the most preferred version that serves it.
    pub served: Vec<Kind>,
    pub unread: Vec<UnreadApi>,
}

impl Kinds {
    /// Those of these that every cluster has, for a question that can do without discovery.
    pub fn built_in(resources: &[&str]) -> Self {
        let kind = |(group, kind, namespaced): (&str, &str, bool)| Kind {
            group: group.into(),
            version: "v1".into(),
            kind: kind.into(),
            plural: format!("{}s", kind.to_lowercase()),
            namespaced,
            aliases: Vec::new(),
        };
        let all = [("", "Pod", true), ("", "Node", false), ("policy", "PodDisruptionBudget", true)];
        let mut served = Vec::from(all.map(kind));
        served.retain(|kind| resources.contains(&kind.resource().as_str()));
        Self { served, unread: Vec::new() }
    }

    /// The kind that a user means by `word`.
    pub fn named(&self, word: &str) -> Option<&Kind> {
        // A whole name comes first, since a group's name may be the start of another's.
        let whole = self.served.iter().find(|kind| kind.qualified_plural() == word);
        whole.or_else(|| self.served.iter().find(|kind| kind.answers_to(word)))
    }
}

/// A version of a group whose kinds could not be found out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnreadApi {
    pub group: String,
    pub version: String,
    /// The API server says that it cannot reach what serves it. Otherwise only this request failed.
    pub is_down: bool,
    pub reason: String,
}

impl UnreadApi {
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    /// The name of the APIService that registers it.
    pub fn api_service(&self) -> String {
        format!("{}.{}", self.version, self.group)
    }
}

/// An object, without its annotations and its contents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Object {
    pub name: ObjectName,
    pub deletion: Option<Deletion>,
    pub finalizers: Vec<String>,
    pub owners: Vec<Owner>,
    /// Only a forecast reads these.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Only for a few kinds, and only if the query has asked for more than metadata.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
}

impl Object {
    pub fn is_deleted(&self) -> bool {
        self.deletion.is_some()
    }

    /// Its reference to `owner`, if it is one of that object's dependents.
    pub fn reference_to(&self, owner: &Object) -> Option<&Owner> {
        self.owners.iter().find(|reference| reference.uid == owner.name.uid)
    }

    pub fn pod(&self) -> Option<&PodDetails> {
        match self.details.as_ref()? {
            Details::Pod(pod) => Some(pod),
            _ => None,
        }
    }

    pub fn volume(&self) -> Option<&VolumeDetails> {
        match self.details.as_ref()? {
            Details::Volume(volume) => Some(volume),
            _ => None,
        }
    }

    pub fn attachment(&self) -> Option<&AttachmentDetails> {
        match self.details.as_ref()? {
            Details::Attachment(attachment) => Some(attachment),
            _ => None,
        }
    }

    pub fn budget(&self) -> Option<&Budget> {
        match self.details.as_ref()? {
            Details::Budget(budget) => Some(budget),
            _ => None,
        }
    }

    pub fn guards(&self) -> &[Guard] {
        match &self.details {
            Some(Details::Guards(guards)) => guards,
            _ => &[],
        }
    }

    pub fn status(&self) -> Option<&Status> {
        match self.details.as_ref()? {
            Details::Status(status) => Some(status),
            _ => None,
        }
    }

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status()?.conditions.iter().find(|condition| condition.r#type == name)
    }

    /// The condition, if it is true.
    pub fn complaint(&self, name: &str) -> Option<&Condition> {
        self.condition(name).filter(|condition| condition.is_true())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    /// The owner's foreground deletion waits for this dependent.
    pub is_blocked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Details {
    Pod(Box<PodDetails>),
    Volume(Box<VolumeDetails>),
    Attachment(Box<AttachmentDetails>),
    Budget(Box<Budget>),
    /// The webhooks of a configuration, or one policy or binding.
    Guards(Vec<Guard>),
    /// Of any other kind that has details.
    Status(Box<Status>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodDetails {
    /// Empty until it is scheduled.
    pub node: String,
    pub claims: Vec<String>,
    /// The names that the claims of its generic ephemeral volumes have.
    pub ephemeral_claims: Vec<String>,
    pub pod: ApiPod,
    /// The kubelet's last word on one of its containers is that it runs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_running_container: bool,
    /// Only a forecast reads this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prospects: Option<Prospects>,
}

/// What decides how a pod's end will go, as far as the API shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prospects {
    pub placement: Placement,
    pub is_pending: bool,
    pub is_ready: bool,
    /// By the name of each container that runs and has one.
    pub pre_stops: Vec<(String, PreStop)>,
}

impl PodDetails {
    /// The phase alone does not tell, as the pod garbage collector fails a pod without its kubelet.
    pub fn has_ended(&self) -> bool {
        self.pod.finished && !self.has_running_container
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeDetails {
    /// Its `claimRef`, which outlives the claim. The UID is empty while the volume is only reserved.
    pub claim: Option<ObjectName>,
    /// Empty unless it is a CSI volume.
    pub driver: String,
    /// Its reclaim policy is `Delete`.
    pub is_deleted_with_claim: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttachmentDetails {
    pub volume: String,
    pub node: String,
    pub driver: String,
    pub detach_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Vec<Condition>,
    /// A namespace has these in its spec, beside those in its metadata.
    pub finalizers: Vec<String>,
    /// Only a Service or an Ingress can have one.
    pub has_load_balancer: bool,
    /// The pods that a ResourceClaim is reserved for.
    pub reserved_for: Vec<ObjectName>,
    /// The controller that a Job is left to, if it names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// One error or finding from an Event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    /// The UID of the object that it is about.
    pub about: String,
    /// The component that has posted it.
    pub from: String,
    pub last_seen_unix_seconds: u64,
    pub text: String,
    /// Only an agent's Event has one.
    pub culprit: Option<Culprit>,
}
