//! Reads one object, or a list page by page.

use kube::api::{ApiResource, DynamicObject, GetParams, ListParams, Resource};
use kube::core::{ListMeta, Request};
use serde::Deserialize;
use termtrace_core::model::objects::Kind;

use crate::objects::Listed;
use crate::{Cluster, Error};

/// The objects of one kind, in one namespace or in all.
#[derive(Clone)]
pub struct Collection(pub Request);

impl Collection {
    pub fn of(kind: &Kind, namespace: Option<&str>) -> Self {
        let resource = ApiResource {
            group: kind.group.clone(),
            version: kind.version.clone(),
            api_version: kind.api_version(),
            kind: kind.kind.clone(),
            plural: kind.plural.clone(),
        };
        Self(Request::new(DynamicObject::url_path(
            &resource,
            namespace.filter(|_| kind.namespaced),
        )))
    }

    /// Of a kind with no group, such as `pods`. Every cluster has it, so it needs no discovery.
    pub fn core(plural: &str, namespace: Option<&str>) -> Self {
        let (version, plural) = ("v1".into(), plural.into());
        Self::of(&Kind { version, plural, namespaced: true, ..Kind::default() }, namespace)
    }
}

#[derive(Deserialize)]
pub struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    /// An empty list of metadata has `null` here.
    items: Option<Vec<T>>,
}

impl<T> Page<T> {
    pub fn resource_version(&self) -> String {
        self.metadata.resource_version.clone().unwrap_or_default()
    }

    /// The token for the next page, unless this is the last.
    pub fn next(&self) -> Option<String> {
        self.metadata.continue_.clone().filter(|token| !token.is_empty())
    }

    pub fn into_items(self) -> Vec<T> {
        self.items.unwrap_or_default()
    }
}

impl Cluster {
    /// `None` only if the API server says that there is no such object.
    pub(crate) async fn get<T: Listed>(
        &self,
        from: &Collection,
        name: &str,
    ) -> Result<Option<T>, Error> {
        let params = GetParams::default();
        let request = if T::IS_METADATA {
            from.0.get_metadata(name, &params)
        } else {
            from.0.get(name, &params)
        };
        match self.send(request).await {
            Ok(object) => Ok(Some(object)),
            // A proxy's 404 has no such reason.
            Err(Error::Refused(status)) if status.reason == "NotFound" => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn page<T: Listed>(
        &self,
        of: &Collection,
        params: &ListParams,
    ) -> Result<Page<T>, Error> {
        self.send(if T::IS_METADATA { of.0.list_metadata(params) } else { of.0.list(params) }).await
    }

    pub(crate) async fn send<T: serde::de::DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T, Error> {
        self.ask(self.client.request(request.map_err(kube::Error::BuildRequest)?)).await
    }
}
