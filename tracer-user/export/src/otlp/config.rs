//! The standard `OTEL_*` variables.
//!
//! The SDK's reader of `OTEL_RESOURCE_ATTRIBUTES` does not percent-decode values, and drops a
//! malformed pair in silence, so that variable is read here with the rest.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use opentelemetry_semantic_conventions::resource::SERVICE_NAME;
use percent_encoding::percent_decode_str;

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

#[derive(Clone, Debug)]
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
}

#[derive(Clone, Debug)]
pub struct Config {
    pub traces: Option<Destination>,
    pub metrics: Option<Destination>,
    pub metric_interval: Duration,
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
        Ok(Some(Self { traces, metrics, metric_interval, resource }))
    }
}

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    /// An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<Setting> {
        self.0(name)
            .map(|value| Setting(name.into(), value.trim().into()))
            .filter(|setting| !setting.1.is_empty())
    }

    fn destination(&self, signal: Signal) -> Result<Option<Destination>, ConfigError> {
        let (name, path) = match signal {
            Signal::Traces => ("TRACES", "v1/traces"),
            Signal::Metrics => ("METRICS", "v1/metrics"),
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
        let url = match (protocol, &endpoint.1) {
            (Protocol::Grpc, url) if url.contains("://") => url.clone(),
            (Protocol::Grpc, url)
                if option("INSECURE").is_some_and(|setting| setting.is_true()) =>
            {
                format!("http://{url}")
            }
            (Protocol::Grpc, url) => format!("https://{url}"),
            (_, url) if own("ENDPOINT").is_some() => url.clone(),
            (_, url) => format!("{}/{path}", url.trim_end_matches('/')),
        };
        Ok(Some(Destination {
            signal,
            uri: uri(&url).map_err(|problem| endpoint.invalid(problem))?,
            protocol,
            headers: option("HEADERS").map_or(Ok(HeaderMap::new()), |setting| headers(&setting))?,
            timeout: option("TIMEOUT")
                .map_or(Ok(Duration::from_secs(10)), |setting| setting.milliseconds())?,
            gzip,
            certificate: option("CERTIFICATE"),
            client_certificate: option("CLIENT_CERTIFICATE"),
            client_key: option("CLIENT_KEY"),
        }))
    }
}

