//! Sends one OTLP request over HTTP or gRPC, and says whether a failure is worth another try.
//!
//! The SDK's exporter gives up after its timeout without saying that, and reads no certificate
//! variables, so only the protocol's message types are taken from OpenTelemetry's crates.

use std::error::Error;
use std::io::Write;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::HeaderMap;
use http::header::{
    CONTENT_ENCODING, CONTENT_TYPE, DATE, PROXY_AUTHORIZATION, RETRY_AFTER, USER_AGENT,
};
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tonic::Code;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic_types::StatusExt;

use super::advice;
use super::config::{ConfigError, Destination, Protocol, Signal};
use super::connect::{Route, connector};
use super::reply::{Reply, reason_for_refusal};
use super::screen::Screen;

/// The same as tonic's limit for an answer over gRPC.
const LONGEST_ANSWER: usize = 4 << 20;
const AGENT: &str = concat!("termtrace/", env!("CARGO_PKG_VERSION"));

#[derive(Debug)]
pub struct Failure {
    pub reason: String,
    /// `None` when the OTLP specification forbids a retry. Otherwise the least that it asks to wait.
    pub retry_after: Option<Duration>,
}

impl Failure {
    fn lasting(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), retry_after: None }
    }
}

/// What the collector has said of a request that it took.
pub struct Receipt {
    /// Spans or data points.
    pub rejected: u64,
    /// Safe to show, and empty if it had nothing to say.
    pub message: String,
}

pub struct Transport {
    client: Client<HttpsConnector<Route>, Body>,
    destination: Destination,
    screen: Screen,
}

impl Transport {
    pub fn new(destination: Destination) -> Result<Self, ConfigError> {
        let client = Client::builder(TokioExecutor::new())
            .http2_only(destination.protocol == Protocol::Grpc)
            .build(connector(&destination)?);
        Ok(Self { client, screen: Screen::of(&destination), destination })
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// `count` is how many spans or data points the message has.
    pub async fn send<M: prost::Message + serde::Serialize + Clone + 'static>(
        &self,
        message: &M,
        count: usize,
    ) -> Result<Receipt, Failure> {
        let sending = async {
            match self.destination.protocol {
                Protocol::Grpc => self.call(message.clone()).await,
                Protocol::HttpProtobuf => {
                    self.post("application/x-protobuf", message.encode_to_vec()).await
                }
                Protocol::HttpJson => {
                    let mut json = serde_json::to_value(message).map_err(Failure::lasting)?;
                    drop_nulls(&mut json);
                    self.post("application/json", json.to_string().into_bytes()).await
                }
            }
        };
        let limit = self.destination.timeout;
        let reply = tokio::time::timeout(limit, sending).await.map_err(|_| Failure {
            reason: format!("no answer within {limit:?}"),
            retry_after: Some(Duration::ZERO),
        })??;
        let partial = reply.partial_success.unwrap_or_default();
        Ok(Receipt {
            rejected: u64::try_from(partial.rejected).unwrap_or(0).min(count as u64),
            message: self.screen.quote(&String::from_utf8_lossy(&partial.message)),
        })
    }

    /// Such as `HTTP 401 Unauthorized: the collector's words (what to check)`.
    fn refusal(&self, status: String, words: &str, advice: Option<&str>) -> String {
        let mut reason = status;
        if !words.trim().is_empty() {
            reason += &format!(": {}", self.screen.quote(words));
        }
        if let Some(advice) = advice {
            reason += &format!(" ({advice})");
        }
        reason
    }

    /// A failure to get any answer.
    fn broken(&self, error: &dyn Error) -> Failure {
        let causes: Vec<String> = std::iter::successors(Some(error), |error| (*error).source())
            .map(ToString::to_string)
            .collect();
        let causes = causes.join(": ");
        let advice = advice::for_connection(&causes, self.destination.protocol);
        Failure { reason: self.refusal(causes, "", advice), retry_after: Some(Duration::ZERO) }
    }

