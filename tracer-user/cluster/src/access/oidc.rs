//! The `oidc` auth provider, whose id-token is refreshed by kubectl.
//!
//! An identity provider may honour a refresh token only once, so whoever uses it has to save its
//! successor, in the right file and under kubectl's lock. kube would not save it at all.

use std::collections::HashMap;
use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

use super::{Access, kubeconfig, unusable, with_words};
use crate::Error;

/// kubectl refreshes a token this long before it expires, and no sooner.
const MARGIN: Duration = Duration::from_secs(10);

/// kubectl sets no limit of its own for the identity provider.
const LONGEST_REFRESH: Duration = Duration::from_secs(20);

/// The provider's `config` in the kubeconfig.
pub type Settings = HashMap<String, String>;

/// The id-token and the time until which it is good, unless that has passed.
pub fn unexpired(settings: &Settings) -> Option<(String, SystemTime)> {
    let token = settings.get("id-token")?;
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?.get("exp")?.as_f64()?;
    let expiry = Duration::try_from_secs_f64(expiry).ok()?;
    let until = SystemTime::UNIX_EPOCH.checked_add(expiry.saturating_sub(MARGIN))?;
    (SystemTime::now() < until).then(|| (token.clone(), until))
}

pub fn refresh(pinned: &Access) -> Result<(String, SystemTime), Error> {
    // Another program may have refreshed it since the file was read.
    let before = settings(pinned)?;
    if let Some(token) = unexpired(&before) {
        return Ok(token);
    }
    let failure = |cause: &str| format!("the OIDC id-token is missing or has expired, and {cause}");
    if before.get("refresh-token").is_none_or(String::is_empty) {
        return Err(unusable(failure("there is no refresh-token; log in again")));
    }
    let outcome = run_kubectl(pinned);
    // The file decides, since kubectl saves the token even if its request then fails.
    let after = settings(pinned)?;
    if let Some(token) = after.get("id-token").filter(|new| before.get("id-token") != Some(new)) {
        return Ok(unexpired(&after).unwrap_or_else(|| (token.clone(), SystemTime::now())));
    }
    let mut words = outcome.map_err(|cause| {
        unusable(failure(&format!("running kubectl to refresh it failed: {cause}")))
    })?;
    // kubectl quotes the identity provider, which may quote the request.
    for name in ["id-token", "refresh-token", "client-secret"] {
        if let Some(secret) = before.get(name).filter(|secret| !secret.is_empty()) {
            words = words.replace(secret, "...");
        }
    }
    Err(unusable(with_words(failure("kubectl could not refresh it"), &words)))
}

fn settings(pinned: &Access) -> Result<Settings, Error> {
    let user = kubeconfig::user(&kubeconfig::read(pinned)?, pinned);
    Ok(user.and_then(|user| user.auth_provider).map(|provider| provider.config).unwrap_or_default())
}

/// Has kubectl make one request that changes nothing, and gives its stderr.
fn run_kubectl(pinned: &Access) -> io::Result<String> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["get", "--raw=/version", "--request-timeout=5s"]);
    if let Some(path) = &pinned.kubeconfig {
        kubectl.arg("--kubeconfig").arg(path);
    }
    for (flag, value) in [
        ("context", &pinned.context),
        ("cluster", &pinned.cluster),
        ("user", &pinned.user),
        ("server", &pinned.server.as_ref().map(http::Uri::to_string)),
    ] {
        kubectl.args(value.as_ref().map(|value| format!("--{flag}={value}")));
    }
    kubectl.args(pinned.insecure_skip_tls_verify.then_some("--insecure-skip-tls-verify"));
    let mut child =
        kubectl.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let started = Instant::now();
    while child.try_wait()?.is_none() {
        if started.elapsed() > LONGEST_REFRESH {
            child.kill()?;
            child.wait()?;
            return Err(io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(String::from_utf8_lossy(&child.wait_with_output()?.stderr).into_owned())
}