fn uri(url: &str) -> Result<Uri, &'static str> {
    let uri = url
        .parse::<Uri>()
        .ok()
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
        .ok_or("it must be a URL that starts with http:// or https://")?;
    let host = uri.host().filter(|host| !host.is_empty()).ok_or("its URL has no host")?;
    // `Uri` takes a bad port for none, and the export would go to port 80 or 443.
    let ends_in_host = uri.authority().is_some_and(|authority| authority.as_str().ends_with(host));
    if uri.port().is_none() && !ends_in_host {
        return Err("its port must be a number up to 65535");
    }
    Ok(uri)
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
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Option<Config>, ConfigError> {
        let name_of = |short: &str| {
            if short.starts_with("OTEL") {
                short.to_owned()
            } else {
                format!("OTEL_EXPORTER_OTLP_{short}")
            }
        };
        Config::read(|name| {
            variables
                .iter()
                .find(|(short, _)| name_of(short) == name)
                .map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn export_is_on_only_with_an_endpoint() {
        assert!(read(&[("PROTOCOL", "grpc"), ("ENDPOINT", "")]).unwrap().is_none());
        assert!(
            read(&[("ENDPOINT", "http://c"), ("OTEL_SDK_DISABLED", "TRUE")]).unwrap().is_none()
        );
        let config =
            read(&[("ENDPOINT", "http://c"), ("OTEL_METRICS_EXPORTER", "none")]).unwrap().unwrap();
        assert_eq!(
            (config.traces.unwrap().protocol, config.metrics.is_none()),
            (Protocol::HttpProtobuf, true)
        );
    }

    #[test]
    fn a_signals_own_endpoint_is_used_as_it_is_and_the_shared_one_gets_a_path() {
        let config =
            read(&[("ENDPOINT", "http://c:4318/otlp/"), ("METRICS_ENDPOINT", "https://m/push")])
                .unwrap()
                .unwrap();
        assert_eq!(config.traces.unwrap().uri, "http://c:4318/otlp/v1/traces");
        assert_eq!(config.metrics.unwrap().uri, "https://m/push");
    }

    #[test]
    fn a_grpc_address_without_a_scheme_is_secure_unless_told_otherwise() {
        let uri = |insecure| {
            read(&[("ENDPOINT", "c:4317"), ("PROTOCOL", "grpc"), ("INSECURE", insecure)])
                .unwrap()
                .unwrap()
                .traces
                .unwrap()
                .uri
        };
        assert_eq!([uri(""), uri("true")], ["https://c:4317", "http://c:4317"]);
    }

    #[test]
    fn an_error_names_the_variable_and_never_a_headers_value() {
        let error = read(&[("ENDPOINT", "http://c"), ("HEADERS", "Bearer hunter2")])
            .unwrap_err()
            .to_string();
        assert_eq!(error, "OTEL_EXPORTER_OTLP_HEADERS: it must be key=value,key=value");
        assert_eq!(
            read(&[("ENDPOINT", "c:4318")]).unwrap_err().variable,
            "OTEL_EXPORTER_OTLP_ENDPOINT"
        );
    }

    #[test]
    fn keywords_are_read_in_either_case() {
        let variables = [
            ("ENDPOINT", "http://c"),
            ("PROTOCOL", "GRPC"),
            ("COMPRESSION", "Gzip"),
            ("OTEL_METRICS_EXPORTER", "None"),
        ];
        let config = read(&variables).unwrap().unwrap();
        let traces = config.traces.unwrap();
        assert_eq!(
            (traces.protocol, traces.gzip, config.metrics.is_none()),
            (Protocol::Grpc, true, true)
        );
    }

    #[test]
    fn an_endpoint_needs_a_host_and_a_port_that_exists() {
        for url in ["http://", "http://:4318", "http://c:43180000", "http://c:port", "http://c:"] {
            assert!(read(&[("ENDPOINT", url)]).is_err(), "{url}");
        }
        for url in ["http://c", "http://c:65535", "https://[fd00::1]", "http://[fd00::1]:4318"] {
            assert!(read(&[("ENDPOINT", url)]).is_ok(), "{url}");
        }
    }

    #[test]
    fn any_attribute_survives_percent_encoding() {
        use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mut value = || -> String {
                (0..random.usize(..8))
                    .map(|_| random.choice(["a", ",", "=", " ", "%", "20", "+", "é"]).unwrap())
                    .collect()
            };
            let pairs: Vec<(String, String)> =
                (0..3).map(|key| (format!("k{key}"), value())).collect();
            let text: String = pairs
                .iter()
                .map(|(key, value)| {
                    format!(" {key} = {} ,", utf8_percent_encode(value, NON_ALPHANUMERIC))
                })
                .collect();
            let config = read(&[("ENDPOINT", "http://c"), ("OTEL_RESOURCE_ATTRIBUTES", &text)]);
            assert_eq!(config.unwrap().unwrap().resource, pairs);
        }
    }

    #[test]
    fn any_value_is_usable_or_refused_by_name_and_no_header_shows() {
        let names = [
            "ENDPOINT",
            "TRACES_ENDPOINT",
            "PROTOCOL",
            "COMPRESSION",
            "TIMEOUT",
            "HEADERS",
            "OTEL_METRIC_EXPORT_INTERVAL",
            "OTEL_RESOURCE_ATTRIBUTES",
        ];
        let atoms = [
            "http://",
            "grpc",
            "c",
            ":",
            "/",
            "0",
            "99999",
            "-",
            "k=",
            "k=hunter2",
            ",",
            "%0a",
            " ",
            "é",
        ];
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..10_000 {
            let name = random.choice(names).unwrap();
            let value: String =
                (0..random.usize(1..5)).map(|_| random.choice(atoms).unwrap()).collect();
            let result = read(&[(name, &value), ("ENDPOINT", "http://c")]);
            assert!(name != "HEADERS" || !format!("{result:?}").contains("hunter2"), "{value}");
            match result {
                Err(error) => assert!(error.variable.ends_with(name), "{name}={value}: {error}"),
                Ok(None) => assert_eq!((name, value.trim()), ("ENDPOINT", "")),
                Ok(Some(config)) => {
                    let traces = config.traces.unwrap();
                    assert!(!traces.uri.host().unwrap().is_empty(), "{name}={value}");
                    assert!(!traces.timeout.is_zero() && !config.metric_interval.is_zero());
                }
            }
        }
    }
}