    async fn post(&self, content_type: &'static str, mut body: Vec<u8>) -> Result<Reply, Failure> {
        let mut request = http::Request::post(&self.destination.uri)
            .header(CONTENT_TYPE, content_type)
            .header(USER_AGENT, AGENT);
        if self.destination.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            body = encoder
                .write_all(&body)
                .and_then(|()| encoder.finish())
                .map_err(Failure::lasting)?;
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        // Within a tunnel this header would reach the collector.
        if self.destination.is_forwarded()
            && let Some(proxy) = &self.destination.proxy
            && let Some(credentials) = &proxy.credentials
        {
            request = request.header(PROXY_AUTHORIZATION, credentials);
        }
        let mut request =
            request.body(Body::new(Full::new(Bytes::from(body)))).map_err(Failure::lasting)?;
        request.headers_mut().extend(self.destination.headers.clone());

        let (head, body) =
            self.client.request(request).await.map_err(|error| self.broken(&error))?.into_parts();
        let body = Limited::new(body, LONGEST_ANSWER).collect().await;
        let body = body.map(|whole| whole.to_bytes()).unwrap_or_default();
        if head.status.is_success() {
            return Ok(Reply::read(&body));
        }
        let retry_after = matches!(head.status.as_u16(), 429 | 502 | 503 | 504)
            .then(|| asked_to_wait(&head.headers, SystemTime::now()).unwrap_or_default());
        let status = format!("HTTP {}", head.status);
        let advice = advice::for_http(head.status, self.destination.signal);
        Err(Failure {
            reason: self.refusal(status, &reason_for_refusal(&body), advice),
            retry_after,
        })
    }

    async fn call<M: prost::Message + 'static>(&self, message: M) -> Result<Reply, Failure> {
        let method = PathAndQuery::from_static(match self.destination.signal {
            Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        });
        let mut grpc =
            tonic::client::Grpc::with_origin(self.client.clone(), self.destination.uri.clone());
        if self.destination.gzip {
            grpc = grpc.send_compressed(CompressionEncoding::Gzip);
        }
        let mut request = tonic::Request::new(message);
        *request.metadata_mut() =
            tonic::metadata::MetadataMap::from_headers(self.destination.headers.clone());
        grpc.ready().await.map_err(|error| self.broken(&error))?;
        let status = match grpc.unary(request, method, tonic_prost::ProstCodec::default()).await {
            Ok(response) => return Ok(response.into_inner()),
            Err(status) => status,
        };
        // A status with a source was made here, from a failure of the connection.
        if let Some(source) = status.source() {
            return Err(self.broken(source));
        }
        let asked =
            status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
        let retry_after = match status.code() {
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss => Some(asked.unwrap_or_default()),
            Code::ResourceExhausted => asked,
            _ => None,
        };
        let code = format!("gRPC {:?}", status.code());
        let advice = advice::for_grpc(status.code(), self.destination.signal);
        Err(Failure { reason: self.refusal(code, status.message(), advice), retry_after })
    }
}

/// `Retry-After` is a number of seconds or a date. A date is measured from the answer's own, if it
/// has one, since the collector's clock may differ from the node's.
fn asked_to_wait(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or(now)).ok(),
    }
}

/// An absent field is serialised as `null`, for which the Collector refuses the whole request.
fn drop_nulls(json: &mut serde_json::Value) {
    match json {
        serde_json::Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_collectors_clock() {
        let at = |second: u32| format!("Sun, 27 Dec 2026 12:00:{second:02} GMT");
        let now = httpdate::parse_http_date(&at(10)).unwrap();
        for (asked, date, expected) in [
            ("7".into(), String::new(), Some(7)),
            (at(40), String::new(), Some(30)),
            (at(40), at(35), Some(5)),
            (at(5), String::new(), None),
            ("soon".into(), at(0), None),
        ] {
            let headers = [(RETRY_AFTER, asked.parse().unwrap()), (DATE, date.parse().unwrap())];
            let wait = asked_to_wait(&HeaderMap::from_iter(headers), now);
            assert_eq!(wait, expected.map(Duration::from_secs), "{asked}");
        }
    }
}
