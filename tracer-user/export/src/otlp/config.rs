//! The standard `OTEL_*` variables.
//!
//! The SDK's reader of `OTEL_RESOURCE_ATTRIBUTES` does not percent-decode values, and drops a
//! malformed pair in silence, so that variable is read here with the rest.

use std::fmt;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use opentelemetry_semantic_conventions::resource::SERVICE_NAME;
use percent_encoding::percent_decode_str;

use super::endpoint::Endpoint;
use super::proxy::{Proxy, is_secure};

#[derive(Debug, thiserror::Error)]
#[error("{variable}: {problem}")]
pub struct ConfigError {
    pub variable: String,
    pub problem: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Traces,
    Metrics,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    HttpProtobuf,
    HttpJson,
}

/// The kind of histogram that is exported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregation {
    Explicit,
    Exponential,
}

/// A variable's name and value.
#[derive(Clone, Debug)]
pub struct Setting(pub String, pub String);

impl Setting {
    pub fn invalid(&self, problem: impl ToString) -> ConfigError {
        ConfigError { variable: self.0.clone(), problem: problem.to_string() }
    }

    fn milliseconds(&self) -> Result<Duration, ConfigError> {
        let count = self.1.parse().ok().filter(|count| (1..=u32::MAX.into()).contains(count));
        count.map(Duration::from_millis).ok_or_else(|| {
            self.invalid(format!("{:?} is not a positive number of milliseconds", self.1))
        })
    }

    fn is_true(&self) -> bool {
        self.keyword() == "true"
    }

    /// OpenTelemetry reads these in either case.
    fn keyword(&self) -> String {
        self.1.to_ascii_lowercase()
    }

    /// `key=value,key=value`, with percent-encoded values. They may be secret, so no error quotes one.
    fn pairs(&self) -> Result<Vec<(String, String)>, ConfigError> {
        let pair = |pair: &str| {
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| self.invalid("it must be key=value,key=value"))?;
            Ok((
                key.trim().into(),
                percent_decode_str(value.trim()).decode_utf8_lossy().into_owned(),
            ))
        };
        self.1.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
    }
}

#[derive(Clone)]
pub struct Destination {
    pub signal: Signal,
    pub uri: Uri,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub gzip: bool,
    pub certificate: Option<Setting>,
    pub client_certificate: Option<Setting>,
    pub client_key: Option<Setting>,
    pub proxy: Option<Proxy>,
}

impl Destination {
    /// Whether a proxy is given the requests themselves. That is so for plain HTTP, since many
    /// proxies open a tunnel only to port 443.
    pub fn is_forwarded(&self) -> bool {
        self.proxy.is_some() && self.protocol != Protocol::Grpc && !is_secure(&self.uri)
    }
}

/// Only the hosts, since a path or a query may hold a token.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.uri.host().unwrap_or_default())?;
        let Some(Proxy { variable, uri, .. }) = &self.proxy else { return Ok(()) };
        write!(f, " (through {variable}, {})", uri.host().unwrap_or_default())
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} as {:?} to {self}", self.signal, self.protocol)
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub traces: Option<Destination>,
    pub metrics: Option<Destination>,
    pub metric_interval: Duration,
    pub histograms: Aggregation,
    /// These override termtrace's own.
    pub resource: Vec<(String, String)>,
}

struct Variables<F>(F);

impl Config {
    /// `None` when export is off.
    pub fn from_environment() -> Result<Option<Self>, ConfigError> {
        Self::read(|name| std::env::var(name).ok())
    }

