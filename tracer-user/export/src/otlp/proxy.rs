//! Which proxy an export goes through, by the variables that most programs read.

use std::net::IpAddr;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;

use super::config::{ConfigError, Setting};
use super::endpoint::{BadUrl, Endpoint};

#[derive(Clone)]
pub struct Proxy {
    /// The variable that names it.
    pub variable: String,
    pub uri: Uri,
    pub credentials: Option<HeaderValue>,
}

impl Proxy {
    /// `get` gives a variable that is not empty.
    ///
    /// The matcher takes a proxy that it cannot use for none, and the export would go around it
    /// in silence. So the proxy's URL is read here, and only `NO_PROXY` is left to the matcher.
    pub fn for_collector(
        collector: &Uri,
        get: impl Fn(&str) -> Option<Setting>,
    ) -> Result<Option<Self>, ConfigError> {
        let get = |name: &str| get(name).or_else(|| get(&name.to_ascii_lowercase()));
        let own = if is_secure(collector) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let Some(setting) = get(own).or_else(|| get("ALL_PROXY")) else { return Ok(None) };
        if is_loopback(collector) || get("NO_PROXY").is_some_and(|no| is_exempt(collector, &no.1)) {
            return Ok(None);
        }
        let url = &setting.1;
        let url = if url.contains("://") { url.clone() } else { format!("http://{url}") };
        match Endpoint::parse(&url) {
            Ok(Endpoint { uri, credentials }) => {
                Ok(Some(Self { variable: setting.0, uri, credentials }))
            }
            Err(BadUrl::Scheme) => Err(setting.invalid(
                "OTLP export can use only an http:// or https:// proxy, and not SOCKS or another kind",
            )),
            Err(problem) => Err(setting.invalid(problem)),
        }
    }
}

pub fn is_secure(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

/// A proxy would take such a host for its own.
fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// A node's list is written for Go's programs, which also take `*.DOMAIN` and `HOST:PORT`, and
/// let `*` stand for addresses too. The matcher knows none of those.
fn is_exempt(collector: &Uri, list: &str) -> bool {
    let port = collector.port_u16().unwrap_or(if is_secure(collector) { 443 } else { 80 });
    let port = format!(":{port}");
    let mut entries = Vec::new();
    for entry in list.split(',').map(str::trim) {
        if entry == "*" {
            return true;
        }
        let host = entry.strip_suffix(&port).unwrap_or(entry);
        entries.push(host.trim_start_matches('*').trim_matches(['[', ']']));
    }
    let matcher = Matcher::builder().all("http://proxy").no(entries.join(",")).build();
    matcher.intercept(collector).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(collector: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let get = |name: &str| {
            let (_, value) = variables.iter().find(|(known, _)| *known == name)?;
            Some(Setting(name.into(), (*value).into()))
        };
        match Proxy::for_collector(&collector.parse().unwrap(), get) {
            Ok(proxy) => Ok(proxy.map(|proxy| proxy.uri.to_string())),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn the_endpoints_scheme_chooses_the_variable() {
        let all = [("https_proxy", "https://s"), ("HTTP_PROXY", "p:3128"), ("all_proxy", "a")];
        assert_eq!(chosen("https://c", &all), Ok(Some("https://s/".into())));
        assert_eq!(chosen("http://c", &all), Ok(Some("http://p:3128/".into())));
        assert_eq!(chosen("https://c", &all[1..]), Ok(Some("http://a/".into())));
        assert_eq!(chosen("http://c", &all[..1]), Ok(None));
    }

    #[test]
    fn loopback_and_what_no_proxy_lists_are_reached_directly() {
        for (collector, list, is_direct) in [
            ("http://LocalHost:4318", "", true),
            ("http://127.0.0.2", "", true),
            ("http://[::1]:4318", "", true),
            ("http://otel.tracing.svc", "a, .svc", true),
            ("http://otel.tracing.svc", "*.svc", true),
            ("http://otel:4318", "otel:4318", true),
            ("http://[fd00::1]:4318", "[fd00::1]:4318", true),
            ("http://10.1.2.3", "10.0.0.0/8", true),
            ("http://10.1.2.3", "*", true),
            ("http://otel:4318", "otel:4317", false),
            ("http://hotel", "otel", false),
        ] {
            let proxy = chosen(collector, &[("ALL_PROXY", "p"), ("no_proxy", list)]).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{collector} with {list}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_an_error_only_where_it_would_be_used() {
        for url in ["socks5://me:hunter2@p", "ftp://p", "http://me:hunter2@p:x", "me:hunter2/@p"] {
            let error = chosen("http://c", &[("ALL_PROXY", url)]).unwrap_err();
            assert!(error.starts_with("ALL_PROXY: ") && !error.contains("hunter2"), "{error}");
            assert_eq!(chosen("http://c", &[("ALL_PROXY", url), ("NO_PROXY", "c")]), Ok(None));
        }
    }
}
