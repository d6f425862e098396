//! From a kubeconfig, kubectl's flags or a service account to a connection.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use termtrace_core::model::error_text::ErrorText;

use crate::worker::Worker;
use crate::{Cluster, Error};

/// How long the kubeconfig and its credential plugin may take, when nobody is there to log in.
const LONGEST_LOGIN: Duration = Duration::from_secs(30);

/// How to reach the API. Each field means what kubectl's flag of that name does.
#[derive(Clone, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub server: Option<http::Uri>,
    pub token: Option<String>,
    pub as_user: Option<String>,
    pub as_group: Vec<String>,
    pub insecure_skip_tls_verify: bool,
    pub request_timeout: Option<Duration>,
    /// Do not use the API, even if there is a way to.
    pub no_api: bool,
}

/// kube's own words for this quote what the plugin has printed, which may be a token.
pub(crate) fn failed_plugin(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    let Some(AuthError::AuthExecRun { cmd, out }) = error.downcast_ref() else {
        return failed_plugin(error.source()?);
    };
    let failure = format!("the credential plugin {cmd} failed ({})", out.status);
    let words = ErrorText::shortened(String::from_utf8_lossy(&out.stderr).trim());
    Some(if words.is_empty() { failure } else { format!("{failure}: {words}") })
}

/// The YAML parser goes on to quote the lines around a mistake, and a token may be among them.
fn unusable(error: kube::config::KubeconfigError) -> Error {
    let mut text = error.to_string();
    if matches!(error, kube::config::KubeconfigError::Parse(_)) {
        text.truncate(text.find(['\n', '"', '`']).unwrap_or(text.len()));
    }
    Error::Kubeconfig(text)
}

impl Access {
    /// Sends nothing yet.
    pub async fn connect(&self) -> Result<Cluster, Error> {
        let may_prompt = std::io::stdin().is_terminal();
        self.connect_within(if may_prompt { Duration::MAX } else { LONGEST_LOGIN }).await
    }

    pub(crate) async fn connect_within(&self, limit: Duration) -> Result<Cluster, Error> {
        if self.no_api {
            return Err(Error::TurnedOff);
        }
        let worker = Arc::new(Worker::start().map_err(Error::Thread)?);
        let access = self.clone();
        // A client leaves a task on the runtime that it is made in.
        let client = worker.runtime.spawn(async move { access.client().await });
        let client = tokio::time::timeout(limit, client)
            .await
            .map_err(|_| Error::LoginHangs(limit))?
            .map_err(|panic| Error::Thread(panic.into()))??;
        let timeout = self.request_timeout.unwrap_or(Duration::from_secs(10));
        Ok(Cluster { client, timeout, worker })
    }

    /// Blocks while it reads files and runs the credential plugin.
    async fn client(&self) -> Result<Client, Error> {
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
        Client::try_from(config).map_err(|error| {
            Error::Kubeconfig(failed_plugin(&error).unwrap_or_else(|| error.to_string()))
        })
    }

    /// As [`Self::connect`], but only a kubeconfig that was asked for by a flag has to work.
    pub async fn connect_if_possible(&self) -> Result<Result<Cluster, Error>, Error> {
        match self.connect().await {
            Err(error) if self.kubeconfig.is_some() || self.context.is_some() => Err(error),
            other => Ok(other),
        }
    }

    async fn config(&self) -> Result<Config, Error> {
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
