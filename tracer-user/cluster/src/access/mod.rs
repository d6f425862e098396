//! From a kubeconfig, kubectl's flags or a service account to a connection.

mod kubeconfig;
mod oidc;
mod tls;
mod token;
mod transport;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::client::{AuthError, ConfigExt, RustlsTlsError};
use kube::{Client, Config};
use termtrace_core::model::error_text::ErrorText;

use self::token::Token;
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
    match error.downcast_ref() {
        Some(AuthError::AuthExecRun { cmd, out }) => {
            let failure = format!("the credential plugin {cmd} failed ({})", out.status);
            Some(with_words(failure, &String::from_utf8_lossy(&out.stderr)))
        }
        Some(AuthError::AuthExecParse(_)) => {
            Some("what the credential plugin printed is not an ExecCredential".into())
        }
        _ => failed_plugin(error.source()?),
    }
}

/// Adds what another program has said, if anything, with the credentials in it withheld.
fn with_words(failure: String, words: &str) -> String {
    let words = ErrorText::shortened(words.trim());
    if words.is_empty() { failure } else { format!("{failure}: {words}") }
}

fn unusable(cause: impl ToString) -> Error {
    Error::Kubeconfig(cause.to_string())
}

fn failed_login(error: kube::Error, config: &Config) -> Error {
    if let kube::Error::Auth(AuthError::AuthExecStart(cause)) = &error
        && let Some(plugin) = &config.auth_info.exec
    {
        let command = plugin.command.as_deref().unwrap_or_default();
        let failure = format!("cannot run the credential plugin {command}: {cause}");
        return unusable(with_words(failure, plugin.install_hint.as_deref().unwrap_or_default()));
    }
    if let kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(cause)) = &error {
        let need = "a credential plugin must give an X.509 v3 certificate and its key";
        return unusable(format!("{need}: {cause}"));
    }
    unusable(failed_plugin(&error).unwrap_or_else(|| error.to_string()))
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
        let client = worker.runtime.spawn(async move { access.client() });
        let client = tokio::time::timeout(limit, client)
            .await
            .map_err(|_| Error::LoginHangs(limit))?
            .map_err(|panic| Error::Thread(panic.into()))??;
        let timeout = self.request_timeout.unwrap_or(Duration::from_secs(10));
        Ok(Cluster { client, timeout, worker })
    }

    /// Blocks while it reads files and runs the credential plugin.
    fn client(&self) -> Result<Client, Error> {
        #[allow(deprecated, reason = "as for OTLP: aws-lc is far heavier to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (mut config, pinned) = kubeconfig::load(self)?;
        let token = Token::take_from(&mut config.auth_info, pinned)?;
        let login = config.auth_layer().map_err(|error| failed_login(error, &config))?;
        if login.is_some() {
            // A plugin that has given a token is not run again to ask it for a certificate.
            config.auth_info.exec = None;
        }
        let tls = tls::client_config(&config)?;
        transport::client(&config, tls, login, token)
    }

    /// As [`Self::connect`], but only a kubeconfig that was asked for by a flag has to work.
    pub async fn connect_if_possible(&self) -> Result<Result<Cluster, Error>, Error> {
        match self.connect().await {
            Err(error) if self.kubeconfig.is_some() || self.context.is_some() => Err(error),
            other => Ok(other),
        }
    }
}
