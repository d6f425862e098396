//! Bearer tokens that are given inline, in a file or by OIDC. A plugin's are left to kube.
//!
//! kube would keep a file's final newline, and panics at a token that cannot be in a header.

use std::time::{Duration, SystemTime};

use http::HeaderValue;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;

use super::{Access, oidc, unusable};
use crate::Error;

/// The kubelet replaces a service account's token well before it expires.
const REREAD_AFTER: Duration = Duration::from_secs(50);

pub struct Token {
    header: HeaderValue,
    source: Source,
    good_until: SystemTime,
}

enum Source {
    Inline,
    File(String),
    Oidc(Box<Access>),
}

impl Token {
    /// Removes from `user` what it takes charge of.
    pub fn take_from(user: &mut AuthInfo, pinned: Access) -> Result<Option<Self>, Error> {
        let inline = user.token.take().map(|token| token.expose_secret().to_owned());
        let reread = SystemTime::now() + REREAD_AFTER;
        let (source, (token, good_until)) = if let Some(path) = user.token_file.take() {
            // The error leaves out the path, in case a token was put there by mistake.
            let token = std::fs::read_to_string(&path)
                .or_else(|cause| inline.ok_or(cause))
                .map_err(|cause| unusable(format!("cannot read the tokenFile: {cause}")))?;
            (Source::File(path), (token, reread))
        } else if let Some(token) = inline {
            (Source::Inline, (token, reread))
        } else if let Some(provider) = user.auth_provider.take_if(|it| it.name == "oidc") {
            user.exec = None;
            let token =
                oidc::unexpired(&provider.config).map_or_else(|| oidc::refresh(&pinned), Ok)?;
            (Source::Oidc(Box::new(pinned)), token)
        } else {
            return Ok(None);
        };
        Ok(Some(Self { header: bearer(&token)?, source, good_until }))
    }

    /// Blocks while the token is renewed.
    pub fn header(&mut self) -> Result<HeaderValue, Error> {
        if SystemTime::now() >= self.good_until {
            self.renew()?;
        }
        Ok(self.header.clone())
    }

    fn renew(&mut self) -> Result<(), Error> {
        match &self.source {
            Source::Inline => {}
            Source::File(path) => {
                // As in kubectl, the last token stays in use while the file is gone or empty.
                let token = std::fs::read_to_string(path).unwrap_or_default();
                if let Ok(header) = bearer(&token) {
                    self.header = header;
                }
                self.good_until = SystemTime::now() + REREAD_AFTER;
            }
            Source::Oidc(pinned) => {
                let (token, good_until) = oidc::refresh(pinned)?;
                (self.header, self.good_until) = (bearer(&token)?, good_until);
            }
        }
        Ok(())
    }
}

fn bearer(token: &str) -> Result<HeaderValue, Error> {
    let token = token.trim();
    if token.is_empty() {
        return Err(unusable("the token is empty"));
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| unusable("the token has a line break or another control character in it"))?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use base64::Engine;
    use base64::prelude::BASE64_URL_SAFE_NO_PAD;
    use serde_json::json;

    use super::*;
    use crate::access::kubeconfig;

    fn once_due(token: &mut Token) -> HeaderValue {
        token.good_until = SystemTime::UNIX_EPOCH;
        token.header().unwrap()
    }

    #[test]
    fn a_token_file_is_read_again_and_may_be_gone_by_then() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "first\n").unwrap();
        let token_file = Some(file.path().display().to_string());
        let mut user = AuthInfo { token_file, ..AuthInfo::default() };
        let mut token = Token::take_from(&mut user, Access::default()).unwrap().unwrap();
        fs::write(&file, "second\n").unwrap();
        assert_eq!(token.header().unwrap(), "Bearer first");
        assert_eq!(once_due(&mut token), "Bearer second");
        drop(file);
        assert_eq!(once_due(&mut token), "Bearer second");
    }

    #[test]
    fn an_id_token_is_renewed_for_the_same_user_after_the_current_context_has_changed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let claims = BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 9999999999}"#);
        let write = |current: &str, signature: &str| {
            let config = json!({"id-token": format!("e30.{claims}.{signature}")});
            let kubeconfig = json!({
                "current-context": current,
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1"}}],
                "users": [{"name": "a", "user": {"auth-provider": {"name": "oidc", "config": config}}}],
            });
            fs::write(&file, kubeconfig.to_string()).unwrap();
        };
        write("a", "first");
        let flags = Access { kubeconfig: Some(file.path().into()), ..Access::default() };
        let (mut config, pinned) = kubeconfig::load(&flags).unwrap();
        let mut token = Token::take_from(&mut config.auth_info, pinned).unwrap().unwrap();
        write("b", "second");
        assert_eq!(token.header().unwrap(), format!("Bearer e30.{claims}.first"));
        assert_eq!(once_due(&mut token), format!("Bearer e30.{claims}.second"));
    }
}
