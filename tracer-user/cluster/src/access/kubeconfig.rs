//! Finds, merges and overrides kubeconfigs by kubectl's rules, where kube's differ.

use std::env;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::net::IpAddr;
use std::path::PathBuf;

use kube::Config;
use kube::config::{
    AuthInfo, Cluster, Context, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster,
    NamedContext,
};
use secrecy::ExposeSecret;

use super::{Access, unusable};
use crate::Error;

/// Also gives the flags that select the same entries later, whatever the current context is then.
pub fn load(flags: &Access) -> Result<(Config, Access), Error> {
    let file = read(flags)?;
    if file.clusters.is_empty() && flags.kubeconfig.is_none() && flags.server.is_none() {
        let mut config = Config::incluster().map_err(|_| Error::NotConfigured)?;
        config.accept_invalid_certs = flags.insecure_skip_tls_verify;
        override_user(&mut config.auth_info, flags);
        return Ok((config, flags.clone()));
    }
    let name = flags.context.clone().or(file.current_context.clone());
    let context = match &name {
        Some(name) => context(&file, name).ok_or_else(|| missing("context", name))?,
        None => Context::default(),
    };
    let pinned = Access {
        context: name,
        cluster: flags.cluster.clone().or(Some(context.cluster)).filter(|name| !name.is_empty()),
        user: flags.user.clone().or(context.user),
        ..flags.clone()
    };
    let mut cluster = match (cluster(&file, &pinned), &pinned.cluster) {
        (Some(cluster), _) => cluster,
        (None, _) if flags.server.is_some() && flags.cluster.is_none() => Cluster::default(),
        (None, Some(name)) => return Err(missing("cluster", name)),
        (None, None) => return Err(unusable("no current context names a cluster; give --context")),
    };
    let mut user = match (user(&file, &pinned), &flags.user) {
        (None, Some(name)) => return Err(missing("user", name)),
        (user, _) => user.unwrap_or_default(),
    };
    tidy(&mut cluster, &mut user);
    override_cluster(&mut cluster, flags);
    override_user(&mut user, flags);
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        // kubectl takes this for plain HTTP, such as `kubectl proxy`, and sends no credentials.
        server.insert_str(0, "http://");
        user = AuthInfo {
            impersonate: user.impersonate,
            impersonate_uid: user.impersonate_uid,
            impersonate_groups: user.impersonate_groups,
            impersonate_user_extra: user.impersonate_user_extra,
            ..AuthInfo::default()
        };
    }
    Ok((config(cluster, user, context.namespace)?, pinned))
}

/// The file of `--kubeconfig`, or else those of `$KUBECONFIG` that exist, or else the usual one.
pub fn read(flags: &Access) -> Result<Kubeconfig, Error> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let paths: Vec<PathBuf> = match &flags.kubeconfig {
        Some(path) => vec![path.clone()],
        None if !listed.is_empty() => env::split_paths(&listed).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let mut merged = Kubeconfig::default();
    for path in paths {
        let mut file = match Kubeconfig::read_from(&path) {
            Ok(file) => file,
            Err(KubeconfigError::ReadConfig(cause, _))
                if flags.kubeconfig.is_none()
                    && matches!(cause.kind(), NotFound | NotADirectory) =>
            {
                continue;
            }
            Err(error @ KubeconfigError::Parse(_)) => {
                // The parser goes on to quote the lines around a mistake, which may hold a token.
                let mut text = error.to_string();
                text.truncate(text.find(['\n', '"', '`']).unwrap_or(text.len()));
                return Err(unusable(format!("{}: {text}", path.display())));
            }
            Err(error) => return Err(unusable(error)),
        };
        // kubectl writes an empty name for none, which must not hide that of a later file.
        file.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(file).map_err(unusable)?;
    }
    Ok(merged)
}

fn missing(kind: &str, name: &str) -> Error {
    unusable(format!("it has no {kind} named {name}"))
}

fn context(file: &Kubeconfig, name: &str) -> Option<Context> {
    let entry = file.contexts.iter().find(|entry| entry.name == name)?;
    Some(entry.context.clone().unwrap_or_default())
}

