//! The Kubernetes API, which is optional: this node's pods, Events, and what holds an object.
//!
//! This crate is internal to termtrace, and is no stable interface.

#![forbid(unsafe_code)]

mod access;
pub mod asking;
mod backoff;
mod discovery;
pub mod events;
mod follow;
mod node;
mod notices;
mod objects;
mod pages;
pub mod plugin;
mod pod;
mod policies;
pub mod remote;
mod replies;
#[cfg(test)]
mod tests;
pub mod watch;
pub mod watcher;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use termtrace_core::model::error_text::without_credentials;
use termtrace_core::model::inquiry::Failure;

pub use access::Access;
use access::failed_plugin;
use worker::Worker;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no kubeconfig and no service account")]
    NotConfigured,
    #[error("--no-api is set")]
    TurnedOff,
    #[error("the kubeconfig cannot be used: {0}")]
    Kubeconfig(String),
    #[error(
        "the kubeconfig's files or its credential plugin gave no answer within {}",
        humantime::format_duration(*.0)
    )]
    LoginHangs(Duration),
    #[error("cannot start the API's client: {0}")]
    Thread(std::io::Error),
    #[error("the API server says: {}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the API server did not answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("the API server cannot be asked that")]
    NotAsked,
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Unreachable(failed_plugin(&other).unwrap_or_else(|| innermost(&other))),
        }
    }
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    /// As the `holds` engine is told of it.
    pub(crate) fn failure(&self) -> Failure {
        let words = match self {
            Self::Refused(status) => without_credentials(&status.message),
            other => other.to_string(),
        };
        Failure { code: self.code(), ..Failure::saying(words) }
    }
}

fn innermost(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

/// A connection whose requests are bounded in time.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    timeout: Duration,
    worker: Arc<Worker>,
}

impl Cluster {
    /// The same connection, with another limit for each request.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// That of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Runs a task on the API's own thread, which lives as long as any clone of this does.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.worker.runtime.spawn(task);
    }

    async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        Ok(tokio::time::timeout(self.timeout, request)
            .await
            .map_err(|_| Error::Timeout(self.timeout))??)
    }
}
