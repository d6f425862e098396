//! Objects of any kind, by their metadata alone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::core::ObjectMeta;
use termtrace_core::model::api::{DryRun, ObjectName};
use termtrace_core::model::messages::Meaning;

use crate::discovery::{Kind, Kinds};
use crate::{Cluster, Error};

const AT_ONCE: usize = 8;
const PAGE: u32 = 500;
/// Of one kind in one look. More is reported as a gap.
const MOST_LISTED: usize = 20_000;

#[derive(Clone, Debug)]
pub struct Object {
    pub kind: Arc<Kind>,
    pub metadata: ObjectMeta,
}

impl Object {
    pub fn new(kind: &Arc<Kind>, metadata: ObjectMeta) -> Self {
        // An annotation may hold a copy of the whole object, with its secrets.
        let metadata =
            ObjectMeta { annotations: None, labels: None, managed_fields: None, ..metadata };
        Self { kind: Arc::clone(kind), metadata }
    }

    pub fn name(&self) -> ObjectName {
        let ApiResource { group, kind, plural, .. } = &self.kind.resource;
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        ObjectName {
            kind: kind.clone(),
            resource: if group.is_empty() {
                kind.to_lowercase()
            } else {
                format!("{plural}.{group}")
            },
            namespace: text(&self.metadata.namespace),
            name: text(&self.metadata.name),
            uid: text(&self.metadata.uid),
        }
    }

    pub fn finalizers(&self) -> &[String] {
        self.metadata.finalizers.as_deref().unwrap_or_default()
    }

    pub fn is_owned_by(&self, owner: &Object) -> bool {
        self.metadata
            .owner_references
            .iter()
            .flatten()
            .any(|reference| Some(&reference.uid) == owner.metadata.uid.as_ref())
    }
}

/// Reads objects of the kinds that the cluster serves.
pub struct Catalog {
    pub cluster: Cluster,
    kinds: Vec<Arc<Kind>>,
    /// What could not be read.
    pub gaps: BTreeSet<String>,
}

impl Catalog {
    pub fn new(cluster: &Cluster, found: Kinds) -> Self {
        let kinds = found.kinds.into_iter().map(Arc::new).collect();
        Self { cluster: cluster.clone(), kinds, gaps: found.gaps }
    }

    pub fn kind(&self, word: &str) -> Result<Arc<Kind>, Error> {
        self.kinds
            .iter()
            .find(|kind| kind.answers_to(word))
            .cloned()
            .ok_or_else(|| self.missing_kind(word))
    }

    /// A kind that was not found may belong to an API that is down.
    pub fn missing_kind(&self, word: &str) -> Error {
        if self.gaps.is_empty() {
            return Error::NoSuchKind(word.into());
        }
        let gaps: Vec<&str> = self.gaps.iter().map(String::as_str).collect();
        Error::KindNotSeen { kind: word.into(), gaps: gaps.join("; ") }
    }

    fn api(&self, kind: &Kind, namespace: Option<&str>) -> Api<DynamicObject> {
        let client = self.cluster.client.clone();
        match namespace.filter(|_| kind.namespaced) {
            Some(namespace) => Api::namespaced_with(client, namespace, &kind.resource),
            None => Api::all_with(client, &kind.resource),
        }
    }

    pub async fn get(
        &self,
        kind: &Arc<Kind>,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Object>, Error> {
        let found = self.cluster.ask(self.api(kind, namespace).get_metadata_opt(name)).await?;
        Ok(found.map(|found| Object::new(kind, found.metadata)))
    }

    /// The objects that `wanted` picks, and whether those are all.
    pub async fn list(
        &self,
        kind: &Arc<Kind>,
        namespace: Option<&str>,
        wanted: fn(&ObjectMeta) -> bool,
    ) -> Result<(Vec<Object>, bool), Error> {
        let (api, mut page, mut found) =
            (self.api(kind, namespace), ListParams::default().limit(PAGE), Vec::new());
        loop {
            let list = self.cluster.ask(api.list_metadata(&page)).await?;
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            found.extend(
                list.items
                    .into_iter()
                    .filter(|item| wanted(&item.metadata))
                    .map(|item| Object::new(kind, item.metadata)),
            );
            if page.continue_token.is_none() || found.len() >= MOST_LISTED {
                return Ok((found, page.continue_token.is_none()));
            }
        }
    }

    /// Everything in a namespace or, for `None`, the cluster, that is being deleted or has an owner.
    pub async fn inventory(&mut self, namespace: Option<&str>) -> Vec<Object> {
        let matters = |metadata: &ObjectMeta| {
            metadata.deletion_timestamp.is_some() || metadata.owner_references.is_some()
        };
        let kinds = self.kinds.iter().filter(|kind| kind.namespaced || namespace.is_none());
        let list = async |kind: &Arc<Kind>| {
            (self.list(kind, namespace, matters).await, kind.resource.plural.clone())
        };
        let lists: Vec<_> = stream::iter(kinds).map(list).buffered(AT_ONCE).collect().await;
        let (mut all, mut unread) = (Vec::new(), Vec::new());
        for (listed, plural) in lists {
            match listed {
                Ok((objects, is_whole)) => {
                    all.extend(objects);
                    unread.extend((!is_whole).then_some(plural));
                }
                Err(_) => unread.push(plural),
            }
        }
        if !unread.is_empty() {
            self.gaps.insert(format!("these could not be listed in full: {}", unread.join(", ")));
        }
        all
    }

    /// Asks the API server to remove the finalizers, and to store nothing.
    pub async fn dry_run(&self, object: &Object) -> DryRun {
        let (name, params) = (object.name(), PatchParams::default().dry_run());
        let patch = Patch::Merge(serde_json::json!({"metadata": {"finalizers": null}}));
        let api = self.api(&object.kind, Some(&name.namespace));
        // A webhook that does not answer is given up to 30 s.
        let patient = self.cluster.with_timeout(self.cluster.timeout + Duration::from_secs(30));
        match patient.ask(api.patch_metadata(&name.name, &params, &patch)).await {
            Ok(_) => DryRun::Accepted,
            Err(Error::Refused(status))
                if !matches!(status.code, 401 | 404 | 429)
                    && !Meaning::DryRunImpossible.is_in(&status.message) =>
            {
                DryRun::Refused(status.message)
            }
            Err(error) => DryRun::Inconclusive(error.to_string()),
        }
    }
}
