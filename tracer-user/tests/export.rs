//! A replay's export over HTTP, to a stand-in on loopback that plays a collector or a proxy.
#![cfg(test)]

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const ONLY_SPANS: (&str, &str) = ("OTEL_METRICS_EXPORTER", "none");
/// `me:hunter2@`, which is `me:hunter2%40` in a URL.
const LOGIN: &str = "Basic bWU6aHVudGVyMkA=";

struct StandIn {
    address: String,
    /// The head of each request.
    heads: Arc<Mutex<Vec<String>>>,
    bodies: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl StandIn {
    /// Gives these answers in turn, and then the last one again. Each is a status with any
    /// headers, and a body.
    fn start(answers: &[(&str, &[u8])]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap().to_string(),
            heads: Arc::default(),
            bodies: Arc::default(),
        };
        let whole = |(status, body): &(&str, &[u8])| {
            let rest = format!("connection: close\r\ncontent-length: {}", body.len());
            [format!("HTTP/1.1 {status}\r\n{rest}\r\n\r\n").as_bytes(), body].concat()
        };
        let answers: Vec<_> = answers.iter().map(whole).collect();
        let (heads, bodies) = (Arc::clone(&server.heads), Arc::clone(&server.bodies));
        std::thread::spawn(move || {
            for (turn, mut stream) in listener.incoming().flatten().enumerate() {
                let (head, body) = read_request(&stream);
                bodies.lock().unwrap().push(body);
                heads.lock().unwrap().push(head);
                let _ = stream.write_all(&answers[turn.min(answers.len() - 1)]);
            }
        });
        server
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

fn read_request(stream: &TcpStream) -> (String, Vec<u8>) {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).unwrap() > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |text| text.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    (head, body)
}

/// The exit code and the log of a replay. How many requests its spans take is up to chance.
fn replay(variables: &[(&str, &str)]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_termtrace"))
        .args(["replay", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/clean.jsonl.gz")])
        .env_clear()
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(!log.contains("hunter2") && !log.contains("bWU6") && !log.contains('\x1b'), "{log}");
    (output.status.code().unwrap(), log)
}

#[test]
fn what_is_rejected_is_told_once_and_counted() {
    let json = br#"{"partialSuccess":{"rejectedSpans":"3","errorMessage":"old"}}"#;
    for (protocol, body) in
        [("http/protobuf", &b"\n\x07\x08\x03\x12\x03old"[..]), ("http/json", json)]
    {
        let server = StandIn::start(&[("200 OK", body)]);
        let protocol = ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let (_, log) = replay(&[(ENDPOINT, &server.url()), protocol]);
        let requests = server.heads().iter().filter(|head| head.contains("/v1/traces")).count();
        let total = format!(" {} spans did not reach", 3 * requests);
        for expected in ["rejected 3 spans: old", "rejected 3 data points: old", &total] {
            assert_eq!(log.matches(expected).count(), 1, "{expected}: {log}");
        }
    }
}

#[test]
fn a_collectors_warning_is_printable_and_short_and_counts_no_loss() {
    let text = format!(r"\u001b[2J{}", "slow ".repeat(50_000));
    let body = format!(r#"{{"partialSuccess":{{"errorMessage":"{text}"}}}}"#);
    let server = StandIn::start(&[("200 OK", body.as_bytes())]);
    let (_, log) = replay(&[(ENDPOINT, &server.url()), ONLY_SPANS]);
    assert!(log.matches("but warns: ").count() == 1 && !log.contains("did not reach"), "{log}");
    assert!(log.len() < 1000, "{log}");
}

#[test]
fn a_login_in_the_endpoint_is_sent_and_stays_out_of_the_log_even_if_repeated() {
    let body = br#"{"message":"no hunter2@ or bWU6aHVudGVyMkA= here"}"#;
    let server = StandIn::start(&[("401 Unauthorized", body)]);
    let url = format!("http://me:hunter2%40@{}", server.address);
    let (_, log) = replay(&[(ENDPOINT, &url), ONLY_SPANS]);
    assert!(log.contains("HTTP 401 Unauthorized: no (withheld) or (withheld) here"), "{log}");
    let head = &server.heads()[0];
    assert!(head.contains(&format!("\nauthorization: {LOGIN}\r")) && !head.contains("hunter2"));
}

#[test]
fn a_refusal_says_what_to_check() {
    for (status, advice) in [
        ("308 Permanent Redirect", "final URL"),
        ("403 Forbidden", "OTEL_EXPORTER_OTLP_HEADERS"),
        ("404 Not Found", "port and path"),
        ("415 Unsupported Media Type", "OTEL_EXPORTER_OTLP_PROTOCOL"),
    ] {
        let server = StandIn::start(&[(status, b"<html>")]);
        let (_, log) = replay(&[(ENDPOINT, &server.url()), ONLY_SPANS]);
        assert!(log.contains(&format!("HTTP {status} (")) && log.contains(advice), "{log}");
    }
}

/// The stand-in answers as Tempo does.
#[test]
fn a_store_that_takes_only_traces_is_met_with_what_to_set() {
    let (traces, metrics) = (
        StandIn::start(&[("200 OK", b"")]),
        StandIn::start(&[("404 Not Found", b"404 page not found")]),
    );
    let for_traces = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &*traces.url());
    let (_, log) = replay(&[(ENDPOINT, &metrics.url()), for_traces]);
    assert!(log.contains("Tempo") && log.contains("OTEL_METRICS_EXPORTER=none"), "{log}");
    let (_, log) = replay(&[(ENDPOINT, &metrics.url()), for_traces, ONLY_SPANS]);
    assert!(!log.contains("cannot send"), "{log}");
}

#[test]
fn histograms_are_exponential_only_when_that_is_asked_for() {
    let exported = |aggregation| {
        let server = StandIn::start(&[("200 OK", b"")]);
        let (_, log) = replay(&[
            (ENDPOINT, &server.url()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", aggregation),
        ]);
        let at = server.heads().iter().rposition(|head| head.contains("/v1/metrics")).unwrap();
        let request: Value = serde_json::from_slice(&server.bodies.lock().unwrap()[at]).unwrap();
        let metrics = request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"].as_array();
        let is_of_steps = |metric: &&Value| metric["name"] == "termtrace.step.duration";
        (metrics.unwrap().iter().find(is_of_steps).unwrap().clone(), log)
    };
    let (explicit, log) = exported("linear");
    assert!(log.contains(r#"AGGREGATION: "linear" is not"#), "{log}");
    let (exponential, _) = exported("BASE2_exponential_bucket_histogram");
    assert!(exponential["histogram"].is_null());

    let points =
        |metric: &Value, kind: &str| metric[kind]["dataPoints"].as_array().unwrap().clone();
    let (explicit, exponential) =
        (points(&explicit, "histogram"), points(&exponential, "exponentialHistogram"));
    assert!(explicit.len() > 5 && explicit.len() == exponential.len());
    for (explicit, point) in explicit.iter().zip(&exponential) {
        for key in ["attributes", "count", "sum", "exemplars"] {
            assert!(!point[key].is_null() && point[key] == explicit[key], "{key} of {point}");
        }
        let real = |value: &Value| value.as_f64().unwrap();
        let bound = |index: f64| (index * (-real(&point["scale"])).exp2()).exp2();
        let first = real(&point["positive"]["offset"]);
        let last = first + point["positive"]["bucketCounts"].as_array().unwrap().len() as f64 - 1.0;
        for (index, value) in [(first, real(&point["min"])), (last, real(&point["max"]))] {
            assert!(bound(index) < value && value <= bound(index + 1.0), "{point}");
        }
    }
}

#[test]
fn a_shared_endpoint_may_end_in_a_signals_path() {
    let server = StandIn::start(&[("200 OK", b"")]);
    replay(&[(ENDPOINT, &format!("{}/otlp/v1/traces/?k=v", server.url()))]);
    let heads = server.heads();
    let paths: BTreeSet<_> = heads.iter().filter_map(|head| head.split(' ').nth(1)).collect();
    assert_eq!(paths, ["/otlp/v1/metrics?k=v", "/otlp/v1/traces?k=v"].into());
}

#[test]
fn an_exit_waits_for_a_near_retry_after_and_neither_waits_for_a_far_one_nor_ignores_it() {
    for (time, is_far) in [("12:00:01", false), ("13:00:00", true)] {
        let day = "Sun, 27 Dec 2026";
        let busy = format!("429 X\r\ndate: {day} 12:00:00 GMT\r\nretry-after: {day} {time} GMT");
        let server = StandIn::start(&[(&busy, b""), ("200 OK", b"")]);
        let (_, log) = replay(&[(ENDPOINT, &server.url()), ONLY_SPANS]);
        assert_eq!(server.heads().len() == 1, is_far, "{log}");
        assert_eq!(log.contains("did not reach the collector"), is_far, "{log}");
    }
}

#[test]
fn a_proxy_is_given_plain_requests_and_asked_for_a_tunnel_for_the_rest() {
    for (endpoint, protocol, variable, start) in [
        ("http://c.test:4318", "http/json", "http_proxy", "POST http://c.test:4318/v1/traces "),
        ("https://c.test", "http/json", "HTTPS_PROXY", "CONNECT c.test:443 "),
        ("http://c.test:4317", "grpc", "ALL_PROXY", "CONNECT c.test:4317 "),
    ] {
        let proxy = StandIn::start(&[("407 Proxy Authentication Required", b"")]);
        let url = format!("http://me:hunter2%40@{}", proxy.address);
        let protocol = ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let (_, log) = replay(&[(ENDPOINT, endpoint), protocol, (variable, &url), ONLY_SPANS]);
        let head = &proxy.heads()[0];
        assert!(
            head.starts_with(start) && head.contains(&format!("uthorization: {LOGIN}")),
            "{head}"
        );
        assert!(log.contains(&format!("c.test (through {variable}, 127.0.0.1)")), "{log}");
        assert!(log.contains("check the user and password in the proxy's URL"), "{log}");
    }
}

#[test]
fn a_socks_proxy_is_named_and_left_out() {
    let server = StandIn::start(&[("200 OK", b"")]);
    let socks = format!("socks5://me:hunter2@{}", server.address);
    // This address leads to loopback, but is not exempt from proxies as loopback's own are.
    let endpoint = server.url().replace("127.0.0.1", "0.0.0.0");
    let (code, log) = replay(&[(ENDPOINT, &endpoint), ("ALL_PROXY", &socks)]);
    assert!(code == 0 && log.contains("ALL_PROXY: ") && log.contains("SOCKS"), "{log}");
    let (code, log) = replay(&[(ENDPOINT, &server.url()), ("ALL_PROXY", &socks)]);
    assert!(code == 0 && !server.heads().is_empty() && !log.contains("SOCKS"), "{log}");
}
