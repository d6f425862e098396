//! The agent's HTTP routes. They show nothing of a pod but the name of its workload.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::metrics::Metrics;
use crate::otlp::lock;
use crate::prometheus::{self, Dialect};

/// Further clients wait in the kernel's backlog.
const MOST_CONNECTIONS: usize = 64;
/// Each connection serves one request, and has this long for it.
const LONGEST_CONNECTION: Duration = Duration::from_secs(5);
const STALLED_AFTER: Duration = Duration::from_secs(30);

pub struct Routes {
    node: String,
    metrics: Arc<Mutex<Metrics>>,
    /// When the main loop last turned, once it is ready.
    heartbeat: Mutex<Option<Instant>>,
}

impl Routes {
    pub(crate) fn new(node: &str, metrics: Arc<Mutex<Metrics>>) -> Arc<Self> {
        Arc::new(Self { node: node.into(), metrics, heartbeat: Mutex::new(None) })
    }

    /// The main loop calls this on each turn.
    pub fn beat(&self) {
        *lock(&self.heartbeat) = Some(Instant::now());
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(place) = Arc::clone(&room).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Such as no descriptor left, which trying again at once would not cure.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let routes = Arc::clone(&self);
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(routes.answer(&request)))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                let _ = tokio::time::timeout(LONGEST_CONNECTION, connection).await;
                drop(place);
            });
        }
    }

    fn answer<Body>(&self, request: &Request<Body>) -> Response<Full<Bytes>> {
        let plain =
            |status, text: &str| response(status, "text/plain; charset=utf-8", format!("{text}\n"));
        let heartbeat = *lock(&self.heartbeat);
        let is_stalled = heartbeat.is_some_and(|last| last.elapsed() > STALLED_AFTER);
        match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "only GET")
            }
            "/healthz" | "/readyz" if is_stalled => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "stalled")
            }
            "/readyz" if heartbeat.is_none() => plain(StatusCode::SERVICE_UNAVAILABLE, "starting"),
            "/healthz" | "/readyz" => plain(StatusCode::OK, "ok"),
            "/metrics" => {
                let accepted = request
                    .headers()
                    .get(ACCEPT)
                    .and_then(|value| value.to_str().ok())
                    .unwrap_or_default();
                let dialect = if accepted.contains("application/openmetrics-text") {
                    Dialect::OpenMetrics
                } else {
                    Dialect::Prometheus
                };
                let snapshot = lock(&self.metrics).snapshot();
                response(
                    StatusCode::OK,
                    dialect.content_type(),
                    prometheus::render(&snapshot, &self.node, dialect),
                )
            }
            _ => plain(StatusCode::NOT_FOUND, "the routes are /metrics, /healthz and /readyz"),
        }
    }
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
