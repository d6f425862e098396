//! The agent's HTTP routes. They show nothing of a pod but the name of its workload.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use termtrace_core::model::health::Trouble;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::metrics::Metrics;
use crate::otlp::lock;
use crate::prometheus::{self, Dialect};

/// A new client takes the place of the oldest, so that idle ones cannot keep a probe waiting.
const MOST_CONNECTIONS: usize = 128;
/// Each connection serves one request, and has this long for it.
const LONGEST_CONNECTION: Duration = Duration::from_secs(5);
const STALLED_AFTER: Duration = Duration::from_secs(30);

/// What the main loop said when it last turned.
struct Heartbeat {
    at: Instant,
    troubles: Vec<Trouble>,
}

pub struct Routes {
    node: String,
    metrics: Arc<Mutex<Metrics>>,
    /// `None` until the main loop has begun.
    heartbeat: Mutex<Option<Heartbeat>>,
    evicted: AtomicU64,
}

impl Routes {
    pub(crate) fn new(node: &str, metrics: Arc<Mutex<Metrics>>) -> Arc<Self> {
        let (heartbeat, evicted) = Default::default();
        Arc::new(Self { node: node.into(), metrics, heartbeat, evicted })
    }

    /// The main loop calls this on each turn.
    pub fn beat(&self, troubles: Vec<Trouble>) {
        *lock(&self.heartbeat) = Some(Heartbeat { at: Instant::now(), troubles });
    }

    /// The connections that were closed to make room.
    pub fn evicted(&self) -> u64 {
        self.evicted.load(Ordering::Relaxed)
    }

    /// On a thread of its own, so that it can say when the main loop has stalled.
    pub fn serve(self: Arc<Self>, listener: std::net::TcpListener) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let serve = move || runtime.block_on(self.accept(listener));
        std::thread::Builder::new().name("http".into()).spawn(serve).map(drop)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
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
            open.retain(|client| !client.is_finished());
            if open.len() == MOST_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
                self.evicted.fetch_add(1, Ordering::Relaxed);
            }
            open.push_back(tokio::spawn(async move {
                let _ = tokio::time::timeout(LONGEST_CONNECTION, connection).await;
            }));
            // A request that has come is answered before a flood of others can take its place.
            tokio::task::yield_now().await;
        }
    }

    /// A failure means that a restart may help, or for `is_readiness` that nothing is traced yet.
    fn health(&self, is_readiness: bool) -> (StatusCode, String) {
        let if_not_tracing =
            if is_readiness { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
        let heartbeat = lock(&self.heartbeat);
        let Some(Heartbeat { at, troubles }) = &*heartbeat else {
            return (if_not_tracing, "starting".into());
        };
        if at.elapsed() > STALLED_AFTER {
            return (StatusCode::SERVICE_UNAVAILABLE, "stalled".into());
        }
        let mut text = String::from(if troubles.is_empty() { "ok" } else { "degraded" });
        for (part, words) in troubles.iter().map(|trouble| trouble.words()) {
            text += &format!("\n{part}: {words}");
        }
        (if troubles.contains(&Trouble::NoRuntime) { if_not_tracing } else { StatusCode::OK }, text)
    }

    fn answer<Body>(&self, request: &Request<Body>) -> Response<Full<Bytes>> {
        let plain =
            |status, text: &str| response(status, "text/plain; charset=utf-8", format!("{text}\n"));
        match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "only GET")
            }
            path @ ("/healthz" | "/readyz") => {
                let (status, text) = self.health(path == "/readyz");
                plain(status, &text)
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stalled_loop_fails_the_liveness_probe() {
        let routes = Routes::new("node", Arc::default());
        let answers = || {
            let (health, text) = routes.health(false);
            (health.as_u16(), routes.health(true).0.as_u16(), text)
        };
        assert_eq!(answers(), (200, 503, "starting".into()));
        routes.beat(vec![Trouble::NoRuntime]);
        assert_eq!(
            answers(),
            (200, 503, "degraded\nruntime: no container runtime is running".into())
        );
        routes.beat(vec![Trouble::Node]);
        assert_eq!(answers(), (200, 200, "degraded\nnode: a read of the node hangs".into()));
        routes.beat(Vec::new());
        assert_eq!(answers(), (200, 200, "ok".into()));
        lock(&routes.heartbeat).as_mut().unwrap().at -= STALLED_AFTER + Duration::from_secs(1);
        assert_eq!(answers(), (503, 503, "stalled".into()));
    }
}
