//! A stand-in for an OTLP collector, on loopback: HTTP and gRPC on one port, with or without TLS.

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};
use xtask::lab::wait_for;
use xtask::tools::run;
use xtask::tracer::patience;

#[derive(Default)]
pub struct Received {
    pub spans: Vec<Span>,
    /// From the latest request.
    pub metrics: Vec<Metric>,
    pub resource: Vec<KeyValue>,
    pub headers: HeaderMap,
    /// While set, every request gets this HTTP status.
    pub refuse_with: Option<u16>,
    pub refused: usize,
    /// While set, every answer says that this many spans or data points were rejected.
    pub rejects: Option<i64>,
}

pub struct Collector {
    pub endpoint: String,
    received: Arc<Mutex<Received>>,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    /// With a folder, it speaks TLS with a new certificate that it leaves there as `cert.pem`.
    pub fn start(tls: Option<&Path>) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let endpoint = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr()?
        );
        let acceptor = tls.map(acceptor).transpose()?;
        let received = Arc::<Mutex<Received>>::default();
        let shared = Arc::clone(&received);
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                match &acceptor {
                    None => serve(stream, Arc::clone(&shared)),
                    Some(acceptor) => acceptor
                        .accept(stream)
                        .await
                        .into_iter()
                        .for_each(|stream| serve(stream, Arc::clone(&shared))),
                }
            }
        });
        Ok(Self { endpoint, received, _runtime: runtime })
    }

    /// The address of a stand-in for a proxy, all of whose tunnels lead to this collector.
    pub fn proxy(&self) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?.to_string();
        let collector = self.endpoint.split_once("://").context("no scheme")?.1.to_owned();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let collector = collector.clone();
                std::thread::spawn(move || tunnel(client, &collector));
            }
        });
        Ok(address)
    }

    pub fn received(&self) -> MutexGuard<'_, Received> {
        self.received.lock().expect("no request has panicked")
    }

    pub fn wait<T>(&self, what: &str, find: impl Fn(&Received) -> Option<T>) -> Result<T> {
        wait_for(what, patience(), || find(&self.received()).context("not received"))
    }
}

fn tunnel(mut client: TcpStream, collector: &str) -> std::io::Result<u64> {
    let (mut from_client, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while from_client.read_line(&mut head)? > "\r\n".len() {}
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let mut collector = TcpStream::connect(collector)?;
    let mut from_collector = collector.try_clone()?;
    std::thread::spawn(move || std::io::copy(&mut from_collector, &mut client));
    std::io::copy(&mut from_client, &mut collector)
}

pub fn attribute<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    match attributes.iter().find(|pair| pair.key == key)?.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}

pub fn acceptor(folder: &Path) -> Result<TlsAcceptor> {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=lab \
        -addext subjectAltName=IP:127.0.0.1,DNS:collector.lab.test,DNS:collector.tracing -addext basicConstraints=CA:FALSE";
    run(Command::new("openssl").args(request.split(' ')).current_dir(folder))?;
    let (certificate, key) = (
        CertificateDer::from_pem_file(folder.join("cert.pem"))?,
        PrivateKeyDer::from_pem_file(folder.join("key.pem"))?,
    );
    #[allow(deprecated, reason = "the provider that termtrace itself uses")]
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let mut config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    received: Arc<Mutex<Received>>,
) {
    let service = hyper::service::service_fn(move |request| answer(request, Arc::clone(&received)));
    tokio::spawn(async move {
        auto::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(stream), service)
            .await
    });
}

async fn answer(
    request: Request<Incoming>,
    received: Arc<Mutex<Received>>,
) -> Result<Response<http_body_util::combinators::BoxBody<Bytes, Infallible>>> {
    const GRPC_PREFIX: usize = 5;
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes();
    let is_grpc = head.headers["content-type"] == "application/grpc";
    let is_gzip = if is_grpc {
        body.split_to(GRPC_PREFIX)[0] == 1
    } else {
        head.headers.contains_key("content-encoding")
    };
    if is_gzip {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain)?;
        body = plain.into();
    }

    let mut received = received.lock().expect("no request has panicked");
    if let Some(status) = received.refuse_with {
        received.refused += usize::from(head.uri.path().to_lowercase().contains("trace"));
        return Ok(Response::builder().status(status).body(Full::default().boxed())?);
    }
    match head.uri.path() {
        "/v1/traces" | "/opentelemetry.proto.collector.trace.v1.TraceService/Export" => {
            for spans in ExportTraceServiceRequest::decode(body)?.resource_spans {
                received.resource = spans.resource.unwrap_or_default().attributes;
                received.spans.extend(spans.scope_spans.into_iter().flat_map(|scope| scope.spans));
            }
        }
        "/v1/metrics" | "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export" => {
            let scopes = ExportMetricsServiceRequest::decode(body)?
                .resource_metrics
                .into_iter()
                .flat_map(|metrics| metrics.scope_metrics);
            received.metrics = scopes.flat_map(|scope| scope.metrics).collect();
        }
        _ => return Ok(Response::builder().status(404).body(Full::default().boxed())?),
    }
    received.headers = head.headers;
    // The answer about metrics is encoded just as this one is.
    let partial_success = received.rejects.map(|rejected_spans| ExportTracePartialSuccess {
        rejected_spans,
        error_message: "too old".into(),
    });
    let reply = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    if !is_grpc {
        return Ok(Response::new(Full::from(reply).boxed()));
    }
    let frame = [&[0][..], &u32::try_from(reply.len())?.to_be_bytes(), &reply].concat();
    let trailers = HeaderMap::from_iter([("grpc-status".parse()?, "0".parse()?)]);
    let body = Full::from(frame).with_trailers(async { Some(Ok(trailers)) });
    Ok(Response::builder().header("content-type", "application/grpc").body(body.boxed())?)
}
