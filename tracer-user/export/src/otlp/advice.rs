//! What to check when an export fails in a way that a setting causes.

use http::StatusCode;
use tonic::Code;

use super::config::{Protocol, Signal};

const CREDENTIALS: &str =
    "check the credentials in OTEL_EXPORTER_OTLP_HEADERS, or those in the endpoint";
const PROXY_CREDENTIALS: &str = "check the user and password in the proxy's URL";
const PROTOCOL: &str = "check OTEL_EXPORTER_OTLP_PROTOCOL and the endpoint's scheme and port: \
    collectors take grpc on 4317 and HTTP on 4318";
const ONLY_TRACES: &str = "Tempo and Jaeger take only traces: for those, set \
    OTEL_METRICS_EXPORTER=none, or send metrics elsewhere with OTEL_EXPORTER_OTLP_METRICS_ENDPOINT; \
    for a collector, check the endpoint's port and path, and that it has a pipeline for metrics";

pub fn for_http(status: StatusCode, signal: Signal) -> Option<&'static str> {
    Some(match status.as_u16() {
        300..=399 => "redirects are not followed, so set the endpoint to the final URL",
        400 => "check the endpoint's scheme and OTEL_EXPORTER_OTLP_PROTOCOL",
        401 | 403 => CREDENTIALS,
        404 | 405 | 501 if signal == Signal::Metrics => ONLY_TRACES,
        404 | 405 | 501 => {
            "check the endpoint's port and path, and that the collector takes this signal: \
             /v1/traces is added to OTEL_EXPORTER_OTLP_ENDPOINT, but not to a \
             signal's own endpoint"
        }
        407 => PROXY_CREDENTIALS,
        413 => "raise the collector's limit, or set OTEL_EXPORTER_OTLP_COMPRESSION to gzip",
        415 => "check OTEL_EXPORTER_OTLP_PROTOCOL and OTEL_EXPORTER_OTLP_COMPRESSION",
        _ => return None,
    })
}

pub fn for_grpc(code: Code, signal: Signal) -> Option<&'static str> {
    match code {
        Code::Unauthenticated | Code::PermissionDenied => Some(CREDENTIALS),
        Code::Unimplemented if signal == Signal::Metrics => Some(ONLY_TRACES),
        Code::Unimplemented => Some(
            "check that the collector takes this signal over gRPC, and that the endpoint has no path",
        ),
        _ => None,
    }
}

/// hyper-util exports no type for a tunnel's errors, so this goes by the words of the causes.
pub fn for_connection(causes: &str, protocol: Protocol) -> Option<&'static str> {
    let has = |words| causes.contains(words);
    if has("proxy authorization required") {
        Some(PROXY_CREDENTIALS)
    } else if has("tunnel error: unsuccessful") {
        Some("the proxy refused the tunnel; allow this host and port there, or add it to NO_PROXY")
    } else if has("UnknownIssuer") {
        Some("name the issuer's certificate in OTEL_EXPORTER_OTLP_CERTIFICATE")
    } else if has("corrupt message")
        || has("invalid HTTP version")
        || (protocol == Protocol::Grpc && has("http2 error"))
    {
        Some(PROTOCOL)
    } else {
        None
    }
}