fn cluster(file: &Kubeconfig, pinned: &Access) -> Option<Cluster> {
    let entry = file.clusters.iter().find(|entry| Some(&entry.name) == pinned.cluster.as_ref())?;
    Some(entry.cluster.clone().unwrap_or_default())
}

pub fn user(file: &Kubeconfig, pinned: &Access) -> Option<AuthInfo> {
    let entry = file.auth_infos.iter().find(|entry| Some(&entry.name) == pinned.user.as_ref())?;
    Some(entry.auth_info.clone().unwrap_or_default())
}

/// To kubectl an empty field is an absent one, and base64 may be wrapped over several lines.
fn tidy(cluster: &mut Cluster, user: &mut AuthInfo) {
    for field in [
        &mut cluster.server,
        &mut cluster.proxy_url,
        &mut cluster.tls_server_name,
        &mut cluster.certificate_authority_data,
        &mut user.client_certificate_data,
        &mut user.username,
        &mut user.impersonate,
        &mut user.impersonate_uid,
    ] {
        field.take_if(|text| text.is_empty());
    }
    for secret in [&mut user.token, &mut user.password, &mut user.client_key_data] {
        secret.take_if(|secret| secret.expose_secret().is_empty());
    }
    // kube has joined each path to the kubeconfig's folder, so an empty one now ends in a slash.
    for path in [
        &mut cluster.certificate_authority,
        &mut user.client_certificate,
        &mut user.client_key,
        &mut user.token_file,
    ] {
        path.take_if(|path| path.is_empty() || path.ends_with('/'));
    }
    if let Some(data) = &mut cluster.certificate_authority_data {
        data.retain(|c| !c.is_ascii_whitespace());
    }
}

fn override_cluster(cluster: &mut Cluster, flags: &Access) {
    if let Some(server) = &flags.server {
        cluster.server = Some(server.to_string());
    }
    if flags.insecure_skip_tls_verify {
        cluster.insecure_skip_tls_verify = Some(true);
        cluster.certificate_authority = None;
        cluster.certificate_authority_data = None;
    }
}

fn override_user(user: &mut AuthInfo, flags: &Access) {
    if let Some(token) = flags.token.as_deref().filter(|token| !token.is_empty()) {
        user.token = Some(token.into());
        user.token_file = None;
    }
    user.impersonate = flags.as_user.clone().or(user.impersonate.take());
    if !flags.as_group.is_empty() {
        user.impersonate_groups = Some(flags.as_group.clone());
    }
    // kubectl turns to a provider or a plugin only for want of other credentials.
    if user.token.is_some() || user.token_file.is_some() {
        (user.auth_provider, user.exec, user.password) = (None, None, None);
    }
    if user.client_certificate.is_some() || user.client_certificate_data.is_some() {
        user.exec = None;
    }
}

fn config(cluster: Cluster, user: AuthInfo, namespace: Option<String>) -> Result<Config, Error> {
    let proxy = cluster.proxy_url.clone();
    // kube takes only a whole kubeconfig. In this one, every entry has the empty name.
    let namespace = namespace.filter(|name| !name.is_empty());
    let context = Context { user: Some(String::new()), namespace, ..Context::default() };
    let mut config = Config::try_from(Kubeconfig {
        current_context: Some(String::new()),
        contexts: vec![NamedContext { context: Some(context), ..NamedContext::default() }],
        clusters: vec![NamedCluster { cluster: Some(cluster), ..NamedCluster::default() }],
        auth_infos: vec![NamedAuthInfo { auth_info: Some(user), ..NamedAuthInfo::default() }],
        ..Kubeconfig::default()
    })
    .map_err(unusable)?;
    // $NO_PROXY has no say over `proxy-url`, and $HTTPS_PROXY is only for HTTPS to another host.
    if let Some(proxy) = proxy {
        config.proxy_url = Some(proxy.parse().map_err(unusable)?);
    } else if config.cluster_url.scheme_str() != Some("https") || is_loopback(&config.cluster_url) {
        config.proxy_url = None;
    }
    Ok(config)
}

fn is_loopback(server: &http::Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
