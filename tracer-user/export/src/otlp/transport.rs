//! Sends one OTLP request over HTTP or gRPC, and says whether a failure is worth another try.
//!
//! The SDK's exporter gives up after its timeout without saying that, and reads no certificate
//! variables, so only the protocol's message types are taken from OpenTelemetry's crates.

use std::error::Error;
use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tonic::Code;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic_types::StatusExt;

use super::config::{ConfigError, Destination, Protocol, Setting, Signal};

const AGENT: &str = concat!("termtrace/", env!("CARGO_PKG_VERSION"));

#[derive(Debug)]
pub struct Failure {
    pub reason: String,
    /// `None` when the OTLP specification forbids a retry. Otherwise the least that it asks to wait.
    pub retry_after: Option<Duration>,
}

impl Failure {
    fn passing(error: &dyn Error) -> Self {
        let causes: Vec<String> = std::iter::successors(Some(error), |error| (*error).source())
            .map(ToString::to_string)
            .collect();
        Self { reason: causes.join(": "), retry_after: Some(Duration::ZERO) }
    }

    fn lasting(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), retry_after: None }
    }
}

pub struct Transport {
    client: Client<HttpsConnector<HttpConnector>, Body>,
    destination: Destination,
}

impl Transport {
    pub fn new(destination: Destination) -> Result<Self, ConfigError> {
        let is_grpc = destination.protocol == Protocol::Grpc;
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls(&destination)?).https_or_http();
        let connector = if is_grpc {
            connector.enable_http2().build()
        } else {
            connector.enable_http1().build()
        };
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).http2_only(is_grpc).build(connector),
            destination,
        })
    }

    /// Without a path or a query, which may hold a token.
    pub fn host(&self) -> &str {
        self.destination.uri.host().unwrap_or_default()
    }

    pub async fn send<M: prost::Message + serde::Serialize + Clone + 'static>(
        &self,
        message: &M,
    ) -> Result<(), Failure> {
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
        tokio::time::timeout(self.destination.timeout, sending)
            .await
            .map_err(|error| Failure::passing(&error))?
    }

    async fn post(&self, content_type: &'static str, mut body: Vec<u8>) -> Result<(), Failure> {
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
        let mut request =
            request.body(Body::new(Full::new(Bytes::from(body)))).map_err(Failure::lasting)?;
        request.headers_mut().extend(self.destination.headers.clone());

        let (head, body) = self
            .client
            .request(request)
            .await
            .map_err(|error| Failure::passing(&error))?
            .into_parts();
        // Read only so that the connection can be used again.
        let _ = Limited::new(body, 64 << 10).collect().await;
        if head.status.is_success() {
            return Ok(());
        }
        let asked = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .map(Duration::from_secs);
        let retry_after = matches!(head.status.as_u16(), 429 | 502 | 503 | 504)
            .then(|| asked.unwrap_or_default());
        Err(Failure { reason: format!("HTTP {}", head.status), retry_after })
    }

    async fn call<M: prost::Message + 'static>(&self, message: M) -> Result<(), Failure> {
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
        grpc.ready().await.map_err(|error| Failure::passing(&error))?;
        let Err(status) =
            grpc.unary::<M, (), _>(request, method, tonic_prost::ProstCodec::default()).await
        else {
            return Ok(());
        };
        // A status with a source was made here, from a failure of the connection.
        if let Some(source) = status.source() {
            return Err(Failure::passing(source));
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
        Err(Failure {
            reason: format!("gRPC {:?}: {}", status.code(), status.message()),
            retry_after,
        })
    }
}

fn tls(destination: &Destination) -> Result<ClientConfig, ConfigError> {
    let mut roots = RootCertStore::empty();
    match &destination.certificate {
        Some(file) => certificates(file)?
            .into_iter()
            .try_for_each(|certificate| roots.add(certificate))
            .map_err(|error| file.invalid(error))?,
        None if destination.uri.scheme_str() == Some("https") => {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        None => {}
    }
    #[allow(
        deprecated,
        reason = "only for its lack of post-quantum key exchange; aws-lc is far heavier to build"
    )]
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder
        .with_safe_default_protocol_versions()
        .expect("ring supports them")
        .with_root_certificates(roots);
    match (&destination.client_certificate, &destination.client_key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(chain), Some(key)) => {
            let secret = PrivateKeyDer::from_pem_file(&key.1)
                .map_err(|error| key.invalid(format!("{}: {error}", key.1)))?;
            builder
                .with_client_auth_cert(certificates(chain)?, secret)
                .map_err(|error| key.invalid(error))
        }
        (Some(only), None) | (None, Some(only)) => {
            Err(only.invalid("a client certificate and its key must be set together"))
        }
    }
}

fn certificates(file: &Setting) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    match CertificateDer::pem_file_iter(&file.1).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(file.invalid(format!("{} holds no PEM certificate", file.1)))
        }
        found => found.map_err(|error| file.invalid(format!("{}: {error}", file.1))),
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
