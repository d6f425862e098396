//! Objects of any kind as the API sends them, and what is kept of each.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use termtrace_core::model::api::{Deletion, ObjectName};
use termtrace_core::model::error_text::without_credentials;
use termtrace_core::model::identity::PodName;
use termtrace_core::model::objects::{
    AttachmentDetails, Condition, Details, Kind, Object, Owner, Status, VolumeDetails, resource,
};
use termtrace_core::model::selector::Labels;

/// An object that may be listed and watched.
pub trait Listed: Clone + serde::de::DeserializeOwned + Send + 'static {
    /// Whether the API server is asked to leave out all but the metadata.
    const IS_METADATA: bool;

    fn metadata(&self) -> &Metadata;
}

/// Labels, annotations and managed fields are skipped unread. They are most of the bytes, and an
/// annotation may hold a copy of the whole object, with its secrets.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
}

impl Metadata {
    pub fn deletion(&self) -> Option<Deletion> {
        let grace_seconds = seconds(self.deletion_grace_period_seconds.unwrap_or(0));
        let deadline = u64::try_from(self.deletion_timestamp.as_ref()?.0.as_second()).unwrap_or(0);
        let requested_unix_seconds = deadline.saturating_sub(grace_seconds.into());
        Some(Deletion { requested_unix_seconds, grace_seconds })
    }

    pub fn object(&self, kind: &Kind, details: Option<Details>) -> Object {
        let name = ObjectName {
            kind: kind.kind.clone(),
            resource: kind.resource(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            uid: self.uid.clone(),
        };
        Object {
            name,
            deletion: self.deletion(),
            finalizers: self.finalizers.clone(),
            owners: self.owner_references.iter().map(owner).collect(),
            labels: Labels::new(),
            details,
        }
    }
}

pub fn seconds(count: i64) -> u32 {
    count.clamp(0, u32::MAX.into()) as u32
}

fn owner(reference: &OwnerReference) -> Owner {
    let group = reference.api_version.split_once('/').map_or("", |(group, _)| group);
    Owner {
        group: group.into(),
        kind: reference.kind.clone(),
        name: reference.name.clone(),
        uid: reference.uid.clone(),
        is_blocked: reference.block_owner_deletion == Some(true),
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct OnlyMetadata {
    pub metadata: Metadata,
}

impl Listed for OnlyMetadata {
    const IS_METADATA: bool = true;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// The metadata with its labels.
#[derive(Clone, Debug, Deserialize)]
pub struct Labelled {
    metadata: LabelledMetadata,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct LabelledMetadata {
    labels: Labels,
    /// These two are named so that they are skipped unread, and not kept for `common` to skip.
    #[serde(rename = "annotations")]
    _annotations: IgnoredAny,
    #[serde(rename = "managedFields")]
    _managed_fields: IgnoredAny,
    #[serde(flatten)]
    common: Metadata,
}

impl Listed for Labelled {
    const IS_METADATA: bool = true;

    fn metadata(&self) -> &Metadata {
        &self.metadata.common
    }
}

impl Labelled {
    pub fn object(self, kind: &Kind) -> Object {
        Object { labels: self.metadata.labels, ..self.metadata.common.object(kind, None) }
    }
}

/// One of the few kinds besides pods whose spec or status bears on a deletion. Their own types cost
/// much of a release build's time to compile.
#[derive(Clone, Debug, Deserialize)]
pub struct Whole {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Listed for Whole {
    const IS_METADATA: bool = false;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Whole {
    pub fn object(&self, kind: &Kind) -> Object {
        let details = match kind.resource().as_str() {
            resource::VOLUME => Details::Volume(Box::new(self.volume())),
            resource::ATTACHMENT => Details::Attachment(Box::new(self.attachment())),
            _ => Details::Status(Box::new(Status {
                conditions: items(&self.status["conditions"]).map(condition).collect(),
                finalizers: items(&self.spec["finalizers"]).map(text).collect(),
                has_load_balancer: self.spec["type"] == "LoadBalancer"
                    || self.status["loadBalancer"]["ingress"][0].is_object(),
                reserved_for: self.reserved_for(),
                managed_by: self.spec["managedBy"].as_str().map(Into::into),
            })),
        };
        self.metadata.object(kind, Some(details))
    }

    fn reserved_for(&self) -> Vec<ObjectName> {
        let pods = items(&self.status["reservedFor"]).filter(|user| user["resource"] == "pods");
        let pod = |user: &Value| {
            let namespace = self.metadata.namespace.clone();
            ObjectName::of_pod(&PodName {
                namespace,
                name: text(&user["name"]),
                uid: text(&user["uid"]),
            })
        };
        pods.map(pod).collect()
    }

    fn volume(&self) -> VolumeDetails {
        let claim = self.spec.get("claimRef").map(|claim| ObjectName {
            kind: "PersistentVolumeClaim".into(),
            resource: resource::CLAIM.into(),
            namespace: text(&claim["namespace"]),
            name: text(&claim["name"]),
            uid: text(&claim["uid"]),
        });
        VolumeDetails {
            claim,
            driver: text(&self.spec["csi"]["driver"]),
            is_deleted_with_claim: self.spec["persistentVolumeReclaimPolicy"] == "Delete",
        }
    }

    fn attachment(&self) -> AttachmentDetails {
        AttachmentDetails {
            volume: text(&self.spec["source"]["persistentVolumeName"]),
            node: text(&self.spec["nodeName"]),
            driver: text(&self.spec["attacher"]),
            detach_error: self.status["detachError"]["message"].as_str().map(without_credentials),
        }
    }
}

fn condition(sent: &Value) -> Condition {
    Condition {
        r#type: text(&sent["type"]),
        status: text(&sent["status"]),
        reason: text(&sent["reason"]),
        message: without_credentials(&text(&sent["message"])),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