    /// `lookup` gives a variable's value.
    fn read(lookup: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, ConfigError> {
        let variables = Variables(lookup);
        if variables.get("OTEL_SDK_DISABLED").is_some_and(|setting| setting.is_true()) {
            return Ok(None);
        }
        let (traces, metrics) =
            (variables.destination(Signal::Traces)?, variables.destination(Signal::Metrics)?);
        if traces.is_none() && metrics.is_none() {
            return Ok(None);
        }
        let mut resource = variables
            .get("OTEL_RESOURCE_ATTRIBUTES")
            .map_or(Ok(Vec::new()), |setting| setting.pairs())?;
        resource
            .extend(variables.get("OTEL_SERVICE_NAME").map(|name| (SERVICE_NAME.into(), name.1)));
        let metric_interval = variables
            .get("OTEL_METRIC_EXPORT_INTERVAL")
            .map_or(Ok(Duration::from_secs(60)), |setting| setting.milliseconds())?;
        let histograms = variables.aggregation();
        Ok(Some(Self { traces, metrics, metric_interval, histograms, resource }))
    }
}

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    /// An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<Setting> {
        self.0(name)
            .map(|value| Setting(name.into(), value.trim().into()))
            .filter(|setting| !setting.1.is_empty())
    }

    /// Kubernetes puts an IPv6 address into `http://$(NODE_IP):4318` with no brackets. Only the
    /// variable tells where it ends, as the port could be its last group.
    fn with_node_ip_in_brackets(&self, url: String) -> String {
        let Some(Setting(_, ip)) = self.get("NODE_IP").filter(|it| it.1.contains(':')) else {
            return url;
        };
        let bracketed = |url: String, before: &str| {
            url.replacen(&format!("{before}{ip}"), &format!("{before}[{ip}]"), 1)
        };
        ["://", "@"].into_iter().fold(url, bracketed)
    }

    fn aggregation(&self) -> Aggregation {
        const EXPLICIT: &str = "explicit_bucket_histogram";
        const EXPONENTIAL: &str = "base2_exponential_bucket_histogram";
        let Some(setting) = self.get("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION")
        else {
            return Aggregation::Explicit;
        };
        match setting.keyword().as_str() {
            EXPLICIT => Aggregation::Explicit,
            EXPONENTIAL => Aggregation::Exponential,
            // The specification asks for a warning and the default.
            other => {
                let problem = format!("{other:?} is not {EXPLICIT} or {EXPONENTIAL}");
                log::warn!("{}; the first is used", setting.invalid(problem));
                Aggregation::Explicit
            }
        }
    }

    fn destination(&self, signal: Signal) -> Result<Option<Destination>, ConfigError> {
        let (name, path) = match signal {
            Signal::Traces => ("TRACES", "/v1/traces"),
            Signal::Metrics => ("METRICS", "/v1/metrics"),
        };
        let own = |option| self.get(&format!("OTEL_EXPORTER_OTLP_{name}_{option}"));
        let option =
            |option| own(option).or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{option}")));
        let is_off = self
            .get(&format!("OTEL_{name}_EXPORTER"))
            .is_some_and(|exporter| exporter.keyword() == "none");
        let Some(endpoint) = option("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };

        let protocol =
            option("PROTOCOL").map_or(Ok(Protocol::HttpProtobuf), |setting| {
                match setting.keyword().as_str() {
                    "grpc" => Ok(Protocol::Grpc),
                    "http/protobuf" => Ok(Protocol::HttpProtobuf),
                    "http/json" => Ok(Protocol::HttpJson),
                    other => Err(setting
                        .invalid(format!("{other:?} is not grpc, http/protobuf or http/json"))),
                }
            })?;
        let gzip = option("COMPRESSION").map_or(Ok(false), |setting| {
            match setting.keyword().as_str() {
                "gzip" => Ok(true),
                "none" => Ok(false),
                other => Err(setting.invalid(format!("{other:?} is not gzip or none"))),
            }
        })?;
        let url = match &endpoint.1 {
            url if protocol != Protocol::Grpc || url.contains("://") => url.clone(),
            url if option("INSECURE").is_some_and(|setting| setting.is_true()) => {
                format!("http://{url}")
            }
            url => format!("https://{url}"),
        };
        let parsed =
            Endpoint::parse(&self.with_node_ip_in_brackets(url)).and_then(
                |parsed| match protocol {
                    Protocol::Grpc => parsed.with_path(""),
                    _ if own("ENDPOINT").is_some() => Ok(parsed),
                    _ => parsed.with_path(path),
                },
            );
        let Endpoint { uri, credentials } = parsed.map_err(|problem| endpoint.invalid(problem))?;
        let mut headers =
            option("HEADERS").map_or(Ok(HeaderMap::new()), |setting| headers(&setting))?;
        if let Some(credentials) = credentials {
            headers.entry(AUTHORIZATION).or_insert(credentials);
        }
        Ok(Some(Destination {
            signal,
            // These variables are set for a whole node, so a bad one must not end the tracing.
            proxy: Proxy::for_collector(&uri, |name| self.get(name)).unwrap_or_else(|error| {
                log::warn!("{error}; the collector is tried without a proxy");
                None
            }),
            uri,
            protocol,
            headers,
            timeout: option("TIMEOUT")
                .map_or(Ok(Duration::from_secs(10)), |setting| setting.milliseconds())?,
            gzip,
            certificate: option("CERTIFICATE"),
            client_certificate: option("CLIENT_CERTIFICATE"),
            client_key: option("CLIENT_KEY"),
        }))
    }
}

fn headers(setting: &Setting) -> Result<HeaderMap, ConfigError> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).map_err(|error| setting.invalid(error))?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(|error| setting.invalid(error))?, value))
    };
    setting.pairs()?.into_iter().map(header).collect()
}

#[cfg(test)]
mod tests;
