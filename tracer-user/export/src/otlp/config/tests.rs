use super::*;

fn read(variables: &[(&str, &str)]) -> Result<Option<Config>, ConfigError> {
    let name_of = |short: &str| {
        if short.starts_with("OTEL") || short == "NODE_IP" || short.ends_with("PROXY") {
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
    assert!(read(&[("ENDPOINT", "http://c"), ("OTEL_SDK_DISABLED", "TRUE")]).unwrap().is_none());
    let config =
        read(&[("ENDPOINT", "http://c"), ("OTEL_METRICS_EXPORTER", "none")]).unwrap().unwrap();
    assert_eq!(
        (config.traces.unwrap().protocol, config.metrics.is_none()),
        (Protocol::HttpProtobuf, true)
    );
}

#[test]
fn the_nodes_address_needs_no_brackets_in_either_family() {
    for (ip, endpoint, expected) in [
        ("fd00::1", "http://fd00::1:4318", "http://[fd00::1]:4318/v1/traces"),
        ("fd00::1:4318", "http://fd00::1:4318", "http://[fd00::1:4318]/v1/traces"),
        ("fd00::1", "http://me:word@fd00::1:4318", "http://[fd00::1]:4318/v1/traces"),
        ("fd00::1", "http://[fd00::1]:4318", "http://[fd00::1]:4318/v1/traces"),
        ("10.0.0.1", "http://10.0.0.1:4318", "http://10.0.0.1:4318/v1/traces"),
    ] {
        let config = read(&[("NODE_IP", ip), ("ENDPOINT", endpoint)]).unwrap().unwrap();
        assert_eq!(config.traces.unwrap().uri, expected);
    }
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
    let error =
        read(&[("ENDPOINT", "http://c"), ("HEADERS", "Bearer hunter2")]).unwrap_err().to_string();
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
        let pairs: Vec<(String, String)> = (0..3).map(|key| (format!("k{key}"), value())).collect();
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

#[test]
fn an_explicit_header_wins_over_the_urls_login_and_neither_shows() {
    let mut variables =
        vec![("ENDPOINT", "http://me:hunter2@c/hunter2?k=hunter2"), ("HTTP_PROXY", "me:hunter2@p")];
    for expected in ["Basic bWU6aHVudGVyMg==", "Bearer hunter2"] {
        let config = read(&variables).unwrap().unwrap();
        let shown = format!("{config:?}");
        assert!(!shown.contains("hunter2") && !shown.contains("bWU6"), "{shown}");
        let headers = config.traces.unwrap().headers;
        assert_eq!(headers.get_all(AUTHORIZATION).iter().collect::<Vec<_>>(), [expected]);
        variables.push(("HEADERS", "Authorization=Bearer hunter2"));
    }
}
