//! The Kubernetes API, which is optional: this node's pods, Events, and what holds an object.

pub mod events;
pub mod held;
mod objects;
pub mod pod;
pub mod remote;
pub mod watch;

use std::path::PathBuf;
use std::time::Duration;

pub use kube::Client;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
pub use objects::{Catalog, Object};

/// How to reach the API. The names are kubectl's.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Kubernetes API")]
pub struct Access {
    /// Without it: $KUBECONFIG, ~/.kube/config, then the pod's service account
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// The API server's address
    #[arg(short, long, value_name = "URL")]
    pub server: Option<http::Uri>,
    /// A bearer token for the API server
    #[arg(long, value_name = "TOKEN")]
    pub token: Option<String>,
    /// Act as this user
    #[arg(long = "as", value_name = "USER")]
    pub as_user: Option<String>,
    /// Act as this group; may be repeated
    #[arg(long, value_name = "GROUP")]
    pub as_group: Vec<String>,
    /// Do not check the API server's certificate
    #[arg(long)]
    pub insecure_skip_tls_verify: bool,
    /// How long one request may take. By default 10s, but `why` on a node goes on without the API after 2s
    #[arg(long, value_name = "D", value_parser = crate::cli::duration)]
    pub request_timeout: Option<Duration>,
    /// Do not use the API, even if there is a way to
    #[arg(long, conflicts_with_all = ["kubeconfig", "context", "server"])]
    pub no_api: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no kubeconfig and no service account")]
    NotConfigured,
    #[error("--no-api is set")]
    TurnedOff,
    #[error("the kubeconfig cannot be used: {0}")]
    Kubeconfig(String),
    #[error("the API server says: {}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the API server did not answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("the cluster has no kind of object named {0}")]
    NoSuchKind(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Unreachable(innermost(&other)),
        }
    }
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }
}

fn innermost(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

/// A connection whose requests are bounded in time.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub timeout: Duration,
}

impl Cluster {
    pub async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        Ok(tokio::time::timeout(self.timeout, request)
            .await
            .map_err(|_| Error::Timeout(self.timeout))??)
    }
}

impl Access {
    /// Sends nothing yet.
    pub async fn connect(&self) -> Result<Cluster, Error> {
        if self.no_api {
            return Err(Error::TurnedOff);
        }
        #[allow(deprecated, reason = "as for OTLP: aws-lc is far heavier to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut config = self.config().await?;
        config.cluster_url = self.server.clone().unwrap_or(config.cluster_url);
        config.accept_invalid_certs |= self.insecure_skip_tls_verify;
        let auth = &mut config.auth_info;
        auth.token = self.token.clone().map(Into::into).or(auth.token.take());
        auth.impersonate = self.as_user.clone().or(auth.impersonate.take());
        if !self.as_group.is_empty() {
            auth.impersonate_groups = Some(self.as_group.clone());
        }
        let client =
            Client::try_from(config).map_err(|error| Error::Kubeconfig(error.to_string()))?;
        Ok(Cluster { client, timeout: self.request_timeout.unwrap_or(Duration::from_secs(10)) })
    }

    /// As [`Self::connect`], but only a kubeconfig that was asked for by a flag has to work.
    pub async fn connect_if_possible(&self) -> Result<Result<Cluster, Error>, Error> {
        match self.connect().await {
            Err(error) if self.kubeconfig.is_some() || self.context.is_some() => Err(error),
            other => Ok(other),
        }
    }

    async fn config(&self) -> Result<Config, Error> {
        let unusable = |error: kube::config::KubeconfigError| Error::Kubeconfig(format!("{error}"));
        let file = match &self.kubeconfig {
            Some(path) => Some(Kubeconfig::read_from(path).map_err(unusable)?),
            None => match Kubeconfig::read() {
                Ok(file) => Some(file).filter(|file| !file.clusters.is_empty()),
                Err(
                    kube::config::KubeconfigError::ReadConfig(..)
                    | kube::config::KubeconfigError::FindPath,
                ) => None,
                Err(error) => return Err(unusable(error)),
            },
        };
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        match (file, &self.server) {
            (Some(file), _) => {
                Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)
            }
            (None, Some(server)) => Ok(Config::new(server.clone())),
            (None, None) => Config::incluster().map_err(|_| Error::NotConfigured),
        }
    }
}
