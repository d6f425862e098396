//! The URLs of a collector and of a proxy. They may hold secrets, so no error quotes one.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadUrl {
    #[error("it must be a URL that starts with http:// or https://")]
    Scheme,
    #[error("it is not a valid URL; percent-encode any special character in it")]
    Syntax,
    #[error("its URL has no host")]
    Host,
    #[error("its port must be a number up to 65535")]
    Port,
    #[error("its port must be a number up to 65535, and a password must be percent-encoded")]
    PortOrPassword,
}

pub struct Endpoint {
    /// Without a user or a password.
    pub uri: Uri,
    /// Those two, as Basic authentication.
    pub credentials: Option<HeaderValue>,
}

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self, BadUrl> {
        let (scheme, rest) = url.split_once("://").ok_or(BadUrl::Scheme)?;
        if !matches!(scheme.to_ascii_lowercase().as_str(), "http" | "https") {
            return Err(BadUrl::Scheme);
        }
        let authority = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
        let (login, rest) = match authority.rfind('@') {
            Some(at) => (&rest[..at], &rest[at + 1..]),
            None => ("", rest),
        };
        let uri: Uri = format!("{scheme}://{rest}").parse().map_err(|_| BadUrl::Syntax)?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(BadUrl::Host)?;
        // `Uri` takes a bad port for none, and the export would go to port 80 or 443.
        let ends_in_host = uri.authority().is_some_and(|whole| whole.as_str().ends_with(host));
        if uri.port().is_none() && !ends_in_host {
            // A slash in a password ends the host early, and the password then reads as a port.
            return Err(if rest.contains('@') { BadUrl::PortOrPassword } else { BadUrl::Port });
        }
        Ok(Self { uri, credentials: (!login.is_empty()).then(|| basic(login)) })
    }

    /// Puts `path` after the URL's own path and before its query. People often paste one signal's
    /// URL where the base belongs, so a signal's path that is there already is taken off.
    pub fn with_path(self, path: &str) -> Result<Self, BadUrl> {
        let base = self.uri.path().trim_end_matches('/');
        let signals = ["/v1/traces", "/v1/metrics", "/v1/logs"];
        let base = signals.iter().find_map(|signal| base.strip_suffix(signal)).unwrap_or(base);
        let whole = match self.uri.query() {
            // The empty path is that of gRPC, which has no queries.
            _ if base.is_empty() && path.is_empty() => "/".into(),
            Some(query) if !path.is_empty() => format!("{base}{path}?{query}"),
            _ => format!("{base}{path}"),
        };
        let mut parts = self.uri.into_parts();
        parts.path_and_query = Some(whole.parse().map_err(|_| BadUrl::Syntax)?);
        Ok(Self { uri: Uri::from_parts(parts).map_err(|_| BadUrl::Syntax)?, ..self })
    }
}

fn basic(login: &str) -> HeaderValue {
    let mut plain: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(':') {
        plain.push(b':');
    }
    let value = format!("Basic {}", BASE64_STANDARD.encode(plain));
    let mut value = HeaderValue::try_from(value).expect("a header may hold any Base64");
    value.set_sensitive(true);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_becomes_basic_authentication_and_leaves_the_url() {
        for (login, plain) in [("me:p%40ss%2F", "me:p@ss/"), ("me:p@ss", "me:p@ss"), ("t", "t:")] {
            let endpoint = Endpoint::parse(&format!("https://{login}@c:1/a@b")).unwrap();
            assert_eq!(endpoint.uri, "https://c:1/a@b");
            let expected = format!("Basic {}", BASE64_STANDARD.encode(plain));
            assert_eq!(endpoint.credentials.unwrap(), expected.as_str());
        }
        assert_eq!(Endpoint::parse("http://me:pa/ss@c").err(), Some(BadUrl::PortOrPassword));
    }

    #[test]
    fn a_signals_path_comes_once_and_before_the_query() {
        for (url, path, expected) in [
            ("http://c", "/v1/traces", "http://c/v1/traces"),
            ("http://c?k=v", "/v1/traces", "http://c/v1/traces?k=v"),
            ("http://c/v1/traces", "/v1/traces", "http://c/v1/traces"),
            ("http://c/otlp/v1/traces/?k=/", "/v1/metrics", "http://c/otlp/v1/metrics?k=/"),
            ("http://c/v1/metrics/", "/v1/traces", "http://c/v1/traces"),
            ("http://c/v1/traces?k=v", "", "http://c/"),
            ("http://c/prefix/", "", "http://c/prefix"),
        ] {
            let uri = Endpoint::parse(url).unwrap().with_path(path).unwrap().uri;
            assert_eq!(uri.to_string(), expected);
        }
    }
}
